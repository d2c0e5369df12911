"""`turns`: the points that are compared keep their targets, and take short turns in rotation.

Most of a machine's noise lasts longer than a turn, so it reaches all of those points alike. A
repeat is one round, in which each point has one turn. See docs/research/turns.md.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from nvmeopf.experiment.measuring.calibrations import Calibrations
from nvmeopf.experiment.measuring.disturbance import undisturbed
from nvmeopf.experiment.measuring.point import RunningPoint, running_point
from nvmeopf.experiment.plan import Plan
from nvmeopf.experiment.testbed.nodes import Testbed
from nvmeopf.results.folder import ResultFolder

# A point's index, and a repeat.
Place = tuple[int, int]


def turns_left(plan: Plan, points: list[int], finished: Collection[Place]) -> list[Place]:
    """The turns that a set of points still has to take, in order. Each round starts one point on.

    A round that was cut short is taken again whole, because its turns are compared with each other.
    """
    return [
        (points[(repeat + step) % len(points)], repeat)
        for repeat in range(plan.repeats)
        if any((point, repeat) not in finished for point in points)
        for step in range(len(points))
    ]


@contextmanager
def _awake(point: RunningPoint) -> Iterator[None]:
    """A target is stopped between its turns. The targets share a core, and stock SPDK polls even
    when it is idle, so it would take half of that core from the target whose turn it is.
    """
    for server in point.spdk_servers:
        server.send_signal("CONT")
    yield
    for server in point.spdk_servers:
        server.send_signal("STOP")


def take_turns(
    plan: Plan,
    testbed: Testbed,
    calibrations: Calibrations,
    folder: ResultFolder,
    places: list[Place],
    tick: Callable[[Place, float], None],
) -> None:
    """Measure and store `places`, which are the turns of one set of points.

    A point whose turn does not finish takes no more, since its target may hang in each of them.
    """
    running: dict[int, RunningPoint] = {}
    failed: set[int] = set()
    tick(places[0], 0)
    with ExitStack() as held:
        for index in dict.fromkeys(index for index, _ in places):
            setup, place = plan.points[index].setup, (index, places[0][1])
            known = calibrations.of(testbed, setup, folder.path)
            running[index] = held.enter_context(running_point(testbed, setup, folder.path, known))
            # This turn prepares the volumes and warms the target up. It counts only if it fails.
            with _awake(running[index]):
                found, transcript = running[index].measure(place, lambda _: tick(places[0], 0))
            if found.invalid_reason and not found.was_disturbed:
                folder.add(found, transcript)
                failed.add(index)
        for place in (place for place in places if place[0] not in failed):
            tick(place, 0)
            with _awake(point := running[place[0]]):
                turn = partial(point.measure, place, partial(tick, place), prepare=False)
                found, transcript = undisturbed(turn)
            # The target's own counts of seconds run on from one turn to the next.
            folder.add(found.model_copy(update={"p99_seconds": {}}), transcript)
            if found.failure:
                failed.add(place[0])
