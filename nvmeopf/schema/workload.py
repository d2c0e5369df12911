"""The words for a workload, and what the window picker is asked and answers."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator

from nvmeopf.schema.base import Input, Output, bytes_schema
from nvmeopf.schema.fields import BLOCK_SIZE, MAX_DEPTH, MAX_IO_SIZE, AnyCase, Number, Size
from nvmeopf.units import format_size, format_speed, parse_speed
from nvmeopf.validation import quote

_SPEEDS = (10**7, 10**13)


def _whole_blocks(size: int) -> int:
    if size % BLOCK_SIZE or not 0 < size <= MAX_IO_SIZE:
        raise ValueError(
            f"must be a multiple of {format_size(BLOCK_SIZE)} up to "
            f"{format_size(MAX_IO_SIZE)}, not {format_size(size)}"
        )
    return size


def parse_ratio(value: Any) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*:\s*(\d{1,9})\s*", str(value), re.ASCII)
    if not match:
        raise ValueError(f"must be two counts, LS:TC, such as 1:4, not {quote(value)}")
    return int(match[1]), int(match[2])


def parse_link(value: Any) -> int | None:
    if value is None or str(value).lower() in ("none", "loopback"):
        return None
    # No one means 10,000,000 Gbps, so a number that large is in bits a second.
    is_bits = str(value).isascii() and str(value).isdecimal() and 8 <= len(str(value)) <= 20
    speed = int(value) if is_bits else parse_speed(value)
    if not _SPEEDS[0] <= speed <= _SPEEDS[1]:
        raise ValueError(f"must be from {' to '.join(map(format_speed, _SPEEDS))}, not {value}")
    return speed


def ratio_text(latency: int, throughput: int) -> str:
    return f"{latency}:{throughput}"


_SPEED_SCHEMA = {"type": ["string", "integer", "null"], "examples": ["10Gbps"]}


Pattern = Annotated[Literal["read", "write", "rw", "randread", "randwrite", "randrw"], AnyCase]
Percent = Annotated[int, Number, Field(ge=0, le=100)]
IoSize = Annotated[Size, AfterValidator(_whole_blocks), bytes_schema("4KiB")]
Depth = Annotated[int, Number, Field(ge=1, le=MAX_DEPTH)]
Ratio = Annotated[tuple[int, int], BeforeValidator(parse_ratio)]
RatioText = Annotated[str, BeforeValidator(lambda value: ratio_text(*parse_ratio(value)))]
# In bits a second.
LinkSpeed = Annotated[int | None, BeforeValidator(parse_link), WithJsonSchema(_SPEED_SCHEMA)]


def read_percent_of(pattern: str, read_percent: int) -> int:
    return read_percent if pattern.endswith("rw") else 100 if pattern.endswith("read") else 0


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
