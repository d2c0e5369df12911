"""Tenants."""

import os
from collections.abc import Callable
from datetime import datetime
from ipaddress import collapse_addresses, ip_address, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import InitErrorDetails

from nvmeopf.errors import ForbiddenError, InputError
from nvmeopf.schema.base import MAX_SIZE, Blocks, Input, Output, bytes_schema
from nvmeopf.schema.copies import CopyProgress, DeviceName, SnapshotName
from nvmeopf.schema.fields import (
    MAX_DEPTH,
    Auth,
    BlockSize,
    Channel,
    Name,
    P99Target,
    TenantClass,
    is_name,
)
from nvmeopf.schema.hosts import MAX_HOSTS, Disconnected, Host, NewHost, NewHosts, Nqn, Sources
from nvmeopf.schema.keys import KEY_KINDS, HostKey, key_id, read_key
from nvmeopf.schema.workload import IoSize, Pattern
from nvmeopf.units import GIB, MIB, parse_size
from nvmeopf.validation import quote

MAX_WEIGHT = 1000
MAX_LABELS = 16

TenantState = Literal[
    "creating", "active", "updating", "deleting", "restoring", "failed", "offline"
]


def shown_state(stored: Any, problem: str | None, *, is_served: bool) -> TenantState:
    """The state that users see of a tenant, from the one in its row."""
    state: TenantState = "offline" if not is_served else "failed" if problem else stored
    return "deleting" if stored == "deleting" else state


def _word_is_none(value: Any) -> Any:
    """The command line's words for null."""
    return None if isinstance(value, str) and value.lower() in ("auto", "none") else value


def _no_other_word(value: Any) -> Any:
    if isinstance(value := _word_is_none(value), str) and value.isalpha():
        raise ValueError(f"must be a number, auto or none, not {quote(value)}")
    return value


def _or_word(kind: Any, reader: Callable[[Any], Any] = _word_is_none) -> BeforeValidator:
    words = Literal["auto", "none"] | None
    return BeforeValidator(reader, json_schema_input_type=kind | words)


def _ivshmem_size(value: Any) -> int:
    """The memory of a PCI device has such a size."""
    size = parse_size(value)
    if not 16 * MIB <= size <= 32 * GIB or size.bit_count() != 1:
        raise ValueError(f"must be a power of two from 16MiB to 32GiB, not {quote(value)}")
    return size


_IvshmemSize = Annotated[int, BeforeValidator(_ivshmem_size), bytes_schema("1GiB")]
_Budget = Annotated[int, Field(strict=True, ge=0, le=MAX_DEPTH)]
_Iops = Annotated[int, Field(strict=True, ge=0, le=MAX_SIZE)]
_Bandwidth = Annotated[int, Field(le=MAX_SIZE), BeforeValidator(parse_size), bytes_schema("100MiB")]
_Depth = Annotated[int, Field(strict=True, ge=1, le=MAX_DEPTH)]
_ZeroIsNone = AfterValidator(lambda cap: cap or None)

Weight = Annotated[
    int,
    Field(
        strict=True,
        ge=1,
        le=MAX_WEIGHT,
        description="Its share of a busy device, against other tenants' throughput work.",
    ),
]
Window = Annotated[
    _Depth | None,
    _or_word(_Depth, _no_other_word),
    Field(description="Throughput requests to one completion."),
]
LatencyBudget = Annotated[
    _Budget | None,
    _or_word(_Budget, _no_other_word),
    Field(description="Latency-sensitive requests in flight. Null is its class's default."),
]
MaxIops = Annotated[
    _Iops | None,
    _or_word(_Iops, _no_other_word),
    _ZeroIsNone,
    Field(description="Null or 0 is no cap."),
]
MaxBandwidth = Annotated[
    _Bandwidth | None,
    _or_word(_Bandwidth),
    _ZeroIsNone,
    Field(description="Reads and writes together. Null or 0 is no cap."),
]
_HINT = "Of its usual I/O, for the automatic window. Null stands for"
UsualPattern = Annotated[Pattern | None, _or_word(Pattern), Field(description=f"{_HINT} read.")]
UsualIoSize = Annotated[IoSize | None, _or_word(IoSize), Field(description=f"{_HINT} 4KiB.")]
UsualDepth = Annotated[_Depth | None, _or_word(_Depth), Field(description=f"{_HINT} 128.")]
LatencyTarget = Annotated[
    P99Target | None,
    _or_word(P99Target),
    Field(description="The p99 that the target keeps for a latency tenant. Null is none."),
]
IvshmemSize = Annotated[
    _IvshmemSize | None,
    _or_word(_IvshmemSize),
    Field(description="The memory that each of its VMs can share with the target. Null is none."),
]

MaxSnapshots = Annotated[
    int, Field(strict=True, ge=0, le=1000, description="How many its own tokens may keep.")
]
_LabelValue = Annotated[str, Field(max_length=63, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]


class Terms(Input):
    """How a tenant is served."""

    tenant_class: TenantClass = Field(alias="class")
    weight: Weight = 1
    window: Window = None
    latency_budget: LatencyBudget = None
    max_iops: MaxIops = None
    max_bytes_per_s: MaxBandwidth = None
    allow: Sources = Field(default=[])
    """The addresses and networks that its hosts may connect from. Empty allows all."""
    pattern: UsualPattern = None
    io_size: UsualIoSize = None
    depth: UsualDepth = None
    p99_target: LatencyTarget = None
    channel: Channel = "auto"
    """`auto` lets a host on the target's node use shared memory. The others allow only one way."""
    ivshmem: IvshmemSize = None
    auth: Auth = "none"
    tls: StrictBool = False
    """Each host gets a TLS key, and can connect only with it."""
    max_snapshots: MaxSnapshots = 0
    labels: dict[Name, _LabelValue] = Field(default={}, max_length=MAX_LABELS)
    """Any keys and values, by which to find it."""

    def is_open_to_strangers(self, address: str) -> bool:
        """Whether anybody who reaches its target at `address` may claim a keyless host's NQN."""
        own, networks = ip_address(address), list[Any](map(ip_network, self.allow))
        joined = collapse_addresses(each for each in networks if each.version == own.version)
        has_allow_list = self.allow and all(each.prefixlen for each in joined)
        return not (own.is_loopback or has_allow_list or self.tls)


def _unset(value: Any = None, **options: Any) -> Any:
    """A default that stands for "not given". Null is refused, and the schema has no default."""
    return Field(default_factory=lambda: value, **options)


class NewTenant(Terms):
    """A tenant to register."""

    name: Name = Field(examples=["db"])
    size: Blocks = _unset(0)
    """It is required, unless `from` gives it."""
    block_size: BlockSize = 4096
    """512 suits an image or a program that needs it. It cannot change later."""
    source: SnapshotName | None = Field(default=None, alias="from")
    """TENANT@SNAPSHOT. The volume starts as a copy of that, with its block size."""
    hosts: NewHosts = Field(default=[NewHost()])
    """Left out, it gets one host with a new NQN."""
    auth: Auth = _unset("none")
    """With `dhchap` each host gets a key, and must prove it. Left out, it is `dhchap` if a host is
    named and the target is not on loopback, unless the tenant has `allow` or `tls`."""
    target: Name | None = None
    """Left out, it is chosen by class balance and free space."""
    device: Annotated[Name, WithJsonSchema({"type": "string"})] | None = None
    """DEVICE or TARGET/DEVICE."""

    @model_validator(mode="before")
    @classmethod
    def _require_size(cls, data: Any) -> Any:
        if (
            isinstance(data, dict)
            and "size" not in data
            and not data.get("from", data.get("source"))
        ):
            missing = InitErrorDetails(type="missing", loc=("size",), input=data)
            raise ValidationError.from_exception_data(cls.__name__, [missing])
        return data

    @model_validator(mode="before")
    @classmethod
    def _split_device(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("device"), str):
            target, slash, device = data["device"].partition("/")
            if slash and data.get("target") in (None, target):
                return {**data, "target": target, "device": device}
        return data


def _label_filter(text: str) -> str:
    if not is_name(text.partition("=")[0]) or not text.isprintable():
        raise ValueError(f"must be written as KEY=VALUE or KEY, not {quote(text)}")
    return text


class TenantChange(Input):
    """What is left out stays. All of it can change under I/O."""

    tenant_class: TenantClass = _unset(alias="class")
    size: Blocks = _unset()
    """A volume can only grow."""
    weight: Weight = _unset()
    window: Window = None
    latency_budget: LatencyBudget = None
    max_iops: MaxIops = None
    max_bytes_per_s: MaxBandwidth = None
    pattern: UsualPattern = None
    io_size: UsualIoSize = None
    depth: UsualDepth = None
    p99_target: LatencyTarget = None
    channel: Channel = _unset()
    """Applies to new connections."""
    ivshmem: IvshmemSize = None
    allow: Sources = _unset()
    """Replaces the list. Connections from elsewhere are cut before the answer."""
    hosts: NewHosts = _unset()
    """Replaces the list. Other hosts' connections are cut before the answer."""
    add_hosts: NewHosts = _unset()
    remove_hosts: Annotated[list[Nqn], Field(max_length=MAX_HOSTS)] = _unset()
    auth: Auth = _unset()
    """A change cuts its hosts' connections before the answer. Unless this is given, a host that is
    newly named gets a key wherever a new tenant's would. Beside `add_hosts`, `none` leaves the
    other hosts their keys."""
    tls: StrictBool = _unset()
    """A change cuts its hosts' connections before the answer."""
    renew_keys: Annotated[list[Nqn], Field(max_length=MAX_HOSTS)] = _unset()
    """These hosts get new keys, and their connections are cut before the answer."""
    max_snapshots: MaxSnapshots = _unset()
    labels: Annotated[dict[Name, _LabelValue | None], Field(max_length=2 * MAX_LABELS)] = _unset()
    """Sets these labels, and removes those that are null. The others stay."""


class TenantFilter(Input):
    """A tenant must match each key that is given."""

    target: str | None = None
    device: DeviceName | None = None
    """DEVICE or TARGET/DEVICE."""
    tenant_class: TenantClass | None = Field(default=None, alias="class")
    label: list[Annotated[str, AfterValidator(_label_filter)]] = Field(default=[], max_length=16)
    """Each is KEY=VALUE, or only a KEY that the tenant must have."""


class Connect(Output):
    """What the tenant's first host needs. The host's keys are null if it has none."""

    address: str
    port: int
    subnqn: str
    hostnqn: str | None
    hostid: UUID | None
    command: str | None
    """For a Linux host, quoted for a shell."""
    tos: int | None = None
    """The --tos that gives a Linux host the DSCP of the tenant's class. Null if it needs none."""


class P99(Output):
    """How a tenant's p99 target is kept, since its target started. Each second is judged alone."""

    p99_target_us: int | None = None
    p99_met: bool | None = None
    """In the last second that was judged. Null once a second has passed with nothing to judge."""
    p99_seconds: int = 0
    """Those with latency-sensitive I/O."""
    p99_seconds_met: int = 0


class Tenant(P99):
    """A volume in a subsystem of its own."""

    name: str
    tenant_class: TenantClass = Field(alias="class")
    state: TenantState
    problem: str | None
    """Why it is failed."""
    uuid: UUID
    """The namespace's UUID and NGUID. It never changes."""
    serial: str
    target: str
    device: str
    size_bytes: int
    block_size: int
    weight: int
    window: int
    window_is_auto: bool
    latency_budget: int
    max_iops: int | None
    max_bytes_per_s: int | None
    hosts: list[Host]
    hosts_hidden: bool = False
    """True for a viewer token. A host's NQN is a secret, so `hosts` is then empty."""
    allow: list[str]
    connect: Connect
    created: datetime
    pattern: str | None = None
    io_size: int | None = None
    depth: int | None = None
    channel: str = "auto"
    ivshmem: int | None = None
    ivshmem_socket: str | None = None
    """Where QEMU gets that memory, on the target's node. Null unless the target listens there."""
    auth: str = "none"
    """`none`, `dhchap`, or `partial` if only the hosts in `keyed_hosts` must prove a key."""
    keyed_hosts: list[str] = Field(default=[])
    """The NQNs of the hosts that must prove a DH-HMAC-CHAP key."""
    tls: bool = False
    key_ids: list[str] = Field(default=[])
    """The IDs of its hosts' DH-HMAC-CHAP keys and TLS keys."""
    max_snapshots: int = 0
    labels: dict[str, str] = Field(default={})
    copying: CopyProgress | None = None
    """Null unless a snapshot, a move, a restore or an import is under way."""
    new_keys: list[HostKey] = Field(default=[])
    """Only in the answer to the request that made them."""
    disconnected: Disconnected = Field(default=[])

    def require_hosts_shown(self) -> None:
        if self.hosts_hidden:
            raise ForbiddenError(f"a viewer token does not see the hosts of {self.name}")

    def needed_keys(self, hostnqn: str) -> set[str]:
        """The keys of HostKey without which that host cannot connect."""
        needs = {"key": hostnqn in self.keyed_hosts, "tls_key": self.tls}
        return {kind for kind, is_needed in needs.items() if is_needed}

    def usable_keys(self, hostnqn: str) -> set[str]:
        """Those that it needs, and the controller's if it has one."""
        needed = self.needed_keys(hostnqn)
        return needed | ({"ctrl_key"} if "key" in needed else set())

    def check_key_variable(self, kind: str) -> None:
        """Refuse a variable that is left over from another tenant, or from a key's renewal."""
        variable = KEY_KINDS[kind][1]
        file = os.environ.get(variable)
        if (
            file
            and self.key_ids
            and key_id(read_key(kind, Path(file), variable)) not in self.key_ids
        ):
            raise InputError(f"names a key that is none of {self.name}'s: unset it", variable)


class Disconnection(Output):
    """What removing a tenant did to its hosts, or what a change to it would do."""

    disconnected: Disconnected
