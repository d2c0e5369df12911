"""Starts a point's links, targets and devices, and measures it with its tool."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from nvmeopf.errors import DeadlineError, RunError, TargetError
from nvmeopf.experiment.measuring import disturbance, mpi
from nvmeopf.experiment.measuring.launch import Event, Monitor, SkewError, launch
from nvmeopf.experiment.measuring.pools import with_pools
from nvmeopf.experiment.measuring.programs import Programs
from nvmeopf.experiment.spec.options import DatabaseOptions
from nvmeopf.experiment.spec.setup import Setup, device_size
from nvmeopf.experiment.stacks import STACKS
from nvmeopf.experiment.stacks.base import Server, ServerSpec, TlsKey
from nvmeopf.experiment.stacks.spdk import SpdkServer, TimeTotals
from nvmeopf.experiment.testbed.nodes import Testbed
from nvmeopf.experiment.testbed.placement import Placement, Process, placement_of
from nvmeopf.experiment.tools import TOOLS, fio, load
from nvmeopf.experiment.tools.base import Job, Results, Tool
from nvmeopf.experiment.tools.fio import UnpollableError, connect
from nvmeopf.files.staging import stage
from nvmeopf.histogram import Histogram
from nvmeopf.nodes.fleet import in_parallel
from nvmeopf.results.records import CpuUse, Measurement, TenantResult
from nvmeopf.schema.calibration import Calibration
from nvmeopf.schema.keys import TLS
from nvmeopf.spdk.desired import DesiredTenant
from nvmeopf.system.link import shaped_link
from nvmeopf.system.process_group import ProcessOutput
from nvmeopf.units import GIB, MIB

_NVME_PORT = 4420
_SLACK_SECONDS = 120
_SLOWEST_FILL = 10 * MIB
_SLOWEST_SAMPLES = 20
# What a measurement usually takes around its I/O.
_START_SECONDS, _MPI_START_SECONDS, _CONNECT_SECONDS = 0.4, 1, 0.1
# The target measures a new device for the fair scheduler.
_PROFILE_SECONDS = {"file": 0.25, "model": 1.4}
_USUAL_FILL = 0.6 * GIB
# Sustained bytes a second, before the slowdown.
_MODEL_WRITES = {"clean": 1056e6, "fragmented": 180e6}
_PASSES = {"none": 0, "fill": 1, "fragment": 3, "scatter": 1}


class _UnpreparedError(RunError):
    """An I/O failed before the measurement began."""


# These errors make one point invalid, and the run goes on.
_INVALIDATING = DeadlineError, SkewError, UnpollableError, _UnpreparedError, mpi.FailedJobError


def _loading_seconds(setup: Setup, bytes_per_s: float) -> float:
    """Each device takes its part of both copies of all databases."""
    if not isinstance(setup.options, DatabaseOptions):
        return 0
    if profile := setup.device.profile:
        bytes_per_s = min(bytes_per_s, _MODEL_WRITES[profile] / (setup.device.slowdown or 8))
    size = 2 * setup.database_count * setup.options.data_size / setup.devices_per_target
    return size / bytes_per_s


def _preparing_seconds(setup: Setup, bytes_per_s: float) -> float:
    passes = max(_PASSES[group.prepare or setup.prepare] for group in setup.tenants.values())
    passes += 2 * setup.options.verify
    # An MPI job formats, writes and reads its volume.
    passes = 3 if TOOLS[setup.tool].is_mpi_job else passes
    size = passes * device_size(setup) * setup.devices_per_target
    return size / min(bytes_per_s, (setup.link or float("inf")) / 8) + _loading_seconds(
        setup, bytes_per_s
    )


def usual_seconds(setup: Setup) -> float:
    """How long a measurement takes with its set-up, unless `samples` makes it longer."""
    timed = _MPI_START_SECONDS if TOOLS[setup.tool].is_mpi_job else setup.warmup + setup.seconds
    profile = _PROFILE_SECONDS.get(setup.device.kind, 0) * (setup.scheduler != "none")
    profile *= setup.devices_per_target
    return _START_SECONDS + profile + _preparing_seconds(setup, _USUAL_FILL) + timed


def usual_turn_seconds(setup: Setup) -> float:
    """A turn finds its target running and its volumes prepared."""
    return _CONNECT_SECONDS + setup.warmup + setup.seconds


def _allowed_seconds(setup: Setup) -> float:
    slack = _SLACK_SECONDS + 2 * _preparing_seconds(setup, _SLOWEST_FILL)
    return setup.deadline or slack + setup.warmup + setup.seconds + setup.samples / _SLOWEST_SAMPLES


def _read(tool: Tool, jobs: list[Job], outputs: list[ProcessOutput]) -> Results:
    """Merge the processes' results."""
    found: list[TenantResult] = []
    scan: dict[int, float] = {}
    # A process that was cut short must not take the blame for the one that failed.
    for job, output in sorted(zip(jobs, outputs, strict=True), key=lambda at: at[1].status is None):
        results = tool.read(job, output)
        found += results.tenants
        scan |= {window: scan.get(window, 0) + iops for window, iops in results.scan.items()}
    return Results(found, scan)


def _prepare(jobs: list[Job], monitor: Monitor) -> None:
    """One process on each node writes a target's volumes, whichever tool then measures."""
    merged: dict[tuple[int, str], Job] = {}
    for job in jobs:
        key = id(job.server), job.node_info.node.name
        first = merged.get(key, replace(job, tenants=[]))
        merged[key] = replace(first, tenants=first.tenants + job.tenants)
    writers = list(merged.values())
    # Our generator speaks only NVMe/TCP.
    needs_fio = jobs[0].setup.stack == "local" or jobs[0].setup.fabric == "rdma"
    tool, steps = (fio.Fio(), fio.preparations) if needs_fio else (load.Load(), load.preparations)
    with ExitStack() as held:
        if jobs[0].setup.fabric == "rdma":
            writers = [connect(held, job) for job in writers]
        for commands in zip(*map(steps, writers), strict=True):
            outputs, _ = launch(writers, list(commands), monitor, measured=False)
            if reason := _read(tool, writers, outputs).first_error:
                raise _UnpreparedError(f"preparing the volumes failed: {reason}")


def _deleted(tenant: DesiredTenant, seconds: float | None = None) -> TenantResult:
    """The result of a tenant whose only work was to be deleted."""
    nothing = dict.fromkeys(
        ("iops", "bytes_per_s", "reads", "writes", "completions", "verified", "errors"), 0
    )
    wipe = {
        "delete_seconds": seconds,
        "cleared_bytes_per_s": tenant.size / seconds if seconds else 0,
    }
    rest = {
        "name": tenant.name,
        "opf": False,
        "window": 1,
        "first_error": None,
        "latency": Histogram(),
    }
    return TenantResult.model_validate(nothing | wipe | rest)


def _split_deletions(jobs: list[Job]) -> tuple[list[Job], list[Event], dict[str, TenantResult]]:
    """The jobs less the tenants to delete, the events that delete those, and then their results."""
    results: dict[str, TenantResult] = {}

    def delete(server: Server, tenant: DesiredTenant, deadline: float) -> None:
        assert isinstance(server, SpdkServer)
        results[tenant.name] = _deleted(tenant, server.delete(tenant, deadline))

    kept, events = [], list[Event]()
    for job in jobs:
        if staying := [(tenant, group) for tenant, group in job.tenants if group.delete is None]:
            kept.append(replace(job, tenants=staying))
        for tenant, group in job.tenants:
            if group.delete is not None:
                results[tenant.name] = _deleted(tenant)
                events.append((group.delete, partial(delete, job.server, tenant)))
    return kept, events, results


def _with_latency_parts(
    result: TenantResult, old: TimeTotals | None, new: TimeTotals | None
) -> TenantResult:
    """Add where its mean latency was spent, from the target's totals before and after."""
    if not old or not new or new.ios == old.ios or not result.latency.samples:
        return result
    scale = 1000 * (new.ios - old.ios)
    device, other = new.device_ns - old.device_ns, max(new.other_ns - old.other_ns, 0)
    return result.model_copy(update={"device_us": device / scale, "other_us": other / scale})


@dataclass(frozen=True)
class RunningPoint:
    """A point whose targets are up. It can be measured any number of times."""

    testbed: Testbed
    setup: Setup
    placed: Placement
    # One for each pair.
    servers: list[Server]

    @property
    def spdk_servers(self) -> list[SpdkServer]:
        return [server for server in self.servers if isinstance(server, SpdkServer)]

    def job(self, process: Process) -> Job:
        server = self.servers[process.pair]
        tenants = {tenant.name: tenant for tenant in server.tenants}
        if TOOLS[self.setup.tool].is_mpi_job:
            # All ranks share the one volume.
            names = (member.name for member in process.members)
            tenants = {name: server.tenants[0].model_copy(update={"name": name}) for name in names}
        own = [(tenants[member.name], member.group) for member in process.members]
        node_info = self.testbed.nodes[process.node]
        return Job(self.setup, node_info, process.cores, server, own, server.disks)

    def _time_totals(self) -> dict[str, TimeTotals]:
        # The I/O that verifies would be counted too.
        servers = [] if self.setup.options.verify else self.spdk_servers
        return {name: totals for each in servers for name, totals in each.time_totals().items()}

    def _has_cores_to_itself(self) -> bool:
        """Whether all else that runs on a target's or a node's tools' cores is another's work."""
        nodes, placed = self.testbed.nodes, self.placed
        sides = [
            (server.spec.pair.node, core) for server in self.servers for core in server.spec.cores
        ]
        sides += {(process.node, core) for process in placed.processes for core in process.cores}
        cores = {(nodes[node].resources.boot_id, core) for node, core in sides}
        return len(cores) == len(sides)

    def _in_order(self, results: Mapping[str, TenantResult]) -> list[TenantResult]:
        return [results[tenant.name] for server in self.servers for tenant in server.tenants]

    def _run_tool(
        self, monitor: Monitor, limits: Mapping[str, int], *, prepare: bool
    ) -> tuple[Results, CpuUse | None]:
        tool, jobs = TOOLS[self.setup.tool], list(map(self.job, self.placed.processes))
        if tool.is_mpi_job:
            return mpi.run_job(tool, jobs, monitor), None
        if prepare and (plain := [job for job in jobs if not job.tenants[0][1].workload]):
            _prepare(plain, monitor)
        for server in self.spdk_servers:
            server.set_limits(limits)
        before: dict[str, TimeTotals] = {}

        def note_totals() -> None:
            # A target that hangs is for the deadline to deal with, and one that died ends the run.
            with suppress(TargetError):
                before.update(self._time_totals())

        commanded = [job for job in jobs if job.tenants[0][1].command]
        jobs, events, others = _split_deletions([job for job in jobs if job not in commanded])
        with ExitStack() as held:
            programs = Programs(held, commanded, monitor)
            if not jobs:
                programs.run(monitor.deadline)
                return Results(self._in_order(programs.results())), None
            events += [(0, programs.run)] * bool(commanded)
            jobs = with_pools(
                held, [connect(held, job) for job in jobs], self.spdk_servers, monitor
            )
            commands = list(map(tool.command, jobs))
            outputs, cpu = launch(
                jobs, commands, monitor, measured=True, events=events, after_warmup=note_totals
            )
            others |= programs.results()
        if cpu and not self._has_cores_to_itself():
            cpu.lost = None
        results = _read(tool, jobs, outputs)
        found = others | {result.name: result for result in results.tenants}
        results = replace(results, tenants=self._in_order(found))
        after = {} if results.first_error else self._time_totals()
        tenants = [
            _with_latency_parts(each, before.get(each.name), after.get(each.name))
            for each in results.tenants
        ]
        # The programs' CPU time is not counted.
        return replace(results, tenants=tenants), None if commanded else cpu

    def measure(
        self,
        place: tuple[int, int] = (0, 0),
        tick: Callable[[float], None] = lambda _: None,
        *,
        limits: Mapping[str, int] | None = None,
        prepare: bool = True,
        is_timed: bool = True,
    ) -> tuple[Measurement, str]:
        """Run the tool once, with new connections. Returns the measurement and its transcript.

        `place` is the point and the repeat to store it under. `tick` is told now and then how far
        the I/O is, from 0 to 1. `limits` are by group. Other work on the machine makes it invalid
        only if it `is_timed`.
        """
        self.testbed.check_locks()
        found = Measurement(point=place[0], repeat=place[1], tenants=[])
        # The deadline starts only here, because formatting a drive can take longer than the rest.
        monitor = Monitor(_allowed_seconds(self.setup), tick)
        found.shared_cores = self.testbed.shared_with_cluster(self.placed.cores())
        try:
            results, found.cpu = self._run_tool(monitor, limits or {}, prepare=prepare)
            if is_timed and not results.first_error:
                found.failure = disturbance.reason(self.setup, found.cpu)
            if not found.failure:
                found.tenants, found.scan = results.tenants, results.scan
            for each in self.spdk_servers:
                found.p99_seconds |= each.p99_seconds()
        except _INVALIDATING as error:
            found.failure = str(error)
        for server in self.servers:
            where = f" on {server.spec.pair.node}" if self.testbed.cluster else ""
            monitor.transcript += [f"The target's log{where}:\n", server.log()]
            found.calibrations += filter(None, [server.spec.calibration])
        found.target_memory = max((each.own_memory() for each in self.spdk_servers), default=None)
        found.start_skew, found.finished = monitor.start_skew, datetime.now(timezone.utc)
        return found, "".join(monitor.transcript)


def _new_tls_key(held: ExitStack, testbed: Testbed, placed: Placement) -> TlsKey:
    nodes = [testbed.nodes[name].node for name in {process.node for process in placed.processes}]
    key = TLS.new_key()
    return TlsKey(key, held.enter_context(stage(nodes)).share_secret(key))


@contextmanager
def running_point(
    testbed: Testbed, setup: Setup, folder: Path, calibrations: Sequence[Calibration] = ()
) -> Iterator[RunningPoint]:
    """Start each pair's link and target, with its tenants.

    A file device without a path goes under `folder`. `calibrations` are by pair.
    """
    testbed.check_locks()
    placed = placement_of(testbed, setup)
    servers: list[Server] = []
    with ExitStack() as held:
        tls_key = _new_tls_key(held, testbed, placed) if setup.options.tls else None
        for pair, cores in zip(placed.pairs, placed.target_cores, strict=True):
            ports = {server.spec.port for server in servers}
            spec = ServerSpec(
                setup=setup,
                pair=mpi.as_one_tenant(pair) if TOOLS[setup.tool].is_mpi_job else pair,
                node_info=testbed.nodes[pair.node],
                cores=cores,
                port=_NVME_PORT if setup.link else testbed.free_port(pair.node, ports),
                folder=folder,
                link=held.enter_context(shaped_link(setup.link)),
                calibration=calibrations[len(servers)] if calibrations else None,
                host_cores=max(testbed.nodes[n].resources.online_cores for n in pair.initiators),
                tls_key=tls_key,
                databases=[it for each in placed.pairs for it in each.members if it.group.workload],
            )
            servers.append(held.enter_context(STACKS[setup.stack](spec)))
        in_parallel(lambda server: server.provision(), servers)
        yield RunningPoint(testbed, setup, placed, servers)
