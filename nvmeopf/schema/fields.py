"""The limits and the field types that all the models share."""

import re
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from nvmeopf.units import GIB, format_duration, parse_duration, parse_period, parse_size
from nvmeopf.validation import quote

# Sizes are multiples of it, and it is a volume's block size unless the volume asks for SECTOR_SIZE.
BLOCK_SIZE = 4096
SECTOR_SIZE = 512
MAX_DEPTH = 1024
MAX_IO_SIZE = 1024 * 1024
MAX_LATENCY_US = 10_000_000
MAX_COMMAND_COST = 1024 * 1024
MAX_WRITE_COST = 1000
DEFAULT_MODEL_SIZE = GIB

# The kinds of device whose data ends with their target.
VOLATILE_KINDS = ("memory", "model")

DISCOVERY_NQN = "nqn.2014-08.org.nvmexpress.discovery"
SUBNQN_PREFIX = "nqn.2026-12.org.nvmeopf:"
UUID_NQN_PREFIX = "nqn.2014-08.org.nvmexpress:uuid:"

_NAME = "[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _not_a_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def is_name(text: str) -> bool:
    return re.fullmatch(_NAME, text) is not None


def _name(text: str) -> str:
    if not is_name(text):
        raise ValueError(
            "must be 1 to 63 letters, digits, '.', '-' and '_', and start with a letter or digit, "
            f"not {quote(text)}"
        )
    return text


def _period(text: str) -> str:
    parse_period(text)
    return text


def _latency(value: Any) -> str:
    microseconds = parse_duration(value)
    if not 0 < microseconds <= MAX_LATENCY_US:
        raise ValueError(f"must be from 1us to {format_duration(MAX_LATENCY_US)}")
    return format_duration(microseconds)


AnyCase = BeforeValidator(_lower)
Number = BeforeValidator(_not_a_bool)

Size = Annotated[int, BeforeValidator(parse_size)]
Name = Annotated[str, AfterValidator(_name), Field(json_schema_extra={"pattern": f"^{_NAME}$"})]
TenantClass = Annotated[Literal["latency", "throughput"], AnyCase]
Stack = Annotated[Literal["opf", "stock"], AnyCase]
Execute = Annotated[Literal["on_arrival", "on_drain"], AnyCase]
Channel = Annotated[Literal["auto", "tcp", "shm"], AnyCase]
Auth = Annotated[Literal["none", "dhchap"], AnyCase]
BlockSize = Annotated[Literal[512, 4096], BeforeValidator(parse_size)]
Window = Annotated[int, Number, Field(ge=1, le=MAX_DEPTH)]
LatencyBudget = Annotated[int, Number, Field(ge=0, le=MAX_DEPTH)]
DEFAULT_BUDGETS = {"latency": 8, "throughput": 2}
Period = Annotated[str, AfterValidator(_period), Field(examples=["90d"])]
# Text with its unit, in one spelling. parse_duration() gives its microseconds.
P99Target = Annotated[
    str, BeforeValidator(_latency), WithJsonSchema({"type": "string", "examples": ["2ms"]})
]
DeviceKind = Literal["block", "file", "memory", "model", "nvme"]
Profile = Annotated[Literal["clean", "fragmented"], AnyCase]
Slowdown = Annotated[int, Field(strict=True, ge=1, le=1000)]
Scheduler = Annotated[Literal["none", "fair"], AnyCase]
DEFAULT_SCHEDULERS: dict[str, Scheduler] = {
    "nvme": "fair",
    "block": "fair",
    "file": "fair",
    "model": "fair",
    "memory": "none",
}


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def tenant_name(volume: str) -> str:
    """From the name of its volume, or from its subsystem's NQN."""
    volume = volume.removeprefix(SUBNQN_PREFIX)
    return volume.rpartition(":")[0] or volume


def volume_name(name: str, uuid: UUID) -> str:
    """Differs for a later tenant of the same name, which a deleted one's hosts must not reach."""
    return f"{name}:{uuid.hex[:12]}"
