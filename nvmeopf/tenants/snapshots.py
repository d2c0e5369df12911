"""Taking, restoring and deleting snapshots."""

from collections.abc import Iterator
from dataclasses import dataclass
from uuid import uuid4

from nvmeopf.errors import ConflictError, ForbiddenError, InputError, RpcError, TargetError
from nvmeopf.reconciler import copies
from nvmeopf.reconciler.records import snapshot_note
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.base import DEFAULT_PAGE, Page, model_of
from nvmeopf.schema.copies import NewSnapshot, Snapshot
from nvmeopf.schema.tenants import Tenant
from nvmeopf.spdk.copies import TargetCopy
from nvmeopf.store import queries
from nvmeopf.store.audit import audited
from nvmeopf.store.context import Context
from nvmeopf.store.inventory import Usage, inventory
from nvmeopf.store.tables import CopyRow, TenantRow, now
from nvmeopf.tenants import placement
from nvmeopf.tenants.copying import (
    copying,
    copying_target,
    fill,
    refilling,
    refuse_if_read,
    refuse_if_unfinished,
    require_whole,
    settle_tenant,
)
from nvmeopf.tenants.views import views


def _view(row: CopyRow, tenant: TenantRow) -> Snapshot:
    place = {"target": row.target_name, "device": row.device_name}
    return model_of(Snapshot, row, tenant=tenant.name, size_bytes=row.size, **place)


def _check_new(context: Context, tenant: TenantRow, new: NewSnapshot) -> None:
    others = queries.snapshots_of(context, tenant)
    if new.name in others:
        raise ConflictError(f"{tenant.name} has a snapshot named {new.name}", "name")
    if not context.only_tenant:
        return
    if new.device:
        raise ForbiddenError("only an admin can choose this", "device")
    if sum(each.by_tenant for each in others.values()) >= tenant.max_snapshots:
        limit = f"{tenant.name} is at its limit of snapshots, which is {tenant.max_snapshots}"
        raise ForbiddenError(f"{limit}. An admin can raise it with --max-snapshots")


def _candidates(context: Context, tenant: TenantRow, wanted: str | None) -> Iterator[Usage]:
    found = inventory(context)
    if wanted:
        usage = placement.named_device(found, wanted, tenant.target_name)
        if usage.device.target_name != tenant.target_name:
            raise InputError(f"must be a device of the target {tenant.target_name}", "device")
        yield usage
        return
    yield (own := found.usage[tenant.target_name, tenant.device_name])
    others = (each for each in found.devices(tenant.target_name) if not each.device.is_volatile)
    yield from sorted((each for each in others if each is not own), key=lambda each: -each.free)


def _make_volume(target: StoredTarget, tenant: TenantRow, name: str, usage: Usage) -> CopyRow:
    """Needs the cluster's lock."""
    context, uuid = target.context, uuid4()
    placement.check_room(target, usage, tenant.size)
    row = CopyRow(uuid=uuid, tenant_uuid=tenant.uuid, name=name, state="creating", created=now())
    row.target_name, row.device_name = target.name, usage.device.name
    row.volume, row.by_tenant = f"{tenant.first_name}@{uuid.hex[:12]}", bool(context.only_tenant)
    row.size, row.block_size = tenant.size, tenant.block_size
    with context.database.transaction() as session:
        session.add(row)
    shape = {"size": row.size, "block_size": row.block_size, "incomplete": True}
    where = {"bdev": row.device_name, "name": row.volume, "uuid": str(uuid)}
    try:
        target.daemon.call("opf_volume_create", **where, **shape, note=snapshot_note(row))
    except RpcError as error:
        copies.change(target, row, state="wiping")
        raise (placement.refusal(error, usage.name) or error) from error
    return row


def _place(target: StoredTarget, tenant: TenantRow, new: NewSnapshot) -> CopyRow:
    refusals = []
    with target.context.lock_cluster():
        for usage in _candidates(target.context, tenant, new.device):
            try:
                return _make_volume(target, tenant, new.name, usage)
            except ConflictError as refusal:
                refusals.append(refusal)
    raise refusals[0]


@dataclass(frozen=True)
class SnapshotsService:
    """A tenant's token may use it for its own tenant, once an admin has set `max_snapshots`."""

    _context: Context

    def create(self, tenant: str, new: NewSnapshot) -> Snapshot:
        """Returns once it is ready. The tenant's hosts go on meanwhile."""
        context = self._context
        with audited(context, "snapshot.create", tenant, new):
            context.refuse_viewer()
            with copying(context, tenant) as row:
                _check_new(context, row, new)
                require_whole(row)
                refuse_if_unfinished(context, row)
                target = copying_target(context, row.target_name)
                made = _place(target, row, new)
                try:
                    copy = TargetCopy(target.daemon, made.uuid)
                    copy.start(source=row.volume, destination=made.volume)
                    copy.wait()
                except TargetError as error:
                    raise TargetError(f"the snapshot has failed: {error}") from error
            return self.get(tenant, new.name)

    def _settled(self, name: str) -> TenantRow:
        """A snapshot becomes ready in its target, even if its command has been killed."""
        context, row = self._context, queries.require(self._context, name)
        states = {each.state for each in queries.snapshots_of(context, row).values()}
        if "creating" in states and not context.is_copying(row.uuid):
            with context.lock_copying(row.uuid):
                settle_tenant(context, row.uuid)
        return row

    def get(self, tenant: str, name: str) -> Snapshot:
        row = self._settled(tenant)
        return _view(queries.require_snapshot(self._context, row, name, is_ready=False), row)

    def page(
        self, tenant: str, after: str | None = None, limit: int = DEFAULT_PAGE
    ) -> Page[Snapshot]:
        row = self._settled(tenant)
        found = [_view(each, row) for each in queries.snapshots_of(self._context, row).values()]
        return queries.page_from_all(found, after, limit, lambda snapshot: snapshot.name)

    def restore(self, tenant: str, name: str) -> Tenant:
        """Replace the tenant's data with the snapshot's. No host may be connected."""
        context = self._context
        with audited(context, "snapshot.restore", f"{tenant}/{name}"):
            context.refuse_viewer()
            with copying(context, tenant) as row:
                snapshot = queries.require_snapshot(context, row, name)
                if context.only_tenant and not row.max_snapshots:
                    raise ForbiddenError(f"an admin has not allowed {tenant} any snapshots")
                refuse_if_unfinished(context, row)
                placement.require_readable(copying_target(context, snapshot.target_name), snapshot)
                with refilling(context, row, snapshot) as copy:
                    fill(context, copy, row, snapshot)
            return views(context, [queries.require(context, tenant)])[0]

    def delete(self, tenant: str, name: str) -> None:
        context = self._context
        with audited(context, "snapshot.delete", f"{tenant}/{name}"):
            context.refuse_viewer()
            with copying(context, tenant) as row, context.lock_cluster():
                snapshot = queries.require_snapshot(context, row, name, is_ready=False)
                if context.only_tenant and not snapshot.by_tenant:
                    raise ForbiddenError(f"only an admin can remove {name}, which an admin made")
                refuse_if_read(context, snapshot)
                target = StoredTarget.named(context, snapshot.target_name)
                copies.change(target, snapshot, state="wiping")
