"""The stored form of a run. A change that an older reader would misread needs a new VERSION."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from nvmeopf.histogram import Histogram

VERSION = 1


class TenantRecord(BaseModel):
    name: str
    group: str
    tenant_class: str
    pattern: str
    io_size: int
    depth: int
    window: int | None


class PointRecord(BaseModel):
    stack: str
    # Points with the same number differ only in the stack and its settings.
    workload: int
    labels: dict[str, Any]
    tenants: list[TenantRecord]
    setup: dict[str, Any]


class RunRecord(BaseModel):
    version: int = VERSION
    name: str
    started: datetime
    nvmeopf: str
    build: str
    machine: dict[str, str]
    target_core: int
    load_core: int
    experiment: dict[str, Any]
    repeats: int
    points: list[PointRecord]

    @property
    def swept_keys(self) -> list[str]:
        return list(self.points[0].labels)


class TenantResult(BaseModel):
    """One tenant in opf-load's output."""

    name: str
    opf: bool
    window: int
    iops: float
    bytes_per_s: float
    reads: int
    writes: int
    completions: int
    verified: int
    errors: int
    first_error: str | None
    latency: Histogram


class Measurement(BaseModel):
    point: int
    repeat: int
    # In the order of the point's tenants.
    tenants: list[TenantResult]

    @property
    def invalid_reason(self) -> str | None:
        failed = (tenant for tenant in self.tenants if tenant.errors)
        return next((f"{tenant.name}: {tenant.first_error}" for tenant in failed), None)


class Run(BaseModel):
    record: RunRecord
    measurements: list[Measurement]

    def of_point(self, point: int) -> list[Measurement]:
        return [found for found in self.measurements if found.point == point]

    @property
    def missing(self) -> int:
        return len(self.record.points) * self.record.repeats - len(self.measurements)
