"""Checks before a run that its nodes have the software, memory and room for every point."""

import ipaddress
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from nvmeopf.errors import BuildError
from nvmeopf.experiment.plan import Plan
from nvmeopf.experiment.spec.setup import Setup, device_size
from nvmeopf.experiment.stacks.devices import check_scratch, file_folder
from nvmeopf.experiment.testbed.nodes import Testbed
from nvmeopf.experiment.testbed.pairs import Pair, UnfitError, pairs_of
from nvmeopf.experiment.testbed.placement import placement_of
from nvmeopf.experiment.tools import TOOLS
from nvmeopf.experiment.tools.databases import database_programs
from nvmeopf.experiment.tools.particles import files_tool
from nvmeopf.schema.fields import VOLATILE_KINDS
from nvmeopf.system import files
from nvmeopf.system.health import has_rdma, missing_requirements
from nvmeopf.system.installed import PINNED
from nvmeopf.units import format_size

_DEVICE_MODULES = {"memory": "null_blk", "file": "loop", "block": "loop", "nvme": "nvme"}

# The key that asks for it, the node, and its programs and modules.
_Need = tuple[str, str, tuple[str, ...], tuple[str, ...]]


def _needs(setup: Setup, pair: Pair) -> Iterator[_Need]:
    kind = setup.device.kind
    if setup.stack == "kernel":
        yield "stack", pair.node, (), (f"nvmet-{setup.fabric}", _DEVICE_MODULES[kind])
    if setup.stack == "local":
        modules = () if kind in ("file", "block") else (_DEVICE_MODULES[kind],)
        yield "stack", pair.node, ("fio",), modules
    for node in pair.initiators if setup.tool == "db_bench" else ():
        yield "tool", node, ("db_bench",), ()
    for node in pair.initiators if setup.has_kernel_host else ():
        yield "tool", node, ("fio", "nvme-cli"), (f"nvme-{setup.fabric}",)


def _name(testbed: Testbed, node: str) -> str:
    return f"the node {node}" if testbed.cluster else "this machine"


def _check_queues(testbed: Testbed, setup: Setup, pair: Pair) -> None:
    """Linux would silently give fewer queues than were asked for."""
    for node in pair.initiators:
        cores = testbed.nodes[node].resources.online_cores
        for key in ("io_queues", "poll_queues"):
            if isinstance(count := getattr(setup.knobs, key), int) and count > cores:
                problem = f"Linux gives at most one for each core, and {_name(testbed, node)} has"
                raise UnfitError(("knobs", key), f"{problem} {cores}")


def _check_fabric(testbed: Testbed, setup: Setup, pair: Pair) -> None:
    for name in pair.initiators if setup.mount else ():
        assert setup.mount
        if not testbed.nodes[name].node.call(files.is_folder, setup.mount):
            problem = f"there is no folder {setup.mount} on {_name(testbed, name)}"
            raise UnfitError(("mount",), problem)
    if setup.fabric != "rdma":
        return
    if ipaddress.ip_address(testbed.nodes[pair.node].address).is_loopback:
        problem = "rdma needs a cluster, in which the target's node has an RDMA adapter's address"
        raise UnfitError(("fabric",), problem)
    for name in (pair.node, *pair.initiators):
        if not testbed.nodes[name].node.call(has_rdma):
            fix = "Without one, try soft-RoCE: rdma link add rxe0 type rxe netdev INTERFACE"
            raise UnfitError(("fabric",), f"{_name(testbed, name)} has no RDMA adapter. {fix}")


def _check_tls(testbed: Testbed, setup: Setup, pair: Pair) -> None:
    if (
        setup.options.tls
        and setup.stack == "stock"
        and testbed.nodes[pair.node].build.spdk == PINNED
    ):
        problem = f"stock SPDK {PINNED} has no TLS: name a later one in NVMEOPF_SPDK_PREFIX"
        raise UnfitError(("options", "tls"), problem)


def _check_tool(testbed: Testbed, setup: Setup) -> None:
    """This also builds what the job needs, which must not count against its deadline."""
    try:
        tool = TOOLS[setup.tool]
        if tool.is_mpi_job:
            tool.build()
        if setup.runs_programs:
            files_tool()
        if setup.database_count:
            database_programs()
        for pair in pairs_of(testbed.cluster, setup) if setup.tool == "perf" else ():
            for node in pair.initiators:
                testbed.nodes[node].perf_build()
    except BuildError as error:
        raise UnfitError(("tool",), str(error)) from error


def check_needs(testbed: Testbed, setups: Iterable[Setup]) -> None:
    """Raise UnfitError, with the fix, if a node lacks a program or a kernel module."""
    asked: set[_Need] = set()
    for setup in setups:
        _check_tool(testbed, setup)
        for pair in pairs_of(testbed.cluster, setup):
            _check_queues(testbed, setup, pair)
            _check_tls(testbed, setup, pair)
            _check_fabric(testbed, setup, pair)
            for need in (need for need in _needs(setup, pair) if need not in asked):
                key, node, programs, modules = need
                if found := testbed.nodes[node].node.call(
                    missing_requirements, list(programs), list(modules)
                ):
                    problem = f"{getattr(setup, key)} needs what {_name(testbed, node)} lacks"
                    raise UnfitError((key,), f"{problem}: {'; '.join(found)}")
                asked.add(need)


def _all_devices(setup: Setup) -> int:
    """The bytes of one target's."""
    return device_size(setup) * setup.devices_per_target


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
                sizes[file_folder(setup, existing)] += _all_devices(setup) * (setup.pairs or 1)
        for folder, size in sizes.items():
            if not os.access(folder, os.W_OK | os.X_OK):
                raise plan.document.error(("device", "path"), f"cannot write in {folder}")
            if size > shutil.disk_usage(folder).free:
                problem = f"{format_size(size)} is more than is free in {folder}"
                raise plan.document.error(("device", "size"), problem)


def _check_memory(testbed: Testbed, setups: list[Setup]) -> None:
    sizes: Counter[str] = Counter()
    for setup in (setup for setup in setups if setup.device.kind in VOLATILE_KINDS):
        for pair in pairs_of(testbed.cluster, setup):
            sizes[testbed.machine_of(pair.node)] += _all_devices(setup)
    for machine, size in sizes.items():
        if size > testbed.nodes[machine].resources.free_memory:
            where = machine if testbed.cluster else "this machine"
            problem = f"{format_size(size)} is more than the free memory of {where}"
            raise UnfitError(("device", "size"), problem)


def check_nodes(plan: Plan, testbed: Testbed, *, software: bool = True) -> None:
    """Raise InputError unless the nodes have the cores, memory and devices of every point, and its
    `software`: programs, modules and root.
    """
    checked = set()
    try:
        check_needs(testbed, (point.setup for point in plan.points if software))
        for setups in _simultaneous(plan):
            _check_memory(testbed, setups)
        for setup in (point.setup for point in plan.points):
            for pair in placement_of(testbed, setup).pairs:
                need = str(pair.scratch), device_size(setup)
                if pair.scratch and need not in checked:
                    check_scratch(testbed.nodes[pair.node], setup, pair.scratch)
                    checked.add(need)
    except UnfitError as error:
        raise plan.document.error(error.key, error.problem) from error
