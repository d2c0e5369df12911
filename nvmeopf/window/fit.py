"""Fits the picker to measured curves of throughput by window."""

import statistics
from dataclasses import dataclass

from nvmeopf.schema.workload import Workload
from nvmeopf.window.rule import WindowCalibration, choose

_FACTORS = (0.125, 0.25, 0.5, 2, 4, 8)
# A parameter moves only for this mean gain where it matters, and for more than the gain's noise.
_LEAST_GAIN = 0.01
_STANDARD_ERRORS = 2
# Where only one workload was measured, and so the noise is unknown.
_LEAST_SINGLE_GAIN = 0.05


@dataclass(frozen=True)
class Curve:
    name: str
    workload: Workload
    # Each window's throughput, as a share of the best one's.
    shares: dict[int, float]

    @property
    def best(self) -> int:
        return max(self.shares, key=lambda window: self.shares[window])

    def share_under(self, calibration: WindowCalibration | None) -> float | None:
        """None if the window that it picks was not measured."""
        return self.shares.get(choose(self.workload, calibration).window)


def _gain(curves: list[Curve], old: WindowCalibration, new: WindowCalibration) -> float:
    """In all, or 0 unless it is clear."""
    pairs = [(curve.share_under(old), curve.share_under(new)) for curve in curves]
    if any(before and not after for before, after in pairs):
        return 0
    gains = [after - before for before, after in pairs if before and after and before != after]
    if len(gains) < 2:
        return sum(gain for gain in gains if gain > _LEAST_SINGLE_GAIN and len(curves) == 1)
    noise = _STANDARD_ERRORS * statistics.stdev(gains) / len(gains) ** 0.5
    return sum(gains) if statistics.fmean(gains) > max(_LEAST_GAIN, noise) else 0


def _steps(current: WindowCalibration) -> list[WindowCalibration]:
    """Each parameter by itself, and each two that bound the same thing together."""
    pairs = [
        ("windows_alone", "windows_shared"),
        ("requests", "requests_beside_latency"),
        ("read_bytes", "write_bytes"),
    ]
    return [
        current.model_copy(
            update={name: max(1, round(getattr(current, name) * factor)) for name in names}
        )
        for names in (*((name,) for name in WindowCalibration.model_fields), *pairs)
        for factor in sorted(_FACTORS, key=lambda factor: max(factor, 1 / factor))
    ]


def fit(curves: list[Curve]) -> WindowCalibration:
    """From the defaults, the best step at a time. What the curves say nothing about stays."""
    current = WindowCalibration()
    while True:
        gain, step = max(
            ((_gain(curves, current, step), step) for step in _steps(current)),
            key=lambda scored: scored[0],
        )
        if not gain:
            return current
        current = step
