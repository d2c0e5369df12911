"""The words for a workload, which experiments and the window picker share."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from nvmeopf.control.models import BLOCK_SIZE, MAX_DEPTH, MAX_IO_SIZE, AnyCase, Number, Size
from nvmeopf.problems import quote
from nvmeopf.schema.base import bytes_schema
from nvmeopf.units import format_size, format_speed, parse_speed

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
