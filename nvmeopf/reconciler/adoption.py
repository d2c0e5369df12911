"""Stores the tenants and snapshots that a target's labels describe, and that the store lacks."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from nvmeopf.reconciler import records
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.spdk.live import Live, Record
from nvmeopf.store.queries import save
from nvmeopf.store.tables import CopyRow, TenantRow


def _adopt_tenants(session: Session, target: str, volumes: list[tuple[str, Record]]) -> None:
    """A move to another target raises the revision, which so tells where a tenant is now."""
    known = {row.uuid: row for row in session.scalars(select(TenantRow))}
    names = {row.name for row in known.values() if row.state != "wiping"}
    for device, volume in volumes:
        if not (row := records.from_label(target, device, volume)):
            continue
        if not (stored := known.get(row.uuid)):
            if row.name not in names:
                session.add(row)
                names.add(row.name)
        elif stored.revision < row.revision and not volume.get("incomplete"):
            save(session, stored, {"target_name": target, "device_name": device})


def _adopt_snapshots(session: Session, target: str, volumes: list[tuple[str, Record]]) -> None:
    tenants = set(session.scalars(select(TenantRow.uuid).where(TenantRow.state != "wiping")))
    stored = session.scalars(select(CopyRow)).all()
    uuids = {row.uuid for row in stored}
    names = {(row.tenant_uuid, row.name) for row in stored if row.state != "wiping"}
    for device, volume in volumes:
        row = records.snapshot_from_label(target, device, volume)
        if not row or row.uuid in uuids or row.tenant_uuid not in tenants:
            continue
        if (row.tenant_uuid, row.name) not in names:
            session.add(row)
            names.add((row.tenant_uuid, row.name))


def adopt_volumes(target: StoredTarget, live: Live) -> None:
    stored = {device.name for device in target.row.served_devices}
    volumes = [
        (device, volume)
        for (device, name), volume in live.volumes.items()
        if device in stored and device == live.device_of(name)
    ]
    with target.context.database.transaction() as session:
        _adopt_tenants(session, target.name, volumes)
        session.flush()
        _adopt_snapshots(session, target.name, volumes)
