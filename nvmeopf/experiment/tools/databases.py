"""`tool: ycsb` and `tool: db_bench`: RocksDB for each tenant of a group that has a `workload`, and
opf-load for the other groups. `measuring/pools.py` gives each database its pool.
"""

import math
import re
import shlex
from abc import abstractmethod
from pathlib import Path

from nvmeopf.document import KeyPath
from nvmeopf.errors import RunError
from nvmeopf.experiment.spec.options import DatabaseOptions
from nvmeopf.experiment.spec.rules import KeyProblem
from nvmeopf.experiment.spec.setup import Setup
from nvmeopf.experiment.testbed.pairs import Member
from nvmeopf.experiment.tools.base import Assignment, Command, Job, Results, long_options
from nvmeopf.experiment.tools.load import Load, parse_results
from nvmeopf.files.pool import MAX_VOLUMES, rocksdb_build
from nvmeopf.histogram import Histogram
from nvmeopf.results.records import TenantResult
from nvmeopf.spdk.build import build_part
from nvmeopf.system.process_group import READY, START_FILE, ProcessOutput
from nvmeopf.units import MIB

# A device that is slow on purpose must not count as lost.
_TIMEOUT_SECONDS = 120
_NOT_FOR_POOLS = ("header_digest", "data_digest")
_LOST_VOLUME = re.compile(r"^nvmeopf: (the pool goes on without .*)", re.MULTILINE)


def database_programs() -> list[Path]:
    """What a database's node needs, as built on this machine. Raises BuildError with the fix."""
    built = rocksdb_build()
    tool = build_part("pool") / "bin/opf-pool"
    return [tool, built / "bin/opf-ycsb", built / "lib/libopf-rocksdb.so"]


def pool_env(job: Job) -> dict[str, str]:
    assert job.pool
    options = job.setup.options_as(DatabaseOptions)
    switches = {"LIMITER": options.limiter, "BALANCER": options.balancer}
    switches["PLAIN"] = job.setup.host == "plain"
    return {
        **job.channel_env(job.setup.channel_of(job.tenants[0][1])),
        **{f"OPF_POOL_{name}": str(int(is_on)) for name, is_on in switches.items()},
        "OPF_POOL_TIMEOUT": str(_TIMEOUT_SECONDS),
        # The target goes when the measurement ends, and so must the pool's witness.
        "OPF_POOL_RECONNECT": "1",
        "XDG_STATE_HOME": str(job.pool.folder),
    }


def _pool_problem(setup: Setup) -> KeyProblem | None:
    volumes = (setup.pairs or 1) * setup.devices_per_target
    if setup.device.scratch and setup.devices_per_target > 1:
        return ("device",), "a target has one scratch device, so a pool needs `pairs: 2` or more"
    if not 2 <= volumes <= MAX_VOLUMES:
        key = ("device", "count") if setup.device.count else ("pairs",)
        return key, f"a pool has 2 to {MAX_VOLUMES} devices, and this makes {volumes}"
    if setup.link and (setup.pairs or 1) > 1:
        return ("link",), "must be none with `pairs`, since each database uses every target"
    return None


class DatabaseTool(Load):
    name: str
    workloads: tuple[str, ...]

    def problem(self, setup: Setup) -> KeyProblem | None:
        if not setup.has_spdk_target:
            return ("stack",), f"must be opf or stock for tool: {self.name}"
        if not setup.database_count:
            choices = ", ".join(self.workloads)
            return ("tenants",), f"tool: {self.name} needs a group with a `workload`: {choices}"
        unusable: dict[KeyPath, object] = {}
        unusable |= {("options", key): getattr(setup.options, key) for key in _NOT_FOR_POOLS}
        unusable |= {(key,): getattr(setup, key) for key in ("baseline", "samples", "calibrate")}
        for name, group in setup.tenants.items():
            if group.workload not in (None, *self.workloads):
                choices = ", ".join(self.workloads)
                return ("tenants", name, "workload"), f"must be one of {choices} for {self.name}"
            unusable["tenants", name, "window"] = group.window_policy == "scan"
            for key in ("delete", "second_device", "operation", "connections"):
                unusable["tenants", name, key] = group.first_in_use(key)
        if found := next((key for key, is_used in unusable.items() if is_used), None):
            return found, f"cannot go with tool: {self.name}"
        return _pool_problem(setup)

    def divide(self, members: list[Member], spare: list[int]) -> list[Assignment]:
        """A process for each tenant. A database's threads have all of its group's cores."""
        free = iter(spare * len(members))
        return [
            Assignment(each.group.cores or spare, [each])
            if each.group.workload
            else Assignment([(each.group.cores or [next(free)])[0]], [each])
            for each in members
        ]

    def command(self, job: Job) -> Command:
        if not job.pool:
            return super().command(job)
        cores = ",".join(map(str, job.cores))
        return Command(["taskset", "--cpu-list", cores, *self.words(job)], env=pool_env(job))

    def read(self, job: Job, output: ProcessOutput) -> Results:
        if not job.pool:
            return super().read(job, output)
        result = self.result(job, output) if output.status in (0, 1) else None
        if not result:
            raise RunError(f"{job.ending(self.name, output)}. {output.stderr_tail}".strip())
        if (lost := _LOST_VOLUME.search(output.stderr)) and not result.errors:
            result = result.model_copy(update={"errors": 1, "first_error": lost[1]})
        return Results([result])

    @abstractmethod
    def words(self, job: Job) -> list[str]:
        """What loads one database, prints READY, waits for START_FILE, and measures."""

    @abstractmethod
    def result(self, job: Job, output: ProcessOutput) -> TenantResult | None:
        """`iops` are the database's operations, and `latency` is that of its reads."""


class Ycsb(DatabaseTool):
    name, workloads = "ycsb", tuple("abcdf")

    def words(self, job: Job) -> list[str]:
        assert job.pool
        setup, (tenant, group) = job.setup, job.tenants[0]
        options = setup.options_as(DatabaseOptions)
        given = {
            "pool": job.pool.file,
            "name": tenant.name,
            "workload": group.workload,
            "threads": group.queue_depth,
            "records": options.records,
            "value-size": options.value_size,
            "cache": options.cache,
            "write-buffer": options.write_buffer,
            "sync": options.sync,
            "seconds": setup.seconds,
            "warmup": setup.warmup,
            "seed": job.pool.seed,
            "start-after": START_FILE,
        }
        return [str(job.pool.folder / "opf-ycsb"), *long_options(given)]

    def result(self, job: Job, output: ProcessOutput) -> TenantResult | None:
        found = parse_results(output.stdout)
        return found.tenants[0] if found else None


_SUMMARY = re.compile(r" micros/op (\d+) ops/sec ")
_HISTOGRAM = re.compile(r"Microseconds per (\w+):\nCount: (\d+) Average: ([\d.]+)(.*?)\n\n", re.S)
_BUCKET = re.compile(r"^[(\[] *(\d+), *(\d+) \] +(\d+)", re.MULTILINE)


def _histograms(stdout: str) -> dict[str, Histogram]:
    """By the kind of operation. db_bench counts in whole µs."""
    return {
        kind: Histogram(
            sum_ns=round(int(count) * float(mean_us) * 1000),
            buckets=[(int(a) * 1000, int(b) * 1000, int(n)) for a, b, n in _BUCKET.findall(rest)],
        )
        for kind, count, mean_us, rest in _HISTOGRAM.findall(stdout + "\n\n")
    }


class DbBench(DatabaseTool):
    name = "db_bench"
    workloads = (
        *("readrandom", "readwhilewriting", "readrandomwriterandom", "seekrandom"),
        *("updaterandom", "overwrite"),
    )

    def words(self, job: Job) -> list[str]:
        """It cannot wait for a start, so one run loads the database, and a second measures."""
        assert job.pool
        options, group = job.setup.options_as(DatabaseOptions), job.tenants[0][1]
        both = {
            "fs_uri": f"opf://{job.pool.file}",
            "db": "/db_bench",
            "num": options.records,
            "value_size": options.value_size,
            "cache_size": options.cache,
            "write_buffer_size": options.write_buffer,
            "target_file_size_base": options.write_buffer,
            "max_bytes_for_level_base": 4 * options.write_buffer,
            "compaction_readahead_size": 2 * MIB,
            "compression_type": "none",
            "bloom_bits": 10,
            "seed": job.pool.seed % 2**63,
        }
        loading = {"benchmarks": "fillseq,compact", "disable_wal": True}
        measuring = {
            "benchmarks": group.workload,
            "use_existing_db": True,
            "threads": group.queue_depth,
            "duration": math.ceil(job.setup.seconds),
            "sync": options.sync,
            "histogram": True,
        }
        program = ["env", f"LD_PRELOAD={job.pool.folder / 'libopf-rocksdb.so'}", "db_bench"]
        load, measure = (
            shlex.join(program + long_options(both, it)) for it in (loading, measuring)
        )
        wait = f"echo {READY}; until [ -e {START_FILE} ]; do sleep 0.01; done"
        return ["sh", "-c", f"{load} >&2 || exit 2; {wait}; exec {measure}"]

    def result(self, job: Job, output: ProcessOutput) -> TenantResult | None:
        summary, histograms = _SUMMARY.search(output.stdout), _histograms(output.stdout)
        if output.status or not summary or not histograms:
            return None
        setup, (tenant, group) = job.setup, job.tenants[0]
        counts = {kind: each.samples for kind, each in histograms.items()}
        return TenantResult(
            name=tenant.name,
            opf=setup.coalesces,
            channel="shm" if setup.channel_of(group) == "shm" else "tcp",
            window=1,
            iops=int(summary[1]),
            bytes_per_s=int(summary[1]) * setup.options_as(DatabaseOptions).value_size,
            reads=counts.get("read"),
            writes=counts.get("write"),
            completions=0,
            verified=0,
            errors=0,
            first_error=None,
            latency=histograms.get("read") or next(iter(histograms.values())),
        )
