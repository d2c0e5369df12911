"""What the window picker is asked, and what it answers."""

from typing import Annotated

from pydantic import Field, field_validator

from nvmeopf.control.models import Number
from nvmeopf.schema.base import Input, Output
from nvmeopf.schema.workload import (
    Depth,
    IoSize,
    LinkSpeed,
    Pattern,
    Percent,
    RatioText,
    parse_ratio,
    read_percent_of,
)


class Workload(Input):
    """What a throughput tenant does, and whom it shares its target with."""

    pattern: Pattern = "read"
    read_percent: Percent = 50
    """For rw and randrw."""
    io_size: IoSize = 4096
    depth: Depth = 128
    ratio: RatioText = "0:1"
    """The counts of latency and throughput tenants, LS:TC."""
    initiators: Annotated[int, Number, Field(ge=1, le=1_000_000)] | None = None
    """How many tenants there are in all. With it, `ratio` is only a proportion."""
    link: LinkSpeed = None
    """Left out, the link is not the limit."""

    @field_validator("ratio")
    @classmethod
    def _has_throughput(cls, ratio: str) -> str:
        if not parse_ratio(ratio)[1]:
            raise ValueError("has no throughput tenant, and only those have a window")
        return ratio

    @property
    def reads(self) -> int:
        """In percent."""
        return read_percent_of(self.pattern, self.read_percent)

    @property
    def counts(self) -> tuple[int, int]:
        """Of latency and of throughput tenants."""
        ratio = parse_ratio(self.ratio)
        if not self.initiators:
            return ratio
        throughput = max(1, round(self.initiators * ratio[1] / sum(ratio)))
        return self.initiators - throughput, throughput


class WindowChoice(Output):
    window: int
    reason: str
    calibrated: bool
    """Whether `nvmeopf tune` has fitted the picker to this hardware."""


class WindowScore(Output):
    workload: str
    window: int
    best: int
    loss: float | None
    """The share of the best window's throughput that `window` lacks, if it was measured."""


class WindowCheck(Output):
    calibration: dict[str, int]
    workloads: list[WindowScore]
    median_loss: float | None
    worst_loss: float | None
