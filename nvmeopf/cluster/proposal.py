"""A cluster that is to replace the stored one: how it differs, and the reasons to refuse it."""

import errno
import ipaddress
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

from nvmeopf.cluster import layout
from nvmeopf.errors import BuildError, ConflictError, ForbiddenError, InputError, NodeError
from nvmeopf.reconciler.devices import StoredDevice, check_device, device_field
from nvmeopf.reconciler.target import StoredTarget, check_cores, launch_config
from nvmeopf.schema.base import model_of
from nvmeopf.schema.cluster import LINK_LOCAL, NodeSpec
from nvmeopf.schema.status import Change, Difference
from nvmeopf.spdk.devices import LABEL_SIZE, MAX_GROWN_EXTENTS
from nvmeopf.spdk.live import release_of
from nvmeopf.store import queries
from nvmeopf.store.context import Context
from nvmeopf.store.inventory import Inventory, Usage
from nvmeopf.store.tables import DeviceRow, NodeRow, TargetRow, TenantRow
from nvmeopf.system import commands
from nvmeopf.system.health import runs_program
from nvmeopf.system.installed import installed_spdk
from nvmeopf.system.machine import free_port
from nvmeopf.units import format_size
from nvmeopf.validation import quote

DOWN_FIRST = "cannot change while the target runs: stop it by name, or run nvmeopf down first"


@dataclass
class Proposal:
    """The rows of a new cluster, beside the stored ones that they would replace."""

    context: Context
    old: Inventory
    nodes: list[NodeRow]
    targets: dict[str, StoredTarget]
    adopt: bool
    erase: Collection[str]
    # Devices that the home has had, though the store may have forgotten them.
    remembered: Collection[str]

    @property
    def devices(self) -> dict[tuple[str, str], DeviceRow]:
        rows = (row for target in self.targets.values() for row in target.row.devices)
        return {(row.target_name, row.name): row for row in rows}

    @property
    def retired_devices(self) -> set[tuple[str, str]]:
        """The devices that are removed, or become scratch."""
        served = {key for key, device in self.devices.items() if not device.scratch}
        return {key for key, usage in self.old.usage.items() if not usage.device.scratch} - served

    @property
    def removed_targets(self) -> set[str]:
        return self.old.targets.keys() - self.targets.keys()

    def old_target(self, name: str) -> StoredTarget:
        return StoredTarget(self.context, self.old.targets[name])

    def stored(self, device: DeviceRow) -> DeviceRow | None:
        usage = self.old.usage.get((device.target_name, device.name))
        return usage.device if usage else None

    def tenant_count(self, device: DeviceRow) -> int:
        usage = self.old.usage.get((device.target_name, device.name))
        return usage.classes.total() + usage.copies if usage else 0

    def has_moved(self, target: StoredTarget) -> bool:
        """Whether its node has another `ssh`, which may be another name for the same machine."""
        stored = self.old.targets.get(target.name)
        return stored is not None and stored.node.ssh != target.row.node.ssh

    def changes_spdk(self, target: StoredTarget) -> bool:
        stored = self.old.targets.get(target.name)
        return target.row.node.spdk_prefix != (stored.node.spdk_prefix if stored else None)

    def keeps_medium(self, device: DeviceRow) -> bool:
        stored = self.stored(device)
        return stored is not None and stored.medium == device.medium

    def is_changed(self, device: DeviceRow) -> bool:
        """Whether it is new, changed or to be erased."""
        stored, target = self.stored(device), self.targets[device.target_name]
        if not stored or device.full_name in self.erase or self.has_moved(target):
            return True
        # One that was away when it was stored has yet to tell its size.
        if self.adopt and stored.kind == "file" and not stored.size:
            return True
        before, after = ((*row.medium, row.core, row.scratch) for row in (stored, device))
        return before != after or (device.size not in (0, stored.size) and not self.grows(device))

    def grows(self, device: DeviceRow) -> bool:
        """Whether it is a stored file that gets larger, which the reconciler sees to."""
        stored = self.stored(device)
        if not stored or not self.keeps_medium(device) or device.kind != "file" or device.scratch:
            return False
        return bool(stored.uuid.int) and device.size > stored.size

    def needs_opening(self, device: DeviceRow) -> bool:
        """Whether it is changed. When adopting, so is any device without tenants."""
        is_doubtful = not device.is_volatile and not self.tenant_count(device)
        is_adopting = self.adopt and not self.is_stopped_by_name(device.target_name)
        is_due = self.is_changed(device) or (is_adopting and is_doubtful)
        return is_due and not device.scratch

    def may_be_made(self, device: DeviceRow) -> bool:
        """An empty file must never stand in for one that is only away, as on an unmounted disk."""
        if device.full_name in self.erase:
            return True
        is_forgotten = device.full_name in self.remembered and not self.stored(device)
        return not (self.adopt or is_forgotten or self.tenant_count(device))

    def differs(self, target: StoredTarget) -> bool:
        stored = self.old.targets.get(target.name)
        settings = attrgetter("node.ssh", "node.address", "port", "cores")
        if not stored or settings(stored) != settings(target.row):
            return True
        is_changed = any(self.is_changed(it) or self.grows(it) for it in target.row.devices)
        return self.changes_spdk(target) or is_changed or bool(self.retuned_drive(target))

    def retuned_drive(self, target: StoredTarget) -> DeviceRow | None:
        """A drive whose settings change. A drive takes those only when it is opened."""
        pairs = ((self.stored(row), row) for row in target.row.served_devices)
        return next(
            (new for old, new in pairs if old and old.drive_settings != new.drive_settings), None
        )

    def is_stopped_by_name(self, target: str) -> bool:
        return target in self.old.targets and self.old.targets[target].stopped_by_name

    @property
    def may_find_devices(self) -> bool:
        """Whether a stored device may turn up under another name."""
        opened = filter(self.needs_opening, self.devices.values())
        return self.adopt and any(not row.is_volatile for row in opened)

    def touched_targets(self) -> list[StoredTarget]:
        """The targets that differ, or have a device to open."""
        return [each for each in self.targets.values() if self.differs(each) or self.to_open(each)]

    def to_open(self, target: StoredTarget) -> list[StoredDevice]:
        return [StoredDevice(target, row) for row in target.row.devices if self.needs_opening(row)]


def _is_lost(target: StoredTarget) -> bool:
    try:
        target.node.call(commands.exists, target.device_folder)
    except NodeError:
        return True
    return False


def _check_wiped(target: StoredTarget, usage: Usage) -> None:
    old, path = usage.device, target.path_of(usage.device)
    if old.problem or _is_lost(target):
        return
    if old.pci or (path and target.node.call(commands.exists, path)):
        problem = f"{usage.name} still has deleted tenants' data: run nvmeopf up first, to wipe it"
        raise ConflictError(problem, device_field(old))


def _check_kept(proposal: Proposal, usage: Usage, new: DeviceRow | None) -> None:
    old, target = usage.device, proposal.old_target(usage.device.target_name)
    count = usage.classes.total() + usage.copies
    # A node that is gone for good can never confirm its tenants' deletion. One whose target stays
    # may come back, and must then still find them to be cut off.
    is_given_up = old.target_name in proposal.removed_targets
    if is_given_up and count == usage.deleting > 0 and _is_lost(target):
        return
    if count:
        what = "volume" if usage.copies else "tenant"
        holds = f"{usage.name} holds {count} {what}{'s' * (count > 1)}"
        if not new:
            stop = f". To move it, first run nvmeopf target stop {old.target_name}"
            hint = stop if proposal.adopt and target.is_served() else ""
            raise ConflictError(f"{holds}, and cannot be removed{hint}", device_field(old))
        if usage.name in proposal.erase:
            raise ConflictError(f"{holds}; remove them before it is erased", "erase")
        if new.scratch:
            raise ConflictError(f"{holds}, and cannot be scratch", device_field(new, "scratch"))
        if new.kind == old.kind == "file" and 0 < new.size < old.size:
            shrinks = f"{holds}, and cannot shrink from {format_size(old.size)}: write that size"
            raise ConflictError(shrinks, device_field(new, "size"))
        if new.kind != old.kind or (new.size not in (0, old.size) and not proposal.grows(new)):
            raise ConflictError(f"{holds}, and keeps its kind and size", device_field(new))
    elif usage.wiping and (not new or new.scratch or new.medium != old.medium):
        _check_wiped(target, usage)
    elif old.unknown_volumes and new and new.scratch:
        problem = "has volumes that the store does not know, and cannot be scratch"
        raise ConflictError(f"{usage.name} {problem}", device_field(new, "scratch"))


def check_kept(proposal: Proposal, moving: Collection[tuple[str, str]]) -> None:
    """That no tenant's data is given up. The tenants of the devices in `moving` go elsewhere."""
    wanted = proposal.devices
    served = {device.full_name for device in wanted.values() if not device.scratch}
    if unknown := set(proposal.erase) - served:
        name = min(unknown)
        hint = "name the cluster file that has it" if "/" in name else "write TARGET/DEVICE"
        raise InputError(f"the cluster has no device {quote(name)} for tenants; {hint}", "erase")
    for key, usage in proposal.old.usage.items():
        if key in wanted or key not in moving:
            _check_kept(proposal, usage, wanted.get(key))


def _check_growth(target: StoredTarget, stored: DeviceRow, device: DeviceRow) -> None:
    field, most = device_field(device, "size"), LABEL_SIZE + MAX_GROWN_EXTENTS * stored.extent_size
    if device.size > most:
        raise InputError(f"this device can grow only to {format_size(most)}", field)
    if target.daemon.pid and not release_of(target.daemon.endpoint).copies:
        raise ConflictError(
            f"needs a newer data path: run nvmeopf target restart {target.name}", field
        )


def check_devices(proposal: Proposal, target: StoredTarget) -> None:
    for device in target.row.devices:
        if proposal.grows(device) and (stored := proposal.stored(device)):
            _check_growth(target, stored, device)
        if proposal.is_changed(device):
            erase = device.full_name in proposal.erase
            check_device(target, device, may_be_away=not proposal.may_be_made(device), erase=erase)


def check_port(target: StoredTarget) -> None:
    address, port = target.row.node.address, target.row.port
    address_field = f"nodes.{target.row.node_name}.address"
    if ":" in address and ipaddress.ip_address(address).is_link_local:
        raise InputError(f"{address} {LINK_LOCAL}", address_field)
    try:
        target.node.call(free_port, address, port)
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            machine = "this machine" if target.node.is_local else target.node.name
            problem = f"{address} is not an address of {machine}"
            if error.errno != errno.EADDRNOTAVAIL:
                problem = f"{machine} cannot listen on {address}: {error.strerror}"
            raise InputError(problem, address_field) from error
        state = "already in use" if error.errno == errno.EADDRINUSE else "only for root"
        problem = f"port {port} on {address} is {state}"
        raise ConflictError(problem, f"targets.{target.name}.port") from error


def _check_move(proposal: Proposal, target: StoredTarget) -> None:
    """It must not go on running where it was. If that node is lost, its drives may have moved."""
    with suppress(NodeError):
        if there := proposal.old_target(target.name).daemon.process:
            here = target.daemon.process
            if not here or here.instance != there.instance:
                raise ConflictError(DOWN_FIRST, f"targets.{target.name}.node")


def _check_spdk(proposal: Proposal, target: StoredTarget) -> None:
    prefix, field = target.row.node.spdk_prefix, f"nodes.{target.row.node_name}.spdk_prefix"
    if not proposal.changes_spdk(target):
        return
    try:
        pid = target.daemon.pid
        if pid and not target.node.call(runs_program, pid, target.build().target):
            raise ConflictError(DOWN_FIRST, field)
        if prefix and target.node.is_local:
            installed_spdk(Path(prefix))
    except BuildError as error:
        raise InputError(str(error), field) from error


def check_prefixes(proposal: Proposal) -> None:
    """Let a token name only an SPDK that was deployed, since its code runs as the server."""
    context = proposal.context
    if context.device_folders is None:
        return
    stored = {node.spdk_prefix for node in layout.stored_nodes(context) if not node.ssh}
    for node in proposal.nodes:
        is_new = not node.ssh and node.spdk_prefix not in (None, *stored)
        if is_new and not StoredTarget(context, TargetRow(node=node)).deployed:
            problem = "only a command on the server's own machine can set this"
            raise ForbiddenError(problem, f"nodes.{node.name}.spdk_prefix")


def check_target(proposal: Proposal, target: StoredTarget) -> None:
    daemon = target.daemon
    check_cores(target)
    _check_spdk(proposal, target)
    if proposal.has_moved(target):
        _check_move(proposal, target)
    if not daemon.pid:
        check_port(target)
        return
    if drive := proposal.retuned_drive(target):
        raise ConflictError(DOWN_FIRST, device_field(drive))
    running, wanted = daemon.config, launch_config(target)
    differences = {
        f"nodes.{target.row.node_name}.address": wanted.address != running.address,
        f"targets.{target.name}.port": wanted.port != running.port,
        f"targets.{target.name}.cores": target.row.cores not in ([], running.cores),
        f"targets.{target.name}.devices": wanted.device_memory > running.device_memory
        or not set(wanted.drives) <= set(running.drives),
    }
    if field := next((field for field, differs in differences.items() if differs), None):
        raise ConflictError(DOWN_FIRST, field)


_Kind = Literal["node", "target", "device"]
_Parts = dict[tuple[_Kind, str], dict[str, Any]]


def _parts(nodes: Iterable[NodeRow], targets: Iterable[StoredTarget]) -> _Parts:
    """The settings of each node, target and device."""
    parts: _Parts = {("node", node.name): dict(model_of(NodeSpec, node)) for node in nodes}
    for target in targets:
        row = target.row
        parts["target", row.name] = {"node": row.node_name, "port": row.port, "cores": row.cores}
        parts["target", row.name]["marks"] = row.marks and row.marks.model_dump(
            exclude_defaults=True
        )
        for device in row.devices:
            spec = layout.device_spec(device, target.device_folder)
            parts["device", device.full_name] = spec.model_dump(mode="json", exclude_none=True)
    return parts


def _changed_keys(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Difference]:
    def value(settings: dict[str, Any], key: str) -> Any:
        found = settings.get(key)
        return None if found == [] or (key in ("api", "scratch") and not found) else found

    pairs = {key: (value(old, key), value(new, key)) for key in old | new}
    return {key: Difference(old=was, new=now) for key, (was, now) in pairs.items() if was != now}


def differences(proposal: Proposal) -> Iterator[Change]:
    """How the proposal differs from the stored cluster. Call this before it is stored."""
    old_targets = map(proposal.old_target, proposal.old.targets)
    old = _parts(layout.stored_nodes(proposal.context), old_targets)
    new = _parts(proposal.nodes, proposal.targets.values())
    for key in new | old:
        settings = _changed_keys(old.get(key, {}), new.get(key, {}))
        if settings:
            action = "add" if key not in old else "change" if key in new else "remove"
            yield Change(action=action, kind=key[0], name=key[1], settings=settings)
    for name in sorted(set(proposal.erase)):
        yield Change(action="erase", kind="device", name=name)


def starts(names: Iterable[str]) -> list[Change]:
    return [Change(action="start", kind="target", name=name) for name in names]


def places(context: Context) -> dict[str, str]:
    """Each tenant's TARGET/DEVICE."""
    rows = context.database.read(queries.visible(context).order_by(TenantRow.name))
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
