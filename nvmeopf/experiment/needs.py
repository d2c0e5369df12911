"""What the points that go through the Linux kernel, MPI or perf need of their nodes."""

from collections.abc import Iterable, Iterator

from nvmeopf.document import KeyPath
from nvmeopf.errors import BuildError
from nvmeopf.experiment.knobs import MAX_QUEUES
from nvmeopf.experiment.pairs import Pair, UnfitError, pairs_of
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.testbed import Testbed
from nvmeopf.experiment.tools import MPI_TOOLS
from nvmeopf.system.survey import lacking

_DEVICE_MODULES = {"memory": "null_blk", "file": "loop", "nvme": "nvme"}

# The key that asks for it, the node, and its programs and modules.
_Need = tuple[str, str, tuple[str, ...], tuple[str, ...]]


def kernel_problem(setup: Setup) -> tuple[KeyPath, str] | None:
    """The key at fault and why, if no node could run this."""
    if setup.stack == "local" and setup.tool != "fio":
        return ("stack",), f"local has no fabric for {setup.tool} to connect to: it needs tool: fio"
    if setup.device.kind == "model" and not setup.has_spdk_target:
        return ("stack",), "must be opf or stock for a model device, which is a part of our target"
    if setup.link and (setup.stack == "kernel" or setup.has_kernel_host):
        return ("link",), "the kernel's host and target cannot use a shaped link: use none"
    if setup.knobs.tos and setup.knobs.socket_priority:
        problem = "Linux derives a socket's priority from its type of service: set only one of them"
        return ("knobs", "tos"), problem
    given = setup.knobs.io_queues or 1, setup.knobs.poll_queues or 0
    if sum(count if isinstance(count, int) else 1 for count in given) > MAX_QUEUES:
        return ("knobs", "poll_queues"), f"with io_queues, must come to at most {MAX_QUEUES}"
    return None


def _needs(setup: Setup, pair: Pair) -> Iterator[_Need]:
    kind = setup.device.kind
    if setup.stack == "kernel":
        yield "stack", pair.node, (), ("nvmet-tcp", _DEVICE_MODULES[kind])
    if setup.stack == "local":
        yield "stack", pair.node, ("fio",), () if kind == "file" else (_DEVICE_MODULES[kind],)
    for node in pair.initiators if setup.has_kernel_host else ():
        yield "tool", node, ("fio", "nvme-cli"), ("nvme-tcp",)


def _name(bed: Testbed, node: str) -> str:
    return f"the node {node}" if bed.cluster else "this machine"


def _check_queues(bed: Testbed, setup: Setup, pair: Pair) -> None:
    """The kernel would give fewer, without a word."""
    for node in pair.initiators:
        cores = bed.stations[node].survey.online_cores
        for key in ("io_queues", "poll_queues"):
            if isinstance(count := getattr(setup.knobs, key), int) and count > cores:
                problem = f"Linux gives at most one for each core, and {_name(bed, node)} has"
                raise UnfitError(("knobs", key), f"{problem} {cores}")


def _check_tool(bed: Testbed, setup: Setup) -> None:
    """This also builds what the job needs, which must not count against its deadline."""
    try:
        if tool := MPI_TOOLS.get(setup.tool):
            tool.build()
        for pair in pairs_of(bed.cluster, setup) if setup.tool == "perf" else ():
            for node in pair.initiators:
                bed.stations[node].perf_build()
    except BuildError as error:
        raise UnfitError(("tool",), str(error)) from error


def check_needs(bed: Testbed, setups: Iterable[Setup]) -> None:
    """Raises UnfitError, with the fix."""
    asked: set[_Need] = set()
    for setup in setups:
        _check_tool(bed, setup)
        for pair in pairs_of(bed.cluster, setup):
            _check_queues(bed, setup, pair)
            for need in (need for need in _needs(setup, pair) if need not in asked):
                key, node, programs, modules = need
                if found := bed.stations[node].node.call(lacking, list(programs), list(modules)):
                    problem = f"{getattr(setup, key)} needs what {_name(bed, node)} lacks"
                    raise UnfitError((key,), f"{problem}: {'; '.join(found)}")
                asked.add(need)
