"""The metrics, in Prometheus's text format. Each scrape rebuilds them, so a deleted tenant goes.

We write the lines ourselves. Thousands of tenants have over 100,000, for which Prometheus's client
library takes seconds. A label's value is a name or a word of ours, so none needs escaping.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Any

from nvmeopf.cluster.health import Health, TenantHealth
from nvmeopf.histogram import Histogram
from nvmeopf.schema.stats import Stats, TenantStats

# The target's own buckets end at these too, so no count is estimated: 8 µs to 8.6 s.
_POWERS = range(13, 34)
_BOUNDS = [*(str(2**power / 1e9) for power in _POWERS), "+Inf"]
_STATES = ("idle", "underused", "steady", "congested", "overloaded")

# By the end of a metric's name: the attribute or function that has its value, and its help text.
# As is usual in Prometheus, a name that ends in _total is a counter's.
_Metrics = Mapping[str, tuple[str | Callable[[Any], float | None], str]]
# Objects, each with its labels.
_Labelled = Sequence[tuple[str, Any]]

_TENANT: _Metrics = {
    "ios_total": ("ios", "I/O commands that succeeded. Its rate is IOPS."),
    "errors_total": ("errors", "I/O commands that failed."),
    "read_bytes_total": ("bytes_read", "Bytes read."),
    "written_bytes_total": ("bytes_written", "Bytes written."),
    "completions_total": ("completions", "PDUs that completed one command or more."),
    "demoted_total": ("demoted", "Commands that asked to be latency-sensitive past the budget."),
    "throttled_total": ("throttled", "Commands that had to wait for a cap."),
    "connections": ("connections", "Open I/O queues."),
    "shm_connections": ("shm_connections", "Open I/O queues that use shared memory."),
}
_P99: _Metrics = {
    "target_seconds": ("p99_target_us", "The tenant's p99 target."),
    "met": ("p99_met", "1 if the last second met the p99 target."),
    "judged_seconds_total": ("p99_seconds", "Seconds with latency-sensitive I/O."),
    "met_seconds_total": ("p99_seconds_met", "Seconds that met the p99 target."),
}
_TARGET: _Metrics = {
    "should_run": ("should_run", "1 unless it was told to stop."),
    "problem": ("has_problem", "1 if it has a problem. nvmeopf status names it."),
}
_DEVICE: _Metrics = {
    "capacity_bytes": ("usage.device.capacity", "The space that volumes can have."),
    "free_bytes": ("usage.free", "The space that is not yet reserved."),
    "problem": ("has_problem", "1 if it has a problem. nvmeopf status names it."),
}
_FILESYSTEM: _Metrics = {
    "size_bytes": ("size", "The size of the filesystem that it is in."),
    "free_bytes": ("free", "The free space of the filesystem that it is in."),
}
_DRIVE: _Metrics = {
    "wear_ratio": (lambda it: it["percentage_used"] / 100, "How much of its rated life is used."),
    "spare_ratio": (lambda it: it["available_spare"] / 100, "How much of its spare space is left."),
    "spare_threshold_ratio": (
        lambda it: it["available_spare_threshold"] / 100,
        "Below this, the drive warns of its spare space.",
    ),
    "temperature_celsius": (lambda it: it["temperature_kelvin"] - 273, "Its own reading."),
    "critical_warning": (lambda it: it["critical_warning"], "NVMe's bits. 0 is no warning."),
}
_SHARING: _Metrics = {
    "rate_bytes_per_second": ("rate_bytes_per_s", "The cost that the scheduler lets through."),
    "write_cost": ("write_cost", "What a written byte costs, in bytes read."),
    "read_latency_seconds": ("read_latency_us", "The device's own recent read latency."),
    "write_latency_seconds": ("write_latency_us", "The device's own recent write latency."),
    "read_headroom_bytes_per_second": ("read_headroom_bytes_per_s", "Room for reads."),
    "write_headroom_bytes_per_second": ("write_headroom_bytes_per_s", "Room for writes."),
    "held_for_target": ("held_for_target", "1 if throttled for a p99 target."),
}
_CORE: _Metrics = {
    "longest_stall_seconds": ("longest_stall_us", "The longest stall in the last two minutes."),
    "longest_stall_since_start_seconds": (
        "longest_stall_since_start_us",
        "The longest stall since the target started.",
    ),
}


def _heading(name: str, meaning: str, kind: str) -> str:
    return f"# HELP nvmeopf_{name} {meaning}\n# TYPE nvmeopf_{name} {kind}\n"


def _family(name: str, meaning: str, samples: Iterable[tuple[str, float | None]]) -> str:
    lines = [
        f"nvmeopf_{name}{f'{{{labels}}}' if labels else ''} {float(value)}\n"
        for labels, value in samples
        if value is not None
    ]
    kind = "counter" if name.endswith("_total") else "gauge"
    return _heading(name, meaning, kind) + "".join(lines)


def _reader(source: str | Callable[[Any], float | None]) -> Callable[[Any], float | None]:
    if not isinstance(source, str):
        return source
    if source.endswith("_us"):
        return lambda each: (value := getattr(each, source)) and value / 1e6
    return attrgetter(source)


def _families(prefix: str, metrics: _Metrics, labelled: _Labelled) -> Iterator[str]:
    """Each of `metrics`, with a sample for each object that has a value for it."""
    for name, (source, meaning) in metrics.items():
        read = _reader(source)
        yield _family(f"{prefix}_{name}", meaning, ((at, read(each)) for at, each in labelled))


def _of_tenant(tenant: TenantStats | TenantHealth, more: str = "") -> str:
    """The labels of a series are in the order of their names."""
    return f'class="{tenant.tenant_class}",{more}target="{tenant.target}",tenant="{tenant.name}"'


def _of_device(target: str, device: str, more: str = "") -> str:
    return f'device="{device}",{more}target="{target}"'


def _histogram(tenant: TenantStats, served_as: str, found: Histogram) -> str:
    counts = [0] * len(_BOUNDS)
    for _, below, count in found.buckets:
        counts[min(max((below - 1).bit_length() - _POWERS[0], 0), len(_POWERS))] += count
    name, labels = "nvmeopf_tenant_latency_seconds", _of_tenant(tenant, f'served_as="{served_as}",')
    first, rest = labels.split(",", 1)
    buckets = zip(_BOUNDS, accumulate(counts), strict=True)
    return (
        "".join([f'{name}_bucket{{{first},le="{le}",{rest}}} {n}.0\n' for le, n in buckets])
        + f"{name}_count{{{labels}}} {found.samples}.0\n"
        + f"{name}_sum{{{labels}}} {found.sum_ns / 1e9}\n"
    )


def _tenant_counts(stats: Stats) -> Iterator[str]:
    tenants = [(_of_tenant(each), each) for each in stats.tenants]
    yield from _families("tenant", _TENANT, tenants)
    meaning = "From a command's arrival at the target to the write of its completion."
    yield _heading("tenant_latency_seconds", meaning, "histogram")
    for tenant in stats.tenants:
        for served_as, found in (("latency", tenant.ls_latency), ("throughput", tenant.tc_latency)):
            if found.buckets or served_as == tenant.tenant_class:
                yield _histogram(tenant, served_as, found)
    yield from _families("tenant_p99", _P99, [each for each in tenants if each[1].p99_target_us])


def _tenant_health(health: Health) -> Iterator[str]:
    sizes = ((_of_tenant(each), each.size) for each in health.tenants)
    yield _family("tenant_size_bytes", "The size of its volume.", sizes)
    states = ((_of_tenant(each, f'state="{each.state}",'), 1) for each in health.tenants)
    yield _family("tenant_state", "1, for the state that it is in.", states)


def _cluster_health(health: Health) -> Iterator[str]:
    yield from _families("target", _TARGET, [(f'target="{it.name}"', it) for it in health.targets])
    devices = [
        (_of_device(target.name, each.usage.device.name), each)
        for target in health.targets
        for each in target.devices
    ]
    yield from _families("device", _DEVICE, devices)
    in_files = [(labels, each.filesystem) for labels, each in devices if each.filesystem]
    yield from _families("device_filesystem", _FILESYSTEM, in_files)
    yield from _families("home_filesystem", _FILESYSTEM, [("", health.home)])
    yield from _families("drive", _DRIVE, [(at, each.smart) for at, each in devices if each.smart])


def _sharing(stats: Stats) -> Iterator[str]:
    devices = [(_of_device(each.target, each.name), each) for each in stats.devices]
    yield from _families("device", _SHARING, devices)
    states = (
        (_of_device(each.target, each.name, f'state="{state}",'), each.state == state)
        for each in stats.devices
        for state in _STATES
    )
    yield _family("device_state", "1 for the state it is in.", states)


def exposition(stats: Stats, health: Health) -> str:
    up = ((f'target="{name}"', answered) for name, answered in stats.targets.items())
    cores = [(f'core="{each.core}",target="{each.target}"', each) for each in stats.cores]
    return "".join(
        [
            _family("target_up", "1 if it answers.", up),
            *(_cluster_health(health) if health.home else ()),
            *_sharing(stats),
            *_tenant_health(health),
            *_tenant_counts(stats),
            *_families("core", _CORE, cores),
        ]
    )
