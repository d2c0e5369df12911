"""`tool: fio`: a process for each group, with a thread for each tenant, on block devices.

The devices come from the kernel's NVMe/TCP host, or are the volumes themselves with no fabric.
"""

import errno
import itertools
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from nvmeopf.errors import RunError
from nvmeopf.experiment.inputs.fio_jobs import read_jobs
from nvmeopf.experiment.spec.group import Group
from nvmeopf.experiment.spec.options import FioOptions
from nvmeopf.experiment.spec.rules import KeyProblem
from nvmeopf.experiment.spec.setup import Setup
from nvmeopf.experiment.stacks.base import Disk
from nvmeopf.experiment.tools.base import Command, Job, Results, Tool, long_options, needing_load
from nvmeopf.histogram import Histogram
from nvmeopf.results.records import TenantResult
from nvmeopf.schema.fields import MAX_DEPTH
from nvmeopf.spdk.desired import DesiredTenant
from nvmeopf.system.linux import blocks, fabrics, kernel
from nvmeopf.system.process_group import READY, START_FILE, ProcessOutput
from nvmeopf.units import KIB, format_size

# fio cannot wait for a start. So a shell keeps a file locked until then, and becomes fio, whose
# threads wait for that lock once they are set up.
_GATE = (
    "exec 9>gate.$$; flock 9; "
    f"(until [ -e {START_FILE} ] || ! kill -0 $$; do sleep 0.002; done 2>/dev/null) & "
    'exec "$@" 9>&-'
)
_AT_GATE = f"echo {READY} >>/proc/$PPID/fd/2; flock --shared gate.$PPID true"
# Its status counts the jobs that failed.
_WORST_STATUS = 255
# A bucket is at most 1/64 of its value wide, as ours are, and goes by its middle.
_BUCKET_BITS = 7
_SHARED = {
    "output-format": "json+",
    "thread": 1,
    "direct": 1,
    "allow_file_create": 0,
    "fallocate": "none",
    "norandommap": 1,
    "randrepeat": 0,
    "disk_util": 0,
    # From before submission, as the other tools measure.
    "lat_percentiles": 1,
    "clat_percentiles": 0,
}


_NO_OPEN_LOOP = (
    "makes this group an open loop, but fio's latency leaves out the time that an I/O was overdue. "
    "Use tool: load, or give the group `arrivals: closed`"
)
# fio 3.33 counts a rate's sleeps against the run time, also in its ramp, and then stops timing I/O.
_LONG_RAMP = "must not exceed seconds where a group has a rate, or fio records no latency"


def polls(setup: Setup) -> bool:
    """Whether fio polls. On a host without poll queues, Linux 6.11 and later fail such I/O."""
    asked = isinstance(setup.options, FioOptions) and setup.options.poll
    return asked and bool(setup.knobs.poll_queues or not setup.has_kernel_host)


def _command(job: Job, shared: dict[str, Any], own: list[list[dict[str, Any]]]) -> list[str]:
    """`own` has fio's jobs for each tenant. They all have the tenant's name."""
    sections = [_SHARED | {"ioengine": job.setup.options_as(FioOptions).engine} | shared]
    for (tenant, _), core, jobs in zip(job.tenants, itertools.cycle(job.cores), own):
        disk = job.disks[tenant.name]
        where = {"filename": disk.path, "offset": disk.offset, "size": disk.size}
        sections += [{"name": tenant.name, "cpus_allowed": core, **where, **each} for each in jobs]
    return ["fio", *long_options(*sections)]


def _rate(group: Group) -> str | None:
    """fio caps reads and writes apart."""
    if not isinstance(group.rate, int):
        return None
    if not group.pattern.endswith("rw"):
        return str(group.rate)
    reads = round(group.rate * group.read_percent / 100)
    return f"{max(reads, 1)},{max(group.rate - reads, 1)}"


def _workloads(group: Group) -> list[dict[str, Any]]:
    if group.job_file:
        return list(read_jobs(group.job_file))
    workload = {
        "rw": group.pattern,
        "rwmixread": group.read_percent if group.pattern.endswith("rw") else None,
        "bs" if isinstance(group.io_size, int) else "bssplit": group.io_size,
        "iodepth": group.queue_depth,
        "rate_iops": _rate(group),
    }
    return [workload]


def preparations(job: Job) -> list[Command]:
    """What writes the volumes as `prepare` says, where there is no NVMe/TCP."""
    size = job.tenants[0][0].size
    fill = {"rw": "write", "bs": 128 * KIB, "iodepth": 4}
    fragment = {"rw": "randwrite", "bs": 4 * KIB, "iodepth": 64, "io_size": 2 * size}
    steps = {"none": [], "fill": [fill], "fragment": [fill, fragment]}[job.setup.prepare]
    words = (_command(job, {}, [[step]] * len(job.tenants)) for step in steps)
    return [Command(each, worst_status=_WORST_STATUS) for each in words]


def _buckets(bins: dict[str, int]) -> Iterator[tuple[int, int, int]]:
    for middle, count in bins.items():
        shift = max(int(middle).bit_length() - _BUCKET_BITS, 0)
        low = int(middle) >> shift << shift
        yield low, low + (1 << shift), count


def _latency(side: dict[str, Any]) -> Histogram:
    times = side["lat_ns"]
    buckets = list(_buckets(times["bins"])) if times["N"] else []
    return Histogram(sum_ns=round(times["mean"] * times["N"]), buckets=buckets)


def _first_error(code: int, short: int, is_polled: bool) -> str | None:
    if not code:
        return "an I/O failed: it was cut short" if short else None
    hint = "; this device cannot be polled" * (is_polled and code == errno.EOPNOTSUPP)
    return f"an I/O failed: {os.strerror(code)}{hint}"


def _short_ios(found: dict[str, Any]) -> int:
    """A job ends at its first failed I/O, but takes one that moved too little for a success."""
    options, sides = found["job options"], (found["read"], found["write"])
    if options.keys() & {"bssplit", "bsrange"} or not options.get("bs", "").isdecimal():
        return int(sum(side["short_ios"] for side in sides))
    size, depth = int(options["bs"]), int(options.get("iodepth", 1))
    unfinished = sum(side["total_ios"] - side["io_bytes"] // size for side in sides)
    # Those in flight as the measuring begins and ends may be in one count only.
    return unfinished if unfinished > 2 * depth else 0


def _result(name: str, jobs: list[dict[str, Any]], is_polled: bool) -> TenantResult:
    sides = {kind: [each[kind] for each in jobs] for kind in ("read", "write", "trim")}
    latencies = {kind: Histogram.merge(map(_latency, each)) for kind, each in sides.items()}
    latency = Histogram.merge(latencies.values())
    short, code = sum(map(_short_ios, jobs)), max(each["error"] for each in jobs)
    return TenantResult(
        name=name,
        opf=False,
        window=1,
        iops=sum(side["iops"] for each in sides.values() for side in each),
        bytes_per_s=sum(side["bw_bytes"] for side in sides["read"] + sides["write"]),
        reads=latencies["read"].samples,
        writes=latencies["write"].samples,
        completions=latency.samples,
        verified=0,
        errors=short + bool(code),
        first_error=_first_error(code, short, is_polled),
        latency=latency,
        context_switches=sum(each["ctx"] for each in jobs),
    )


def _parse(job: Job, stdout: str) -> list[TenantResult] | None:
    """fio prints its notes before its JSON. Returns None if there are no whole results."""
    try:
        report, _ = json.JSONDecoder().raw_decode(stdout, stdout.index("{\n"))
        jobs, names = report["jobs"], [tenant.name for tenant, _ in job.tenants]
        own = {name: [each for each in jobs if each["jobname"] == name] for name in names}
        return [_result(name, own[name], polls(job.setup)) for name in names]
    except (ValueError, LookupError, TypeError):
        return None


class Fio(Tool):
    title = "fio"

    def problem(self, setup: Setup) -> KeyProblem | None:
        options = setup.options_as(FioOptions)
        lacking = (("options", "verify"), options.verify), (("samples",), setup.samples)
        for name, group in setup.tenants.items():
            if options.engine == "psync" and group.queue_depth > 1 and not group.job_file:
                return ("tenants", name, "depth"), "must be 1 for the engine psync"
            if group.open_arrivals:
                return ("tenants", name, "rate"), _NO_OPEN_LOOP
            if group.rate and setup.warmup > setup.seconds:
                return ("warmup",), _LONG_RAMP
        return needing_load(setup, self.title, *lacking)

    def command(self, job: Job) -> Command:
        setup, options = job.setup, job.setup.options_as(FioOptions)
        shared = {
            "time_based": 1,
            "runtime": f"{round(setup.seconds * 1e6)}us",
            "ramp_time": f"{round(setup.warmup * 1e6)}us",
            "exec_prerun": _AT_GATE,
        }
        engine = {"hipri": polls(setup), "registerfiles": options.register_files}
        own = [[engine | each for each in _workloads(group)] for _, group in job.tenants]
        words = _command(job, shared, own)
        return Command(["sh", "-c", _GATE, "gate", *words], worst_status=_WORST_STATUS)

    def read(self, job: Job, output: ProcessOutput) -> Results:
        found = _parse(job, output.stdout) or []
        # Any other error kept it from starting, and says nothing about the device.
        io_failed = "io_u error" in output.stderr and any(one.errors for one in found)
        if not found or not (output.status == 0 or io_failed):
            notes = [line for line in output.stdout.splitlines() if line.startswith("fio: ")]
            said = "\n".join([output.stderr_tail, *notes[:3]]).strip()
            raise RunError(f"{job.ending(self.title, output)}. {said}".strip())
        return Results(found)


_USUAL_QUEUE_SIZE = 128


class UnpollableError(RunError):
    """Only a device that exists tells its limits, so the sweep goes on without the point."""


def _connect(held: ExitStack, job: Job, tenant: DesiredTenant, group: Group) -> Disk:
    node, knobs, options = job.node_info.node, job.setup.knobs, job.setup.options
    io_queues, poll_queues = knobs.queues(job.node_info.resources.online_cores)
    holding = node.hold(
        fabrics.connected,
        address=job.server.spec.address,
        port=job.server.spec.port,
        transport=job.setup.fabric,
        subnqn=tenant.subnqn,
        hostnqn=tenant.hosts[0].hostnqn,
        hostid=str(tenant.hosts[0].hostid),
        io_queues=io_queues,
        poll_queues=poll_queues or None,
        # One entry always stays free.
        queue_size=min(max(group.queue_depth + 1, _USUAL_QUEUE_SIZE), MAX_DEPTH),
        tos=knobs.tos,
        so_priority=knobs.socket_priority,
        header_digest=options.header_digest,
        data_digest=options.data_digest,
        tls_key=tenant.keys_of(tenant.hosts[0].hostnqn).tls_key,
    )
    found = held.enter_context(holding).call(fabrics.Attachment.describe)
    wanted = io_queues + poll_queues
    if (knobs.io_queues or poll_queues) and found.queues != wanted:
        raise RunError(
            f"{tenant.name} on {node.name} got {found.queues} queues from its target, and not "
            f"{wanted}: lower knobs.io_queues or knobs.poll_queues"
        )
    node.call(fabrics.unschedule, tenant.subnqn)
    return Disk(found.device, tenant.size)


def _check_polling(job: Job) -> None:
    """Linux 6.1 retries a polled request for ever if it would have to split it."""
    node = job.node_info.node
    for tenant, group in job.tenants if polls(job.setup) else ():
        path = job.disks[tenant.name].path
        if not node.call(kernel.can_poll, path):
            raise UnpollableError(
                f"the device of {tenant.name} cannot be polled: turn options.poll off"
            )
        most = node.call(blocks.largest_request, path)
        if most and group.largest_io > most:
            raise UnpollableError(
                f"the device of {tenant.name} can be polled for at most {format_size(most)} at "
                "once: lower io_size, or turn options.poll off"
            )


def connect(held: ExitStack, job: Job) -> Job:
    """The job with the kernel's connections, if it needs them. They last as long as `held`."""
    if job.setup.has_kernel_host:
        disks = {tenant.name: _connect(held, job, tenant, group) for tenant, group in job.tenants}
        job = replace(job, disks=disks)
    _check_polling(job)
    return job
