"""The stored form of a run. A change that an older reader would misread needs a new VERSION.

A field with a default is one that an earlier version lacks.
"""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, Field

from nvmeopf.histogram import Histogram
from nvmeopf.schema.calibration import Calibration
from nvmeopf.schema.fields import AnyCase, Model
from nvmeopf.validation import quote

MetricName = Literal[
    "bandwidth",
    "tc_iops",
    "tc_bandwidth",
    "tc_speedup",
    "tc_completions",
    "tc_completion_rate",
    "tc_mean",
    "tc_p99",
    "tc_p999",
    "ls_iops",
    "ls_offered_iops",
    "tc_offered_iops",
    "ls_mean",
    "ls_p50",
    "ls_p99",
    "ls_p999",
    "ls_p9999",
    "ls_tail",
    "ls_interference",
    "tc_sustained",
    "device_time",
    "transit_time",
    "other_time",
    "background_load",
    "f_util",
    "f_util_max_min",
    "ls_longest",
    "second_device_longest",
    "neighbour_speedup",
    "target_met",
    "target_cpu",
    "host_cpu",
    "context_switches",
    "run_time",
]

# In place of a swept key, it takes each point's groups one by one.
GROUP = "group"

_Scale = Annotated[Literal["linear", "log"], AnyCase]


class Chart(Model):
    """`x`, `rows` and `columns` are swept keys, or `group`. All the others make the series."""

    # A distribution has none.
    x: str | None = None
    y: Annotated[Literal[MetricName, "ls_cdf", "tc_cdf"], AnyCase] = "tc_iops"
    # On the horizontal axis in place of `x`, whose values are then the marks along each curve.
    against: Annotated[MetricName, AnyCase] | None = None
    rows: str | None = None
    columns: str | None = None
    title: Annotated[str, Field(max_length=200)] | None = None
    # Leaves out the points that have other values of these swept keys.
    only: dict[str, Any] = Field(default={})
    # For print, on a page of two columns.
    width: Annotated[Literal["column", "page"], AnyCase] | None = None
    x_scale: _Scale | None = None
    y_scale: _Scale | None = None
    # By the name that a series would have, the one to show.
    names: dict[str, Annotated[str, Field(min_length=1, max_length=80, pattern=r"^[^_]")]] = Field(
        default={}
    )

    @property
    def is_cdf(self) -> bool:
        return self.y in ("ls_cdf", "tc_cdf")

    @property
    def names_marks(self) -> bool:
        """A rate says nothing more on an axis of offered load."""
        is_rate = str(self.x).endswith(".rate") and str(self.against).endswith("offered_iops")
        return bool(self.against) and not is_rate

    @property
    def keys(self) -> dict[str, str]:
        given = {"x": self.x, "rows": self.rows, "columns": self.columns}
        return {role: key for role, key in given.items() if key is not None}

    @property
    def is_by_group(self) -> bool:
        return GROUP in (*self.keys.values(), *self.only)

    def problem(self, swept: list[str]) -> tuple[str, str] | None:
        """The field at fault and why, if it cannot be drawn from these swept keys."""
        if self.is_cdf and (self.x or self.against):
            return (
                "x" if self.x else "against",
                "has no place in a distribution, whose x is latency",
            )
        if not (self.is_cdf or self.x):
            return "x", "this key is required"
        if len(set(self.names.values())) < len(self.names):
            return "names", "gives two series one name"
        for role, key in [*self.keys.items(), *(("only", key) for key in self.only)]:
            if key not in (*swept, GROUP):
                known = ", ".join(swept) or "there is none"
                return role, f"must be a swept key ({known}), not {quote(key)}"
            if role in ("rows", "columns") and list(self.keys.values()).count(key) > 1:
                return role, f"{key} is used twice"
        return None


VERSION = 6
# The node of a run without a cluster.
HERE = "local"
_SOURCES = ("trace", "job_file", "command", "workload")


class TenantRecord(BaseModel):
    name: str
    group: str
    tenant_class: str
    # Or else trace, job_file, command, or a database's workload.
    pattern: str
    # The mean of a mix. Without a pattern, the largest.
    io_size: int
    depth: int
    window: int | None
    # What chose the window, unless the experiment gave a number.
    window_policy: str | None = None
    # The share of reads in the I/Os that it really makes, whatever the pattern.
    read_percent: int | None = None
    # Where its tool ran, and the index of its target in the point's.
    node: str = HERE
    pair: int = 0
    weight: int = 1
    connections: int = 1
    # When this tenant starts and stops, in seconds of the measured time.
    start: float | None = None
    stop: float | None = None
    neighbour: bool = False
    second_device: bool = False

    @property
    def is_apart(self) -> bool:
        """Whether it is left out of the totals of its class."""
        return self.neighbour or self.second_device

    @property
    def has_fixed_window(self) -> bool:
        """Whether it kept `window` throughout. Results of release 0.1.0 can have `adaptive`."""
        return self.window_policy not in ("scan", "adaptive")


class ProcessRecord(BaseModel):
    node: str
    cores: list[int]


class TargetRecord(ProcessRecord):
    # The cluster's target whose node it ran on, and that one's scratch device.
    name: str | None = None
    device: str | None = None


class NodeRecord(BaseModel):
    # The first of the nodes that share its kernel, and so its cores.
    machine: str
    facts: dict[str, str]


class PointRecord(BaseModel):
    stack: str
    # Points with the same number differ only in the stack and its settings.
    workload: int
    labels: dict[str, Any]
    tenants: list[TenantRecord]
    setup: dict[str, Any]
    # Each set of swept values that led to this point.
    combinations: list[dict[str, Any]] = []
    # The cores of each of the tool's processes.
    tool_cores: list[list[int]] = []
    targets: list[TargetRecord] = []
    tools: list[ProcessRecord] = []
    # The group that it runs by itself, if it is a baseline of other points.
    alone: str | None = None
    # With `baseline: alone`, the index of each group's baseline.
    baselines: dict[str, int] = {}
    # With `limits: fair`, the index of the point that each limited group's share is of.
    peaks: dict[str, int] = {}
    # With `baseline: peak`, the indexes of each group's saturating baseline and of its ramp.
    maxima: dict[str, int] = {}
    ramps: dict[str, int] = {}
    # By group, in µs. A point whose stack ignores them runs once for all the swept values.
    p99_targets: dict[str, list[int]] = {}
    # With `turns`, the index of the point that it is compared with, which may be its own. The
    # points that have the same reference took turns with each other.
    reference: int | None = None

    def is_background(self, group: str) -> bool:
        """Whether its rate is a share of its baseline."""
        return isinstance(self.setup["tenants"][group].get("rate"), str)

    def is_flat_out(self, group: str) -> bool:
        """Whether it has a pattern and no rate, and runs from start to end."""
        own = self.setup["tenants"][group]
        return not any(own.get(key) for key in ("rate", "start", "stop", "stagger", *_SOURCES))

    @property
    def has_databases(self) -> bool:
        return any(own.get("workload") for own in self.setup["tenants"].values())

    @property
    def is_ramp(self) -> bool:
        """Whether it is a baseline whose groups are steps of depth, one after another."""
        return bool(self.alone) and len(self.setup["tenants"]) > 1

    @property
    def modelled_ssd(self) -> str | None:
        """The profile of its device, if that is a model."""
        profile: str | None = self.setup["device"].get("profile")
        return profile

    @property
    def scheduler(self) -> str | None:
        """A user's own goes by the name of its file."""
        return Path(self.setup.get("scheduler", "none")).name if self.stack == "opf" else None

    @property
    def keeps_p99_targets(self) -> bool:
        """Before version 6, which added `seed`, only the fair scheduler did."""
        return self.scheduler == "fair" or (self.scheduler == "none" and "seed" in self.setup)

    @property
    def has_limits(self) -> bool:
        return bool(self.peaks)

    @property
    def is_plain_stock(self) -> bool:
        return self.stack == "stock" and not self.has_limits

    @property
    def has_fabric(self) -> bool:
        return self.stack not in ("local", "mounted")

    @property
    def crosses_nodes(self) -> bool:
        return any(one.node != self.targets[one.pair].node for one in self.tenants if self.targets)

    @property
    def link(self) -> int | None:
        return self.setup.get("link")

    @property
    def places(self) -> list[dict[str, Any]]:
        return self.combinations or [self.labels]


class RunRecord(BaseModel):
    version: int = VERSION
    name: str
    started: datetime
    nvmeopf: str
    # On a cluster, the digest of the sources; and the next three are those of the first pair.
    build: str
    machine: dict[str, str]
    target_core: int
    load_core: int
    experiment: dict[str, Any]
    repeats: int
    points: list[PointRecord]
    scale: str | None = None
    figures: dict[str, Chart] = {}
    versions: dict[str, str] = {}
    # The nodes that it uses, if it runs on a cluster.
    nodes: dict[str, NodeRecord] = {}
    # The size and the time of change of each file that the experiment names.
    inputs: dict[str, str] = {}

    @property
    def swept_keys(self) -> list[str]:
        return list(self.points[0].labels)

    @property
    def has_turns(self) -> bool:
        return self.points[0].reference is not None

    def machine_of(self, node: str) -> str:
        return self.nodes[node].machine if self.nodes else node


class IntervalResult(BaseModel):
    index: int
    # The seconds of the interval in which the tenant was active.
    seconds: float
    latency: Histogram

    @property
    def iops(self) -> float:
        return self.latency.samples / self.seconds


class TenantResult(BaseModel):
    """One tenant as opf-load reports it. What another tool does not tell is None."""

    name: str
    opf: bool
    window: int
    iops: float
    bytes_per_s: float
    reads: int | None
    writes: int | None
    completions: int
    verified: int
    errors: int
    first_error: str | None
    latency: Histogram
    # The share of the measured time in which it ran. Its rates are over that part alone.
    active_share: float = 1
    timeline: list[IntervalResult] = []
    # The channel that it really used.
    channel: str = "tcp"
    # Parts of the mean latency, by our target's account. Before version 6 it had the warm-up too.
    device_us: float | None = None
    other_us: float | None = None
    # The longest latency, also of the I/Os that were outstanding as the measured time ended.
    longest_us: float | None = None
    flushes: int | None = None
    # By trims and Write Zeroes, or by the wipe of a tenant that was deleted.
    cleared_bytes_per_s: float | None = None
    delete_seconds: float | None = None
    # In an open loop, the rate at which its I/Os fell due.
    offered_iops: float | None = None
    # How long its command ran, unless that had to be stopped.
    run_seconds: float | None = None
    # Of fio's own processes, in the measured time.
    context_switches: int | None = None

    @property
    def transit_us(self) -> float | None:
        """The part of the mean latency that was spent outside the target."""
        if self.device_us is None or self.other_us is None or not self.latency.mean_us:
            return None
        return max(self.latency.mean_us - self.device_us - self.other_us, 0)

    @property
    def bytes_per_io(self) -> float:
        """The mean, in which trims and admin commands count as 0."""
        return self.bytes_per_s / self.iops if self.iops else 0

    @property
    def overall_iops(self) -> float:
        """IOPS over all of the measured time, so that those of several tenants can be added."""
        return self.iops * self.active_share

    @property
    def overall_bytes_per_s(self) -> float:
        return self.bytes_per_s * self.active_share


def first_error(tenants: list[TenantResult]) -> str | None:
    return next((f"{one.name}: {one.first_error}" for one in tenants if one.errors), None)


class CpuUse(BaseModel):
    """Seconds of CPU time in each second that was measured."""

    # None for the kernel's target, and where there is no target.
    target: float | None
    hosts: float
    # The largest share of their cores that a target or a node's tools lost to other work.
    lost: float | None = None


class P99Seconds(BaseModel):
    """The target's own count of the seconds that had LS I/O, and of those within the p99 target."""

    seconds: int
    met: int


def _named(now: str, before_version_5: str) -> Any:
    return Field(validation_alias=AliasChoices(now, before_version_5))


class Measurement(BaseModel):
    point: int
    repeat: int
    # In the order of the point's tenants. Empty if there is a `failure`.
    tenants: list[TenantResult]
    failure: str | None = None
    finished: datetime | None = None
    cpu: CpuUse | None = None
    # With `window: scan`, the IOPS of those tenants together by window.
    scan: dict[int, float] = {}
    # The most seconds that can lie between the starts of its first node and its last.
    start_skew: float | None = None
    # By node, its cores on which one of the cluster's own targets was running too.
    shared_cores: Annotated[dict[str, list[int]], _named("shared_cores", "standing_cores")] = {}
    # By group, the I/Os a second for each tenant that a percentage came to.
    rates: dict[str, int] = {}
    # By group, the bytes a second to which stock's limits held each tenant.
    limits: dict[str, int] = {}
    # With `calibrate`, what each pair's scheduler was told.
    calibrations: list[Calibration] = []
    # By tenant.
    p99_seconds: Annotated[dict[str, P99Seconds], _named("p99_seconds", "kept_targets")] = {}
    # The most bytes that an SPDK target had held by the end, less its memory device.
    target_memory: int | None = None

    def cpu_us_per_io(self, side: Literal["target", "hosts"]) -> float | None:
        iops = sum(tenant.overall_iops for tenant in self.tenants)
        use: float | None = getattr(self.cpu, side, None)
        return use * 1e6 / iops if use is not None and iops else None

    @property
    def was_disturbed(self) -> bool:
        """No other failure gets as far as a reading of the CPU time."""
        return bool(self.failure and self.cpu)

    @property
    def invalid_reason(self) -> str | None:
        return self.failure or first_error(self.tenants)


class Run(BaseModel):
    record: RunRecord
    measurements: list[Measurement]

    def by_point(self) -> list[list[Measurement]]:
        found: list[list[Measurement]] = [[] for _ in self.record.points]
        for measurement in self.measurements:
            found[measurement.point].append(measurement)
        return found

    @property
    def missing(self) -> int:
        return len(self.record.points) * self.record.repeats - len(self.measurements)
