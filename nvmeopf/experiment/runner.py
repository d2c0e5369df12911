"""Runs an experiment, from its file to its report. The command, REST and Python all use this."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from nvmeopf.experiment import baselines
from nvmeopf.experiment.catalog import Experiment, Where, cluster_of, document_of
from nvmeopf.experiment.description import describe_run
from nvmeopf.experiment.inputs.files import check_files, with_inputs
from nvmeopf.experiment.measuring.calibrations import Calibrations
from nvmeopf.experiment.measuring.disturbance import max_loss, undisturbed
from nvmeopf.experiment.measuring.point import running_point, usual_seconds, usual_turn_seconds
from nvmeopf.experiment.measuring.turns import take_turns, turns_left
from nvmeopf.experiment.plan import Only, Plan, Point, plan_of
from nvmeopf.experiment.spec.rules import is_open_ended
from nvmeopf.experiment.testbed.checks import check_nodes, check_room
from nvmeopf.experiment.testbed.nodes import Testbed, open_testbed
from nvmeopf.experiment.testbed.pairs import pairs_of
from nvmeopf.paths import home_dir
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.records import Measurement
from nvmeopf.system.link import shaped_link
from nvmeopf.system.locks import named_lock
from nvmeopf.window import read_calibration


@dataclass(frozen=True)
class Progress:
    # Measurements, with a fraction for the one under way.
    done: float
    total: int
    point: int
    repeat: int


def _order(plan: Plan, repeat: int) -> list[int]:
    """Each baseline comes just before the first point that has it."""
    points = [(index, point) for index, point in enumerate(plan.points) if not point.alone]
    steps = (
        [
            *point.baselines.values(),
            *point.peaks.values(),
            *point.maxima.values(),
            *point.ramps.values(),
            index,
        ]
        for index, point in points[:: -1 if repeat % 2 else 1]
    )
    return list(dict.fromkeys(index for step in steps for index in step))


def remaining(plan: Plan, stored: list[Measurement]) -> list[tuple[int, int]]:
    """The points and repeats still to measure, in order. One that failed to finish is among them.

    Each repeat has every point, and every other one runs backwards, so that drift favours none.
    """
    finished = {(found.point, found.repeat) for found in stored if not found.failure}
    if plan.turn_sets:
        return [place for each in plan.turn_sets for place in turns_left(plan, each, finished)]
    return [
        (point, repeat)
        for repeat in range(plan.repeats)
        for point in _order(plan, repeat)
        if (point, repeat) not in finished
    ]


def _measure_point(
    point: Point,
    testbed: Testbed,
    calibrations: Calibrations,
    folder: ResultFolder,
    place: tuple[int, int],
    tick: Callable[[float], None],
) -> tuple[Measurement, str]:
    """Measure a point once. A relative rate or limit comes from its baseline's same repeat."""
    alone = {name: folder.measurement(at, place[1]) for name, at in point.baselines.items()}
    peaks = {name: folder.measurement(at, place[1]) for name, at in point.peaks.items()}
    try:
        limits = baselines.fair_limits(point.setup, peaks)
        rates = baselines.rates(point.setup, alone)
    except baselines.NoBaselineError as error:
        return Measurement(point=place[0], repeat=place[1], tenants=[], failure=str(error)), ""
    setup = baselines.with_rates(point.setup, rates)
    known = calibrations.of(testbed, setup, folder.path)
    with running_point(testbed, setup, folder.path, known) as running:
        found, transcript = running.measure(place, tick, limits=limits)
    return found.model_copy(update={"rates": rates, "limits": limits}), transcript


def run_plan(
    plan: Plan, testbed: Testbed, folder: ResultFolder, progress: Callable[[Progress], None]
) -> None:
    """Make the measurements that `folder` does not have yet."""
    stored = folder.read().measurements
    calibrations = Calibrations(plan, stored)
    left, total = remaining(plan, stored), len(plan.points) * plan.repeats
    done = {place: count for count, place in enumerate(left, start=total - len(left))}

    def tick(place: tuple[int, int], fraction: float) -> None:
        progress(Progress(done[place] + min(fraction, 0.99), total, *place))

    if plan.turn_sets:
        for _, places in itertools.groupby(left, key=lambda at: plan.points[at[0]].reference):
            take_turns(plan, testbed, calibrations, folder, list(places), tick)
        return
    for place in left:
        tick(place, 0)
        point, ticking = plan.points[place[0]], partial(tick, place)
        measure = partial(_measure_point, point, testbed, calibrations, folder, place, ticking)
        folder.add(*undisturbed(measure))


@dataclass(frozen=True)
class RunResult:
    """A finished run. It can stand for its folder, as in `load(run("quickstart"))`."""

    path: Path
    # A sentence for each point that has no figures, with the reason.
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
    # Some go on until they have their samples, have scanned every window, or have wiped a volume.
    may_take_longer: bool


def make_plan(
    experiment: Experiment,
    scale: str | None = None,
    home: Path | None = None,
    cluster: Where = None,
    only: Only | None = None,
) -> Plan:
    home = home or home_dir()
    return plan_of(
        document_of(experiment), scale, read_calibration(home), cluster_of(cluster, home), only
    )


def default_folder(plan: Plan) -> Path:
    return Path("results", f"{plan.name}-{datetime.now():%Y%m%d-%H%M%S}")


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
    check_files(plan, traces=True)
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
        may_take_longer=any(map(is_open_ended, setups)),
    )


def dry_run(
    experiment: Experiment,
    *,
    scale: str | None = None,
    out: str | os.PathLike[str] | None = None,
    home: Path | None = None,
    cluster: Where = None,
    only: Only | None = None,
) -> Estimate:
    """Check an experiment, and say what `run()` would do."""
    return estimate(
        make_plan(experiment, scale, home, cluster, only), Path(out) if out else None, home
    )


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


@contextmanager
def locked_testbed(plan: Plan, home: Path, notify: Callable[[str], None]) -> Iterator[Testbed]:
    """The plan's nodes, once they are known to suit it and no other run is measuring there."""
    with _testbed(plan, home, notify) as testbed, _exclusive(testbed, home, notify):
        yield testbed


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
    check_files(plan, traces=False)
    # If the limit is wrong or no link can be made, say so now and not hours into the sweep.
    max_loss()
    with shaped_link(max(point.setup.link or 0 for point in plan.points) or None):
        pass
    with (
        _testbed(plan, home, notify) as bare,
        with_inputs(plan, bare, notify) as testbed,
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
    only: Only | None = None,
) -> RunResult:
    """Run a file, a shipped experiment or a dict; or resume it, if `out` holds a part.

    It waits for any other run of `home`, whose calibration `window: auto` uses. `notify` is told of
    slow steps. `cluster` is a cluster or its file, or True for the one that `home` has stored.
    `only` keeps the points that have these swept values, as in `{"stack": "opf"}`.
    """
    plan = make_plan(experiment, scale, home, cluster, only)
    folder = ResultFolder(Path(out) if out else default_folder(plan))
    return carry_out(plan, folder, home or home_dir(), progress, notify)
