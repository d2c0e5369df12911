"""A cluster that is to replace the stored one, and the reasons to refuse it beforehand."""

import errno
from collections.abc import Collection
from dataclasses import dataclass

from nvmeopf.errors import ConflictError, InputError
from nvmeopf.node.machine import listening_socket
from nvmeopf.problems import quote
from nvmeopf.service import layout
from nvmeopf.service.context import Context
from nvmeopf.service.layout import device_field
from nvmeopf.service.placement import Inventory, Usage
from nvmeopf.service.reconcile import launch_spec
from nvmeopf.store.tables import DeviceRow, NodeRow, TargetRow

DOWN_FIRST = "cannot change while the target runs: run nvmeopf down first"


@dataclass
class Proposal:
    context: Context
    old: Inventory
    nodes: list[NodeRow]
    targets: list[TargetRow]
    adopt: bool
    erase: Collection[str]
    # Devices that the home has had, though the store may have forgotten them.
    remembered: Collection[tuple[str, str]]

    @property
    def devices(self) -> dict[tuple[str, str], DeviceRow]:
        return {(row.target_name, row.name): row for each in self.targets for row in each.devices}

    @property
    def removed_devices(self) -> set[tuple[str, str]]:
        return self.old.usage.keys() - self.devices.keys()

    @property
    def removed_targets(self) -> set[str]:
        return self.old.targets.keys() - {target.name for target in self.targets}

    def stored(self, device: DeviceRow) -> DeviceRow | None:
        usage = self.old.usage.get((device.target_name, device.name))
        return usage.device if usage else None

    def tenant_count(self, device: DeviceRow) -> int:
        usage = self.old.usage.get((device.target_name, device.name))
        return usage.classes.total() if usage else 0

    def is_changed(self, device: DeviceRow) -> bool:
        """Whether it is new, changed or to be erased."""
        stored = self.stored(device)
        if not stored or device.full_name in self.erase:
            return True
        return device.path != stored.path or device.size not in (0, stored.size)

    def needs_opening(self, device: DeviceRow) -> bool:
        """To adopt, one without tenants is taken with whatever label it has now."""
        is_doubtful = bool(device.path) and not self.tenant_count(device)
        return self.is_changed(device) or (self.adopt and is_doubtful)

    def may_be_made(self, device: DeviceRow) -> bool:
        """An empty file must never stand in for one that is only away, as on an unmounted disk."""
        if device.full_name in self.erase:
            return True
        is_forgotten = (device.target_name, device.name) in self.remembered and not self.stored(
            device
        )
        return not (self.adopt or is_forgotten or self.tenant_count(device))

    def is_touched(self, target: TargetRow) -> bool:
        stored = self.old.targets.get(target.name)
        settings = target.node.address, target.port, target.cores
        if not stored or settings != (stored.node.address, stored.port, stored.cores):
            return True
        return any(map(self.needs_opening, target.devices))


def _check_kept(proposal: Proposal, usage: Usage, new: DeviceRow | None) -> None:
    old, file = usage.device, proposal.context.file_of(usage.device)
    if count := usage.classes.total():
        holds = f"{usage.name} holds {count} tenant{'s' * (count > 1)}"
        if not new:
            raise ConflictError(f"{holds}, and cannot be removed", device_field(old))
        if usage.name in proposal.erase:
            raise ConflictError(f"{holds}; remove them before it is erased", "erase")
        if new.kind != old.kind or new.size not in (0, old.size):
            raise ConflictError(f"{holds}, and keeps its kind and size", device_field(new))
    elif (
        (not new or new.path != old.path)
        and usage.wiping
        and file
        and file.exists()
        and not old.problem
    ):
        problem = f"{usage.name} still has deleted tenants' data: run nvmeopf up first, to wipe it"
        raise ConflictError(problem, device_field(old))


def check_devices(proposal: Proposal) -> None:
    wanted = proposal.devices
    if unknown := set(proposal.erase) - {device.full_name for device in wanted.values()}:
        problem = f"the cluster has no device {quote(min(unknown))}; write TARGET/DEVICE"
        raise InputError(problem, "erase")
    for key, usage in proposal.old.usage.items():
        _check_kept(proposal, usage, wanted.get(key))
    for device in wanted.values():
        if proposal.is_changed(device):
            layout.check_device(
                proposal.context, device, may_be_away=not proposal.may_be_made(device)
            )
        elif stored := proposal.stored(device):
            device.size = stored.size


def _check_port(target: TargetRow) -> None:
    address = target.node.address
    try:
        listening_socket(address, target.port).close()
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            problem = f"{address} is not an address of this machine"
            raise InputError(problem, f"nodes.{target.node_name}.address") from error
        state = "already in use" if error.errno == errno.EADDRINUSE else "only for root"
        problem = f"port {target.port} on {address} is {state}"
        raise ConflictError(problem, f"targets.{target.name}.port") from error


def check_target(context: Context, target: TargetRow) -> None:
    layout.check_cores(target)
    daemon = context.daemon(target.name)
    if not daemon.pid:
        _check_port(target)
        return
    running, wanted = daemon.spec, launch_spec(context, target)
    differences = {
        f"nodes.{target.node_name}.address": wanted.address != running.address,
        f"targets.{target.name}.port": wanted.port != running.port,
        f"targets.{target.name}.cores": target.cores not in ([], [running.core]),
        f"targets.{target.name}.devices": wanted.device_memory > running.device_memory,
    }
    if field := next((field for field, differs in differences.items() if differs), None):
        raise ConflictError(DOWN_FIRST, field)
