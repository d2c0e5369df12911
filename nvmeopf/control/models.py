"""What targets, devices and tenants are made from."""

from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from nvmeopf.units import parse_size

BLOCK_SIZE = 4096
MAX_DEPTH = 1024
MAX_IO_SIZE = 1024 * 1024

_SUBNQN_PREFIX = "nqn.2026-12.org.nvmeopf:"
_HOSTNQN_PREFIX = "nqn.2014-08.org.nvmexpress:uuid:"


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _not_a_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


AnyCase = BeforeValidator(_lower)
Number = BeforeValidator(_not_a_bool)

Size = Annotated[int, BeforeValidator(parse_size)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$")]
TenantClass = Annotated[Literal["latency", "throughput"], AnyCase]
Stack = Annotated[Literal["opf", "stock"], AnyCase]
Execute = Annotated[Literal["on_arrival", "on_drain"], AnyCase]
Window = Annotated[int, Number, Field(ge=1, le=MAX_DEPTH)]
LatencyBudget = Annotated[int, Number, Field(ge=0, le=MAX_DEPTH)]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class TransportOptions(Model):
    """Tuning of a target's transport. What is left out gets the best value that we know."""

    in_capsule_size: Annotated[Size, Field(ge=4096, le=131072, multiple_of=4096)] | None = None
    # Only for the opf stack.
    batch_size: Annotated[Size, Field(ge=4096, le=MAX_IO_SIZE)] | None = None
    tc_limit: Annotated[int, Number, Field(ge=1, le=4096)] | None = None
    # Only for the stock stack.
    shared_buffers: Annotated[int, Number, Field(ge=16, le=65536)] | None = None
    recv_pipe: bool | None = None
    c2h_success: bool | None = None


class TargetSpec(Model):
    stack: Stack = "opf"
    address: str = "127.0.0.1"
    port: int | None = None
    core: int
    execute: Execute = "on_arrival"
    transport: TransportOptions = TransportOptions()
    # What it must have room for.
    device_memory: int = 0
    max_hosts: int = 16
    max_depth: int = 128
    max_io_size: int = 128 * 1024


class MemoryDevice(Model):
    name: Name
    size: Size


class FileDevice(Model):
    name: Name
    path: Path


class Host(Model):
    hostnqn: str
    hostid: UUID

    @classmethod
    def generate(cls) -> "Host":
        hostid = uuid4()
        return cls(hostnqn=f"{_HOSTNQN_PREFIX}{hostid}", hostid=hostid)


class Policy(Model):
    """How a target treats a tenant. It can change under I/O."""

    tenant_class: TenantClass
    window: Window | None = None
    latency_budget: LatencyBudget | None = None


class Tenant(Model):
    """A volume in a subsystem of its own. All of its identity follows from `name` and `uuid`."""

    name: Name
    device: Name
    size: Annotated[Size, Field(gt=0, multiple_of=BLOCK_SIZE)]
    policy: Policy
    uuid: UUID = Field(default_factory=uuid4)
    hosts: tuple[Host, ...] = Field(default_factory=lambda: (Host.generate(),), min_length=1)

    @property
    def subnqn(self) -> str:
        return f"{_SUBNQN_PREFIX}{self.name}"

    @property
    def volume(self) -> str:
        """The name of its bdev, which no device can have."""
        return f"volume/{self.name}"

    @property
    def serial(self) -> str:
        return self.uuid.hex[:20].upper()
