"""What `up` changes: in the stored cluster, among the tenants, and in what is running."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from nvmeopf.cluster import layout
from nvmeopf.cluster.proposal import Proposal
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.cluster import NodeSpec
from nvmeopf.schema.status import Change, Difference
from nvmeopf.store import queries
from nvmeopf.store.context import Context
from nvmeopf.store.tables import NodeRow, TargetRow, TenantRow

_Kind = Literal["node", "target", "device"]
_Parts = dict[tuple[_Kind, str], dict[str, Any]]


def _parts(context: Context, nodes: Iterable[NodeRow], targets: Iterable[TargetRow]) -> _Parts:
    """The settings of each node, target and device."""
    parts: _Parts = {}
    for node in nodes:
        parts["node", node.name] = {key: getattr(node, key) for key in NodeSpec.model_fields}
    for row in targets:
        parts["target", row.name] = {"node": row.node_name, "port": row.port, "cores": row.cores}
        for device in row.devices:
            spec = layout.device_spec(device, StoredTarget(context, row).device_folder)
            parts["device", device.full_name] = spec.model_dump(mode="json", exclude_none=True)
    return parts


def _differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Difference]:
    def value(settings: dict[str, Any], key: str) -> Any:
        is_default = settings.get(key) == [] or (
            key in ("api", "scratch") and not settings.get(key)
        )
        return None if is_default else settings.get(key)

    pairs = {key: (value(old, key), value(new, key)) for key in old | new}
    return {key: Difference(old=was, new=now) for key, (was, now) in pairs.items() if was != now}


def changes(proposal: Proposal) -> Iterator[Change]:
    """How the proposal differs from the stored cluster. Call this before it is stored."""
    stored_nodes = layout.stored_nodes(proposal.context)
    old = _parts(proposal.context, stored_nodes, proposal.old.targets.values())
    new = _parts(proposal.context, proposal.nodes, proposal.targets)
    for key in new | old:
        settings = _differences(old.get(key, {}), new.get(key, {}))
        if settings:
            action = "add" if key not in old else "change" if key in new else "remove"
            yield Change(action=action, kind=key[0], name=key[1], settings=settings)
    for name in sorted(set(proposal.erase)):
        yield Change(action="erase", kind="device", name=name)


def starts(names: Iterable[str]) -> list[Change]:
    return [Change(action="start", kind="target", name=name) for name in names]


def places(context: Context) -> dict[str, str]:
    """Each tenant's TARGET/DEVICE."""
    with context.database.transaction() as session:
        rows = session.scalars(queries.visible(context).order_by(TenantRow.name))
        return {row.name: f"{row.target_name}/{row.device_name}" for row in rows}


def adoptions(before: dict[str, str], after: dict[str, str]) -> list[Change]:
    """The tenants that were adopted or moved, from their `places()` before and after."""
    return [
        Change(
            action="move" if name in before else "adopt",
            kind="tenant",
            name=name,
            settings={"device": Difference(old=before.get(name), new=place)},
        )
        for name, place in after.items()
        if place != before.get(name)
    ]
