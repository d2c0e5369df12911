"""Changes the stored cluster. What is new must work first, or all is left as it was.

The exception is a new target whose node is out of reach. `up` stores it for the reconciler.

When adopting, a stored device may turn up on another target or under another name. Its label tells
it, and its tenants follow it. They never leave a device that can still serve them for a copy of it,
which may be out of date.
"""

import errno
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from uuid import UUID

from sqlalchemy import delete, update
from sqlalchemy.orm import Session

from nvmeopf.cluster import aliases, backup, layout
from nvmeopf.cluster.proposal import (
    DOWN_FIRST,
    Proposal,
    check_devices,
    check_kept,
    check_prefixes,
    check_target,
    differences,
)
from nvmeopf.errors import (
    ConflictError,
    InputError,
    NodeError,
    RpcError,
    TargetError,
    UnreachableError,
)
from nvmeopf.nodes.fleet import in_parallel
from nvmeopf.reconciler.devices import (
    NO_LABEL,
    StoredDevice,
    device_field,
    label_uuids,
    take_label,
    unknown_volumes_problem,
    volume_count,
)
from nvmeopf.reconciler.saved_calls import forget_device
from nvmeopf.reconciler.target import NOT_STOPPED, StoredTarget, ensure_running
from nvmeopf.schema.cluster import ClusterSpec
from nvmeopf.schema.status import Change
from nvmeopf.spdk.live import Record
from nvmeopf.store.context import Context
from nvmeopf.store.inventory import inventory
from nvmeopf.store.tables import CopyRow, DeviceRow, NodeRow, TargetRow, TenantRow
from nvmeopf.system import block_devices, commands, drives

# By the target and name of the device that the tenants leave.
Moves = dict[tuple[str, str], DeviceRow]


def _is_open(target: StoredTarget, device: DeviceRow) -> bool:
    try:
        return bool(target.daemon.pid and StoredDevice(target, device).label())
    except NodeError:
        return False
    except TargetError:
        # A target that hangs may go on at any time.
        return True


def _is_there(target: StoredTarget, device: DeviceRow) -> bool:
    with suppress(NodeError):
        if device.kind == "block":
            return str(device.uuid) in label_uuids(target, device)
        if file := target.path_of(device):
            return target.node.call(commands.exists, file)
        return not target.node.call(drives.why_not_usable, str(device.pci))
    return False


def _may_follow(proposal: Proposal, old: DeviceRow, new: DeviceRow) -> bool:
    target = proposal.old_target(old.target_name)
    if proposal.tenant_count(new) or _is_open(target, old):
        return False
    if (old.target_name, old.name) not in proposal.devices:
        return True
    return proposal.is_changed(new) and (target.row.stopped_by_name or not _is_there(target, old))


def find_moves(proposal: Proposal) -> Moves:
    """Call this once the proposal's devices are open, with the lock of every stored target."""
    holders: dict[UUID, DeviceRow] = {
        usage.device.uuid: usage.device
        for usage in proposal.old.usage.values()
        if usage.reserved or usage.wiping
    }
    moves: Moves = {}
    for new in filter(proposal.needs_opening, proposal.devices.values()):
        old = holders.get(new.uuid)
        if old and old.full_name != new.full_name and _may_follow(proposal, old, new):
            moves.setdefault((old.target_name, old.name), new)
    return moves


def store_moves(session: Session, proposal: Proposal, moves: Moves) -> None:
    """Before the devices that the tenants leave are removed, and after the nodes are stored."""
    for (target, device), new in moves.items():
        is_stored = new.target_name in proposal.old.targets
        session.merge(new if is_stored else proposal.targets[new.target_name].row)
        session.flush()
        for table in (TenantRow, CopyRow):
            rows = update(table).filter_by(target_name=target, device_name=device)
            session.execute(rows.values(target_name=new.target_name, device_name=new.name))


@contextmanager
def _as_refusal(proposal: Proposal, device: StoredDevice) -> Iterator[None]:
    row = device.row
    field = device_field(row, "path" if row.path else "pci" if row.pci else "")
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot create {device.path}: {error.strerror}", field) from error
    except RpcError as error:
        hints = {-errno.ENODATA: "To destroy what it holds"}
        hints |= {-errno.ENOENT: "To make an empty one"} if row.kind == "file" else {}
        hint = None if proposal.tenant_count(row) else hints.get(error.code)
        advice = f". {hint}: nvmeopf up --erase {row.full_name}" if hint else ""
        path = device.block_path if error.code == -errno.ENODATA else None
        data = path and device.target.node.call(block_devices.foreign_data, path)
        found = f" (found: {data})" if data else ""
        raise ConflictError(f"{error}{found}{advice}", field) from error


def _label_if_open(proposal: Proposal, device: StoredDevice) -> Record | None:
    row, label = device.row, device.label()
    is_remodelled = row.is_volatile and proposal.stored(row) and not proposal.keeps_medium(row)
    if label and (is_remodelled or not device.is_as_stored(label)):
        raise ConflictError(DOWN_FIRST, device_field(row))
    return label


def _open(proposal: Proposal, device: StoredDevice, undo: ExitStack) -> Record | None:
    """Open a device, and return its label. A device that is to be erased is only attached."""
    row, may_be_made = device.row, proposal.may_be_made(device.row)
    if label := _label_if_open(proposal, device):
        return label
    with _as_refusal(proposal, device):
        if may_be_made:
            device.create_file(undo)
        undo.callback(device.close)
        if row.full_name in proposal.erase:
            device.attach()
            return None
        return device.open(format_blank=may_be_made)


def _prepare(proposal: Proposal, device: StoredDevice, undo: ExitStack) -> None:
    row, stored = device.row, proposal.stored(device.row)
    label = _open(proposal, device, undo)
    if not label or row.full_name in proposal.erase:
        return
    take_label(row, label)
    if stored and (stored.uuid == row.uuid or not device.medium):
        return
    if proposal.tenant_count(row):
        problem = f"{device.medium} is not the device that {row.full_name}'s tenants are on"
        raise ConflictError(problem, device_field(row, "pci" if row.pci else "path"))
    if (count := volume_count(label)) and not proposal.adopt:
        raise ConflictError(unknown_volumes_problem(row, count), device_field(row))


def _stop(target: StoredTarget) -> None:
    try:
        target.daemon.stop()
    except NodeError as error:
        target.context.notify(f"Warning: the target {target.name} may still run: {error}")


def _confirm_stop(target: StoredTarget) -> None:
    with suppress(NodeError):
        if not target.daemon.pid:
            target.record(problem=None)


def _start(proposal: Proposal, undo: ExitStack, target: StoredTarget) -> list[ConflictError]:
    """Returns why each device that adopting passed over failed.

    A target that was stopped by name runs only to open its new devices, and serves no tenant.
    """
    if not proposal.is_stopped_by_name(target.name):
        target.row.should_run = True
    elif proposal.to_open(target):
        # Which has the reconciler stop it again, even if this process dies.
        target.record(problem=NOT_STOPPED)
        undo.callback(_confirm_stop, target)
    else:
        return []
    if not target.daemon.pid:
        undo.callback(_stop, target)
    ensure_running(target)
    refusals = []
    for device in proposal.to_open(target):
        try:
            _prepare(proposal, device, undo)
        except ConflictError as error:
            row = device.row
            is_broken = isinstance(error.__cause__, RpcError) and not proposal.tenant_count(row)
            if not (proposal.adopt and is_broken) or row.full_name in proposal.erase:
                raise
            if proposal.is_changed(row):
                refusals.append(error)
                take_label(row, NO_LABEL)
    return refusals


def _erase(proposal: Proposal, target: StoredTarget) -> None:
    for device in proposal.to_open(target):
        if device.row.full_name in proposal.erase:
            with _as_refusal(proposal, device):
                take_label(device.row, device.open(erase=True))


def _start_all(proposal: Proposal, targets: list[StoredTarget], undo: ExitStack) -> Moves:
    outcomes = in_parallel(partial(_start, proposal, undo), targets)
    refusals = [error for errors in outcomes for error in errors]
    # A broken device is stored as such, unless there is no other that it would hold up.
    if refusals and len(refusals) == sum(not row.scratch for row in proposal.devices.values()):
        raise refusals[0]
    moves = find_moves(proposal) if proposal.adopt else {}
    if proposal.may_find_devices:
        check_kept(proposal, moves)
    aliases.check_opened(proposal, targets, moves)
    # Erasing cannot be undone, so it waits until nothing is left to refuse.
    in_parallel(partial(_erase, proposal), targets)
    if proposal.erase:
        aliases.check_opened(proposal, targets, moves)
    return moves


def _check(
    proposal: Proposal, undo: ExitStack | None, target: StoredTarget
) -> UnreachableError | None:
    """Refuse a target that its node cannot have. Without `undo`, nothing is changed."""
    try:
        check_devices(proposal, target)
        aliases.check_before_opening(proposal, target)
        if proposal.adopt and not undo:
            target = replace(target, heeds_owner=False)
        elif proposal.adopt and undo and (owner := target.daemon.take_over()):
            undo.callback(target.daemon.hand_back, owner)
        check_target(proposal, target)
        if not undo and target.daemon.pid:
            for device in proposal.to_open(target):
                _label_if_open(proposal, device)
    except UnreachableError as error:
        return error
    return None


def _defer(proposal: Proposal, target: StoredTarget) -> bool:
    """Leave a target on an unreachable node to the reconciler, if that puts no data at stake."""
    if not proposal.differs(target):
        return True
    stored = proposal.old.targets.get(target.name)
    has_run = stored and (stored.restored_pid or not all(d.pending for d in stored.served_devices))
    is_erased = any(device.full_name in proposal.erase for device in target.row.devices)
    # Only `up` checks that the cluster does not have a new block device under another name.
    takes_block = any(d.kind == "block" and proposal.may_be_made(d) for d in target.row.devices)
    # The reconciler would not hold a token to the server's device folders.
    if has_run or is_erased or takes_block or proposal.context.device_folders is not None:
        return False
    target.row.should_run = not proposal.is_stopped_by_name(target.name)
    for device in target.row.served_devices:
        take_label(device, NO_LABEL)
        device.pending = device.is_volatile or proposal.may_be_made(device)
    return True


def _reachable(
    proposal: Proposal, targets: list[StoredTarget], undo: ExitStack | None, may_defer: bool
) -> list[StoredTarget]:
    errors = in_parallel(partial(_check, proposal, undo), targets)
    is_hopeless = len(targets) == len(proposal.targets) and all(errors)
    for target, error in zip(targets, errors, strict=True):
        if error and (is_hopeless or not may_defer or not _defer(proposal, target)):
            raise error
    return [target for target, error in zip(targets, errors, strict=True) if not error]


def _keep_calibration(proposal: Proposal, device: DeviceRow) -> None:
    """Keep a measured calibration, unless the file states another or the medium changes."""
    stored, device.calibrated = proposal.stored(device), None
    if not stored or not stored.calibrated or not proposal.keeps_medium(device):
        return
    if device.calibration in (None, stored.calibration):
        device.calibration, device.calibrated = stored.calibration, stored.calibrated


def _fill_in(proposal: Proposal) -> None:
    """Complete the devices' rows with what the cluster file leaves to the store."""
    for device in proposal.devices.values():
        _keep_calibration(proposal, device)
        if (stored := proposal.stored(device)) and not proposal.is_changed(device):
            device.size = device.size if proposal.grows(device) else stored.size
        elif device.scratch:
            take_label(device, NO_LABEL)


def _save(proposal: Proposal, moves: Moves) -> None:
    with proposal.context.database.transaction() as session:
        for node in proposal.nodes:
            session.merge(node)
        store_moves(session, proposal, moves)
        for target, device in proposal.retired_devices:
            # Only deleted tenants, whose space will now never be handed out.
            for table in (TenantRow, CopyRow):
                session.execute(delete(table).filter_by(target_name=target, device_name=device))
        for each in proposal.targets.values():
            session.merge(each.row)
            session.flush()
        for name in proposal.removed_targets:
            session.delete(session.get_one(TargetRow, name))
        session.flush()
        kept = [node.name for node in proposal.nodes]
        session.execute(delete(NodeRow).where(NodeRow.name.not_in(kept)))


def _retire(proposal: Proposal) -> None:
    """Stop removed targets and close retired devices. Their media keep what they hold."""
    in_parallel(_stop, map(proposal.old_target, proposal.removed_targets))
    for key in proposal.retired_devices:
        if key[0] not in proposal.removed_targets:
            target = proposal.old_target(key[0])
            StoredDevice(target, proposal.old.usage[key].device).close()
            with suppress(NodeError):
                forget_device(target, key[1])


def _not_in_service(proposal: Proposal) -> list[tuple[str, str]]:
    """Of the devices that are left out. Tenants never leave one that a running target has open."""
    return [
        key
        for key, usage in proposal.old.usage.items()
        if key not in proposal.devices
        and (usage.device.problem or not proposal.old_target(key[0]).is_served())
    ]


def propose(
    context: Context, spec: ClusterSpec, *, adopt: bool = False, erase: Collection[str] = ()
) -> Proposal:
    """Check a new cluster against the store. Needs the cluster's lock until it is rolled out."""
    known = backup.known_spec(context).targets.items()
    remembered = {f"{name}/{device}" for name, target in known for device in target.devices}
    nodes, targets = layout.rows_for(context, spec)
    by_name = {target.name: target for target in targets}
    proposal = Proposal(context, inventory(context), nodes, by_name, adopt, erase, remembered)
    # Only the labels can tell whether a device that is left out has moved.
    check_kept(proposal, _not_in_service(proposal) if proposal.may_find_devices else ())
    check_prefixes(proposal)
    _fill_in(proposal)
    return proposal


def preview(proposal: Proposal) -> list[Change]:
    """What rolling it out would change. It refuses all that shows without opening a device."""
    _reachable(proposal, proposal.touched_targets(), None, may_defer=True)
    return list(differences(proposal))


def roll_out(proposal: Proposal, *, may_defer: bool = False) -> list[Change]:
    """Reconcile its touched targets afterwards.

    If `may_defer`, a node that is out of reach need not stop the others.
    """
    context, touched = proposal.context, proposal.touched_targets()
    names = {target.name for target in touched} | proposal.removed_targets
    names |= {target for target, _ in proposal.retired_devices}
    if proposal.may_find_devices:
        names |= proposal.old.targets.keys()
    with ExitStack() as locks, ExitStack() as undo:
        for name in sorted(names):
            locks.enter_context(context.lock_target(name))
        touched = _reachable(proposal, touched, undo, may_defer)
        changes = list(differences(proposal))
        spec = layout.spec_of(proposal.nodes, (each.row for each in proposal.targets.values()))
        with backup.saving_copy(context, spec):
            moves = _start_all(proposal, touched, undo)
            context.database.bind_home()
            _save(proposal, moves)
            undo.pop_all()
        _retire(proposal)
    return changes
