"""/healthz and /metrics. Metrics are rebuilt at each scrape, so a deleted tenant disappears."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from nvmeopf.api.dependencies import Credentials, caller, failures
from nvmeopf.errors import ForbiddenError
from nvmeopf.histogram import Histogram
from nvmeopf.schema.base import Output
from nvmeopf.schema.stats import Stats
from nvmeopf.service import Service

router = APIRouter(tags=["monitoring"])

_TEXT = {200: {"content": {"text/plain": {"schema": {"type": "string"}}}}}
# Prometheus drops a whole scrape that is late, so one dead node must not hold up the others.
_TARGET_SECONDS = 2
_LABELS = ["tenant", "class", "target"]
# The target's own buckets end at these too, so no count is estimated: 8 µs to 8.6 s.
_BOUNDS_NS = [2**power for power in range(13, 34)]
_COUNTERS = {
    "ios": ("ios", "I/O commands that succeeded. Its rate is IOPS."),
    "errors": ("errors", "I/O commands that failed."),
    "read_bytes": ("bytes_read", "Bytes read."),
    "written_bytes": ("bytes_written", "Bytes written."),
    "completions": ("completions", "PDUs that completed one command or more."),
    "demoted": ("demoted", "Commands that asked to be latency-sensitive past the budget."),
    "throttled": ("throttled", "Commands that had to wait for a cap."),
}
_STATES = ("idle", "underused", "steady", "congested", "overloaded")
# Each metric's key, how many of that make its unit, and its meaning.
_SHARING = {
    "rate_bytes_per_second": ("rate_bytes_per_s", 1, "The cost that is let through."),
    "write_cost": ("write_cost", 1, "What a written byte costs, in bytes read."),
    "read_latency_seconds": ("read_latency_us", 1e6, "The device's own, of late."),
    "write_latency_seconds": ("write_latency_us", 1e6, "The device's own, of late."),
    "read_headroom_bytes_per_second": ("read_headroom_bytes_per_s", 1, "Room for reads."),
    "write_headroom_bytes_per_second": ("write_headroom_bytes_per_s", 1, "Room for writes."),
    "held_for_target": ("held_for_target", 1, "1 if throttled for a p99 target."),
}


class Liveness(Output):
    status: Literal["ok"]


def _cumulative(histogram: Histogram) -> list[tuple[str, float]]:
    def below(bound: int) -> int:
        return sum(count for _, high, count in histogram.buckets if high <= bound)

    return [
        *((str(bound / 1e9), below(bound)) for bound in _BOUNDS_NS),
        ("+Inf", histogram.samples),
    ]


def _tenant_metrics(stats: Stats) -> Iterator[Metric]:
    tenants = [([each.name, each.tenant_class, each.target], each) for each in stats.tenants]
    for name, (key, meaning) in _COUNTERS.items():
        counter = CounterMetricFamily(f"nvmeopf_tenant_{name}", meaning, labels=_LABELS)
        for labels, tenant in tenants:
            counter.add_metric(labels, getattr(tenant, key))
        yield counter
    links = GaugeMetricFamily("nvmeopf_tenant_connections", "Open I/O queues.", labels=_LABELS)
    shared = GaugeMetricFamily(
        "nvmeopf_tenant_shm_connections", "Those that use shared memory.", labels=_LABELS
    )
    latency = HistogramMetricFamily(
        "nvmeopf_tenant_latency_seconds",
        "From a command's arrival at the target to the write of its completion.",
        labels=[*_LABELS, "served_as"],
    )
    for labels, tenant in tenants:
        links.add_metric(labels, tenant.connections)
        shared.add_metric(labels, tenant.shm_connections)
        for served_as, found in (("latency", tenant.ls_latency), ("throughput", tenant.tc_latency)):
            if found.buckets or served_as == tenant.tenant_class:
                latency.add_metric([*labels, served_as], _cumulative(found), found.sum_ns / 1e9)
    yield from (links, shared, latency)


def _p99_metrics(stats: Stats) -> Iterator[Metric]:
    name = "nvmeopf_tenant_p99"
    wanted = GaugeMetricFamily(f"{name}_target_seconds", "Its p99 target.", labels=_LABELS)
    met = GaugeMetricFamily(f"{name}_met", "1 if the last second met it.", labels=_LABELS)
    judged = CounterMetricFamily(f"{name}_judged_seconds", "Seconds with I/O.", labels=_LABELS)
    kept = CounterMetricFamily(f"{name}_met_seconds", "Those that met it.", labels=_LABELS)
    for each in stats.tenants:
        if each.p99_target_us:
            labels = [each.name, each.tenant_class, each.target]
            wanted.add_metric(labels, each.p99_target_us / 1e6)
            judged.add_metric(labels, each.p99_seconds)
            kept.add_metric(labels, each.p99_seconds_met)
            if each.p99_met is not None:
                met.add_metric(labels, each.p99_met)
    yield from (wanted, met, judged, kept)


def _sharing_metrics(stats: Stats) -> Iterator[Metric]:
    labels = ["target", "device"]
    for name, (key, scale, meaning) in _SHARING.items():
        gauge = GaugeMetricFamily(f"nvmeopf_device_{name}", meaning, labels=labels)
        for each in stats.devices:
            if (value := getattr(each, key)) is not None:
                gauge.add_metric([each.target, each.name], value / scale)
        yield gauge
    states = GaugeMetricFamily("nvmeopf_device_state", "1 if it is so.", labels=[*labels, "state"])
    for each in stats.devices:
        for state in _STATES:
            states.add_metric([each.target, each.name, state], each.state == state)
    yield states


def _device_metrics(service: Service) -> Iterator[Metric]:
    try:
        usages = service.cluster.space()
    except ForbiddenError:
        return
    name, labels = "nvmeopf_device", ["target", "device"]
    capacity = GaugeMetricFamily(f"{name}_capacity_bytes", "What volumes can have.", labels=labels)
    free = GaugeMetricFamily(f"{name}_free_bytes", "Not yet reserved.", labels=labels)
    for usage in usages:
        device = usage.device
        capacity.add_metric([device.target_name, device.name], device.capacity)
        free.add_metric([device.target_name, device.name], usage.free)
    yield from (capacity, free)


@dataclass
class _Scrape(Collector):
    service: Service

    def collect(self) -> Iterator[Metric]:
        stats = self.service.stats(timeout=_TARGET_SECONDS)
        up = GaugeMetricFamily("nvmeopf_target_up", "1 if it answers.", labels=["target"])
        for name, answered in stats.targets.items():
            up.add_metric([name], answered)
        yield from (up, *_device_metrics(self.service), *_sharing_metrics(stats))
        yield from (*_tenant_metrics(stats), *_p99_metrics(stats))


@router.get("/healthz", responses=failures(503))
def get_health(request: Request) -> Liveness:
    """Whether the API and its store work. It needs no token, and says nothing of targets."""
    request.app.state.service.check_store()
    return Liveness(status="ok")


@router.get("/metrics", response_class=Response, responses=_TEXT | failures(401, 503))
def get_metrics(request: Request, credentials: Credentials) -> Response:
    """For Prometheus. A tenant token sees only its own."""
    state = request.app.state
    is_public = state.settings.public_metrics and not credentials
    text = generate_latest(_Scrape(state.service if is_public else caller(request, credentials)))
    return Response(text, media_type="text/plain; version=0.0.4")
