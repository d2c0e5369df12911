"""Nodes, targets and devices as a cluster file asks for them."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from nvmeopf.errors import InputError
from nvmeopf.nodes.ssh.config import parse_destination
from nvmeopf.schema.base import Blocks, Input
from nvmeopf.schema.calibration import Calibration
from nvmeopf.schema.fields import AnyCase, DeviceKind, Name, Profile, Scheduler, Slowdown
from nvmeopf.schema.marks import Marks
from nvmeopf.system.installed import is_plain_path
from nvmeopf.validation import quote

LINK_LOCAL = (
    "is link-local, so each host would have to reach it by an interface of its own. Give the node "
    "a global or a unique local (fd00::/8) address"
)


def _address(text: str) -> str:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise ValueError(f"{quote(text)} is not an IPv4 or IPv6 address") from None
    if "%" in text:
        raise ValueError(f"{quote(text)} {LINK_LOCAL}")
    if address.is_unspecified or address.is_multicast:
        raise ValueError(f"hosts cannot connect to {quote(text)}; name one of the node's addresses")
    return str(address)


def _path(text: str) -> str:
    if not text.isprintable() or not 0 < len(text) < 1024:
        raise ValueError(f"{quote(text)} is not a path of 1 to 1023 printable characters")
    if text.endswith("/"):
        raise ValueError(f"{quote(text)} is a folder; name a file")
    return text


def _spdk_prefix(text: str) -> str:
    if not text.startswith("/") or not is_plain_path(Path(text)) or len(text) > 1000:
        raise ValueError(f"{quote(text)} is not an absolute path of letters, digits and /.+-_")
    return os.path.normpath(text)


def _ssh(text: str) -> str:
    parse_destination(text)
    return text


def check_destination(text: str, field: str | None = None) -> None:
    """Raise InputError unless it is [USER@]HOST[:PORT]."""
    try:
        parse_destination(text)
    except ValueError as error:
        raise InputError(str(error), field) from error


def _pci(value: Any) -> Any:
    if not isinstance(value, str):
        raise ValueError(f'must be in quotes, like "0000:5e:00.0", not {quote(value)}')
    found = re.fullmatch(r"([0-9a-f]{4,5}:)?([0-9a-f]{2}:[01][0-9a-f]\.[0-7])", value.lower())
    if not found:
        raise ValueError(f"{quote(value)} is not a PCI address like 0000:5e:00.0")
    return (found[1] or "0000:") + found[2]


def _cores(cores: list[int]) -> list[int]:
    if not cores:
        raise ValueError("must list at least one core")
    if twice := [core for core in cores if cores.count(core) > 1]:
        raise ValueError(f"lists core {twice[0]} twice")
    return cores


SpdkPrefix = Annotated[str, AfterValidator(_spdk_prefix), Field(examples=["/opt/spdk"])]
_Core = Annotated[int, Field(strict=True, ge=0, lt=2**16)]
_Flag = Annotated[bool, Field(strict=True)]
_OnlyNames = Field(json_schema_extra={"additionalProperties": False})


class NodeSpec(Input):
    address: Annotated[str, AfterValidator(_address), Field(examples=["192.0.2.10"])] = "127.0.0.1"
    """Where its targets listen."""
    ssh: Annotated[str, AfterValidator(_ssh), Field(examples=["ops@store1"])] | None = None
    """[USER@]HOST[:PORT], where HOST may be a name from ~/.ssh/config. Left out: this machine."""
    initiator: _Flag | None = None
    """Whether experiments put tenants on it. Left out: if it has no target, or all nodes do."""
    api: _Flag = False
    """Whether `nvmeopf deploy` installs the REST server on it."""
    spdk_prefix: SpdkPrefix | None = None
    """Where it has the SPDK for its targets installed. Left out: they are built on our own."""


# As in a file's bare `store1:`.
_EmptyIsDefault = BeforeValidator(
    lambda value: {} if value is None else value, json_schema_input_type=NodeSpec | None
)


class DeviceSpec(Input):
    kind: Annotated[DeviceKind, AnyCase]
    path: Annotated[str, AfterValidator(_path)] | None = None
    """Of a block device or a file. Left out, a file is under devices/, in the home or in an SSH
    node's state."""
    size: Blocks | None = None
    """Of memory, of a file, which can grow later, or of a model, which otherwise has 1GiB."""
    pci: Annotated[str, BeforeValidator(_pci), Field(examples=["0000:5e:00.0"])] | None = None
    """Of a drive."""
    write_zeroes: _Flag | None = None
    """False has a drive zeroed by plain writes, for firmware that gets Write Zeroes wrong."""
    timeout_seconds: Annotated[int, Field(strict=True, ge=1, le=3600)] | None = None
    """After so long, a drive's command that makes no progress is aborted. Left out: 30."""
    core: _Core | None = None
    """The one of its target's cores that serves it. Left out: the one with the fewest devices."""
    scratch: _Flag = False
    """For experiments, which DESTROY what it holds. It takes no tenants."""
    profile: Profile | None = None
    """Of a model. Left out: clean."""
    slowdown: Slowdown | None = None
    """How many times slower a model is than the drive that it is shaped on. Left out: 8."""
    scheduler: Scheduler | None = None
    """How its tenants share it. Left out: the default of its kind."""
    calibration: Calibration | None = None
    """Left out: what `nvmeopf device calibrate` has measured, if anything."""

    @model_validator(mode="before")
    @classmethod
    def _path_as_text(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {**data, "path": str(data["path"])} if isinstance(data.get("path"), Path) else data


class DeviceChange(Input):
    size: Blocks
    """Only a file can grow, and no device can shrink."""


class TargetSpec(Input):
    node: Name | None = None
    """May be left out if there is only one."""
    port: Annotated[int, Field(strict=True, ge=1, le=65535)] = 4420
    cores: Annotated[list[_Core], Field(max_length=128), AfterValidator(_cores)] | None = None
    """Left out, one is chosen when the target starts."""
    marks: Marks | None = None
    """The DSCP and the socket priority of each class's connections. Left out: none has any."""
    devices: Annotated[dict[Name, DeviceSpec], _OnlyNames] = Field(default={})


class ClusterSpec(Input):
    """A cluster file."""

    version: Annotated[int, Field(strict=True, ge=1, le=1)] = 1
    nodes: Annotated[dict[Name, Annotated[NodeSpec, _EmptyIsDefault]], _OnlyNames] = Field(
        default={"local": NodeSpec()}
    )
    targets: Annotated[dict[Name, TargetSpec], _OnlyNames]

    def node_of(self, target: str) -> str:
        """Raises InputError if the target names none of the nodes."""
        only = next(iter(self.nodes)) if len(self.nodes) == 1 else None
        node = self.targets[target].node or only
        if node is None or node not in self.nodes:
            problem = f"must name one of the nodes ({', '.join(self.nodes) or 'there are none'})"
            raise InputError(
                f"{problem}, not {node}" if node else problem, f"targets.{target}.node"
            )
        return node

    def initiators(self) -> list[str]:
        """The nodes on which experiments put tenants."""
        serving = set(map(self.node_of, self.targets))
        idle = self.nodes.keys() - serving or self.nodes.keys()
        return [
            name
            for name, node in self.nodes.items()
            if (name in idle if node.initiator is None else node.initiator)
        ]


class NewNode(NodeSpec):
    name: Name


class NewTarget(TargetSpec):
    name: Name


class NewDevice(DeviceSpec):
    name: Name


class Up(Input):
    """What `nvmeopf up` takes."""

    cluster: ClusterSpec | None = None
    """Left out: the stored cluster, or else one local target on a sparse file."""
    adopt: Annotated[bool, Field(strict=True)] = False
    """Rebuild tenants from the devices' labels."""
    erase: list[str] = Field(default=[], examples=[["flash/ssd0"]])
    """Devices to format whatever they hold, as TARGET/DEVICE."""
    check: _Flag = False
    """Say what would change, and change nothing."""
