"""What targets, devices and tenants are made from."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal
from uuid import UUID, uuid4

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from nvmeopf.problems import quote
from nvmeopf.units import GIB, format_duration, parse_duration, parse_size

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
# Text with its unit, in one spelling. parse_duration() gives its microseconds.
P99Target = Annotated[
    str, BeforeValidator(_latency), WithJsonSchema({"type": "string", "examples": ["2ms"]})
]
Profile = Annotated[Literal["clean", "fragmented"], AnyCase]
Slowdown = Annotated[int, Field(strict=True, ge=1, le=1000)]
Scheduler = Annotated[Literal["none", "fair"], AnyCase]
DEFAULT_SCHEDULERS: dict[str, Scheduler] = {
    "nvme": "fair",
    "file": "fair",
    "model": "fair",
    "memory": "none",
}
_Microseconds = Annotated[int, Field(strict=True, ge=1, le=MAX_LATENCY_US)]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class TransportOptions(Model):
    """Tuning of a target's transport. What is left out gets the best value that we know."""

    in_capsule_size: Annotated[Size, Field(ge=4096, le=131072, multiple_of=4096)] | None = None
    bypass: bool | None = None
    # Only for the opf stack.
    batch_size: Annotated[Size, Field(ge=4096, le=MAX_IO_SIZE)] | None = None
    tc_limit: Annotated[int, Number, Field(ge=1, le=4096)] | None = None
    chunk_size: Annotated[Size, Field(ge=4096, le=MAX_IO_SIZE)] | None = None
    # Only for the stock stack.
    shared_buffers: Annotated[int, Number, Field(ge=16, le=65536)] | None = None
    recv_pipe: bool | None = None
    c2h_success: bool | None = None


# Older readers refuse these keys, so a stored format has them only when they are set.
LATER_TRANSPORT_KEYS = ("chunk_size", "bypass")


class TargetSpec(Model):
    stack: Stack = "opf"
    address: str = "127.0.0.1"
    port: int | None = None
    core: int
    more_cores: tuple[int, ...] = ()
    # The PCI addresses of the drives that it may open.
    drives: tuple[str, ...] = ()
    execute: Execute = "on_arrival"
    transport: TransportOptions = TransportOptions()
    # What it must have room for.
    device_memory: int = 0
    max_hosts: int = 16
    # With the admin queue.
    queues_per_host: int = 2
    max_depth: int = 128
    max_io_size: int = 128 * 1024

    @property
    def cores(self) -> list[int]:
        return [self.core, *self.more_cores]


class Calibration(Model):
    """What the fair scheduler knows of a device. What is left out has a safe default."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    min_latency_us: _Microseconds | None = None
    """Below this, the device has room for more."""
    max_latency_us: _Microseconds | None = None
    """Above this, it is overloaded."""
    command_cost: Annotated[int, Field(strict=True, ge=0, le=MAX_COMMAND_COST)] | None = None
    """A read of n bytes costs this plus n."""
    worst_write_cost: Annotated[float, Field(strict=True, ge=1, le=MAX_WRITE_COST)] | None = None
    """A write of n bytes costs at most this times n."""
    capacity_bytes_per_s: Annotated[Size, Field(ge=1, le=2**50)] | None = None
    """The cost that the device serves in a second."""
    idle_p99_us: _Microseconds | None = None
    """Of 4 KiB reads, one at a time. No tenant's p99 target may be lower."""

    @model_validator(mode="after")
    def _has_a_range(self) -> "Calibration":
        low, high = self.min_latency_us, self.max_latency_us
        if (low is None) != (high is None):
            raise ValueError("needs both min_latency_us and max_latency_us, or neither")
        if low and high and low >= high:
            raise ValueError("min_latency_us must be less than max_latency_us")
        return self


class _Device(Model):
    kind: ClassVar[str]

    name: Name
    # Only for the opf stack. None is the default of its kind.
    scheduler: Scheduler | None = None
    calibration: Calibration | None = None


class MemoryDevice(_Device):
    kind = "memory"

    size: Size


class ModelDevice(_Device):
    """The modelled SSD. Its data is in the target's own memory, outside `device_memory`."""

    kind = "model"

    size: Size = DEFAULT_MODEL_SIZE
    profile: Profile = "clean"
    slowdown: Slowdown | None = None


class FileDevice(_Device):
    kind = "file"

    path: Path


class DriveDevice(_Device):
    kind = "nvme"

    pci: str
    # None leaves each to the target.
    write_zeroes: bool | None = None
    timeout_seconds: int | None = None


class Host(Model):
    hostnqn: str
    hostid: UUID

    @classmethod
    def generate(cls, hostid: UUID | None = None) -> "Host":
        hostid = hostid or uuid4()
        return cls(hostnqn=f"{UUID_NQN_PREFIX}{hostid}", hostid=hostid)


class Policy(Model):
    """How a target treats a tenant. It can change under I/O."""

    tenant_class: TenantClass
    window: Window | None = None
    latency_budget: LatencyBudget | None = None
    weight: int = 1
    # 0 is no cap, and an empty list of networks allows all.
    max_iops: int = 0
    max_bytes_per_s: int = 0
    allow: tuple[str, ...] = ()
    # 0 takes it away, and None leaves it as it is.
    p99_target_us: Annotated[int, Field(ge=0, le=MAX_LATENCY_US)] | None = None
    # Of connections from now on. None leaves it as it is.
    channel: Channel | None = None


def volume_name(name: str, uuid: UUID) -> str:
    """Differs for a later tenant of the same name, which a deleted one's hosts must not reach."""
    return f"{name}:{uuid.hex[:12]}"


class Tenant(Model):
    """A volume in a subsystem of its own. All of its identity follows from `name` and `uuid`."""

    name: Name
    device: Name
    size: Annotated[Size, Field(gt=0, multiple_of=BLOCK_SIZE)]
    policy: Policy
    block_size: BlockSize = 4096
    uuid: UUID = Field(default_factory=uuid4)
    hosts: tuple[Host, ...] = Field(default_factory=lambda: (Host.generate(),))
    # Kept with the volume, in its device's label.
    note: str = ""
    # With `dhchap`, a host is let in only if it has an ID in `key_ids`, and proves that key.
    auth: Auth = "none"
    key_ids: dict[str, str] = Field(default={})
    # By ID. One that is missing may still be on the target.
    keys: dict[str, str] = Field(default={}, repr=False, exclude=True)

    def __hash__(self) -> int:
        return hash(self.uuid)

    @property
    def volume(self) -> str:
        return volume_name(self.name, self.uuid)

    @property
    def subnqn(self) -> str:
        return SUBNQN_PREFIX + self.volume

    @property
    def serial(self) -> str:
        return self.uuid.hex[:20].upper()
