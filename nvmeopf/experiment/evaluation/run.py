"""Checks every scratch device, and then gives each paper its share of the time that is left."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path

from nvmeopf.analysis import cautions
from nvmeopf.analysis.summary import summarise
from nvmeopf.errors import BuildError, InputError, NvmeopfError, RunError
from nvmeopf.experiment import runner
from nvmeopf.experiment.catalog import Where, cluster_of, document_of
from nvmeopf.experiment.evaluation import checks
from nvmeopf.experiment.evaluation.outcome import DeviceCheck, Evaluation, PaperResult
from nvmeopf.experiment.evaluation.papers import PAPERS, Paper
from nvmeopf.experiment.evaluation.report import write_evaluation
from nvmeopf.experiment.plan import Plan, plan_of
from nvmeopf.experiment.testbed.pairs import Scratch, all_scratch
from nvmeopf.paths import home_dir, shipped
from nvmeopf.results.folder import ResultFolder
from nvmeopf.schema.cluster import ClusterSpec
from nvmeopf.units import parse_period

# Of one measurement. The papers' own are no longer, but for the thesis's.
_LEAST_SECONDS, _MOST_SECONDS = 0.2, 30
_REPEATS = 3
# Logging in and starting processes on other nodes, which an estimate leaves out.
_SECONDS_PER_MEASUREMENT, _SECONDS_PER_REPORT = 1.5, 5


class _OutOfTimeError(RunError):
    """The budget is used up."""


@dataclass(frozen=True)
class _Evaluator:
    cluster: ClusterSpec
    folder: Path
    home: Path
    deadline: float
    notify: Callable[[str], None]

    def plan(self, experiment: dict[str, object]) -> Plan:
        return runner.make_plan(experiment, home=self.home, cluster=self.cluster)

    def check_devices(self) -> list[DeviceCheck]:
        """All are planned first, so that a mistake in the cluster's file touches nothing."""
        plans = {each: self.plan(checks.experiment(it)) for each, it in self._scratch().items()}
        found = []
        for name, plan in plans.items():
            self.notify(f"Checking {name}")
            with runner.locked_testbed(plan, self.home, self.notify) as testbed:
                found += checks.check_device(testbed, plan, name, self.folder / "checks" / name)
        return found

    def _scratch(self) -> dict[str, Scratch]:
        return {str(each): each for each in all_scratch(self.cluster)}

    def _timed(self, paper: Paper, seconds: float, repeats: int) -> Plan:
        document = document_of(shipped("experiments") / "evaluation" / f"{paper.name}.yaml")
        times = {"seconds": seconds, "warmup": seconds / 4, "repeats": repeats}
        return plan_of(replace(document, data=document.data | times), cluster=self.cluster)

    def _fit(self, paper: Paper, share: float) -> Plan:
        """The longest measurements that fit. Raises an error if the nodes lack what it needs."""
        once = runner.estimate(self._timed(paper, 1, 1), self.folder / paper.name, self.home)
        timed = 1.25 * once.measurements
        fixed = once.seconds - timed + _SECONDS_PER_MEASUREMENT * once.measurements
        for repeats in range(_REPEATS, 0, -1):
            seconds = ((share - _SECONDS_PER_REPORT) / repeats - fixed) / timed
            if seconds >= (1 if repeats > 1 else _LEAST_SECONDS):
                return self._timed(paper, round(min(seconds, _MOST_SECONDS), 1), repeats)
        needed = fixed + timed * _LEAST_SECONDS + _SECONDS_PER_REPORT
        if needed > self.deadline - time.monotonic():
            raise _OutOfTimeError(f"it needs at least {needed:.0f} s, and the budget has no more")
        return self._timed(paper, _LEAST_SECONDS, 1)

    def _check_time(self, end_of_share: float, progress: runner.Progress) -> None:
        """The first repeat may pass the share, since a part of it would give no ratio."""
        if time.monotonic() > self.deadline:
            raise _OutOfTimeError("the budget ran out")
        if time.monotonic() > end_of_share and progress.repeat:
            raise _OutOfTimeError("its share of the budget ran out")

    def _carry_out(
        self, paper: Paper, folder: ResultFolder, share: float
    ) -> tuple[str | None, bool]:
        """Why it has not ended, if so, and whether it has failed."""
        check_time = partial(self._check_time, time.monotonic() + share)
        try:
            plan = self._fit(paper, share)
            self.notify(f"Measuring {paper.figure} of {paper.title.partition(':')[0]}")
            done = runner.carry_out(plan, folder, self.home, check_time, self.notify)
        except (InputError, BuildError, _OutOfTimeError) as error:
            return getattr(error, "problem", str(error)), False
        except NvmeopfError as error:
            return str(error), True
        return None, bool(done.invalid)

    def measure(self, paper: Paper, papers_left: int) -> PaperResult:
        folder = ResultFolder(self.folder / paper.name)
        share = (self.deadline - time.monotonic()) / papers_left
        problem, has_failed = self._carry_out(paper, folder, share)
        run = folder.read() if folder.report.exists() else None
        summaries = summarise(run) if run else []
        return PaperResult(
            title=paper.title,
            figure=paper.figure,
            claims=[claim.result(summaries) for claim in paper.claims],
            problem=problem,
            has_failed=has_failed,
            folder=paper.name if run else None,
            warnings=[*cautions.warnings(run, summaries), *paper.cautions] if run else [],
        )


def _seconds(budget: str | timedelta) -> float:
    try:
        return (budget if isinstance(budget, timedelta) else parse_period(budget)).total_seconds()
    except ValueError as error:
        raise InputError(str(error), "budget") from error


def evaluate(
    cluster: Where,
    budget: str | timedelta,
    out: str | os.PathLike[str] | None = None,
    *,
    home: Path | None = None,
    notify: Callable[[str], None] = lambda _: None,
) -> Evaluation:
    """Check a cluster's scratch devices, and measure each paper's main figure on it.

    That DESTROYS what those devices hold. `budget` is a time such as "2h". However it ends, the new
    folder `out` has a report of what was done.
    """
    began, seconds, home = time.monotonic(), _seconds(budget), home or home_dir()
    folder = Path(out or f"results/evaluation-{datetime.now():%Y%m%d-%H%M%S}")
    if not (spec := cluster_of(cluster, home)) or not all_scratch(spec):
        raise InputError("needs a device that is marked `scratch: true`", "cluster")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and is not an empty folder", "out")
    evaluator = _Evaluator(spec, folder, home, began + seconds, notify)
    started = datetime.now(timezone.utc)
    found = Evaluation(
        path=folder,
        started=started,
        budget_seconds=seconds,
        seconds=0,
        checks=evaluator.check_devices(),
        papers=[],
    )
    try:
        for at, paper in enumerate(PAPERS if found.has_passed else ()):
            found.papers.append(evaluator.measure(paper, len(PAPERS) - at))
    finally:
        found = found.model_copy(update={"seconds": time.monotonic() - began})
        write_evaluation(found)
    return found
