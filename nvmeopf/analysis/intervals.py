"""Confidence intervals of ratios, by the jackknife over repeats.

Leaving out one repeat at a time works for a percentile of merged histograms as it does for a mean.
The repeat is the unit because I/Os within one are far from independent.
"""

import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from scipy.special import stdtrit

_Value = TypeVar("_Value")

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Interval:
    """A ratio with its confidence interval. One repeat gives no bounds."""

    ratio: float
    low: float | None = None
    high: float | None = None

    def text(self, unit: str = "x") -> str:
        bounds = f" ({self.low:.2f} to {self.high:.2f})" if self.low else ""
        return f"{self.ratio:.2f}{unit}{bounds}"

    @property
    def verdict(self) -> str:
        if self.low is None or self.high is None:
            return "unknown"
        return "higher" if self.low > 1 else "lower" if self.high < 1 else "within the noise"


def _leaving_each_out(
    values: Mapping[int, _Value], statistic: Callable[[list[_Value]], float | None]
) -> list[float]:
    """The statistic's logarithms; or none, if it cannot always be had."""
    rests = ([values[key] for key in sorted(values) if key != out] for out in sorted(values))
    found = [statistic(rest) for rest in rests if rest]
    return [math.log(value) for value in found if value] if all(found) else []


def _variance(logs: list[float]) -> float:
    return (len(logs) - 1) * statistics.pvariance(logs)


def ratio_interval(
    first: Mapping[int, _Value],
    second: Mapping[int, _Value],
    statistic: Callable[[list[_Value]], float | None],
    *,
    paired: bool,
) -> Interval | None:
    """The second's statistic over the first's. Both are by repeat, and `paired` if of one run."""
    if paired:
        first = {repeat: value for repeat, value in first.items() if repeat in second}
        second = {repeat: second[repeat] for repeat in first}
    below, above = (statistic(list(side.values())) if side else None for side in (first, second))
    if not below or not above:
        return None
    ratio = above / below
    sides = [_leaving_each_out(side, statistic) for side in (first, second)]
    if not all(sides):
        return Interval(ratio)
    if paired:
        sides = [[b - a for a, b in zip(*sides, strict=True)]]
    variance = sum(map(_variance, sides))
    if not variance:
        return Interval(ratio, ratio, ratio)
    # Welch and Satterthwaite's degrees of freedom.
    freedom = variance**2 / sum(_variance(side) ** 2 / (len(side) - 1) for side in sides)
    margin = math.exp(stdtrit(freedom, (1 + CONFIDENCE) / 2) * math.sqrt(variance))
    return Interval(ratio, ratio / margin, ratio * margin)
