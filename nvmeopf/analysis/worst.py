"""Sentences that name the worst points of a run with neighbours, or with `baseline: peak`."""

from collections import Counter
from collections.abc import Callable

from nvmeopf.analysis import neighbours, sharing
from nvmeopf.analysis.naming import listed
from nvmeopf.analysis.summary import PointSummary, Spread, without_baselines

_VERDICTS = {
    "lower": "lower than stock's",
    "higher": "higher than stock's",
    "within the noise": "within the noise of stock's",
    "unknown": "too little measured to tell from stock's",
}


def _extreme(
    members: list[PointSummary], metric: Callable[[PointSummary], Spread | None], sign: int
) -> tuple[float, str] | None:
    """The highest value with its workload, or with a `sign` of -1 the lowest."""
    found = [(value.median, one.workload) for one in members if (value := metric(one))]
    return max(found, key=lambda each: sign * each[0], default=None)


def _verdict(ratio: neighbours.Bound, summary: PointSummary) -> str:
    """Where one side was too slow to have a p99, a bound may still settle it."""
    if ratio.sign == "≤" and ratio.value < 1:
        return "lower"
    if ratio.sign == "≥" and ratio.value > 1:
        return "higher"
    return summary.p99_interval.verdict if summary.p99_interval else "unknown"


def _against_stock(members: list[PointSummary]) -> list[str]:
    compared = [one for one in members if one.baseline and one.ls]
    ratios = [(ratio, one) for one in compared if (ratio := neighbours.p99_ratio(one))]
    if not ratios:
        return []
    ratio, worst = max(ratios, key=lambda each: each[0].value)
    verdicts = Counter(_verdict(each, one) for each, one in ratios)
    counts = [f"{words} in {verdicts[key]}" for key, words in _VERDICTS.items() if verdicts[key]]
    return [
        f"of {_count(len(compared), 'workload')}, the LS p99 is {listed(counts)}. "
        f"It is worst at {ratio.sign}{ratio.value:.2f} times stock's ({worst.workload})."
    ]


def _beside_neighbours(members: list[PointSummary]) -> list[str]:
    parts = _against_stock(members)
    if found := _extreme(members, sharing.target_met, -1):
        parts.append(
            f"in its worst workload, the p99 target is met in {100 * found[0]:.3g}% of the "
            f"intervals ({found[1]})."
        )
    if found := _extreme(members, neighbours.second_device_longest, 1):
        parts.append(
            f"the longest latency on the second device is {found[0] / 1000:,.1f} ms ({found[1]})."
        )
    if found := _extreme(members, neighbours.neighbour_speedup, -1):
        parts.append(
            f"a neighbour keeps at least {found[0]:.2f} times its rate on stock ({found[1]})."
        )
    return parts


def _range_and_worst(tenants: list[sharing.TenantFUtil]) -> str:
    worst = max(tenants, key=lambda one: abs(one.value - 1))
    span = sharing.span((one.value for one in tenants), ".2f")
    return f"{span}. The worst is {worst.value:.2f}, of {worst.name} ({worst.workload})"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _of_shares(members: list[PointSummary]) -> list[str]:
    """Plain f-Util should be 1 only where no depth-limited tenant leaves a part of its share."""
    measured = [one for one in members if sharing.f_util_max_min(one)]
    unlimited = [one for one in measured if not sharing.depth_limited(one)]
    plain = [each for one in unlimited for each in sharing.tenant_f_utils(one, max_min=False)]
    tenants = [each for one in measured for each in sharing.tenant_f_utils(one, max_min=True)]
    parts = []
    if plain:
        parts.append(
            f"in the {_count(len(unlimited), 'workload')} with no depth-limited tenant, plain "
            f"f-Util is {_range_and_worst(plain)}."
        )
    for is_limited, words in ((False, "with enough depth"), (True, "limited by depth")):
        if own := [one for one in tenants if one.is_depth_limited == is_limited]:
            parts.append(
                f"for the {_count(len(own), 'tenant')} {words}, f-Util against the max-min share "
                f"is {_range_and_worst(own)}."
            )
    return [*parts, "the report lists each tenant with its f-Util."] if parts else []


def worst_cases(summaries: list[PointSummary]) -> list[str]:
    """A paragraph for each series, stock's last."""
    families: dict[str, list[PointSummary]] = {}
    for one in sorted(without_baselines(summaries), key=lambda one: one.point.stack != "opf"):
        families.setdefault(one.family, []).append(one)
    has_neighbours, found = neighbours.has_neighbours(summaries), []
    for family, members in families.items():
        if parts := (_beside_neighbours(members) if has_neighbours else []) + _of_shares(members):
            rest = (part[0].upper() + part[1:] for part in parts[1:])
            found.append(" ".join([f"{family}: {parts[0]}", *rest]))
    return found
