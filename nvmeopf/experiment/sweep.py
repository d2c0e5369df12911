"""An experiment from its file to its report. The command, REST and Python all come through here."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from nvmeopf.experiment.catalog import Experiment, Where, cluster_of, document_of
from nvmeopf.experiment.description import describe_run
from nvmeopf.experiment.measuring.calibrations import Calibrations
from nvmeopf.experiment.measuring.point import usual_seconds, usual_turn_seconds
from nvmeopf.experiment.plan import Plan, plan_of
from nvmeopf.experiment.runner import Progress, remaining, run_plan
from nvmeopf.experiment.spec.setup import Setup
from nvmeopf.experiment.testbed.checks import check_nodes, check_room
from nvmeopf.experiment.testbed.nodes import Testbed, open_testbed
from nvmeopf.experiment.testbed.pairs import pairs_of
from nvmeopf.paths import home_dir
from nvmeopf.results.folder import ResultFolder
from nvmeopf.system.link import shaped_link
from nvmeopf.system.locks import named_lock
from nvmeopf.window.stored import read_calibration


@dataclass(frozen=True)
class RunResult:
    """A finished run. It can stand for its folder, as in `load(run("quickstart"))`."""

    path: Path
    # A sentence for each point at which I/O failed, time ran out or the nodes started apart.
    invalid: list[str]

    def __fspath__(self) -> str:
        return os.fspath(self.path)


@dataclass(frozen=True)
class Estimate:
    points: int
    repeats: int
    # The measurements still to make, and the time that they take.
    measurements: int
    seconds: float
    # Some go on until they have their samples, or have scanned every window.
    may_take_longer: bool


def make_plan(
    experiment: Experiment,
    scale: str | None = None,
    home: Path | None = None,
    cluster: Where = None,
) -> Plan:
    home = home or home_dir()
    return plan_of(
        document_of(experiment), scale, read_calibration(home), cluster_of(cluster, home)
    )


def default_folder(plan: Plan) -> Path:
    return Path("results", f"{plan.name}-{datetime.now():%Y%m%d-%H%M%S}")


def _is_open_ended(setup: Setup) -> bool:
    scans = (group.window_policy == "scan" for group in setup.tenants.values())
    return bool(setup.samples) or any(scans)


@contextmanager
def _testbed(
    plan: Plan, home: Path, notify: Callable[[str], None], *, software: bool = True
) -> Iterator[Testbed]:
    pairs = (pair for point in plan.points for pair in pairs_of(plan.cluster, point.setup))
    used = {node for pair in pairs for node in (pair.node, *pair.initiators)}
    with open_testbed(plan.cluster, used, home, notify) as testbed:
        check_nodes(plan, testbed, software=software)
        yield testbed


def _names_cores(plan: Plan) -> bool:
    return any(group.cores for point in plan.points for group in point.setup.tenants.values())


def estimate(plan: Plan, out: Path | None, home: Path | None = None) -> Estimate:
    check_room(plan, out or default_folder(plan))
    is_used = out and out.is_dir() and any(out.iterdir())
    stored = []
    # Otherwise there is nothing to ask, and so no need to build.
    if is_used or plan.cluster or _names_cores(plan):
        # A file may be checked on a machine that could not run it.
        software = plan.cluster is not None
        with _testbed(plan, home or home_dir(), lambda _: None, software=software) as testbed:
            stored = (
                ResultFolder(out).measurements_of(describe_run(plan, testbed))
                if out and is_used
                else []
            )
    points = [point for point, _ in remaining(plan, stored)]
    setups = [plan.points[point].setup for point in points]
    seconds = Calibrations(plan, stored).seconds_for(setups)
    if plan.turn_sets:
        seconds += sum(usual_seconds(plan.points[point].setup) for point in set(points))
    seconds += sum(map(usual_turn_seconds if plan.turn_sets else usual_seconds, setups))
    return Estimate(
        points=len(plan.points),
        repeats=plan.repeats,
        measurements=len(setups),
        seconds=round(seconds, 1),
        may_take_longer=any(map(_is_open_ended, setups)),
    )


def dry_run(
    experiment: Experiment,
    *,
    scale: str | None = None,
    out: str | os.PathLike[str] | None = None,
    home: Path | None = None,
    cluster: Where = None,
) -> Estimate:
    """Check an experiment, and say what `run()` would do."""
    return estimate(make_plan(experiment, scale, home, cluster), Path(out) if out else None, home)


@contextmanager
def _exclusive(testbed: Testbed, home: Path, notify: Callable[[str], None]) -> Iterator[None]:
    """Wait until no other run is measuring, and keep others out. They would slow each other."""
    with ExitStack() as held:
        # Where there can be no home, no run has the lock.
        with suppress(OSError):
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            message = (
                f"Waiting for another run {'of this home' if testbed.cluster else 'on this node'}"
            )
            lock = named_lock(home / "locks", "measuring", waiting=lambda: notify(message))
            held.enter_context(lock)
        with testbed.locked(notify):
            yield


def carry_out(
    plan: Plan,
    folder: ResultFolder,
    home: Path,
    progress: Callable[[Progress], None],
    notify: Callable[[str], None],
) -> RunResult:
    """Run a plan. However it ends, the folder's tables and report show what was measured."""
    from nvmeopf.analysis import cautions, report

    check_room(plan, folder.path)
    # If no link can be made, say so now and not hours into the sweep.
    with shaped_link(max(point.setup.link or 0 for point in plan.points) or None):
        pass
    with (
        _testbed(plan, home, notify) as testbed,
        folder.recording(describe_run(plan, testbed)),
        _exclusive(testbed, home, notify),
    ):
        try:
            run_plan(plan, testbed, folder, progress)
        except BaseException:
            if folder.read().measurements:
                report.write_report(folder)
            raise
        _, summaries = report.write_report(folder)
    return RunResult(folder.path, cautions.invalid_points(summaries))


def run(
    experiment: Experiment,
    out: str | os.PathLike[str] | None = None,
    *,
    scale: str | None = None,
    home: Path | None = None,
    progress: Callable[[Progress], None] = lambda _: None,
    notify: Callable[[str], None] = lambda _: None,
    cluster: Where = None,
) -> RunResult:
    """Run a file, a shipped experiment or a dict; or resume it, if `out` holds a part.

    It waits for any other run of `home`, whose calibration `window: auto` uses. `notify` is told of
    slow steps. `cluster` is a cluster or its file, or True for the one that `home` has stored.
    """
    plan = make_plan(experiment, scale, home, cluster)
    folder = ResultFolder(Path(out) if out else default_folder(plan))
    return carry_out(plan, folder, home or home_dir(), progress, notify)
