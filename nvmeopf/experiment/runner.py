"""Runs a plan's measurements in order, storing each as it finishes."""

import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from importlib.metadata import version
from pathlib import Path

from nvmeopf.builder.cache import Build
from nvmeopf.experiment.devices import device_size, file_folder
from nvmeopf.experiment.measure import generate_load, provisioned
from nvmeopf.experiment.plan import Plan, Point
from nvmeopf.node import machine
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.records import Measurement, PointRecord, RunRecord, TenantRecord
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
        )
        for name, group_name, group in point.setup.members()
    ]
    return PointRecord(
        stack=point.setup.stack,
        workload=workload,
        labels=point.labels,
        tenants=tenants,
        setup=point.setup.model_dump(mode="json", by_alias=True),
    )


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
    )


def _order(plan: Plan) -> list[tuple[int, int]]:
    """Every point once per repeat, every other repeat backwards, so that drift favours none."""
    points = range(len(plan.points))
    return [
        (point, repeat)
        for repeat in range(plan.repeats)
        for point in (reversed(points) if repeat % 2 else points)
    ]


def run_plan(
    plan: Plan, build: Build, folder: ResultFolder, progress: Callable[[Progress], None]
) -> None:
    """Make the measurements that `folder` does not have yet."""
    order = _order(plan)

    def tick(done: int, began: float) -> None:
        point, repeat = order[done]
        setup = plan.points[point].setup
        fraction = min((time.monotonic() - began) / (setup.warmup + setup.seconds), 1)
        progress(Progress(done + fraction, len(order), point, repeat))

    for done, (point, repeat) in enumerate(order):
        if folder.has(point, repeat):
            continue
        setup = plan.points[point].setup
        progress(Progress(done, len(order), point, repeat))
        with provisioned(build, setup, folder.path) as (target, tenants):
            on_tick = partial(tick, done, time.monotonic())
            results = generate_load(build, setup, target, tenants, on_tick)
        folder.add(Measurement(point=point, repeat=repeat, tenants=results))
