"""Nodes, targets and devices: as a cluster file asks for them, and as they are."""

import ipaddress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from nvmeopf.control.models import AnyCase, Name
from nvmeopf.problems import quote
from nvmeopf.schema.base import Blocks, Input, Output

TargetState = Literal["running", "starting", "stopped", "failed", "unresponsive"]


def _address(text: str) -> str:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise ValueError(f"{quote(text)} is not an IPv4 or IPv6 address") from None
    if address.is_unspecified or address.is_multicast or "%" in text:
        raise ValueError(f"hosts cannot connect to {quote(text)}; name one of the node's addresses")
    return str(address)


def _path(text: str) -> str:
    if not text.isprintable() or not 0 < len(text) < 1024:
        raise ValueError(f"{quote(text)} is not a path of 1 to 1023 printable characters")
    if text.endswith("/"):
        raise ValueError(f"{quote(text)} is a folder; name a file")
    return text


def _one_core(cores: list[int]) -> list[int]:
    if len(cores) != 1:
        raise ValueError(f"a target runs on exactly one core, and this lists {len(cores)}")
    return cores


_OnlyNames = Field(json_schema_extra={"additionalProperties": False})


class NodeSpec(Input):
    address: Annotated[str, AfterValidator(_address), Field(examples=["192.0.2.10"])] = "127.0.0.1"
    """Where its targets listen."""

    @model_validator(mode="before")
    @classmethod
    def _is_local(cls, data: Any) -> Any:
        if isinstance(data, dict) and "ssh" in data:
            raise ValueError("ssh is not supported: a node is this machine")
        return data


# As in a file's bare `store1:`.
_EmptyIsDefault = BeforeValidator(
    lambda value: {} if value is None else value, json_schema_input_type=NodeSpec | None
)


class DeviceSpec(Input):
    kind: Annotated[Literal["file", "memory"], AnyCase]
    path: Annotated[str, AfterValidator(_path)] | None = None
    """Of a file. Left out, it is under the home's devices/."""
    size: Blocks | None = None
    """Required unless the file exists."""

    @model_validator(mode="before")
    @classmethod
    def _is_supported(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if data.get("kind") in ("nvme", "model"):
            raise ValueError(f"kind {data['kind']} is not supported: use file or memory")
        return {**data, "path": str(data["path"])} if isinstance(data.get("path"), Path) else data


class TargetSpec(Input):
    node: Name | None = None
    """May be left out if there is only one."""
    port: Annotated[int, Field(strict=True, ge=1, le=65535)] = 4420
    cores: (
        Annotated[list[Annotated[int, Field(strict=True, ge=0)]], AfterValidator(_one_core)] | None
    ) = None
    """One core. Left out, it is chosen when the target starts."""
    devices: Annotated[dict[Name, DeviceSpec], _OnlyNames] = Field(default={})


class ClusterSpec(Input):
    """A cluster file."""

    version: Annotated[int, Field(strict=True, ge=1, le=1)] = 1
    nodes: Annotated[dict[Name, Annotated[NodeSpec, _EmptyIsDefault]], _OnlyNames] = Field(
        default={"local": NodeSpec()}
    )
    targets: Annotated[dict[Name, TargetSpec], _OnlyNames]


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


class Node(Output):
    name: str
    address: str


class Device(Output):
    name: str
    target: str
    kind: str
    path: str | None
    capacity_bytes: int
    """What volumes can have, after the label."""
    free_bytes: int
    wiping_bytes: int
    """Of deleted volumes. It becomes free when they are wiped."""
    unknown_volumes: list[str]
    """On the device but not in the store. They are left alone."""
    problem: str | None
    warning: str | None


class Target(Output):
    name: str
    node: str
    state: TargetState
    problem: str | None
    pid: int | None
    rpc_socket: str | None
    log: str
    address: str
    port: int
    cores: list[int]
    tenants: dict[str, int]
    """How many of each class."""
    devices: list[Device]


class Status(Output):
    targets: list[Target]
    problems: list[str]
    """Each target, device and tenant that is not as it should be."""
    warnings: list[str]
