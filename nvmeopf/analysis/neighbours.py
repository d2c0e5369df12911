"""The LS tenants beside groups that are marked `neighbour`, and what those groups got done."""

import statistics
from dataclasses import dataclass

from nvmeopf.analysis.summary import SAMPLES_BEYOND, PointSummary, Spread
from nvmeopf.results.records import TenantRecord
from nvmeopf.units import MIB

_UNITS = {"io": "IOPS", "admin": "commands/s", "connect": "connects/s"}


def has_neighbours(summaries: list[PointSummary]) -> bool:
    return any(tenant.is_apart for one in summaries for tenant in one.point.tenants)


@dataclass(frozen=True)
class NeighbourRate:
    rate: Spread
    unit: str


def neighbour_rate(summary: PointSummary) -> NeighbourRate | None:
    """All neighbours together: what they cleared if that is their work, or else their commands."""
    own = [at for at in summary.members if summary.point.tenants[at].neighbour]
    if not own or not summary.measurements:
        return None
    groups = [summary.point.setup["tenants"][summary.point.tenants[at].group] for at in own]
    repeats = [[each.tenants[at] for at in own] for each in summary.measurements]
    units = {_UNITS[group["operation"]] for group in groups}
    if all(group["delete"] is not None for group in groups):
        # They are deleted one after another.
        rates = [
            statistics.harmonic_mean([one.cleared_bytes_per_s or 0 for one in each]) / MIB
            for each in repeats
        ]
        unit = "MiB/s wiped"
    elif all(group["trim_percent"] or group["zeroes_percent"] for group in groups):
        rates = [
            sum((one.cleared_bytes_per_s or 0) * one.active_share for one in each) / MIB
            for each in repeats
        ]
        unit = "MiB/s cleared"
    else:
        rates = [sum(one.overall_iops for one in each) for each in repeats]
        unit = units.pop() if len(units) == 1 else _UNITS["admin"]
    return NeighbourRate(Spread.around(statistics.median(rates), rates), unit)


def neighbour_speedup(summary: PointSummary) -> Spread | None:
    """The neighbours' rate over their median rate on stock."""
    ours, theirs = neighbour_rate(summary), summary.baseline and neighbour_rate(summary.baseline)
    if not ours or not theirs or not (stock := theirs.rate.median):
        return None
    return Spread(ours.rate.median / stock, ours.rate.low / stock, ours.rate.high / stock)


def _longest(summary: PointSummary, own: list[int]) -> Spread | None:
    """The longest latency of all repeats, with the range of single ones."""
    repeats = ([each.tenants[at].longest_us or 0 for at in own] for each in summary.measurements)
    longest = [max(each) for each in repeats if any(each)]
    return Spread.around(max(longest), longest) if longest else None


def _is_ls(tenant: TenantRecord) -> bool:
    return tenant.tenant_class == "latency" and not tenant.is_apart


def ls_longest(summary: PointSummary) -> Spread | None:
    return _longest(summary, [at for at in summary.members if _is_ls(summary.point.tenants[at])])


def second_device_longest(summary: PointSummary) -> Spread | None:
    own = [at for at in summary.members if summary.point.tenants[at].second_device]
    return _longest(summary, own)


@dataclass(frozen=True)
class Bound:
    """A figure that is exact, or is known to be at least or at most `value`."""

    value: float
    # "", "≥" or "≤".
    sign: str = ""


def ls_p99(summary: PointSummary) -> Bound | None:
    """A neighbour can slow the LS tenants so much that they have too few samples for a p99. It is
    then at least the highest percentile that they do have the samples for.
    """
    if not summary.ls:
        return None
    if p99 := summary.ls.percentile(99):
        return Bound(p99)
    latency = summary.ls.latency
    rank = max(latency.samples - SAMPLES_BEYOND, 1)
    for low, _, count in latency.buckets:
        if (rank := rank - count) <= 0:
            return Bound(low / 1000, "≥")
    return None


def p99_ratio(summary: PointSummary) -> Bound | None:
    """The LS p99 over stock's. Unknown if both are only bounds."""
    ours, theirs = ls_p99(summary), summary.baseline and ls_p99(summary.baseline)
    if not ours or not theirs or (ours.sign and theirs.sign):
        return None
    if summary.p99_interval:
        return Bound(summary.p99_interval.ratio)
    return Bound(ours.value / theirs.value, "≤" if theirs.sign else ours.sign)
