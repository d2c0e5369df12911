"""Nodes, targets and devices: bringing them up and down, and changing them one at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel

from nvmeopf.cluster import backup, layout, lifecycle, stats, status, upgrade
from nvmeopf.cluster.calibration import calibrate
from nvmeopf.cluster.doctor.diagnosis import diagnose, store_fault
from nvmeopf.cluster.proposal import Proposal, adoptions, places, starts
from nvmeopf.cluster.rollout import preview, propose, roll_out
from nvmeopf.errors import ConflictError, InputError, NotFoundError, StoreError
from nvmeopf.nodes.fleet import in_parallel
from nvmeopf.reconciler.reconcile import finish_work
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema import cluster as schema
from nvmeopf.schema.base import DEFAULT_PAGE, Page
from nvmeopf.schema.calibration import Calibrate, Calibrated
from nvmeopf.schema.cluster import Up
from nvmeopf.schema.hosts import Connection
from nvmeopf.schema.status import Change, Device, Diagnosis, Node, Status, Target, Upgrade, UpResult
from nvmeopf.store.audit import audited
from nvmeopf.store.context import Context
from nvmeopf.store.inventory import inventory
from nvmeopf.store.queries import check_target_filter, page_from_all
from nvmeopf.units import format_size
from nvmeopf.validation import parse, quote

_Item = TypeVar("_Item")


def _propose(context: Context, request: Up) -> Proposal:
    spec = request.cluster or backup.fallback_spec(context)
    return propose(context, spec, adopt=request.adopt, erase=request.erase)


def preview_up(context: Context, request: Up) -> list[Change]:
    proposal = _propose(context, request)
    names = [name for name in proposal.targets if not proposal.is_stopped_by_name(name)]

    def is_served(name: str) -> bool:
        return name in proposal.old.targets and proposal.old_target(name).is_served()

    changes, served = preview(proposal), in_parallel(is_served, names)
    return changes + starts(n for n, up in zip(names, served, strict=True) if not up)


def bring_up(context: Context, request: Up) -> list[Change]:
    proposal = _propose(context, request)
    places_before = places(context) if request.adopt else {}
    changes = roll_out(proposal, may_defer=True)
    lifecycle.start(context, proposal.targets.keys(), adopt=request.adopt)
    before = {name: row.restored_instance for name, row in proposal.old.targets.items()}
    after = inventory(context).targets.values()
    changes += starts(r.name for r in after if r.restored_instance != before.get(r.name))
    if request.adopt:
        changes += adoptions(places_before, places(context))
    return changes


def _member(collection: dict[str, _Item], kind: str, name: str) -> _Item:
    if name not in collection:
        raise NotFoundError(f"there is no {kind} {quote(name)}")
    return collection[name]


def _add(collection: dict[str, Any], kind: str, name: str, new: BaseModel) -> None:
    if name in collection:
        raise ConflictError(f"a {kind} named {name} already exists", "name")
    collection[name] = new.model_dump(exclude={"name"})


@dataclass(frozen=True)
class ClusterService:
    """Nodes, targets and devices. An admin may change them, and a viewer may look."""

    _context: Context

    @contextmanager
    def _changing(self, action: str, subject: str, request: BaseModel | None) -> Iterator[None]:
        with audited(self._context, action, subject, request):
            self._context.require_admin()
            with self._context.lock_cluster():
                lifecycle.store_pending_down(self._context)
                yield

    def _stored_target(self, name: str) -> StoredTarget:
        self._context.require_viewer()
        targets = {each.name: each for each in StoredTarget.all(self._context)}
        return _member(targets, "target", name)

    @contextmanager
    def _editing(
        self, action: str, subject: str, request: BaseModel | None = None, within: str = ""
    ) -> Iterator[dict[str, Any]]:
        """The block edits the cluster file. Errors name their field from the key `within` on."""
        with self._changing(action, subject, request):
            edited = backup.known_spec(self._context).model_dump()
            yield edited
            try:
                proposal = propose(self._context, parse(schema.ClusterSpec, edited))
                touched = [target.name for target in proposal.touched_targets()]
                roll_out(proposal)
                lifecycle.start(self._context, touched)
            except InputError as error:
                field = f"{error.field or ''}.".removeprefix(f"{within}.").rstrip(".")
                raise type(error)(error.problem, field or None) from error

    def up(self, request: schema.Up | None = None) -> UpResult:
        """Store the cluster, start its targets and restore their tenants.

        If something new does not work, nothing is changed. If something stored does not, all
        else comes up, and the status has its problem. A target that was stopped by name stays so.
        """
        context, request = self._context, request or schema.Up()
        if request.check:
            context.require_admin()
            with context.lock_cluster():
                changes = preview_up(context, request)
        else:
            with self._changing("cluster.up", "", request):
                changes = bring_up(context, request)
            in_parallel(finish_work, StoredTarget.all(context))
        return UpResult(**dict(self.status()), changes=changes)

    def down(self) -> Status:
        """Stop every target of this home, whatever state the store is in. Files keep their data."""
        context = self._context
        try:
            with self._changing("cluster.down", "", None):
                return lifecycle.stop_all(context)
        # A damaged row fails as a value that cannot be parsed.
        except (StoreError, OSError, ValueError) as error:
            context.require_admin()
            return lifecycle.stop_all_without_store(context, str(store_fault(context) or error))

    def status(self) -> Status:
        self._context.require_viewer()
        return status.status(self._context)

    def doctor(self, spec: schema.ClusterSpec | None = None) -> Diagnosis:
        """What is wrong with that cluster, or else with the one that `up` would start."""
        self._context.require_admin()
        return diagnose(self._context, spec)

    def spec(self) -> schema.ClusterSpec:
        """The stored cluster, as a cluster file."""
        self._context.require_viewer()
        return layout.stored_spec(self._context)

    def nodes(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Node]:
        nodes = [Node(name=name, **dict(node)) for name, node in self.spec().nodes.items()]
        return page_from_all(nodes, after, limit, lambda node: node.name)

    def node(self, name: str) -> Node:
        return Node(name=name, **dict(_member(self.spec().nodes, "node", name)))

    def add_node(self, new: schema.NewNode) -> Node:
        with self._editing("node.add", new.name, new) as spec:
            _add(spec["nodes"], "node", new.name, new)
        return self.node(new.name)

    def remove_node(self, name: str) -> None:
        with self._editing("node.remove", name) as spec:
            _member(spec["nodes"], "node", name)
            if users := [key for key, target in spec["targets"].items() if target["node"] == name]:
                raise ConflictError(f"the node {name} has targets: {', '.join(users)}")
            del spec["nodes"][name]

    def targets(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Target]:
        return page_from_all(self.status().targets, after, limit, lambda target: target.name)

    def target(self, name: str) -> Target:
        self._context.require_viewer()
        found = inventory(self._context)
        _member(found.targets, "target", name)
        return status.target_view(self._context, found, name)

    def add_target(self, new: schema.NewTarget) -> Target:
        """Add a target and start it."""
        with self._editing("target.add", new.name, new, f"targets.{new.name}") as spec:
            _add(spec["targets"], "target", new.name, new)
        return self.target(new.name)

    def remove_target(self, name: str) -> None:
        """Stop and forget a target that has no tenants. Its files stay."""
        with self._editing("target.remove", name, within=f"targets.{name}") as spec:
            _member(spec["targets"], "target", name)
            del spec["targets"][name]

    def target_connections(self, name: str) -> Page[Connection]:
        """The hosts that are connected to its tenants now, all on one page."""
        return Page(items=stats.connected(self._stored_target(name)), next=None)

    def start_target(self, name: str) -> Target:
        with self._changing("target.start", name, None):
            lifecycle.start_by_name(target := self._stored_target(name))
        finish_work(target)
        return self.target(name)

    def stop_target(self, name: str) -> Target:
        """Stop a target. It stays stopped until it is started by name."""
        with self._changing("target.stop", name, None):
            cut_off = lifecycle.stop_by_name(self._stored_target(name))
        return self.target(name).model_copy(update={"disconnected": cut_off})

    def restart_target(self, name: str) -> Target:
        """End its process if it has one, and start it."""
        with self._changing("target.restart", name, None):
            cut_off = lifecycle.end(target := self._stored_target(name))
            lifecycle.start_by_name(target)
        finish_work(target)
        return self.target(name).model_copy(update={"disconnected": cut_off})

    def restart_outdated(self) -> Upgrade:
        """Restart each target that runs an older data path, until one does not come back."""
        with self._changing("cluster.upgrade", "", None):
            return upgrade.restart_outdated(self._context)

    def devices(
        self, after: str | None = None, limit: int = DEFAULT_PAGE, *, target: str | None = None
    ) -> Page[Device]:
        self._context.require_viewer()
        if target is not None:
            check_target_filter(self._context, target)
        found = inventory(self._context)
        names = [name for name in found.targets if target in (None, name)]
        views = in_parallel(partial(status.device_views, self._context, found), names)
        devices = [device for each in views for device in each]
        return page_from_all(devices, after, limit, lambda each: f"{each.target}/{each.name}")

    def device(self, target: str, name: str) -> Device:
        devices = {device.name: device for device in self.target(target).devices}
        return _member(devices, "device", name)

    def add_device(self, target: str, new: schema.NewDevice) -> Device:
        """Add a device, and start its target unless that was stopped by name."""
        within = f"targets.{target}.devices.{new.name}"
        with self._editing("device.add", f"{target}/{new.name}", new, within) as spec:
            _add(_member(spec["targets"], "target", target)["devices"], "device", new.name, new)
        return self.device(target, new.name)

    def update_device(self, target: str, name: str, change: schema.DeviceChange) -> Device:
        """Grow a file, under I/O. If its target is stopped by name, it grows at the next start."""
        within = f"targets.{target}.devices.{name}"
        with self._editing("device.update", f"{target}/{name}", change, within) as spec:
            device = _member(_member(spec["targets"], "target", target)["devices"], "device", name)
            if device["kind"] != "file":
                raise ConflictError("only a file device can grow", "size")
            if change.size < (size := device["size"] or 0):
                raise ConflictError(f"a device cannot shrink from {format_size(size)}", "size")
            device["size"] = change.size
        return self.device(target, name)

    def calibrate(self, target: str, name: str, request: Calibrate | None = None) -> Calibrated:
        """Measure an idle device on a temporary volume, and store and apply the result."""
        context, request = self._context, request or Calibrate()
        with audited(context, "device.calibrate", f"{target}/{name}", request):
            context.require_admin()
            stored = self._stored_target(target)
            device = _member({each.name: each for each in stored.row.devices}, "device", name)
            return calibrate(stored, device, request.seconds)

    def remove_device(self, target: str, name: str) -> None:
        """Close and forget a device that has no tenants. Its file stays."""
        within = f"targets.{target}.devices.{name}"
        with self._editing("device.remove", f"{target}/{name}", within=within) as spec:
            devices = _member(spec["targets"], "target", target)["devices"]
            _member(devices, "device", name)
            del devices[name]
