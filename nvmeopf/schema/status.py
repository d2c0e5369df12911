"""A cluster as it is: its nodes, targets and devices, what `up` changed and what `doctor` found."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from nvmeopf.schema.base import Output
from nvmeopf.schema.calibration import Calibration, DeviceProfile
from nvmeopf.schema.hosts import Disconnected
from nvmeopf.schema.marks import Marks
from nvmeopf.schema.stats import Channels, Sharing

TargetState = Literal["running", "starting", "stopped", "failed", "unresponsive", "unreachable"]


class Node(Output):
    name: str
    address: str
    ssh: str | None = None
    initiator: bool | None = None
    api: bool = False
    spdk_prefix: str | None = None


class Device(Output):
    name: str
    target: str
    kind: str
    path: str | None
    pci: str | None = None
    scratch: bool = False
    draining: bool = False
    """It takes no new volume."""
    capacity_bytes: int
    """What volumes can have, after the label."""
    free_bytes: int
    wiping_bytes: int
    """Of deleted volumes. It becomes free when they are wiped."""
    unknown_volumes: list[str]
    """On the device but not in the store. They are left alone."""
    problem: str | None
    warning: str | None
    profile: str | None = None
    slowdown: int | None = None
    scheduler: str = "none"
    measured: DeviceProfile | None = None
    """What its label holds. Null if it has not been measured, or its target is not running."""
    calibration: Calibration | None = None
    calibrated: datetime | None = None
    """When that was measured. Null if the cluster file states it."""
    sharing: Sharing | None = None
    """Null unless the fair scheduler is running."""


class Target(Output):
    name: str
    node: str
    state: TargetState
    problem: str | None
    pid: int | None
    rpc_socket: str | None
    """On its node, as is the log."""
    log: str
    address: str
    port: int
    cores: list[int]
    tenants: dict[str, int]
    """How many of each class."""
    devices: list[Device]
    warning: str | None = None
    channels: dict[str, Channels] = Field(default={})
    """By the name of each tenant that is connected."""
    shm_folder: str | None = None
    """What a container has to share with the target, to use shared memory."""
    spdk: str | None = None
    """The release that it runs on. Null unless it is running."""
    marks: Marks | None = None
    """As in the cluster file."""
    stopped_by_name: bool = False
    """Then it stays stopped until it is started by name."""
    disconnected: Disconnected = Field(default=[])


class Status(Output):
    targets: list[Target]
    problems: list[str]
    """Each target, device and tenant that is not as it should be."""
    warnings: list[str]


class Difference(Output):
    """Of one key of a cluster file. Null is a key that is left out."""

    old: Any
    new: Any


class Change(Output):
    """One thing that `up` did, or would do."""

    action: Literal["add", "change", "remove", "erase", "start", "adopt", "move"]
    kind: Literal["node", "target", "device", "tenant"]
    name: str
    """A device's is TARGET/DEVICE."""
    settings: dict[str, Difference] = Field(default={})
    """The keys that differ."""


class UpResult(Status):
    """The status after `up`. With `check` it is the status as it still is."""

    changes: list[Change] = Field(default=[])


class Upgrade(Output):
    """What restarting the outdated targets has done."""

    restarted: list[str]
    skipped: dict[str, str]
    """Why each of these was left as it is."""
    problem: str | None = None
    """Of the target at which it has stopped."""
    left: list[str] = Field(default=[])
    """The outdated targets after that one."""


Severity = Literal["error", "warning", "note"]


class Finding(Output):
    severity: Severity
    """An error stops something from working, a warning costs speed or safety, and a note limits
    an optional feature."""
    subject: str
    """As in `node store1` or `device flash/ssd0`."""
    problem: str
    fix: str


class Diagnosis(Output):
    findings: list[Finding]
    """The worst first."""
    nodes: list[str]
    """Those that could be examined."""
