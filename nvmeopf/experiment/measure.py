"""Starts a point's links, targets and devices, and measures it with its tool."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from nvmeopf.errors import DeadlineError, RunError
from nvmeopf.experiment import mpi_job, split
from nvmeopf.experiment.devices import device_size
from nvmeopf.experiment.disks import UnpollableError, connect, local_disks
from nvmeopf.experiment.launch import SkewError, Watch, launch
from nvmeopf.experiment.limits import set_limits
from nvmeopf.experiment.placement import Placement, placement_of
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.stacks import STACKS
from nvmeopf.experiment.stacks.base import Order, Server
from nvmeopf.experiment.stacks.spdk import SpdkServer
from nvmeopf.experiment.testbed import Testbed
from nvmeopf.experiment.tools import MPI_TOOLS, TOOLS, fio, load
from nvmeopf.experiment.tools.base import Job, Results, Tool
from nvmeopf.nodes.fleet import in_parallel
from nvmeopf.results.records import CpuUse, KeptTarget, Measurement, TenantResult
from nvmeopf.schema.calibration import Calibration
from nvmeopf.spdk.desired import DesiredTenant
from nvmeopf.system.link import Link, shaped_link
from nvmeopf.system.process_group import ProcessOutput
from nvmeopf.units import GIB, MIB

_NVME_PORT = 4420
_SLACK_SECONDS = 120
_SLOWEST_FILL = 10 * MIB
_SLOWEST_SAMPLES = 20
# What a measurement usually takes around its I/O.
_START_SECONDS, _MPI_START_SECONDS, _CONNECT_SECONDS = 0.4, 1, 0.1
_USUAL_FILL = 0.6 * GIB
_PASSES = {"none": 0, "fill": 1, "fragment": 3}


class _UnpreparedError(RunError):
    """An I/O failed before the measurement began."""


# After these, the sweep goes on.
_INVALIDATING = DeadlineError, SkewError, UnpollableError, _UnpreparedError, mpi_job.FailedJobError


def _preparing_seconds(setup: Setup, bytes_per_s: float) -> float:
    passes = _PASSES[setup.prepare] + 2 * setup.options.verify
    # A job is done when it has formatted, written and read.
    passes = 3 if setup.tool in MPI_TOOLS else passes
    return passes * device_size(setup) / min(bytes_per_s, (setup.link or float("inf")) / 8)


def usual_seconds(setup: Setup) -> float:
    """Unless `samples` makes it longer."""
    timed = _MPI_START_SECONDS if setup.tool in MPI_TOOLS else setup.warmup + setup.seconds
    return _START_SECONDS + _preparing_seconds(setup, _USUAL_FILL) + timed


def usual_turn_seconds(setup: Setup) -> float:
    """A turn finds its target running and its volumes prepared."""
    return _CONNECT_SECONDS + setup.warmup + setup.seconds


def _allowed_seconds(setup: Setup) -> float:
    slack = _SLACK_SECONDS + 2 * _preparing_seconds(setup, _SLOWEST_FILL)
    return setup.deadline or slack + setup.warmup + setup.seconds + setup.samples / _SLOWEST_SAMPLES


@contextmanager
def _serving(
    bed: Testbed,
    setup: Setup,
    placed: Placement,
    folder: Path,
    calibrations: Sequence[Calibration] = (),
) -> Iterator[list[tuple[Server, Link]]]:
    """Each pair's target with its tenants, and the link to it."""
    with ExitStack() as held:
        served: list[tuple[Server, Link]] = []
        for pair, core in zip(placed.pairs, placed.target_cores, strict=True):
            station, link = bed.stations[pair.node], held.enter_context(shaped_link(setup.link))
            if setup.link:
                address, port = link.address, _NVME_PORT
            else:
                address, port = station.address, bed.free_port(pair.node, _ports(served))
            own = mpi_job.as_one_tenant(pair) if setup.tool in MPI_TOOLS else pair
            order = Order(setup, own, station, core, address, port, list(link.target_end), folder)
            order = replace(order, calibration=calibrations[len(served)] if calibrations else None)
            cores = (bed.stations[node].survey.online_cores for node in pair.initiators)
            order = replace(order, host_cores=max(cores, default=1))
            served.append((held.enter_context(STACKS[setup.stack](order)), link))
        in_parallel(lambda each: each[0].provision(), served)
        yield served


def _ports(served: list[tuple[Server, Link]]) -> set[int]:
    return {server.port for server, _ in served}


def _volumes(setup: Setup, server: Server, names: list[str]) -> list[DesiredTenant]:
    if setup.tool in MPI_TOOLS:
        return [server.tenants[0].model_copy(update={"name": name}) for name in names]
    return server.tenants


def _jobs(
    bed: Testbed, setup: Setup, placed: Placement, served: list[tuple[Server, Link]]
) -> list[Job]:
    jobs = []
    for process in placed.processes:
        server, link = served[process.pair]
        names = [member.name for member in placed.pairs[process.pair].members]
        tenants = dict(zip(names, _volumes(setup, server, names), strict=True))
        own = [(tenants[member.name], member.group) for member in process.members]
        station = bed.stations[process.node]
        enter, disks = list(link.host_end), local_disks(setup, server)
        jobs.append(Job(setup, station, process.cores, server, own, enter, disks))
    return jobs


def _read(tool: Tool, jobs: list[Job], outputs: list[ProcessOutput]) -> Results:
    """In the order of the targets' tenants."""
    found: dict[str, TenantResult] = {}
    scan: dict[int, float] = {}
    # A process that was cut short must not take the blame for the one that failed.
    for job, output in sorted(zip(jobs, outputs, strict=True), key=lambda at: at[1].status is None):
        results = tool.read(job, output)
        found |= {result.name: result for result in results.tenants}
        scan |= {window: scan.get(window, 0) + iops for window, iops in results.scan.items()}
    names = dict.fromkeys(tenant.name for job in jobs for tenant in job.server.tenants)
    return Results([found[name] for name in names], scan)


def _prepare(jobs: list[Job], watch: Watch) -> None:
    """One process on each node writes a target's volumes, whichever tool then measures."""
    merged: dict[tuple[int, str], Job] = {}
    for job in jobs:
        key = id(job.server), job.station.node.name
        first = merged.get(key, replace(job, tenants=[]))
        merged[key] = replace(first, tenants=first.tenants + job.tenants)
    writers = list(merged.values())
    is_local = jobs[0].setup.stack == "local"
    tool, steps = ("fio", fio.preparations) if is_local else ("load", load.preparations)
    for commands in zip(*map(steps, writers), strict=True):
        outputs, _ = launch(writers, list(commands), watch, measured=False)
        if reason := _read(TOOLS[tool], writers, outputs).first_error:
            raise _UnpreparedError(f"preparing the volumes failed: {reason}")


def _run_tool(
    jobs: list[Job], watch: Watch, limits: Mapping[str, int], *, prepare: bool
) -> tuple[Results, CpuUse | None]:
    if program := MPI_TOOLS.get(jobs[0].setup.tool):
        return mpi_job.run_job(program, jobs, watch), None
    if prepare:
        _prepare(jobs, watch)
    set_limits(jobs, limits)
    tool = TOOLS[jobs[0].setup.tool]
    # The I/O that verifies would be counted too.
    servers = [] if jobs[0].setup.options.verify else [job.server for job in jobs]
    before = split.totals(servers)
    with ExitStack() as held:
        jobs = [connect(held, job) for job in jobs]
        outputs, cpu = launch(jobs, list(map(tool.command, jobs)), watch, measured=True)
    results = _read(tool, jobs, outputs)
    after = {} if results.first_error else split.totals(servers)
    tenants = [split.with_split(each, before, after) for each in results.tenants]
    return replace(results, tenants=tenants), cpu


def _shared_with_standing(bed: Testbed, placed: Placement) -> dict[str, list[int]]:
    standing = bed.standing_cores()
    shared = {node: own & standing[bed.machine_of(node)] for node, own in placed.cores().items()}
    return {node: sorted(cores) for node, cores in shared.items() if cores}


@dataclass(frozen=True)
class RunningPoint:
    """A point whose targets are up. It can be measured any number of times."""

    bed: Testbed
    setup: Setup
    placed: Placement
    served: list[tuple[Server, Link]]
    calibrations: list[Calibration]

    @property
    def spdk_servers(self) -> list[SpdkServer]:
        return [server for server, _ in self.served if isinstance(server, SpdkServer)]

    def _kept_targets(self) -> dict[str, KeptTarget]:
        groups = self.setup.tenants.values()
        if self.setup.scheduler != "fair" or not any(each.p99_target for each in groups):
            return {}
        return {name: n for each in self.spdk_servers for name, n in each.kept_targets().items()}

    def measure(
        self,
        place: tuple[int, int] = (0, 0),
        tick: Callable[[float], None] = lambda _: None,
        *,
        limits: Mapping[str, int] | None = None,
        prepare: bool = True,
    ) -> tuple[Measurement, str]:
        """Run the tool once, with new connections. Returns the measurement and its transcript.

        `place` is the point and the repeat to store it under. `tick` is told now and then how far
        the I/O is, from 0 to 1. `limits` are by group.
        """
        bed, setup, placed = self.bed, self.setup, self.placed
        bed.check_turn()
        results, cpu, failure = Results([]), None, None
        # The deadline starts only here, because formatting a drive can take longer than the rest.
        watch = Watch(_allowed_seconds(setup), tick)
        standing = _shared_with_standing(bed, placed)
        jobs = _jobs(bed, setup, placed, self.served)
        try:
            results, cpu = _run_tool(jobs, watch, limits or {}, prepare=prepare)
        except _INVALIDATING as error:
            failure = str(error)
        for pair, (server, _) in zip(placed.pairs, self.served, strict=True):
            where = f" on {pair.node}" if bed.cluster else ""
            watch.transcript += [f"The target's log{where}:\n", server.log()]
        measurement = Measurement(
            point=place[0],
            repeat=place[1],
            tenants=results.tenants,
            failure=failure,
            finished=datetime.now(timezone.utc),
            cpu=cpu,
            scan=results.scan,
            start_skew=watch.start_skew,
            standing_cores=standing,
            calibrations=self.calibrations,
            kept_targets={} if failure else self._kept_targets(),
            target_memory=max((each.own_memory() for each in self.spdk_servers), default=None),
        )
        return measurement, "".join(watch.transcript)


@contextmanager
def running_point(
    bed: Testbed, setup: Setup, folder: Path, calibrations: Sequence[Calibration] = ()
) -> Iterator[RunningPoint]:
    """A file device without a path goes under `folder`. `calibrations` are by pair."""
    bed.check_turn()
    placed = placement_of(bed, setup)
    with _serving(bed, setup, placed, folder, calibrations) as served:
        yield RunningPoint(bed, setup, placed, served, list(calibrations))
