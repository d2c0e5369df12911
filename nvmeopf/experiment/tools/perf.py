"""`tool: perf`: SPDK's perf, as one process for each group. A plain host has SPDK's own driver."""

import math

from nvmeopf.document import KeyPath
from nvmeopf.errors import RunError
from nvmeopf.experiment.perf_output import PerfRow, parse_perf
from nvmeopf.experiment.spec.rules import KeyProblem
from nvmeopf.experiment.spec.setup import Setup
from nvmeopf.experiment.tools.base import Command, Job, Results, Tool, needing_load
from nvmeopf.histogram import Histogram
from nvmeopf.results.records import TenantResult
from nvmeopf.spdk.desired import DesiredTenant
from nvmeopf.system.process_group import START_FILE, ProcessOutput
from nvmeopf.units import KIB, MIB

_BASE_MEMORY = 96 * MIB
# Keep-alives start only once all of a process's tenants are attached.
_KEEP_ALIVE_MS, _ATTACH_MS = 30_000, 100


def _address(job: Job, tenant: DesiredTenant) -> str:
    where = (
        f"trtype:TCP adrfam:IPv4 traddr:{job.server.spec.address} trsvcid:{job.server.spec.port}"
    )
    host = tenant.hosts[0]
    return f"{where} subnqn:{tenant.subnqn} hostnqn:{host.hostnqn} hostid:{host.hostid}"


def _result(tenant: DesiredTenant, row: PerfRow) -> TenantResult:
    latency = row.latency or Histogram()
    return TenantResult(
        name=tenant.name,
        opf=bool(row.opf),
        channel=row.channel,
        window=row.window or 1,
        iops=row.iops,
        bytes_per_s=row.bytes_per_s,
        reads=None,
        writes=None,
        # SPDK's own driver does not count them, but without oPF each I/O has exactly one.
        completions=latency.samples if row.completions is None else row.completions,
        verified=0,
        errors=row.errors,
        first_error=row.first_error,
        latency=latency,
    )


class Perf(Tool):
    title = "perf"

    def problem(self, setup: Setup) -> KeyProblem | None:
        lacking: dict[KeyPath, object] = {("options", "verify"): setup.options.verify}
        lacking["options", "tls"] = setup.options.tls
        lacking["samples",] = setup.samples
        for name, group in setup.tenants.items():
            lacking["tenants", name, "rate"] = group.rate
            lacking["tenants", name, "window"] = group.window_policy == "scan"
        return needing_load(setup, self.title, *lacking.items())

    def command(self, job: Job) -> Command:
        setup, build = job.setup, job.node_info.perf_build()
        tenants, group = [tenant for tenant, _ in job.tenants], job.tenants[0][1]
        buffers = 1.2 * len(tenants) * group.queue_depth * (group.largest_io + KIB)
        values = {
            "-s": math.ceil((_BASE_MEMORY + buffers) / (2 * MIB)) * 2,
            "-c": hex(sum(1 << core for core in job.cores)),
            "-q": group.queue_depth,
            "-o": group.io_size,
            "-w": group.pattern,
            "-M": group.read_percent if group.pattern.endswith("rw") else None,
            "-t": f"{setup.seconds:f}",
            "-k": _KEEP_ALIVE_MS + _ATTACH_MS * setup.tenant_count,
            "--warmup": f"{setup.warmup:f}",
            "--start-after": START_FILE,
            "--class": group.tenant_class if setup.coalesces else None,
        }
        words = [str(build.opf_perf if setup.coalesces else build.perf), "-LL"]
        words += ["-H"] * setup.options.header_digest + ["-I"] * setup.options.data_digest
        words += [str(word) for pair in values.items() if pair[1] is not None for word in pair]
        words += [word for tenant in tenants for word in ("-r", _address(job, tenant))]
        return Command(words, env={"SPDK_NO_HUGE": "1", **job.channel_env(setup.channel_of(group))})

    def read(self, job: Job, output: ProcessOutput) -> Results:
        ending = job.ending(self.title, output)
        try:
            found = parse_perf(output.stdout + output.stderr, histograms=True)
        except RunError as error:
            raise RunError(str(error) if output.status == 0 else f"{ending}: {error}") from error
        if output.status != 0 and not any(row.errors for row in found):
            raise RunError(f"{ending}. {output.stderr_tail}".strip())
        rows, tenants = {row.subnqn: row for row in found}, [tenant for tenant, _ in job.tenants]
        if missing := [tenant.name for tenant in tenants if tenant.subnqn not in rows]:
            raise RunError(f"perf has no result for {missing[0]}")
        return Results([_result(tenant, rows[tenant.subnqn]) for tenant in tenants])
