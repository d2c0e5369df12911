"""Changes the stored cluster. What is new must work first, or all is left as it was."""

import errno
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from uuid import UUID

from sqlalchemy import delete

from nvmeopf.control.live import Record
from nvmeopf.errors import ConflictError, InputError, RpcError
from nvmeopf.schema.cluster import ClusterSpec
from nvmeopf.service import fallback, layout
from nvmeopf.service.context import Context
from nvmeopf.service.devices import LiveDevice, create_file
from nvmeopf.service.layout import device_field
from nvmeopf.service.placement import inventory
from nvmeopf.service.proposal import DOWN_FIRST, Proposal, check_devices, check_target
from nvmeopf.service.reconcile import ensure_running
from nvmeopf.store.tables import DeviceRow, NodeRow, TargetRow, TenantRow
from nvmeopf.units import MIB

# For a device whose label could not be read.
_NO_LABEL: Record = {"uuid": str(UUID(int=0)), "size": 0, "extent_size": MIB}


@contextmanager
def _as_refusal(proposal: Proposal, device: LiveDevice) -> Iterator[None]:
    row = device.row
    field = device_field(row, "path" if row.path else "")
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot create {device.file}: {error.strerror}", field) from error
    except RpcError as error:
        hints = {-errno.ENODATA: "To destroy what it holds", -errno.ENOENT: "To make an empty one"}
        hint = None if proposal.tenant_count(row) else hints.get(error.code)
        advice = f". {hint}: nvmeopf up --erase {row.full_name}" if hint else ""
        raise ConflictError(f"{error}{advice}", field) from error


def _open(proposal: Proposal, device: LiveDevice, undo: ExitStack) -> Record | None:
    """Its label. One that is to be erased is only made sure of."""
    row, may_be_made = device.row, proposal.may_be_made(device.row)
    if label := device.label():
        if not device.is_as_stored():
            raise ConflictError(DOWN_FIRST, device_field(row))
        return label
    with _as_refusal(proposal, device):
        if device.file and may_be_made:
            device.file.parent.mkdir(parents=True, exist_ok=True)
            create_file(device.file, row.size, undo)
        undo.callback(device.close)
        if row.full_name in proposal.erase:
            device.attach()
            return None
        return device.open(format_blank=may_be_made)


def _take_label(row: DeviceRow, label: Record) -> None:
    row.uuid, row.problem = UUID(label["uuid"]), None
    row.capacity, row.extent_size = label["size"], label["extent_size"]


def _prepare(proposal: Proposal, device: LiveDevice, undo: ExitStack) -> int:
    """Returns how many volumes it brings that the store does not know."""
    row, stored = device.row, proposal.stored(device.row)
    label = _open(proposal, device, undo)
    if not label or row.full_name in proposal.erase:
        return 0
    _take_label(row, label)
    if stored and (stored.uuid == row.uuid or not row.path):
        return 0
    if proposal.tenant_count(row):
        problem = f"{device.file} is not the device that {row.full_name}'s tenants are on"
        raise ConflictError(problem, device_field(row, "path"))
    count = sum(not volume["wiping"] for volume in label["volumes"])
    if count and not proposal.adopt:
        raise ConflictError(
            f"it has {count} volume{'s' * (count > 1)} that the store does not know. To take them "
            f"back: nvmeopf up --adopt. To destroy them: nvmeopf up --erase {row.full_name}",
            device_field(row),
        )
    return count


def _prepare_all(proposal: Proposal, undo: ExitStack) -> None:
    rows = filter(proposal.needs_opening, proposal.devices.values())
    devices = [LiveDevice(proposal.context, row) for row in rows]
    refusals, found = [], 0
    for device in devices:
        try:
            found += _prepare(proposal, device, undo)
        except ConflictError as error:
            row = device.row
            is_broken = isinstance(error.__cause__, RpcError) and not proposal.tenant_count(row)
            if not (proposal.adopt and is_broken) or row.full_name in proposal.erase:
                raise
            if proposal.is_changed(row):
                refusals.append(error)
                _take_label(row, _NO_LABEL)
    # A broken device is stored as such if that lets the others' tenants back.
    if refusals and not found:
        raise refusals[0]
    # Erasing cannot be undone, so it waits until nothing is left to refuse.
    for device in devices:
        if device.row.full_name in proposal.erase:
            with _as_refusal(proposal, device):
                _take_label(device.row, device.open(erase=True))


def _save(proposal: Proposal) -> None:
    with proposal.context.database.transaction() as session:
        for target, device in proposal.removed_devices:
            # Only deleted tenants, whose space will now never be handed out.
            session.execute(delete(TenantRow).filter_by(target_name=target, device_name=device))
        for row in (*proposal.nodes, *proposal.targets):
            session.merge(row)
            session.flush()
        for name in proposal.removed_targets:
            session.delete(session.get_one(TargetRow, name))
        session.flush()
        kept = [node.name for node in proposal.nodes]
        session.execute(delete(NodeRow).where(NodeRow.name.not_in(kept)))


def _retire(proposal: Proposal) -> None:
    """Files stay, with whatever they hold."""
    for name in proposal.removed_targets:
        proposal.context.daemon(name).stop()
    for key in proposal.removed_devices:
        LiveDevice(proposal.context, proposal.old.usage[key].device).close()


def roll_out(
    context: Context, spec: ClusterSpec, *, adopt: bool = False, erase: Collection[str] = ()
) -> list[str]:
    """Returns the targets that changed, which are then running. Hold the cluster's lock."""
    known = fallback.known_spec(context).targets.items()
    remembered = {(name, device) for name, target in known for device in target.devices}
    nodes, targets = layout.rows_for(context, spec)
    proposal = Proposal(context, inventory(context), nodes, targets, adopt, erase, remembered)
    check_devices(proposal)
    touched = [target for target in targets if proposal.is_touched(target)]
    shrunk = {target for target, _ in proposal.removed_devices}
    with ExitStack() as locks, ExitStack() as undo:
        for name in sorted({target.name for target in touched} | shrunk | proposal.removed_targets):
            locks.enter_context(context.lock_target(name))
        for target in touched:
            check_target(context, target)
        with fallback.saving_copy(context, layout.spec_of(nodes, targets)):
            for target in touched:
                if not context.daemon(target.name).pid:
                    undo.callback(context.daemon(target.name).stop)
                ensure_running(context, target)
                target.should_run = True
            _prepare_all(proposal, undo)
            context.database.bind_home()
            _save(proposal)
            undo.pop_all()
        _retire(proposal)
    return [target.name for target in touched]
