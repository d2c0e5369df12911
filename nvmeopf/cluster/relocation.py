"""Adopting a stored device that has turned up on another target, or under another name.

Its label tells it, and its tenants follow it. They never leave a device that can still serve them
for a copy of it, which may be out of date.
"""

from contextlib import suppress
from uuid import UUID

from sqlalchemy import update
from sqlalchemy.orm import Session

from nvmeopf.cluster.proposal import Proposal
from nvmeopf.errors import NodeError, TargetError
from nvmeopf.reconciler.devices import StoredDevice
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.store.tables import DeviceRow, TenantRow
from nvmeopf.system import commands, drives

# By the target and name of the device that the tenants leave.
Moves = dict[tuple[str, str], DeviceRow]


def _is_open(site: StoredTarget, device: DeviceRow) -> bool:
    try:
        return bool(site.daemon.pid and StoredDevice(site, device).label())
    except NodeError:
        return False
    except TargetError:
        # A target that hangs may go on at any time.
        return True


def _is_there(site: StoredTarget, device: DeviceRow) -> bool:
    with suppress(NodeError):
        if file := site.file_of(device):
            return site.node.call(commands.exists, file)
        return not site.node.call(drives.why_not_usable, str(device.pci))
    return False


def _may_follow(proposal: Proposal, old: DeviceRow, new: DeviceRow, *, is_new: bool) -> bool:
    site = proposal.old_site(old.target_name)
    if proposal.tenant_count(new) or _is_open(site, old):
        return False
    is_removed = (old.target_name, old.name) not in proposal.devices
    return is_removed or (is_new and (site.target.stopped_by_name or not _is_there(site, old)))


def find_moves(proposal: Proposal) -> Moves:
    """Call this once the proposal's devices are open, with the lock of every stored target."""
    holders: dict[UUID, DeviceRow] = {
        usage.device.uuid: usage.device
        for usage in proposal.old.usage.values()
        if usage.reserved or usage.wiping
    }
    moves: Moves = {}
    for target in proposal.targets:
        for new in (each for each in target.devices if proposal.needs_opening(target, each)):
            old = holders.get(new.uuid)
            if old and old.full_name != new.full_name:
                is_new = proposal.is_changed(target, new)
                if _may_follow(proposal, old, new, is_new=is_new):
                    moves.setdefault((old.target_name, old.name), new)
    return moves


def store_moves(session: Session, proposal: Proposal, moves: Moves) -> None:
    """Before the devices that the tenants leave are removed, and after the nodes are stored."""
    targets = {target.name: target for target in proposal.targets}
    for (target, device), new in moves.items():
        session.merge(new if new.target_name in proposal.old.targets else targets[new.target_name])
        session.flush()
        tenants = update(TenantRow).filter_by(target_name=target, device_name=device)
        session.execute(tenants.values(target_name=new.target_name, device_name=new.name))
