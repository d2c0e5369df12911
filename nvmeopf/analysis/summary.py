"""Reduces each point's repeats to medians with their spread, and sets oPF against stock."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from nvmeopf.histogram import Histogram
from nvmeopf.results.records import Measurement, PointRecord, Run, TenantResult
from nvmeopf.results.table import label_text

# A percentile is shown only with this many samples beyond it.
SAMPLES_BEYOND = 10


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread | None":
        found = sorted(values)
        return cls(statistics.median(found), found[0], found[-1]) if found else None


@dataclass(frozen=True)
class ClassSummary:
    """All of a point's tenants of one class, together."""

    iops_by_repeat: dict[int, float]
    bytes_per_s: Spread | None
    latency_by_repeat: list[Histogram]
    # Pooled over tenants and repeats.
    latency: Histogram
    completions_per_io: float | None

    @property
    def iops(self) -> Spread | None:
        return Spread.of(self.iops_by_repeat.values())

    def percentile(self, percent: float) -> float | None:
        return self.latency.percentile_us(percent, beyond=SAMPLES_BEYOND)

    def percentile_spread(self, percent: float) -> Spread | None:
        """Over the repeats, if each has enough samples by itself."""
        each = [one.percentile_us(percent, beyond=SAMPLES_BEYOND) for one in self.latency_by_repeat]
        return None if None in each else Spread.of(filter(None, each))


@dataclass
class PointSummary:
    index: int
    point: PointRecord
    # What it ran, and on what: the two halves of its swept values.
    workload: str
    series: str
    invalid_reason: str | None
    ls: ClassSummary | None
    tc: ClassSummary | None
    baseline: "PointSummary | None" = field(default=None, repr=False)

    @property
    def throughput_ratio(self) -> Spread | None:
        """TC throughput over stock's, repeat by repeat."""
        if not (self.tc and self.baseline and self.baseline.tc):
            return None
        ours, theirs = self.tc.iops_by_repeat, self.baseline.tc.iops_by_repeat
        return Spread.of(ours[repeat] / theirs[repeat] for repeat in ours if theirs.get(repeat))

    @property
    def p99_ratio(self) -> float | None:
        if not (self.ls and self.baseline and self.baseline.ls):
            return None
        ours, theirs = self.ls.percentile(99), self.baseline.ls.percentile(99)
        return ours / theirs if ours and theirs else None


def _summarise_class(
    point: PointRecord, measurements: list[Measurement], tenant_class: str
) -> ClassSummary | None:
    members = [i for i, tenant in enumerate(point.tenants) if tenant.tenant_class == tenant_class]
    if not members or not measurements:
        return None
    repeats = {found.repeat: [found.tenants[i] for i in members] for found in measurements}

    def totals(value: Callable[[TenantResult], float]) -> dict[int, float]:
        return {repeat: sum(map(value, results)) for repeat, results in repeats.items()}

    latencies = [Histogram.merge(one.latency for one in results) for results in repeats.values()]
    pooled = Histogram.merge(latencies)
    completions = sum(totals(lambda result: result.completions).values())
    return ClassSummary(
        iops_by_repeat=totals(lambda result: result.iops),
        bytes_per_s=Spread.of(totals(lambda result: result.bytes_per_s).values()),
        latency_by_repeat=latencies,
        latency=pooled,
        completions_per_io=completions / pooled.samples if pooled.samples else None,
    )


def _belongs_to_stack(key: str) -> bool:
    first, last = key.split(".")[0], key.split(".")[-1]
    return first in ("stack", "host", "execute", "transport") or last in (
        "window",
        "latency_budget",
    )


def _describe(point: PointRecord, keys: list[str], swept: list[str]) -> list[str]:
    """Each key by its last part, unless that would be ambiguous."""
    endings = [key.split(".")[-1] for key in swept]
    words = []
    for key in keys:
        ending, value = key.split(".")[-1], point.labels[key]
        name = ending if endings.count(ending) == 1 else key.removeprefix("tenants.")
        if value is not None:
            words.append(label_text(value) if name == "pattern" else f"{name} {label_text(value)}")
    return words


def describe_point(point: PointRecord, swept: list[str]) -> tuple[str, str]:
    """Names for a point's workload and for its series."""
    windows = sorted({tenant.window for tenant in point.tenants if tenant.window})
    settings = [key for key in swept if _belongs_to_stack(key) and key != "stack"]
    if len(windows) <= 1:
        settings = [key for key in settings if not key.endswith(".window")]
    series = ["oPF" if point.stack == "opf" else "stock"]
    series += [f"window {windows[0]}"] if len(windows) == 1 else []
    workload = _describe(point, [key for key in swept if not _belongs_to_stack(key)], swept)
    return ", ".join(workload) or "all", ", ".join(series + _describe(point, settings, swept))


def _summarise_point(run: Run, index: int) -> PointSummary:
    point, measurements = run.record.points[index], run.of_point(index)
    reason = next(filter(None, (found.invalid_reason for found in measurements)), None)
    usable = [] if reason else measurements
    workload, series = describe_point(point, run.record.swept_keys)
    ls, tc = (_summarise_class(point, usable, name) for name in ("latency", "throughput"))
    return PointSummary(index, point, workload, series, reason, ls, tc)


def _speed(summary: PointSummary) -> float:
    side = summary.tc or summary.ls
    return side.iops.median if side and side.iops else 0


def summarise(run: Run) -> list[PointSummary]:
    """Each oPF point's baseline is the fastest stock point with its workload."""
    summaries = [_summarise_point(run, index) for index in range(len(run.record.points))]
    stock = sorted((one for one in summaries if one.point.stack == "stock"), key=_speed)
    fastest = {one.point.workload: one for one in stock}
    for summary in summaries:
        if summary.point.stack != "stock":
            summary.baseline = fastest.get(summary.point.workload)
    return summaries
