"""Records what has become of a target's copies, and goes on with those that were cut short.

While a command waits for one of a tenant's copies, it holds that tenant's copy lock. The tenant's
copies are then left to that command, which calls the same functions.
"""

from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

from sqlalchemy import delete, update

from nvmeopf.errors import RpcError
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.spdk.copies import OVER, TargetCopy
from nvmeopf.spdk.live import Live
from nvmeopf.store import queries
from nvmeopf.store.tables import CopyRow, TenantRow


def change(target: StoredTarget, row: CopyRow, **values: object) -> None:
    target.context.database.write(update(CopyRow).filter_by(uuid=row.uuid).values(values))
    for key, value in values.items():
        setattr(row, key, value)


def forget(target: StoredTarget, row: CopyRow) -> None:
    target.context.database.write(delete(CopyRow).filter_by(uuid=row.uuid))


def _change_tenant(target: StoredTarget, row: TenantRow, **values: object) -> None:
    with target.context.database.transaction() as session:
        queries.save(session, row, values)


def _is_running(live: Live, copy: UUID) -> bool:
    return live.copies.get(str(copy), {"state": "done"})["state"] not in OVER


def _has_filled(live: Live, row: TenantRow | CopyRow, copy: UUID) -> bool:
    volume = live.volumes.get((row.device_name, row.volume), {})
    is_whole = not volume.get("incomplete") and not _is_running(live, copy)
    return is_whole and volume.get("origin") == str(copy)


def _moved_to(target: StoredTarget, row: TenantRow | CopyRow, live: Live) -> str | None:
    """A volume's label, and not the store, says which of a target's devices has it."""
    device = live.device_of(row.volume)
    usable = {each.name for each in target.row.served_devices if not each.problem}
    return device if device != row.device_name and device in usable else None


def follow(target: StoredTarget, row: TenantRow, live: Live) -> None:
    """Store the end of a move of the tenant's volume, or of a copy into it."""
    if device := _moved_to(target, row, live):
        _change_tenant(target, row, device_name=device)
    if row.filling and _has_filled(live, row, row.filling):
        TargetCopy(target.daemon, row.filling).delete()
        _change_tenant(target, row, filling=None, filled_from=None)


def _settle_snapshot(target: StoredTarget, row: CopyRow, live: Live) -> None:
    if device := _moved_to(target, row, live):
        change(target, row, device_name=device)
    if row.device_name not in live.devices:
        return
    if row.state == "creating":
        change(target, row, state="ready" if _has_filled(live, row, row.uuid) else "wiping")
    elif (row.device_name, row.volume) not in live.volumes and not any(
        device.problem for device in target.row.served_devices
    ):
        forget(target, row)


def _settle_incoming(target: StoredTarget, row: CopyRow, live: Live) -> None:
    """A standby is kept for as long as it may be the only whole volume."""
    volume = live.volumes.get((row.device_name, row.volume))
    is_wanted_here = queries.has_volume(target.context, target.name, row.volume)
    if row.device_name not in live.devices:
        return
    if not volume or (is_wanted_here and live.device_of(row.volume) == row.device_name):
        forget(target, row)
    elif not is_wanted_here or live.device_of(row.volume):
        change(target, row, state="wiping")


def settle(target: StoredTarget, row: CopyRow, live: Live) -> None:
    """The caller holds the tenant's copy lock, or nobody does."""
    if _is_running(live, row.uuid) and row.state != "wiping":
        return
    if str(row.uuid) in live.copies:
        TargetCopy(target.daemon, row.uuid).delete()
    if row.state == "incoming":
        _settle_incoming(target, row, live)
    elif row.state != "wiping":
        _settle_snapshot(target, row, live)


def settle_all(target: StoredTarget, rows: Sequence[TenantRow], live: Live) -> None:
    """Needs the target's lock alone."""
    for row in rows:
        follow(target, row, live)
    own = sorted(target.copies(), key=lambda each: each.state == "incoming")
    for copy in own:
        if not target.context.is_copying(copy.tenant_uuid):
            settle(target, copy, live)


def resume_filling(target: StoredTarget, row: TenantRow, live: Live) -> str | None:
    """Call it once the tenant is withdrawn. Returns what an operator has to do, if anything."""
    if not row.filling or _is_running(live, row.filling) or target.context.is_copying(row.uuid):
        return None
    copy = TargetCopy(target.daemon, row.filling)
    source = next(iter(target.copies(CopyRow.uuid == row.filled_from)), None)
    if str(copy.id) in live.copies:
        copy.delete()
    if not source:
        return cut_short(row)
    with suppress(RpcError):
        ends = {"source": source.volume, "destination": row.volume}
        target.daemon.call("opf_copy_start", id=str(copy.id), **ends)
        return live.copies.get(str(copy.id), {}).get("problem")
    return f"its snapshot {source.name} on {source.device_name} cannot be read now"


def give_up_filling(target: StoredTarget, row: TenantRow, live: Live) -> None:
    """If nobody will go on with a copy that had yet to touch the volume, the old data stays."""
    volume = live.volumes.get((row.device_name, row.volume))
    if not row.filling or not volume or volume.get("incomplete"):
        return
    is_attended = target.context.is_copying(row.uuid) or _is_running(live, row.filling)
    if not is_attended and not target.copies(CopyRow.uuid == row.filled_from):
        _change_tenant(target, row, filling=None, filled_from=None)


def cut_short(row: TenantRow) -> str:
    again = f"nvmeopf tenant import {row.name} FILE, or nvmeopf snapshot restore {row.name} NAME"
    return f"a copy into its volume was cut short. Remove the tenant, or run {again}"
