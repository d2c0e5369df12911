"""Runs a plan's measurements in order, storing each as it finishes."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from importlib.metadata import version
from pathlib import Path

from nvmeopf.builder.cache import Build
from nvmeopf.builder.packages import compiler
from nvmeopf.experiment.devices import device_size, file_folder
from nvmeopf.experiment.measure import measure
from nvmeopf.experiment.plan import Plan, Point
from nvmeopf.experiment.tools import TOOLS
from nvmeopf.node import machine
from nvmeopf.paths import shipped
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.records import Measurement, PointRecord, RunRecord, TenantRecord
from nvmeopf.schema.workload import read_percent_of
from nvmeopf.units import format_size


@dataclass(frozen=True)
class Progress:
    # Measurements, with a fraction for the one under way.
    done: float
    total: int
    point: int
    repeat: int


def check_room(plan: Plan, out: Path) -> None:
    """Raise InputError if a file device would not fit where it is to go."""
    existing = next(path for path in (out.absolute(), *out.absolute().parents) if path.is_dir())
    for setup in (point.setup for point in plan.points if point.setup.device.kind == "file"):
        folder, size = file_folder(setup, existing), device_size(setup)
        if not os.access(folder, os.W_OK | os.X_OK):
            raise plan.document.error(("device", "path"), f"cannot write in {folder}")
        if size > shutil.disk_usage(folder).free:
            problem = f"{format_size(size)} is more than is free in {folder}"
            raise plan.document.error(("device", "size"), problem)


def _point_record(point: Point, workload: int) -> PointRecord:
    tenants = [
        TenantRecord(
            name=name,
            group=group_name,
            tenant_class=group.tenant_class,
            pattern=group.pattern,
            io_size=group.io_size,
            depth=group.queue_depth,
            window=group.window,
            window_policy=group.window_policy,
            read_percent=read_percent_of(group.pattern, group.read_percent),
        )
        for name, group_name, group in point.setup.members()
    ]
    return PointRecord(
        stack=point.setup.stack,
        workload=workload,
        labels=point.labels,
        tenants=tenants,
        setup=point.setup.model_dump(mode="json", by_alias=True),
        combinations=point.combinations,
        tool_cores=TOOLS[point.setup.tool].cores(point.setup),
    )


def _versions() -> dict[str, str]:
    pin = re.findall(r"^SPDK_VERSION=(.*)", (shipped("datapath") / "spdk/pin").read_text(), re.M)
    compiled_by = subprocess.check_output([*compiler(), "--version"], text=True).splitlines()[0]
    return {"SPDK": pin[0], "compiler": compiled_by, "Python": platform.python_version()}


def describe_run(plan: Plan, build: Build) -> RunRecord:
    workloads: dict[str, int] = {}
    points = []
    for point in plan.points:
        workload = workloads.setdefault(point.setup.workload().model_dump_json(), len(workloads))
        points.append(_point_record(point, workload))
    target_core, load_core = machine.two_cores()
    return RunRecord(
        name=plan.name,
        started=datetime.now(timezone.utc),
        nvmeopf=version("nvmeopf"),
        build=build.id,
        machine=machine.facts(),
        target_core=target_core,
        load_core=load_core,
        experiment=plan.document.data,
        repeats=plan.repeats,
        points=points,
        scale=plan.scale,
        figures=plan.figures,
        versions=_versions(),
    )


def remaining(plan: Plan, kept: list[Measurement]) -> list[tuple[int, int]]:
    """The points and repeats still to measure, in order. One that failed to finish is among them.

    Each repeat has every point, and every other one runs backwards, so that drift favours none.
    """
    points = range(len(plan.points))
    finished = {(found.point, found.repeat) for found in kept if not found.failure}
    return [
        (point, repeat)
        for repeat in range(plan.repeats)
        for point in (reversed(points) if repeat % 2 else points)
        if (point, repeat) not in finished
    ]


def run_plan(
    plan: Plan, build: Build, folder: ResultFolder, progress: Callable[[Progress], None]
) -> None:
    """Make the measurements that `folder` does not have yet."""
    left, total = remaining(plan, folder.read().measurements), len(plan.points) * plan.repeats

    def tick(done: int, place: tuple[int, int], fraction: float) -> None:
        progress(Progress(done + min(fraction, 0.99), total, *place))

    for done, place in enumerate(left, start=total - len(left)):
        tick(done, place, 0)
        setup = plan.points[place[0]].setup
        folder.add(*measure(build, setup, folder.path, place, partial(tick, done, place)))
