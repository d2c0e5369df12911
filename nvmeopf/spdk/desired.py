"""What a target should have: its devices, and its tenants with their policies."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID, uuid4

from pydantic import Field

from nvmeopf.schema.base import model_of
from nvmeopf.schema.calibration import Calibration
from nvmeopf.schema.fields import (
    BLOCK_SIZE,
    MAX_LATENCY_US,
    SUBNQN_PREFIX,
    Auth,
    BlockSize,
    Channel,
    DeviceKind,
    LatencyBudget,
    Model,
    Name,
    Profile,
    Scheduler,
    Size,
    Slowdown,
    TenantClass,
    Window,
    volume_name,
)
from nvmeopf.schema.hosts import Host
from nvmeopf.schema.keys import HostKey, ctrl_key_name


class DesiredDevice(Model):
    """A device with the keys of a cluster file. None leaves a setting to its default."""

    name: Name
    kind: DeviceKind
    # Of a file or a block device, on the target's node.
    path: Path | None = None
    # Of memory or a model.
    size: int | None = None
    core: int | None = None
    # Of a drive.
    pci: str | None = None
    write_zeroes: bool | None = None
    timeout_seconds: int | None = None
    # Of a model.
    profile: Profile | None = None
    slowdown: Slowdown | None = None
    # Only for the opf stack.
    scheduler: Scheduler | None = None
    calibration: Calibration | None = None

    @classmethod
    def of(cls, source: object, **chosen: Any) -> "DesiredDevice":
        """With the settings of a device's row or of its entry in a cluster file."""
        return model_of(cls, source, **chosen)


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
    # The size of each guest's device. 0 is none.
    ivshmem: int = 0


class DesiredTenant(Model):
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
    # If so, and its volume is gone, an empty one must never stand in for it.
    has_data: bool = False
    # A copy is to fill its volume, so it has no subsystem.
    is_incomplete: bool = False
    # With `dhchap` a host is let in only if it has an ID in `key_ids`, and with `tls` only if it
    # has one in `tls_key_ids`. It must prove each key that it has an ID for.
    auth: Auth = "none"
    tls: bool = False
    key_ids: dict[str, str] = Field(default={})
    tls_key_ids: dict[str, str] = Field(default={})
    # By ID. One that is missing may still be on the target.
    keys: dict[str, str] = Field(default={}, repr=False, exclude=True)

    def __hash__(self) -> int:
        return hash(self.uuid)

    def keys_of(self, hostnqn: str) -> HostKey:
        """Those that are known here."""
        key_id = self.key_ids.get(hostnqn, "")
        return HostKey(
            hostnqn=hostnqn,
            key=self.keys.get(key_id),
            ctrl_key=self.keys.get(ctrl_key_name(key_id)),
            tls_key=self.keys.get(self.tls_key_ids.get(hostnqn, "")),
        )

    @property
    def volume(self) -> str:
        return volume_name(self.name, self.uuid)

    @property
    def subnqn(self) -> str:
        return SUBNQN_PREFIX + self.volume

    @property
    def serial(self) -> str:
        return self.uuid.hex[:20].upper()


@dataclass(frozen=True)
class Desired:
    """A part of what a target should have. Whatever it does not name is left as it is."""

    # Open devices, whose schedulers are to be set.
    devices: Sequence[DesiredDevice] = ()
    tenants: Sequence[DesiredTenant] = ()
    # The NQNs of subsystems that it should no longer have. Their volumes stay.
    withdrawn: Sequence[str] = ()
