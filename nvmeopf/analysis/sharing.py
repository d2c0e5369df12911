"""What sharing a device does to a point's tenants: fairness, p99 targets and interference."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from nvmeopf.analysis.naming import describe_tenant
from nvmeopf.analysis.summary import ClassSummary, PointSummary, Spread
from nvmeopf.results.table import share_met
from nvmeopf.units import format_duration


@dataclass(frozen=True)
class TargetOutcome:
    group: str
    p99_target_us: int
    # The share of intervals, as the hosts saw them: of all repeats, with the range of single ones.
    met: Spread
    # The share of seconds, by the target's own count. That has the warm-up, and no network.
    met_at_target: float | None


@dataclass(frozen=True)
class TenantFUtil:
    name: str
    workload: str
    value: float
    is_depth_limited: bool


def tenant_f_utils(summary: PointSummary, *, max_min: bool) -> list[TenantFUtil]:
    """Each TC tenant's f-Util, against its share by weight or its weighted max-min share."""
    found = []
    for at in summary.members:
        share = summary.shares.get(at)
        if not share or summary.point.tenants[at].tenant_class != "throughput":
            continue
        if (value := share.f_util_max_min if max_min else share.f_util) is not None:
            name = describe_tenant(summary.point, at)
            found.append(TenantFUtil(name, summary.workload, value, bool(share.depth_limited)))
    return found


def f_util(summary: PointSummary) -> Spread | None:
    """The median, the lowest and the highest f-Util of the TC tenants."""
    return Spread.of(one.value for one in tenant_f_utils(summary, max_min=False))


def f_util_max_min(summary: PointSummary) -> Spread | None:
    """Like f_util(), but against each tenant's weighted max-min share."""
    return Spread.of(one.value for one in tenant_f_utils(summary, max_min=True))


def depth_limited(summary: PointSummary) -> list[str]:
    """The tenants whose own depth cannot fill their share."""
    shares = summary.shares.items()
    return [describe_tenant(summary.point, at) for at, one in shares if one.depth_limited]


def is_contended(summary: PointSummary) -> bool:
    """Whether several TC tenants have an f-Util."""
    classes = [summary.point.tenants[at].tenant_class for at in summary.f_utils]
    return classes.count("throughput") > 1


def _outcome(summary: PointSummary, group: str, target_us: int) -> TargetOutcome | None:
    own = [at for at in summary.members if summary.point.tenants[at].group == group]
    by_repeat, counts = [], []
    for measurement in summary.measurements:
        results = [measurement.tenants[at] for at in own]
        shares = [one for each in results if (one := share_met(each, target_us)) is not None]
        by_repeat += [statistics.fmean(shares)] if shares else []
        counts += [seen for each in results if (seen := measurement.p99_seconds.get(each.name))]
    if not by_repeat:
        return None
    low, high, seconds = min(by_repeat), max(by_repeat), sum(each.seconds for each in counts)
    met = Spread(min(max(statistics.fmean(by_repeat), low), high), low, high)
    at_target = sum(each.met for each in counts) / seconds if seconds else None
    return TargetOutcome(group, target_us, met, at_target)


def target_outcomes(summary: PointSummary) -> list[TargetOutcome]:
    """A point that keeps no target is judged by each of those that were swept."""
    wanted = summary.point.p99_targets.items()
    found = (_outcome(summary, group, each) for group, targets in wanted for each in targets)
    return [outcome for outcome in found if outcome]


def target_met(summary: PointSummary) -> Spread | None:
    """How often the p99 target was met, for the group that met it least often."""
    if any(len(targets) > 1 for targets in summary.point.p99_targets.values()):
        return None
    each = (outcome.met for outcome in target_outcomes(summary))
    return min(each, key=lambda met: met.median, default=None)


def span(values: Iterable[float], pattern: str, between: str = " to ") -> str:
    """The least and the most, or one of them if they read the same."""
    found = sorted(values)
    return between.join(dict.fromkeys(format(end, pattern) for end in found[:1] + found[-1:]))


def sentences(family: str, members: list[PointSummary]) -> list[str]:
    """Findings on the fairness and p99 targets of one series, over its workloads."""
    parts = []
    if spreads := [found for one in members if is_contended(one) and (found := f_util(one))]:
        ends = (end for spread in spreads for end in (spread.low, spread.high))
        parts.append(f"the TC tenants' f-Util is {span(ends, '.2f')}, where 1 is fair")
    if outcomes := [outcome for one in members for outcome in target_outcomes(one)]:
        targets = {outcome.p99_target_us for outcome in outcomes}
        what = f"of {format_duration(*targets)} was" if len(targets) == 1 else "was"
        share = span((outcome.met.median for outcome in outcomes), ".1%")
        parts.append(f"the p99 target {what} met in {share} of the intervals")
    return [f"{family}: {', and '.join(parts)}."] if parts else []


@dataclass(frozen=True)
class Interference:
    group: str
    tenant_class: str
    # Its rate is a share of its baseline, so it is the load and not what suffers it.
    is_background: bool
    # The point at which it ran alone.
    baseline: int
    # Its p99 over that alone, and its throughput over that alone. Both are 1 if it is undisturbed.
    latency_interference: Spread | None
    throughput_sustained: Spread | None


def _latency(shared: ClassSummary, alone: ClassSummary) -> Spread | None:
    """From the pooled samples, with the range of the repeats that have enough by themselves."""
    if not (ours := shared.percentile(99)) or not (theirs := alone.percentile(99)):
        return None
    before, after = alone.percentile_by_repeat(99), shared.percentile_by_repeat(99)
    each = [p99 / base for at, p99 in after.items() if p99 and (base := before.get(at))]
    return Spread.around(ours / theirs, each)


def interference(summary: PointSummary) -> list[Interference]:
    """What sharing costs each group that has a baseline."""
    classes, found = {one.group: one.tenant_class for one in summary.point.tenants}, []
    for name, baseline in summary.alone.items():
        shared, alone = summary.groups.get(name), baseline.groups.get(name)
        found.append(
            Interference(
                group=name,
                tenant_class=classes[name],
                is_background=summary.point.is_background(name),
                baseline=baseline.index,
                latency_interference=_latency(shared, alone) if shared and alone else None,
                throughput_sustained=shared.ratios_over(alone) if shared and alone else None,
            )
        )
    return found


def _worst(values: list[Spread | None], sign: int) -> Spread | None:
    """The highest value, or with a `sign` of -1 the lowest. Unknown if any value is."""
    known = [value for value in values if value]
    is_whole = known and len(known) == len(values)
    return max(known, key=lambda value: sign * value.median) if is_whole else None


def _foreground(summary: PointSummary, tenant_class: str) -> list[Interference]:
    found = interference(summary)
    return [one for one in found if one.tenant_class == tenant_class and not one.is_background]


def ls_interference(summary: PointSummary) -> Spread | None:
    return _worst([one.latency_interference for one in _foreground(summary, "latency")], 1)


def tc_sustained(summary: PointSummary) -> Spread | None:
    return _worst([one.throughput_sustained for one in _foreground(summary, "throughput")], -1)


def background_load(summary: PointSummary) -> Spread | None:
    """The share of its baseline that the background reached, which may be less than its rate."""
    found = interference(summary)
    return _worst([one.throughput_sustained for one in found if one.is_background], -1)
