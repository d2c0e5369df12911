"""Latency histograms, as the load generator and the target report them."""

import math
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction

from pydantic import BaseModel


class Histogram(BaseModel):
    sum_ns: int = 0
    # Each is the least value, the exclusive bound, and a count. Empty buckets are left out.
    buckets: list[tuple[int, int, int]] = []

    @classmethod
    def merge(cls, histograms: Iterable["Histogram"]) -> "Histogram":
        counts: Counter[tuple[int, int]] = Counter()
        sum_ns = 0
        for histogram in histograms:
            sum_ns += histogram.sum_ns
            counts.update({(low, high): count for low, high, count in histogram.buckets})
        return cls(sum_ns=sum_ns, buckets=[(*edges, counts[edges]) for edges in sorted(counts)])

    @property
    def samples(self) -> int:
        return sum(count for _, _, count in self.buckets)

    @property
    def mean_us(self) -> float | None:
        return self.sum_ns / self.samples / 1000 if self.samples else None

    def percentile_us(self, percent: float, *, beyond: int) -> float | None:
        """The percentile, or None unless at least `beyond` samples lie past it."""
        samples = self.samples
        rank = math.ceil(samples * Fraction(str(percent)) / 100)
        if samples - rank < beyond:
            return None
        for low, high, count in self.buckets:
            rank -= count
            if rank <= 0:
                return (low + high) / 2 / 1000
        return None
