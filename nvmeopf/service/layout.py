"""Turns a cluster file into rows and back, and refuses one that cannot be."""

import os
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import select

from nvmeopf.control.models import BLOCK_SIZE
from nvmeopf.errors import ForbiddenError, InputError
from nvmeopf.node.machine import available_memory, target_cores
from nvmeopf.schema.cluster import ClusterSpec, DeviceSpec, NodeSpec, TargetSpec
from nvmeopf.service.context import Context
from nvmeopf.store.tables import DeviceRow, NodeRow, TargetRow
from nvmeopf.units import MIB, format_size

_MIN_DEVICE = 9 * MIB


def spec_of(
    nodes: Iterable[NodeRow], targets: Iterable[TargetRow], folder: Path = Path()
) -> ClusterSpec:
    """Relative paths are put under `folder`."""
    return ClusterSpec(
        nodes={node.name: NodeSpec(address=node.address) for node in nodes},
        targets={
            target.name: TargetSpec(
                node=target.node_name,
                port=target.port,
                cores=target.cores or None,
                devices={
                    row.name: DeviceSpec(
                        kind=row.kind, path=row.path and folder / row.path, size=row.size
                    )
                    for row in target.devices
                },
            )
            for target in targets
        },
    )


def stored_spec(context: Context) -> ClusterSpec:
    with context.database.transaction() as session:
        nodes = session.scalars(select(NodeRow).order_by(NodeRow.name)).all()
        targets = session.scalars(select(TargetRow).order_by(TargetRow.name)).all()
    return spec_of(nodes, targets, context.home / "devices")


def device_field(device: DeviceRow, key: str = "") -> str:
    return f"targets.{device.target_name}.devices.{device.name}.{key}".rstrip(".")


def check_device_folder(context: Context, path: Path, field: str) -> None:
    if context.device_folders is not None:
        folders = (context.home / "devices", *context.device_folders)
        real = Path(os.path.realpath(path))
        if not any(real.is_relative_to(folder.resolve()) for folder in folders):
            raise ForbiddenError("is outside the server's device folders (--device-folder)", field)


def _check_file(context: Context, device: DeviceRow, path: Path, may_be_away: bool) -> None:
    own, field = context.home / "devices", device_field(device, "path")
    check_device_folder(context, path, field)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file", field)
    if not (may_be_away or path.parent.is_dir() or path.is_relative_to(own)):
        raise InputError(f"there is no folder {path.parent}", field)
    if found := path.stat().st_size if path.exists() else 0:
        if device.size not in (0, found):
            problem = f"{path} has {format_size(found)}, and a device cannot be resized"
            raise InputError(problem, device_field(device, "size"))
        device.size = found - found % BLOCK_SIZE


def check_device(context: Context, device: DeviceRow, *, may_be_away: bool) -> None:
    """For one that is new or is to be erased. Fills in the size of a file that exists."""
    size_field = device_field(device, "size")
    try:
        if file := context.file_of(device):
            _check_file(context, device, file, may_be_away)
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
        own = context.home / "devices"
        path = Path(os.path.normpath(own / (spec.path or f"{target}/{name}.img")))
        row.path = str(path.relative_to(own) if path.is_relative_to(own) else path)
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
            file = context.file_of(device)
            first = files.setdefault(os.path.realpath(file), device) if file else device
            if first is not device:
                problem = f"the device {first.full_name} is the same file"
                raise InputError(problem, device_field(device, "path"))
    return list(nodes.values()), targets
