"""A point's fairness and its p99 targets, over its tenants and repeats."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from nvmeopf.analysis.summary import PointSummary, Spread
from nvmeopf.results.sharing import share_met
from nvmeopf.units import format_duration


@dataclass(frozen=True)
class TargetOutcome:
    group: str
    p99_target_us: int
    # The share of intervals, as the hosts saw them: of all repeats, with the range of single ones.
    met: Spread
    # The share of seconds, by the target's own count. That has the warm-up, and no network.
    met_at_target: float | None


def f_util(summary: PointSummary) -> Spread | None:
    """The median, the lowest and the highest of the TC tenants'."""
    tenants = summary.point.tenants
    own = (at for at in summary.members if tenants[at].tenant_class == "throughput")
    return Spread.of(summary.f_utils[at] for at in own if at in summary.f_utils)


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
        counts += [kept for each in results if (kept := measurement.kept_targets.get(each.name))]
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
    """That of the group that met its target least often."""
    if any(len(targets) > 1 for targets in summary.point.p99_targets.values()):
        return None
    each = (outcome.met for outcome in target_outcomes(summary))
    return min(each, key=lambda met: met.median, default=None)


def span(values: Iterable[float], pattern: str, between: str = " to ") -> str:
    """The least and the most, or one of them if they read the same."""
    found = sorted(values)
    return between.join(dict.fromkeys(format(end, pattern) for end in found[:1] + found[-1:]))


def sentences(family: str, members: list[PointSummary]) -> list[str]:
    """About one series, over its workloads."""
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
