"""Runs a plan's measurements in order, storing each as it finishes."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from nvmeopf.experiment import baselines
from nvmeopf.experiment.measuring.calibrations import Calibrations
from nvmeopf.experiment.measuring.point import running_point
from nvmeopf.experiment.measuring.turns import take_turns, turns_left
from nvmeopf.experiment.plan import Plan, Point
from nvmeopf.experiment.testbed.nodes import Testbed
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.records import Measurement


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
        [*point.baselines.values(), *point.peaks.values(), index]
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
    """Measure a point once. Shares of a baseline use that baseline's same repeat."""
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
        folder.add(*_measure_point(point, testbed, calibrations, folder, place, ticking))
