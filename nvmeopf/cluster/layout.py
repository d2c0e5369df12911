"""Turns a cluster file into rows of the store, and back."""

import os
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import select

from nvmeopf.cluster.file import check_cluster
from nvmeopf.errors import InputError
from nvmeopf.reconciler.devices import device_field
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.cluster import ClusterSpec, DeviceSpec, NodeSpec, TargetSpec
from nvmeopf.schema.fields import DEFAULT_MODEL_SIZE
from nvmeopf.store.context import Context
from nvmeopf.store.tables import DeviceRow, NodeRow, TargetRow

# The keys that a device's row has just as the cluster file does.
_AS_GIVEN = DeviceSpec.model_fields.keys() - {"path", "size"}


def device_spec(row: DeviceRow, folder: Path) -> DeviceSpec:
    chosen = {key: getattr(row, key) for key in _AS_GIVEN}
    return DeviceSpec(path=row.path and folder / row.path, size=row.size or None, **chosen)


def spec_of(
    nodes: Iterable[NodeRow], targets: Iterable[TargetRow], folder: Path = Path()
) -> ClusterSpec:
    """The cluster file of these rows. Relative paths on this machine are put under `folder`."""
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


def _device_row(site: StoredTarget, name: str, spec: DeviceSpec) -> DeviceRow:
    target, own, path = site.target.name, site.device_folder, None
    if spec.kind == "file":
        whole = Path(os.path.normpath(own / (spec.path or f"{target}/{name}.img")))
        path = str(whole.relative_to(own) if whole.is_relative_to(own) else whole)
    chosen = {key: getattr(spec, key) for key in _AS_GIVEN} | {"size": spec.size or 0}
    if spec.kind == "model":
        chosen |= {"size": spec.size or DEFAULT_MODEL_SIZE, "profile": spec.profile or "clean"}
    return DeviceRow(target_name=target, name=name, path=path, **chosen)


def _check_files_differ(sites: list[StoredTarget]) -> None:
    """Refuse two devices on one file. A link on another node shows only at opening."""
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
    """The rows of a cluster file, not yet stored and without their labels. No node is asked."""
    check_cluster(spec)
    nodes = {name: NodeRow(name=name, **dict(node)) for name, node in spec.nodes.items()}
    sites = []
    for name, target in spec.targets.items():
        node, settings = (
            nodes[spec.node_of(name)],
            {"port": target.port, "cores": target.cores or []},
        )
        site = StoredTarget(
            context, TargetRow(name=name, node_name=node.name, node=node, **settings)
        )
        site.target.devices = [_device_row(site, *item) for item in target.devices.items()]
        sites.append(site)
    _check_files_differ(sites)
    return list(nodes.values()), [site.target for site in sites]
