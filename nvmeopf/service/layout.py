"""Turns a cluster file into rows and back, and refuses what its nodes cannot have."""

import os
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import select

from nvmeopf.cluster_file import check_cluster
from nvmeopf.control.models import BLOCK_SIZE, DEFAULT_MODEL_SIZE
from nvmeopf.errors import ConflictError, ForbiddenError, InputError
from nvmeopf.node import device_files, drives
from nvmeopf.node.base import LOCAL, Node
from nvmeopf.node.installed import STATE
from nvmeopf.node.machine import available_memory, target_cores
from nvmeopf.schema.cluster import ClusterSpec, DeviceSpec, NodeSpec, TargetSpec
from nvmeopf.service.context import Context
from nvmeopf.service.site import Site
from nvmeopf.store.tables import DeviceRow, NodeRow, TargetRow
from nvmeopf.units import MIB, format_size

_MIN_DEVICE = 9 * MIB
# The keys that a device's row has just as the cluster file does.
_AS_GIVEN = DeviceSpec.model_fields.keys() - {"path", "size"}


def device_spec(row: DeviceRow, folder: Path) -> DeviceSpec:
    chosen = {key: getattr(row, key) for key in _AS_GIVEN}
    return DeviceSpec(path=row.path and folder / row.path, size=row.size or None, **chosen)


def spec_of(
    nodes: Iterable[NodeRow], targets: Iterable[TargetRow], folder: Path = Path()
) -> ClusterSpec:
    """Relative paths on this machine are put under `folder`."""
    return ClusterSpec(
        nodes={
            node.name: NodeSpec(**{key: getattr(node, key) for key in NodeSpec.model_fields})
            for node in nodes
        },
        targets={
            target.name: TargetSpec(
                node=target.node_name,
                port=target.port,
                cores=target.cores or None,
                devices={
                    row.name: device_spec(row, Path() if target.node.ssh else folder)
                    for row in target.devices
                },
            )
            for target in targets
        },
    )


def stored_nodes(context: Context) -> list[NodeRow]:
    with context.database.transaction() as session:
        return list(session.scalars(select(NodeRow).order_by(NodeRow.name)))


def stored_spec(context: Context) -> ClusterSpec:
    with context.database.transaction() as session:
        nodes = session.scalars(select(NodeRow).order_by(NodeRow.name)).all()
        targets = session.scalars(select(TargetRow).order_by(TargetRow.name)).all()
    return spec_of(nodes, targets, context.home / "devices")


def device_field(device: DeviceRow, key: str = "") -> str:
    return f"targets.{device.target_name}.devices.{device.name}.{key}".rstrip(".")


def check_device_folder(context: Context, path: Path, field: str, node: Node = LOCAL) -> None:
    if context.device_folders is not None:
        own = (context.home if node.is_local else STATE) / "devices"
        real, *folders = (
            node.call(device_files.real_path, each) for each in (path, own, *context.device_folders)
        )
        if not any(map(real.is_relative_to, folders)):
            raise ForbiddenError("is outside the server's device folders (--device-folder)", field)


def _check_file(site: Site, device: DeviceRow, path: Path, may_be_away: bool) -> None:
    field = device_field(device, "path")
    check_device_folder(site.context, path, field, site.node)
    found = site.node.call(device_files.examine, path)
    if found.exists and not found.is_regular:
        raise InputError(f"{path} is not a regular file", field)
    if not (may_be_away or found.has_folder or path.is_relative_to(site.device_folder)):
        raise InputError(f"there is no folder {path.parent}", field)
    if found.size:
        if device.size not in (0, found.size):
            problem = f"{path} has {format_size(found.size)}, and a device cannot be resized"
            raise InputError(problem, device_field(device, "size"))
        device.size = found.size - found.size % BLOCK_SIZE


def check_device(site: Site, device: DeviceRow, *, may_be_away: bool) -> None:
    """For one that is new or is to be erased. Fills in the size of a file that exists."""
    size_field = device_field(device, "size")
    if device.pci:
        if not may_be_away and (problem := site.node.call(drives.why_not_usable, device.pci)):
            raise ConflictError(problem, device_field(device, "pci"))
        return
    try:
        if file := site.file_of(device):
            _check_file(site, device, file, may_be_away)
    except (OSError, RuntimeError) as error:
        raise InputError(str(error), device_field(device, "path")) from error
    if not device.size:
        if file and may_be_away:
            return
        raise InputError(
            "this key is required, unless the device is a file that exists", size_field
        )
    if device.size < _MIN_DEVICE:
        raise InputError(f"must be at least {format_size(_MIN_DEVICE)}", size_field)
    if not device.path and device.size > site.node.call(available_memory):
        machine = "this machine" if site.node.is_local else site.node.name
        problem = f"{format_size(device.size)} is more than {machine}'s free memory"
        raise InputError(problem, size_field)


def check_cores(site: Site) -> None:
    if not site.target.cores:
        return
    usable = sorted(site.node.call(target_cores))
    if missing := set(site.target.cores) - set(usable):
        where = "here" if site.node.is_local else f"on {site.node.name}"
        problem = f"there is no core {min(missing)} to use {where}, only "
        raise InputError(problem + ", ".join(map(str, usable)), f"targets.{site.target.name}.cores")


def _device_row(site: Site, name: str, spec: DeviceSpec) -> DeviceRow:
    target, own, path = site.target.name, site.device_folder, None
    if spec.kind == "file":
        whole = Path(os.path.normpath(own / (spec.path or f"{target}/{name}.img")))
        path = str(whole.relative_to(own) if whole.is_relative_to(own) else whole)
    chosen = {key: getattr(spec, key) for key in _AS_GIVEN} | {"size": spec.size or 0}
    if spec.kind == "model":
        chosen |= {"size": spec.size or DEFAULT_MODEL_SIZE, "profile": spec.profile or "clean"}
    return DeviceRow(target_name=target, name=name, path=path, **chosen)


def _check_files_differ(sites: list[Site]) -> None:
    """A link on another node is found out when the file is opened."""
    files: dict[tuple[str | None, str], DeviceRow] = {}
    for site in sites:
        ssh = site.target.node.ssh
        for device in site.target.devices:
            if file := site.file_of(device):
                key = ssh, str(file) if ssh else os.path.realpath(file)
                if (first := files.setdefault(key, device)) is not device:
                    problem = f"the device {first.full_name} is the same file"
                    raise InputError(problem, device_field(device, "path"))


def rows_for(context: Context, spec: ClusterSpec) -> tuple[list[NodeRow], list[TargetRow]]:
    """Not yet stored, and without what the devices' labels say. No node is asked."""
    check_cluster(spec)
    nodes = {name: NodeRow(name=name, **dict(node)) for name, node in spec.nodes.items()}
    sites = []
    for name, target in spec.targets.items():
        node, settings = (
            nodes[spec.node_of(name)],
            {"port": target.port, "cores": target.cores or []},
        )
        site = Site(context, TargetRow(name=name, node_name=node.name, node=node, **settings))
        site.target.devices = [_device_row(site, *item) for item in target.devices.items()]
        sites.append(site)
    _check_files_differ(sites)
    return list(nodes.values()), [site.target for site in sites]
