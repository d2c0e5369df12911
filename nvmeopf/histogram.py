"""Latency histograms, as the load generator and the target report them."""

import math
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction

from pydantic import BaseModel


class Histogram(BaseModel):
    """Each bucket is `[from_ns, below_ns, count]`. Empty ones are left out."""

    sum_ns: int = 0
    buckets: list[tuple[int, int, int]] = []

    @classmethod
    def merge(cls, histograms: Iterable["Histogram"]) -> "Histogram":
        counts: Counter[tuple[int, int]] = Counter()
        sum_ns = 0
        for histogram in histograms:
            sum_ns += histogram.sum_ns
            counts.update({(low, high): count for low, high, count in histogram.buckets})
        return cls(sum_ns=sum_ns, buckets=[(*edges, counts[edges]) for edges in sorted(counts)])

    def since(self, earlier: "Histogram") -> "Histogram":
        """What was added after `earlier`, which is an older copy of this one."""
        before = {low: count for low, _, count in earlier.buckets}
        added = [(low, high, count - before.get(low, 0)) for low, high, count in self.buckets]
        buckets = [bucket for bucket in added if bucket[2] > 0]
        return Histogram(sum_ns=self.sum_ns - earlier.sum_ns, buckets=buckets)

    @property
    def samples(self) -> int:
        return sum(count for _, _, count in self.buckets)

    @property
    def mean_us(self) -> float | None:
        return self.sum_ns / self.samples / 1000 if self.samples else None

    def percentile_us(self, percent: float, *, beyond: int, smooth: bool = False) -> float | None:
        """The percentile, or None unless at least `beyond` samples lie past it.

        It is the middle of its bucket, unless `smooth` spreads the bucket's samples evenly.
        """
        samples = self.samples
        rank = math.ceil(samples * Fraction(str(percent)) / 100)
        if samples - rank < beyond:
            return None
        for low, high, count in self.buckets:
            rank -= count
            if rank <= 0:
                return (low + (high - low) * (1 + rank / count if smooth else 0.5)) / 1000
        return None
