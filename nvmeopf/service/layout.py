"""Turns a cluster file into rows and back, and refuses one that cannot be."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select

from nvmeopf.document import read_document
from nvmeopf.errors import ForbiddenError, InputError
from nvmeopf.node.machine import available_memory, listening_socket, target_cores
from nvmeopf.paths import default_home
from nvmeopf.problems import parse
from nvmeopf.schema.cluster import ClusterSpec, DeviceSpec, NodeSpec, TargetSpec
from nvmeopf.service.context import Context
from nvmeopf.store.tables import DeviceRow, NodeRow, TargetRow
from nvmeopf.units import GIB, MIB, format_size

_MIN_DEVICE = 9 * MIB
_DEFAULT_SIZE = 100 * GIB
_NVME_PORT = 4420
# Below the ports that the kernel hands to outgoing connections.
_OTHER_PORTS = range(20000, 30000)


def stored_spec(context: Context) -> ClusterSpec | None:
    with context.database.transaction() as session:
        nodes = session.scalars(select(NodeRow).order_by(NodeRow.name)).all()
        targets = session.scalars(select(TargetRow).order_by(TargetRow.name)).all()
    if not nodes:
        return None
    return ClusterSpec(
        nodes={node.name: NodeSpec(address=node.address) for node in nodes},
        targets={
            target.name: TargetSpec(
                node=target.node_name,
                port=target.port,
                cores=target.cores or None,
                devices={
                    row.name: DeviceSpec(kind=row.kind, path=row.path, size=row.size)
                    for row in target.devices
                },
            )
            for target in targets
        },
    )


def save_copy(context: Context) -> None:
    """So that the devices can be found again if the store is lost."""
    spec = stored_spec(context) or ClusterSpec(targets={})
    draft = context.home / "cluster.json.new"
    with draft.open("w", encoding="utf-8") as file:
        print(spec.model_dump_json(indent=2, exclude_none=True), file=file, flush=True)
        os.fsync(file.fileno())
    draft.replace(context.home / "cluster.json")


def _default_port(context: Context) -> int:
    """Each home starts from its own, so that it stays free while that home is down."""
    if (daemon := context.daemon("local")).pid:
        return daemon.spec.port or _NVME_PORT
    offset = int.from_bytes(hashlib.sha256(os.fsencode(context.home)).digest()[:4], "little")
    first = _NVME_PORT if context.home == default_home() else _OTHER_PORTS[offset % 10000]
    for port in range(first, first + 100):
        with suppress(OSError), listening_socket("127.0.0.1", port):
            return port
    return first


def fallback_spec(context: Context) -> ClusterSpec:
    """For a home whose store has no cluster: the last one that it had, or else the default."""
    if (copy := context.home / "cluster.json").exists():
        return parse(ClusterSpec, read_document(copy, "a cluster", "targets").data)
    devices = {"disk": DeviceSpec(kind="file", size=_DEFAULT_SIZE)}
    return ClusterSpec(targets={"local": TargetSpec(port=_default_port(context), devices=devices)})


def device_field(device: DeviceRow, key: str = "") -> str:
    return f"targets.{device.target_name}.devices.{device.name}.{key}".rstrip(".")


def _check_file(context: Context, device: DeviceRow, path: Path) -> None:
    own, field = context.home / "devices", device_field(device, "path")
    if context.device_folders is not None:
        folders, real = (own, *context.device_folders), Path(os.path.realpath(path))
        if not any(real.is_relative_to(folder.resolve()) for folder in folders):
            raise ForbiddenError("is outside the server's device folders (--device-folder)", field)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file", field)
    if not path.parent.is_dir() and not path.parent.resolve().is_relative_to(own.resolve()):
        raise InputError(f"there is no folder {path.parent}", field)
    if found := path.stat().st_size if path.exists() else 0:
        if device.size not in (0, found):
            problem = f"{path} has {format_size(found)}, and a device cannot be resized"
            raise InputError(problem, device_field(device, "size"))
        device.size = found - found % 4096


def check_device(context: Context, device: DeviceRow) -> None:
    """For one that is new or is to be erased. Fills in the size of a file that exists."""
    size_field = device_field(device, "size")
    try:
        if device.path:
            _check_file(context, device, Path(device.path))
    except (OSError, RuntimeError) as error:
        raise InputError(str(error), device_field(device, "path")) from error
    if not device.size:
        raise InputError(
            "this key is required, unless the device is a file that exists", size_field
        )
    if device.size < _MIN_DEVICE:
        raise InputError(f"must be at least {format_size(_MIN_DEVICE)}", size_field)
    if not device.path and device.size > available_memory():
        problem = f"{format_size(device.size)} is more than this machine's free memory"
        raise InputError(problem, size_field)


def _device_row(context: Context, target: str, name: str, spec: DeviceSpec) -> DeviceRow:
    row = DeviceRow(target_name=target, name=name, kind=spec.kind, path=None, size=spec.size or 0)
    if spec.kind == "file":
        row.path = str(context.home / "devices" / (spec.path or f"{target}/{name}.img"))
    elif spec.path:
        raise InputError("only a file device has a path", device_field(row, "path"))
    return row


def _target_row(
    context: Context, name: str, spec: TargetSpec, nodes: dict[str, NodeRow]
) -> TargetRow:
    node = spec.node or (next(iter(nodes)) if len(nodes) == 1 else None)
    if node is None or node not in nodes:
        problem = f"must name one of the nodes ({', '.join(nodes) or 'there are none'})"
        raise InputError(f"{problem}, not {node}" if node else problem, f"targets.{name}.node")
    return TargetRow(
        name=name,
        node_name=node,
        node=nodes[node],
        port=spec.port,
        cores=spec.cores or [],
        devices=[_device_row(context, name, *item) for item in spec.devices.items()],
    )


def check_cores(target: TargetRow) -> None:
    usable = sorted(target_cores())
    if missing := set(target.cores) - set(usable):
        problem = f"there is no core {min(missing)} to use here, only {', '.join(map(str, usable))}"
        raise InputError(problem, f"targets.{target.name}.cores")


def rows_for(context: Context, spec: ClusterSpec) -> tuple[list[NodeRow], list[TargetRow]]:
    """Not yet stored, and without what the devices' labels say."""
    nodes = {name: NodeRow(name=name, address=node.address) for name, node in spec.nodes.items()}
    targets = [_target_row(context, *item, nodes) for item in spec.targets.items()]
    ports: dict[tuple[str, int], str] = {}
    files: dict[str, DeviceRow] = {}
    for target in targets:
        other = ports.setdefault((target.node.address, target.port), target.name)
        if other != target.name:
            problem = f"the target {other} has port {target.port} too"
            raise InputError(problem, f"targets.{target.name}.port")
        for device in target.devices:
            first = (
                files.setdefault(os.path.realpath(device.path), device) if device.path else device
            )
            if first is not device:
                problem = f"the device {first.full_name} is the same file"
                raise InputError(problem, device_field(device, "path"))
    return list(nodes.values()), targets
