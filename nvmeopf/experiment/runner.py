"""Runs a plan's measurements in order, storing each as it finishes."""

import itertools
import os
import platform
import shutil
import subprocess
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from importlib.metadata import version
from pathlib import Path

from nvmeopf.experiment import baselines
from nvmeopf.experiment.calibrating import Calibrations
from nvmeopf.experiment.devices import device_size, file_folder
from nvmeopf.experiment.limits import fair_limits
from nvmeopf.experiment.measure import running_point
from nvmeopf.experiment.needs import check_needs
from nvmeopf.experiment.pairs import UnfitError, pairs_of
from nvmeopf.experiment.placement import Placement, placement_of
from nvmeopf.experiment.plan import Plan, Point
from nvmeopf.experiment.scratch import check_scratch
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.testbed import Testbed
from nvmeopf.experiment.turns import take_turns, turns_left
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.records import (
    HERE,
    Measurement,
    NodeRecord,
    PointRecord,
    ProcessRecord,
    RunRecord,
    TargetRecord,
    TenantRecord,
)
from nvmeopf.schema.fields import VOLATILE_KINDS
from nvmeopf.schema.workload import read_percent_of
from nvmeopf.spdk.build import Build, compiler, source_digest
from nvmeopf.system.installed import PINNED
from nvmeopf.units import format_size


@dataclass(frozen=True)
class Progress:
    # Measurements, with a fraction for the one under way.
    done: float
    total: int
    point: int
    repeat: int


def _simultaneous(plan: Plan) -> list[list[Setup]]:
    """Each set of points whose devices exist at the same time."""
    sets = plan.turn_sets or [[index] for index in range(len(plan.points))]
    return [[plan.points[index].setup for index in indexes] for indexes in sets]


def check_room(plan: Plan, out: Path) -> None:
    """Raise InputError if the file devices would not fit where they are to go."""
    existing = next(path for path in (out.absolute(), *out.absolute().parents) if path.is_dir())
    for setups in _simultaneous(plan):
        sizes: Counter[Path] = Counter()
        for setup in setups:
            if setup.device.kind == "file" and not setup.device.scratch:
                sizes[file_folder(setup, existing)] += device_size(setup) * (setup.pairs or 1)
        for folder, size in sizes.items():
            if not os.access(folder, os.W_OK | os.X_OK):
                raise plan.document.error(("device", "path"), f"cannot write in {folder}")
            if size > shutil.disk_usage(folder).free:
                problem = f"{format_size(size)} is more than is free in {folder}"
                raise plan.document.error(("device", "size"), problem)


def used_nodes(plan: Plan) -> set[str]:
    pairs = (pair for point in plan.points for pair in pairs_of(plan.cluster, point.setup))
    return {node for pair in pairs for node in (pair.node, *pair.initiators)}


def _check_memory(bed: Testbed, setups: list[Setup]) -> None:
    sizes: Counter[str] = Counter()
    for setup in (setup for setup in setups if setup.device.kind in VOLATILE_KINDS):
        for pair in pairs_of(bed.cluster, setup):
            sizes[bed.machine_of(pair.node)] += device_size(setup)
    for machine, size in sizes.items():
        if size > bed.stations[machine].survey.free_memory:
            where = machine if bed.cluster else "this machine"
            problem = f"{format_size(size)} is more than the free memory of {where}"
            raise UnfitError(("device", "size"), problem)


def check_nodes(plan: Plan, bed: Testbed, *, software: bool = True) -> None:
    """Raise InputError unless the nodes have the cores, memory and devices of every point, and its
    `software`: programs, modules and root.
    """
    checked = set()
    try:
        check_needs(bed, (point.setup for point in plan.points if software))
        for setups in _simultaneous(plan):
            _check_memory(bed, setups)
        for setup in (point.setup for point in plan.points):
            for pair in placement_of(bed, setup).pairs:
                if (
                    pair.scratch
                    and (need := (str(pair.scratch), device_size(setup))) not in checked
                ):
                    check_scratch(bed.stations[pair.node], setup, pair.scratch)
                    checked.add(need)
    except UnfitError as error:
        raise plan.document.error(error.key, error.problem) from error


def _point_record(point: Point, workload: int, placed: Placement) -> PointRecord:
    tenants = [
        TenantRecord(
            name=member.name,
            group=member.group_name,
            tenant_class=member.group.tenant_class,
            pattern=member.group.pattern,
            io_size=member.group.io_size,
            depth=member.group.queue_depth,
            window=member.group.window,
            window_policy=member.group.window_policy,
            read_percent=read_percent_of(member.group.pattern, member.group.read_percent),
            node=member.node,
            pair=index,
            weight=member.group.weight,
            connections=member.group.connections,
            start=member.group.start,
            stop=member.group.stop,
        )
        for index, pair in enumerate(placed.pairs)
        for member in pair.members
    ]
    targets = [
        TargetRecord(
            node=pair.node,
            # The kernel's target runs wherever its packets arrive.
            cores=[core] if point.setup.has_spdk_target else [],
            name=pair.target,
            device=pair.scratch and pair.scratch.name,
        )
        for pair, core in zip(placed.pairs, placed.target_cores, strict=True)
    ]
    return PointRecord(
        stack=point.setup.stack,
        workload=workload,
        labels=point.labels,
        tenants=tenants,
        setup=point.setup.model_dump(mode="json", by_alias=True),
        combinations=point.combinations,
        tool_cores=[process.cores for process in placed.processes],
        targets=targets,
        tools=[ProcessRecord(node=each.node, cores=each.cores) for each in placed.processes],
        alone=point.alone,
        baselines=point.baselines,
        peaks=point.peaks,
        p99_targets={name: sorted(each) for name, each in point.p99_targets.items()},
        reference=point.reference,
    )


def _versions(bed: Testbed, points: list[PointRecord]) -> dict[str, str]:
    releases = {bed.stations[each.node].build.spdk for point in points for each in point.targets}
    found = {"SPDK": ", ".join(sorted(releases))}
    if any(station.node.is_local for station in bed.stations.values()):
        about = subprocess.check_output([*compiler(), "--version"], text=True)
        found["compiler"] = about.splitlines()[0]
    return found | {"Python": platform.python_version()}


def _build_of(bed: Testbed) -> str:
    """A run resumes only with the same."""
    if not bed.cluster:
        return bed.stations[HERE].build.id
    releases = {name: each.build.spdk for name, each in sorted(bed.stations.items())}
    others = [f"{name}:{release}" for name, release in releases.items() if release != PINNED]
    return " ".join([source_digest(), *others])


def describe_run(plan: Plan, build: Testbed | Build) -> RunRecord:
    bed = Testbed.of(build)
    workloads: dict[object, int] = {}
    points = []
    for point in plan.points:
        workload = workloads.setdefault(point.workload, len(workloads))
        points.append(_point_record(point, workload, placement_of(bed, point.setup)))
    first = bed.stations[points[0].targets[0].node]
    nodes = {
        name: NodeRecord(machine=bed.machine_of(name), facts=each.facts | each.survey.facts)
        for name, each in bed.stations.items()
    }
    return RunRecord(
        name=plan.name,
        started=datetime.now(timezone.utc),
        nvmeopf=version("nvmeopf"),
        build=_build_of(bed),
        machine=first.survey.facts,
        target_core=placement_of(bed, plan.points[0].setup).target_cores[0],
        load_core=points[0].tools[0].cores[0],
        experiment=plan.document.data,
        repeats=plan.repeats,
        points=points,
        scale=plan.scale,
        figures=plan.figures,
        versions=_versions(bed, points),
        nodes=nodes if bed.cluster else {},
    )


def _order(plan: Plan, repeat: int) -> list[int]:
    """Each baseline comes just before the first point that has it."""
    points = [(index, point) for index, point in enumerate(plan.points) if not point.alone]
    steps = (
        [*point.baselines.values(), *point.peaks.values(), index]
        for index, point in points[:: -1 if repeat % 2 else 1]
    )
    return list(dict.fromkeys(index for step in steps for index in step))


def remaining(plan: Plan, kept: list[Measurement]) -> list[tuple[int, int]]:
    """The points and repeats still to measure, in order. One that failed to finish is among them.

    Each repeat has every point, and every other one runs backwards, so that drift favours none.
    """
    finished = {(found.point, found.repeat) for found in kept if not found.failure}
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
    bed: Testbed,
    calibrations: Calibrations,
    folder: ResultFolder,
    place: tuple[int, int],
    tick: Callable[[float], None],
) -> tuple[Measurement, str]:
    """A rate or a limit that is a share is of the baseline in the same repeat."""
    alone = {name: folder.measurement(at, place[1]) for name, at in point.baselines.items()}
    peaks = {name: folder.measurement(at, place[1]) for name, at in point.peaks.items()}
    try:
        limits = fair_limits(point.setup, peaks)
        rates = baselines.rates(point.setup, alone)
    except baselines.NoBaselineError as error:
        return Measurement(point=place[0], repeat=place[1], tenants=[], failure=str(error)), ""
    setup = baselines.with_rates(point.setup, rates)
    known = calibrations.of(bed, setup, folder.path)
    with running_point(bed, setup, folder.path, known) as running:
        found, transcript = running.measure(place, tick, limits=limits)
    return found.model_copy(update={"rates": rates, "limits": limits}), transcript


def run_plan(
    plan: Plan, build: Testbed | Build, folder: ResultFolder, progress: Callable[[Progress], None]
) -> None:
    """Make the measurements that `folder` does not have yet."""
    kept, bed = folder.read().measurements, Testbed.of(build)
    calibrations = Calibrations(plan, kept)
    left, total = remaining(plan, kept), len(plan.points) * plan.repeats

    done = {place: count for count, place in enumerate(left, start=total - len(left))}

    def tick(place: tuple[int, int], fraction: float) -> None:
        progress(Progress(done[place] + min(fraction, 0.99), total, *place))

    if plan.turn_sets:
        for _, places in itertools.groupby(left, key=lambda at: plan.points[at[0]].reference):
            take_turns(plan, bed, calibrations, folder, list(places), tick)
        return
    for place in left:
        tick(place, 0)
        point, ticking = plan.points[place[0]], partial(tick, place)
        folder.add(*_measure_point(point, bed, calibrations, folder, place, ticking))
