"""Each tenant's f-Util, and how often it met its p99 target. See docs/research/results.md."""

import json
import statistics

from nvmeopf.results.records import (
    Measurement,
    PointRecord,
    Run,
    TenantRecord,
    TenantResult,
)

# What else a device's best bandwidth depends on. The stack and the depth are left out on purpose.
_CONDITIONS = ("prepare", "link", "pairs", "tool")


def _kind_of_io(point: PointRecord, tenant: TenantRecord) -> str:
    device = {key: value for key, value in point.setup["device"].items() if key != "size"}
    conditions = [point.setup.get(key) for key in _CONDITIONS]
    return json.dumps([device, conditions, tenant.pattern, tenant.read_percent, tenant.io_size])


class FairShares:
    """What each tenant is due of the most that its kind of I/O reached alone, on any stack."""

    def __init__(self, run: Run) -> None:
        self._most: dict[str, float] = {}
        for point, measurements in zip(run.record.points, run.by_point(), strict=True):
            is_valid = measurements and not any(each.invalid_reason for each in measurements)
            if point.alone and is_valid and point.is_flat_out(point.alone):
                totals = (sum(one.bytes_per_s for one in each.tenants) for each in measurements)
                kind = _kind_of_io(point, point.tenants[0])
                self._most[kind] = max(self._most.get(kind, 0), statistics.median(totals))

    def f_utils(self, point: PointRecord, measurement: Measurement) -> list[float | None]:
        """Each tenant's f-Util. It has none if it has a rate, or if any tenants come and go."""
        is_steady = all(one.start is None and one.stop is None for one in point.tenants)
        if measurement.invalid_reason or not point.baselines or not is_steady:
            return [None] * len(point.tenants)
        weights, found = sum(tenant.weight for tenant in point.tenants), []
        for tenant, result in zip(point.tenants, measurement.tenants, strict=True):
            most = point.is_flat_out(tenant.group) and self._most.get(_kind_of_io(point, tenant))
            found.append(result.bytes_per_s / (most * tenant.weight / weights) if most else None)
        return found


def share_met(result: TenantResult, target_us: int) -> float | None:
    """Of its intervals, each by its length. One in which no I/O ended is missed."""
    p99s = ((each, each.latency.percentile_us(99, beyond=0)) for each in result.timeline)
    met = sum(each.seconds for each, p99 in p99s if p99 is not None and p99 <= target_us)
    return met / sum(each.seconds for each in result.timeline) if result.timeline else None
