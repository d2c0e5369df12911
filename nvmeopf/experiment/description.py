"""What a run stores before it measures: its points, where each will run, and the machines."""

import platform
import subprocess
from datetime import datetime, timezone
from importlib.metadata import version

from nvmeopf.experiment.inputs.files import stamps
from nvmeopf.experiment.plan import Plan, Point
from nvmeopf.experiment.testbed.nodes import Testbed
from nvmeopf.experiment.testbed.placement import Placement, placement_of
from nvmeopf.results.records import (
    HERE,
    NodeRecord,
    PointRecord,
    ProcessRecord,
    RunRecord,
    TargetRecord,
    TenantRecord,
)
from nvmeopf.schema.workload import read_percent_of
from nvmeopf.spdk.build import compiler, source_digest
from nvmeopf.system.installed import PINNED


def _point_record(point: Point, workload: int, placed: Placement) -> PointRecord:
    tenants = [
        TenantRecord(
            name=member.name,
            group=member.group_name,
            tenant_class=member.group.tenant_class,
            pattern=member.group.workload or member.group.source or member.group.pattern,
            io_size=member.group.mean_io,
            depth=member.group.queue_depth,
            window=member.group.window,
            window_policy=member.group.window_policy,
            read_percent=None
            if member.group.source
            else read_percent_of(member.group.pattern, member.group.read_percent),
            node=member.node,
            pair=index,
            weight=member.group.weight,
            connections=member.group.connections,
            start=member.group.start,
            stop=member.group.stop,
            neighbour=member.group.neighbour,
            second_device=member.group.second_device,
        )
        for index, pair in enumerate(placed.pairs)
        for member in pair.members
    ]
    targets = [
        TargetRecord(
            node=pair.node,
            # The kernel's target runs wherever its packets arrive.
            cores=cores if point.setup.has_spdk_target else [],
            name=pair.target,
            device=pair.scratch and pair.scratch.name,
        )
        for pair, cores in zip(placed.pairs, placed.target_cores, strict=True)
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
        maxima=point.maxima,
        ramps=point.ramps,
        p99_targets={name: sorted(each) for name, each in point.p99_targets.items()},
        reference=point.reference,
    )


def _versions(testbed: Testbed, points: list[PointRecord]) -> dict[str, str]:
    releases = {testbed.nodes[each.node].build.spdk for point in points for each in point.targets}
    found = {"SPDK": ", ".join(sorted(releases))}
    if any(node_info.node.is_local for node_info in testbed.nodes.values()):
        about = subprocess.check_output([*compiler(), "--version"], text=True)
        found["compiler"] = about.splitlines()[0]
    return found | {"Python": platform.python_version()}


def _build_of(testbed: Testbed) -> str:
    """Identifies the data path. A run resumes only with the build that began it."""
    if not testbed.cluster:
        return testbed.nodes[HERE].build.id
    releases = {name: each.build.spdk for name, each in sorted(testbed.nodes.items())}
    others = [f"{name}:{release}" for name, release in releases.items() if release != PINNED]
    return " ".join([source_digest(), *others])


def describe_run(plan: Plan, testbed: Testbed) -> RunRecord:
    workloads: dict[object, int] = {}
    points = []
    for point in plan.points:
        workload = workloads.setdefault(point.workload, len(workloads))
        points.append(_point_record(point, workload, placement_of(testbed, point.setup)))
    first = testbed.nodes[points[0].targets[0].node]
    nodes = {
        name: NodeRecord(machine=testbed.machine_of(name), facts=each.facts | each.resources.facts)
        for name, each in testbed.nodes.items()
    }
    return RunRecord(
        name=plan.name,
        started=datetime.now(timezone.utc),
        nvmeopf=version("nvmeopf"),
        build=_build_of(testbed),
        machine=first.resources.facts,
        target_core=placement_of(testbed, plan.points[0].setup).target_cores[0][0],
        load_core=points[0].tools[0].cores[0],
        experiment=plan.document.data,
        repeats=plan.repeats,
        points=points,
        scale=plan.scale,
        figures=plan.figures,
        versions=_versions(testbed, points),
        nodes=nodes if testbed.cluster else {},
        inputs=stamps(plan),
    )
