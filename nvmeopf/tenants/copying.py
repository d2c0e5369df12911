"""What snapshots, moves and imports share: a tenant's copy lock, and copies between volumes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID, uuid4

from sqlalchemy import select

from nvmeopf.cluster import stats
from nvmeopf.errors import ConflictError, TargetError
from nvmeopf.reconciler import copies
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.reconciler.tenants import converge_one, wipe_copy
from nvmeopf.spdk.copies import TargetCopy
from nvmeopf.spdk.live import observe, release_of
from nvmeopf.store import queries
from nvmeopf.store.context import Context
from nvmeopf.store.tables import CopyRow, TenantRow

# A host that has just closed its connection is still listed for a moment.
_LEAVING_SECONDS = 1


def copying_target(context: Context, name: str) -> StoredTarget:
    """A target that can copy volumes now."""
    target = StoredTarget.named(context, name)
    target.require_served()
    if not release_of(target.daemon.endpoint).copies:
        fix = f"nvmeopf target restart {name}"
        raise ConflictError(f"the target {name} runs an older data path: run {fix}")
    return target


def settle_tenant(context: Context, tenant: UUID) -> None:
    """Record what has become of the tenant's copies, and free what they no longer need.

    The caller holds the tenant's copy lock and no other. What fails is left to the reconciler.
    """
    rows = queries.copies_of(context, tenant)
    unsettled = {row.target_name for row in rows if row.state != "ready"}
    for target in (StoredTarget.named(context, name) for name in unsettled):
        with suppress(TargetError):
            with context.lock_target(target.name, shared=True):
                target.require_served()
                live = observe(target.daemon.endpoint)
                for owner in target.tenants(TenantRow.uuid == tenant):
                    copies.follow(target, owner, live)
                own = target.copies(CopyRow.tenant_uuid == tenant)
                for row in sorted(own, key=lambda each: each.state == "incoming"):
                    copies.settle(target, row, live)
            for row in target.copies(CopyRow.tenant_uuid == tenant, CopyRow.state == "wiping"):
                wipe_copy(target, row)


def refuse_if_copying(context: Context, row: TenantRow) -> None:
    if context.is_copying(row.uuid):
        raise ConflictError(f"another command is copying {row.name}'s volume or snapshots")


@contextmanager
def copying(context: Context, name: str) -> Iterator[TenantRow]:
    """Hold the tenant's copy lock, with its copies settled before the block and after it."""
    uuid = (row := queries.require(context, name)).uuid
    refuse_if_copying(context, row)
    with context.lock_copying(uuid):
        settle_tenant(context, uuid)
        try:
            yield current(context, uuid)
        finally:
            settle_tenant(context, uuid)


def _unfinished(context: Context, row: TenantRow) -> list[CopyRow]:
    rows = queries.copies_of(context, row.uuid)
    return [each for each in rows if each.state in queries.UNFINISHED]


def _cancel(context: Context, target: str, copy: UUID) -> None:
    with suppress(TargetError):
        TargetCopy(StoredTarget.named(context, target).daemon, copy).delete()


@contextmanager
def deleting(context: Context, row: TenantRow, *, with_snapshots: bool) -> Iterator[None]:
    """The block marks the tenant and its snapshots as deleted. Its copies end, and are wiped."""
    snapshots = queries.snapshots_of(context, row)
    if snapshots and not with_snapshots:
        names, fix = (
            ", ".join(sorted(snapshots)),
            "remove them first, or add --with-snapshots (with_snapshots=true)",
        )
        raise ConflictError(f"{row.name} has the snapshots {names}: {fix}")
    if row.filling or _unfinished(context, row):
        refuse_if_copying(context, row)
    with context.lock_copying(row.uuid):
        for snapshot in snapshots.values():
            refuse_if_read(context, snapshot, but_for=row)
        for each in _unfinished(context, row):
            _cancel(context, each.target_name, each.uuid)
        yield
        if row.filling:
            _cancel(context, row.target_name, row.filling)
        settle_tenant(context, row.uuid)


def refuse_if_read(context: Context, snapshot: CopyRow, but_for: TenantRow | None = None) -> None:
    for row in context.database.read(select(TenantRow).filter_by(filled_from=snapshot.uuid)):
        if row.state not in queries.LEAVING and not (but_for and but_for.uuid == row.uuid):
            raise ConflictError(f"the snapshot {snapshot.name} is being copied into {row.name}")


def current(context: Context, uuid: UUID) -> TenantRow:
    for row in context.database.read(queries.visible(context).where(TenantRow.uuid == uuid)):
        if row.state != "deleting":
            return row
    raise ConflictError("the tenant is being deleted")


def require_whole(row: TenantRow) -> None:
    if row.filling or row.state == "creating":
        raise ConflictError(f"the volume of {row.name} is not whole: see nvmeopf tenant show")


def refuse_if_unfinished(context: Context, row: TenantRow) -> None:
    """For a copy that goes on in its target, though its command has ended."""
    for each in queries.going_on(context, row.uuid):
        place = f"{each.target_name}/{each.device_name}"
        what = f"snapshot {each.name}" if each.name else f"move to {place}"
        raise ConflictError(f"{row.name}'s {what} has not ended: see nvmeopf tenant show")


def _require_no_hosts(target: StoredTarget, row: TenantRow) -> None:
    """Linux would connect again, and go on with what it has cached of the old data."""
    deadline = time.monotonic() + _LEAVING_SECONDS
    while hosts := stats.connected(target, row.subnqn):
        if time.monotonic() > deadline:
            names = ", ".join(sorted({f"{each.hostnqn} at {each.address}" for each in hosts}))
            raise ConflictError(f"{row.name} is in use; first disconnect {names}")
        time.sleep(0.05)


@contextmanager
def _changing(context: Context, row: TenantRow) -> Iterator[tuple[StoredTarget, TenantRow]]:
    """The row as it is now. It is applied after the block."""
    name = current(context, row.uuid).name
    with context.lock_tenant(name), context.lock_target(row.target_name, shared=True):
        target, row = StoredTarget.named(context, row.target_name), current(context, row.uuid)
        yield target, row
        converge_one(target, row)


@contextmanager
def refilling(context: Context, row: TenantRow, source: CopyRow | None) -> Iterator[TargetCopy]:
    """The block runs this copy into the tenant's volume, which is not served meanwhile."""
    _require_no_hosts(copying_target(context, row.target_name), row)
    with _changing(context, row) as (target, row):
        if row.filling:
            TargetCopy(target.daemon, row.filling).delete()
        copy, state = TargetCopy(target.daemon, uuid4()), row.state
        values = {"filling": copy.id, "filled_from": source and source.uuid}
        with context.database.transaction() as session:
            state = state if state == "creating" else "updating"
            queries.save(session, row, values | {"state": state})
    yield copy
    serve_if_whole(context, row)


def serve_if_whole(context: Context, row: TenantRow) -> None:
    with _changing(context, row):
        pass


def fill(context: Context, copy: TargetCopy, row: TenantRow, snapshot: CopyRow) -> None:
    """Copy a snapshot into the tenant's volume, and wait for that."""
    if snapshot.target_name == row.target_name:
        if not copy.is_listed:
            copy.start(source=snapshot.volume, destination=row.volume)
        copy.wait()
        return
    source = TargetCopy(copying_target(context, snapshot.target_name).daemon, copy.id)
    with copy.receiving(row.volume) as write, source.sending(snapshot.volume) as records:
        for some in records:
            write(some)
        source.wait()
