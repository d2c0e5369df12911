"""New tenants whose volumes start as a copy of a snapshot."""

from collections.abc import Collection
from contextlib import suppress

from sqlalchemy import select

from nvmeopf.errors import InputError, NoSpaceError, NotFoundError, TargetError
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.tenants import NewTenant, Tenant
from nvmeopf.spdk.copies import TargetCopy
from nvmeopf.store import queries
from nvmeopf.store.context import Context
from nvmeopf.store.tables import CopyRow, DeviceRow
from nvmeopf.tenants import placement
from nvmeopf.tenants.copying import copying_target, current, fill, serve_if_whole
from nvmeopf.tenants.views import views
from nvmeopf.units import format_size


def source_of(context: Context, new: NewTenant) -> CopyRow | None:
    if not new.source:
        return None
    tenant, _, name = new.source.partition("@")
    try:
        snapshot = queries.require_snapshot(context, queries.require(context, tenant), name)
    except NotFoundError as error:
        raise InputError(error.problem, "from") from None
    placement.require_readable(copying_target(context, snapshot.target_name), snapshot)
    return snapshot


def shaped(new: NewTenant, snapshot: CopyRow | None) -> NewTenant:
    """With the snapshot's block size, and its size unless a larger one is given."""
    if not snapshot:
        return new
    if 0 < new.size < snapshot.size:
        raise InputError(f"must be at least the snapshot's {format_size(snapshot.size)}", "size")
    if "block_size" in new.model_fields_set and new.block_size != snapshot.block_size:
        raise InputError(f"must be the snapshot's {snapshot.block_size}", "block_size")
    shape = {"size": new.size or snapshot.size, "block_size": snapshot.block_size}
    return new.model_copy(update=shape)


def place(
    context: Context, new: NewTenant, snapshot: CopyRow | None, passed_over: Collection[str]
) -> tuple[StoredTarget, DeviceRow]:
    """A clone goes to its snapshot's target if it can, where its data crosses no network."""
    if snapshot and not new.target and not new.device:
        with suppress(NoSpaceError, TargetError):
            beside = new.model_copy(update={"target": snapshot.target_name})
            return placement.place(context, beside, passed_over)
    target, device = placement.place(context, new, passed_over)
    return copying_target(context, target.name) if snapshot else target, device


def fill_new(context: Context, tenant: Tenant) -> Tenant:
    """Returns once it is served. It also takes over a copy that an earlier request began."""
    row = current(context, tenant.uuid)
    if not row.filling:
        return tenant
    (snapshot,) = context.database.read(select(CopyRow).filter_by(uuid=row.filled_from))
    copy = TargetCopy(copying_target(context, row.target_name).daemon, row.filling)
    try:
        fill(context, copy, row, snapshot)
    except TargetError as error:
        raise TargetError(
            f"{row.name} is stored, but its data is not yet copied: {error}"
        ) from error
    serve_if_whole(context, row)
    (whole,) = views(context, [current(context, row.uuid)])
    return whole.model_copy(update={"new_keys": tenant.new_keys})
