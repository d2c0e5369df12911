"""What a figure can have on its y axis."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from nvmeopf.analysis import neighbours, sharing
from nvmeopf.analysis.summary import SAMPLES_BEYOND, ClassSummary, PointSummary, Spread
from nvmeopf.results.records import MetricName

_MEDIANS = "Medians of the repeats, with their range."
_POOLED = (
    "From all repeats' samples pooled; lines are the range of single repeats, where each has "
    f"{SAMPLES_BEYOND} samples beyond the percentile."
)
_LONGEST = "The longest of all repeats, with the range of single ones."
_PERCENTILES = {"ls_p9999": 99.99, "ls_p999": 99.9, "ls_p99": 99, "ls_p50": 50}


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    # A value that has no spread is its own low and high.
    of: Callable[[PointSummary], Spread | None]
    caption: str = _MEDIANS
    # The value to aim for, which gets a line.
    ideal: float | None = None
    # The end of its axis, if no value can be higher.
    maximum: float | None = None
    # What `nvmeopf.summary` multiplies it by, to give it in the unit that its key names.
    multiplier: int = 1

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})"


def _scaled(spread: Spread | None, factor: float) -> Spread | None:
    return spread and Spread(spread.median * factor, spread.low * factor, spread.high * factor)


def _percentile(side: Literal["ls", "tc"], percent: float, summary: PointSummary) -> Spread | None:
    own = summary.ls if side == "ls" else summary.tc
    if not own or not (pooled := own.percentile(percent)):
        return None
    each = own.percentile_by_repeat(percent).values()
    return Spread.around(pooled, () if None in each else filter(None, each))


def _exact(value: float | None) -> Spread | None:
    return None if value is None else Spread.around(value)


def _mean(side: ClassSummary | None) -> Spread | None:
    latencies = side.latency_by_repeat.values() if side else ()
    return Spread.of(filter(None, (latency.mean_us for latency in latencies)))


def _bandwidth(summary: PointSummary) -> Spread | None:
    totals = (
        sum(one.tenants[at].overall_bytes_per_s for at in summary.members)
        for one in summary.measurements
    )
    return _scaled(Spread.of(totals), 2**-20)


def _kiops(name: str, of: Callable[[PointSummary], Spread | None]) -> Metric:
    return Metric(name, "KIOPS", lambda one: _scaled(of(one), 1e-3), multiplier=1000)


def _speedup(summary: PointSummary) -> Spread | None:
    ratio, each = summary.throughput_interval, summary.throughput_ratio
    return Spread.around(ratio.ratio, (each.low, each.high)) if ratio and each else None


def _completion_rate(summary: PointSummary) -> Spread | None:
    if not summary.tc or not summary.tc.completions_per_io:
        return None
    return _scaled(summary.tc.iops, summary.tc.completions_per_io / 1000)


def _part(name: str, summary: PointSummary) -> Spread | None:
    means = []
    for one in summary.measurements:
        tenants = [one.tenants[at] for at in summary.members]
        parts = [(getattr(each, name), each.latency.samples) for each in tenants]
        if all(part is not None for part, _ in parts):
            means.append(sum(part * n for part, n in parts) / sum(n for _, n in parts))
    return Spread.of(means)


def _context_switches(summary: PointSummary) -> Spread | None:
    rates = []
    for one in summary.measurements:
        counts = [one.tenants[at].context_switches for at in summary.members]
        if None not in counts:
            rates.append(sum(filter(None, counts)) / summary.point.setup["seconds"])
    return Spread.of(rates)


METRICS: dict[str, Metric] = {
    "bandwidth": Metric("Bandwidth", "MiB/s", _bandwidth),
    "tc_iops": _kiops("TC throughput", lambda one: one.tc.iops if one.tc else None),
    "tc_offered_iops": _kiops(
        "TC offered load", lambda one: one.tc.offered_iops if one.tc else None
    ),
    "tc_bandwidth": Metric(
        "TC bandwidth", "MiB/s", lambda one: _scaled(one.tc.bytes_per_s if one.tc else None, 2**-20)
    ),
    "tc_speedup": Metric(
        "TC throughput",
        "times stock's",
        _speedup,
        "The ratio of the repeats' means, with the range of single repeats' ratios.",
    ),
    "tc_completions": Metric(
        "Completions",
        "PDUs per TC I/O",
        lambda one: _exact(one.tc.completions_per_io if one.tc else None),
        "PDUs that completed requests: responses, and read data that stands for one.",
    ),
    "tc_completion_rate": Metric("TC completions", "1,000 PDUs/s", _completion_rate),
    "tc_mean": Metric("TC mean latency", "µs", lambda one: _mean(one.tc)),
    "tc_p99": Metric("TC p99", "µs", partial(_percentile, "tc", 99), _POOLED),
    "tc_p999": Metric("TC p99.9", "µs", partial(_percentile, "tc", 99.9), _POOLED),
    "ls_iops": _kiops("LS throughput", lambda one: one.ls.iops if one.ls else None),
    "ls_offered_iops": _kiops(
        "LS offered load", lambda one: one.ls.offered_iops if one.ls else None
    ),
    "ls_mean": Metric("LS mean latency", "µs", lambda one: _mean(one.ls)),
    **{
        name: Metric(f"LS p{percent:g}", "µs", partial(_percentile, "ls", percent), _POOLED)
        for name, percent in _PERCENTILES.items()
    },
    "ls_interference": Metric(
        "Latency interference",
        "times",
        sharing.ls_interference,
        f"The LS p99 over that of the same group alone. Lower is better. {_POOLED}",
    ),
    "tc_sustained": Metric(
        "Throughput sustained",
        "share",
        sharing.tc_sustained,
        f"TC throughput over that of the same group alone. Higher is better. {_MEDIANS}",
    ),
    "device_time": Metric("In the device", "µs", partial(_part, "device_us")),
    "transit_time": Metric("In transit", "µs", partial(_part, "transit_us")),
    "other_time": Metric("Waiting in the target", "µs", partial(_part, "other_us")),
    "background_load": Metric("Background load", "share", sharing.background_load),
    "f_util": Metric(
        "f-Util",
        "times the fair share",
        sharing.f_util,
        "A TC tenant's bandwidth over its share, by weight, of the most that its kind of I/O "
        "reached alone on any stack. The median tenant, with the lowest and the highest.",
        ideal=1,
    ),
    "f_util_max_min": Metric(
        "f-Util",
        "times the max-min share",
        sharing.f_util_max_min,
        "A TC tenant's bandwidth over its weighted max-min share, in which a tenant whose depth "
        "cannot fill its share leaves the rest to the others. The median tenant, with the lowest "
        "and the highest.",
        ideal=1,
    ),
    "ls_longest": Metric("Longest LS latency", "µs", neighbours.ls_longest, _LONGEST),
    "second_device_longest": Metric(
        "Longest on the second device", "µs", neighbours.second_device_longest, _LONGEST
    ),
    "neighbour_speedup": Metric("Neighbour's rate", "times stock's", neighbours.neighbour_speedup),
    "target_met": Metric(
        "p99 target met",
        "% of intervals",
        lambda one: _scaled(sharing.target_met(one), 100),
        "As the hosts saw it, over all repeats, with the range of single ones.",
        maximum=100,
    ),
    "target_cpu": Metric("Target CPU", "µs per I/O", lambda one: one.cpu_us_per_io("target")),
    "host_cpu": Metric("Host CPU", "µs per I/O", lambda one: one.cpu_us_per_io("hosts")),
    "context_switches": Metric("fio's context switches", "per second", _context_switches),
    "run_time": Metric("Commands' run time", "s", lambda one: Spread.of(one.run_seconds.values())),
}


def metric_for(name: MetricName, summaries: list[PointSummary]) -> Metric:
    """`ls_tail` is the highest percentile that every point has the samples for."""
    if name != "ls_tail":
        return METRICS[name]
    measured = [one for one in summaries if one.ls]
    tails = (METRICS[each] for each in _PERCENTILES)
    return next((tail for tail in tails if all(map(tail.of, measured))), METRICS["ls_p50"])
