"""From what was measured of an idle device to what its scheduler is told."""

import math
from collections.abc import Sequence
from itertools import pairwise

from pydantic import BaseModel, ConfigDict

from nvmeopf.control.models import MAX_COMMAND_COST, MAX_LATENCY_US, MAX_WRITE_COST, Calibration
from nvmeopf.units import KIB

SMALL, LARGE = 4 * KIB, 128 * KIB
DEFAULT_SECONDS = 10

# The share of its peak at which a device counts as full.
_KNEE = 0.9
# One large read alone must not look like congestion. The scheduler counts a third of its latency.
_LARGE_READ_MARGIN = 1.25 / 3
_MAX_OVER_MIN = 4


class Point(BaseModel):
    """One workload. Its latency is the target's own, without the network."""

    model_config = ConfigDict(frozen=True)

    pattern: str
    io_size: int
    depth: int
    iops: float
    mean_us: float
    p99_us: float

    @property
    def bytes_per_s(self) -> float:
        return self.iops * self.io_size


def _reads(points: Sequence[Point], io_size: int) -> list[Point]:
    own = (each for each in points if each.pattern.endswith("read") and each.io_size == io_size)
    return sorted(own, key=lambda each: each.depth)


def _latency_at(curve: Sequence[Point], iops: float) -> float:
    """Where the curve first gets there."""
    if curve[0].iops >= iops:
        return curve[0].mean_us
    low, high = next(pair for pair in pairwise(curve) if pair[1].iops >= iops)
    return low.mean_us + (high.mean_us - low.mean_us) * (iops - low.iops) / (high.iops - low.iops)


def calibration_from(points: Sequence[Point]) -> Calibration:
    """Needs writes, and reads of both sizes from depth 1 up. See docs/guides/calibration.md."""
    small, large = _reads(points, SMALL), _reads(points, LARGE)
    small_peak, large_peak = (max(each.iops for each in curve) for curve in (small, large))
    gap = small_peak - large_peak
    solved = (large_peak * LARGE - small_peak * SMALL) / gap if gap > 0 else MAX_COMMAND_COST
    command_cost = min(max(round(solved), 0), MAX_COMMAND_COST)
    # The two differ only if the cost was clamped.
    capacity = max(small_peak * (command_cost + SMALL), large_peak * (command_cost + LARGE))
    writing = min(each.bytes_per_s for each in points if each.pattern.endswith("write"))
    floor = max(_LARGE_READ_MARGIN * large[0].mean_us, _latency_at(small, _KNEE * small_peak))
    min_latency = min(math.ceil(floor), MAX_LATENCY_US // _MAX_OVER_MIN)
    return Calibration(
        min_latency_us=min_latency,
        max_latency_us=_MAX_OVER_MIN * min_latency,
        command_cost=command_cost,
        worst_write_cost=round(min(max(capacity / writing, 1.0), MAX_WRITE_COST), 2),
        capacity_bytes_per_s=math.ceil(capacity),
        idle_p99_us=min(math.ceil(small[0].p99_us), MAX_LATENCY_US),
    )
