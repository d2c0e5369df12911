"""Registering, changing and deleting tenants."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID, uuid4

from sqlalchemy import delete, select, update

from nvmeopf.cluster import stats
from nvmeopf.errors import ConflictError, InputError, NoSpaceError, TargetError
from nvmeopf.reconciler.reconcile import refresh_windows
from nvmeopf.reconciler.records import TenantSettings, desired, next_revision
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.reconciler.tenants import converge_one, forget_wiped, wipe
from nvmeopf.reconciler.windows import WindowPicker
from nvmeopf.schema.base import DEFAULT_PAGE, Page
from nvmeopf.schema.copies import Rename
from nvmeopf.schema.hosts import Connection
from nvmeopf.schema.keys import HostKey
from nvmeopf.schema.tenants import Disconnection, NewTenant, Tenant, TenantChange, TenantFilter
from nvmeopf.store import queries
from nvmeopf.store.audit import audited, is_same_request, stored_request
from nvmeopf.store.context import Context
from nvmeopf.store.queries import check_page, page_of, save
from nvmeopf.store.revoked import note_revoked
from nvmeopf.store.tables import CopyRow, TenantRow, TokenRow, text_digest
from nvmeopf.tenants import changes, clones, copying, placement
from nvmeopf.tenants.keys import why_no_keys, why_not_hosts, with_keys
from nvmeopf.tenants.placement import check_p99_target
from nvmeopf.tenants.views import view, views

# Why each device that seemed to suit a new tenant has not taken it, by TARGET/DEVICE.
_Refusals = dict[str, InputError]


def _store(context: Context, row: TenantRow, **values: Any) -> None:
    tokens = TokenRow.tenant_uuid == row.uuid
    if values["state"] == "deleting":
        note_revoked(context.home, context.database.read(select(TokenRow.digest).where(tokens)))
    with context.database.transaction() as session:
        save(session, row, values)
        if values["state"] == "deleting":
            session.execute(delete(TokenRow).where(tokens))
            snapshots = update(CopyRow).where(CopyRow.tenant_uuid == row.uuid, CopyRow.name != "")
            session.execute(snapshots.values(state="wiping"))


def _apply(target: StoredTarget, row: TenantRow) -> None:
    """Apply the row to its target. A target that is not running gets it when it starts."""
    try:
        converge_one(target, row)
    except TargetError:
        if target.daemon.pid:
            raise
        if row.state == "deleting":
            _store(target.context, row, state="wiping")


def _start_deleting(target: StoredTarget, row: TenantRow) -> None:
    _store(target.context, row, state="deleting")
    try:
        _apply(target, row)
    except TargetError as error:
        raise TargetError(f"the deletion is stored, but not yet in force: {error}") from error


def _check_retry(row: TenantRow, new: NewTenant, key: str | None) -> None:
    if row.state == "deleting":
        raise ConflictError(f"the tenant {row.name} is still being deleted", "name")
    is_retry = row.state == "creating" or (key and row.request_key == text_digest(key))
    if not is_retry or not is_same_request(row.request, new):
        raise ConflictError(f"a tenant named {row.name} already exists", "name")


def _keys_of(row: TenantRow) -> list[HostKey]:
    tenant = desired(row)
    return [keys for host in tenant.hosts if (keys := tenant.keys_of(host.hostnqn)).present()]


def _showing_keys(view: Tenant, row: TenantRow) -> Tenant:
    """Add the hosts' keys. Only the request that completes the creation is shown them."""
    return view.model_copy(update={"new_keys": _keys_of(row)})


def _finish_creating(context: Context, row: TenantRow) -> Tenant:
    """Finish what an earlier request began. A failure keeps the tenant, which may be in use."""
    with context.lock_target(row.target_name, shared=True):
        row = queries.require(context, row.name)
        if row.state != "creating":
            return views(context, [row])[0]
        try:
            converge_one(StoredTarget.named(context, row.target_name), row)
        except TargetError as error:
            raise TargetError(f"{row.name} is stored, but not yet served: {error}") from error
        return _showing_keys(views(context, [row])[0], row)


def _claim(
    context: Context,
    uuid: UUID,
    new: NewTenant,
    key: str | None,
    held: ExitStack,
    refusals: _Refusals,
) -> tuple[StoredTarget, TenantRow]:
    """Store the tenant, with its name and its space. Its target's lock is left in `held`."""
    settings, snapshot = changes.initial(context, new), clones.source_of(context, new)
    request, new = stored_request(new), clones.shaped(new, snapshot)
    try:
        target, device = clones.place(context, new, snapshot, refusals)
    except (InputError, TargetError):
        if refusals:
            raise next(iter(refusals.values())) from None
        raise
    held.enter_context(context.lock_target(target.name, shared=True))
    if new.p99_target:
        check_p99_target(target, device, new.p99_target)
    if changes.needs_keys(new, target.row.node.address):
        settings = settings.model_copy(update={"auth": "dhchap"})
    keyed = with_keys(settings, {})
    row = TenantRow(
        uuid=uuid,
        name=new.name,
        first_name=new.name,
        filling=snapshot and uuid4(),
        filled_from=snapshot and snapshot.uuid,
        shut_out=[],
        state="creating",
        problem=None,
        target_name=target.name,
        device_name=device.name,
        size=new.size,
        block_size=new.block_size,
        revision=next_revision(),
        request=request,
        request_key=key and text_digest(key),
        auto_window=WindowPicker(target).window(settings, joining=True),
        keys=keyed.keys,
        **keyed.settings.columns(),
    )
    with context.database.transaction() as session:
        session.add(row)
    return target, row


def _create(
    context: Context, new: NewTenant, key: str | None, refusals: _Refusals, copy_lock: ExitStack
) -> Tenant:
    """If a snapshot is to fill its volume, its copy lock is left in `copy_lock`."""
    with ExitStack() as held:
        with context.lock_cluster():
            if not (earlier := queries.find(context, new.name)):
                uuid = uuid4()
                if new.source:
                    copy_lock.enter_context(context.lock_copying(uuid))
                target, row = _claim(context, uuid, new, key, held, refusals)
        if earlier:
            _check_retry(earlier, new, key)
            return _finish_creating(context, earlier)
        try:
            converge_one(target, row)
        except TargetError as error:
            with suppress(TargetError):
                _start_deleting(target, row)
                held.close()
                wipe(target, row)
            device = f"{row.target_name}/{row.device_name}"
            if not (refusal := placement.refusal(error, device)):
                raise TargetError(f"{new.name} was not created: {error}") from error
            if queries.find(context, new.name):
                raise refusal from error
            refusals[device] = refusal
            return _create(context, new, key, refusals, copy_lock)
        return _showing_keys(view(row, target, is_served=target.is_served()), row)


def _check_change(
    target: StoredTarget, row: TenantRow, new: TenantSettings, change: TenantChange
) -> None:
    old, size = TenantSettings.of(row), change.size or row.size
    if target.context.only_tenant:
        changes.refuse_gains(old, new, grows=size > row.size, renews=bool(change.renew_keys))
    if size != row.size:
        placement.check_growth(target, row, size)
    if new.p99_target and changes.tightens_p99(old, new):
        (device,) = (each for each in target.row.devices if each.name == row.device_name)
        check_p99_target(target, device, new.p99_target, row.subnqn)
    has_other_keys = (new.key_ids, new.tls_key_ids) != (old.key_ids, old.tls_key_ids)
    if has_other_keys and target.is_served() and (problem := why_no_keys(target)):
        raise ConflictError(problem, "auth")
    added = [host.hostnqn for host in new.hosts if host not in old.hosts]
    if added and target.is_served() and (problem := why_not_hosts(target, added)):
        raise ConflictError(problem, "add_hosts")


def _update(context: Context, name: str, change: TenantChange, held: ExitStack) -> dict[str, Any]:
    """Store and apply the change. Returns the fields of Tenant that only this answer has."""
    if change.size:
        forget_wiped(context)
    with ExitStack() as claiming:
        if change.size or change.p99_target:
            claiming.enter_context(context.lock_cluster())
        target_name = queries.require(context, name).target_name
        held.enter_context(context.lock_target(target_name, shared=True))
        row = queries.require(context, name)
        target = StoredTarget.named(context, row.target_name)
        if row.state == "deleting":
            raise ConflictError(f"the tenant {name} is being deleted")
        old, old_size = TenantSettings.of(row), row.size
        before = {"size": row.size, "auto_window": row.auto_window, "keys": row.keys}
        keyed = changes.keyed_change(context, row, change, target.row.node.address)
        new, size = keyed.settings, change.size or row.size
        _check_change(target, row, new, change)
        state = "creating" if row.state == "creating" else "updating"
        revision = row.revision if new == old else next_revision(row.revision)
        window = WindowPicker(target, name).window(new, joining=True)
        shut_out = sorted({*row.shut_out, *changes.shut_out(old, new)})
        derived = {"state": state, "revision": revision, "auto_window": window}
        derived |= {"shut_out": shut_out}
        _store(context, row, size=size, keys=keyed.keys, **derived, **new.columns())
    cut_off = stats.cut_off_by(target, row.subnqn, old, new)
    try:
        _apply(target, row)
    except TargetError as error:
        if not placement.is_full(error):
            unseen = f". To see its new keys: nvmeopf tenant keys {name}" * bool(keyed.new)
            problem = f"the change is stored, but not yet in force: {error}{unseen}"
            raise TargetError(problem) from error
        _store(context, row, state=state, **before, **old.columns())
        _apply(target, row)
        raise NoSpaceError(error.reason, "size" if size > old_size else None) from error
    return {"new_keys": keyed.new, "disconnected": cut_off}


def _delete(context: Context, row: TenantRow) -> tuple[TenantRow, list[Connection] | None]:
    """Returns the row as it is now, and the hosts that were cut off."""
    own = queries.visible(context).filter_by(uuid=row.uuid)
    row = next(iter(context.database.read(own)), row)
    with context.lock_target(row.target_name, shared=True):
        target = StoredTarget.named(context, row.target_name)
        cut_off = stats.if_known(target, row.subnqn)
        if found := context.database.read(own):
            _start_deleting(target, row := found[0])
    return row, cut_off


@dataclass(frozen=True)
class TenantsService:
    _context: Context

    def create(self, new: NewTenant, idempotency_key: str | None = None) -> Tenant:
        """Repeating the request with the same `idempotency_key` returns the same tenant."""
        with audited(self._context, "tenant.create", new.name, new):
            self._context.require_admin()
            forget_wiped(self._context)
            with ExitStack() as copy_lock:
                with self._context.lock_tenant(new.name):
                    tenant = _create(self._context, new, idempotency_key, {}, copy_lock)
                if new.source:
                    tenant = clones.fill_new(self._context, tenant)
            refresh_windows(self._context, tenant.target)
            return tenant

    def get(self, name: str) -> Tenant:
        return views(self._context, [queries.require(self._context, name)])[0]

    def keys(self, name: str) -> Page[HostKey]:
        """The keys of each host that has any, all on one page. The audit log notes who asked."""
        with audited(self._context, "tenant.keys", name):
            row = queries.require(self._context, name)
            self._context.require_keys()
            return Page(items=_keys_of(row), next=None)

    def connections(self, name: str) -> Page[Connection]:
        """The hosts that are connected now, all on one page."""
        row = queries.require(self._context, name)
        target = StoredTarget.named(self._context, row.target_name)
        return Page(items=stats.connected(target, row.subnqn), next=None)

    def page(
        self,
        after: str | None = None,
        limit: int = DEFAULT_PAGE,
        *,
        target: str | None = None,
        only: TenantFilter | None = None,
    ) -> Page[Tenant]:
        check_page(after, limit)
        only = only or TenantFilter()
        query = queries.visible(self._context, only.target if target is None else target)
        query = query.where(TenantRow.name > (after or ""), *queries.matching(self._context, only))
        rows = self._context.database.read(query.order_by(TenantRow.name).limit(limit + 1))
        return page_of(views(self._context, rows), limit, lambda tenant: tenant.name)

    def rename(self, name: str, new: Rename) -> Tenant:
        """Its hosts see nothing, since its NQN keeps the name that it was made with."""
        context = self._context
        with audited(context, "tenant.rename", name, new), ExitStack() as held:
            for each in sorted({name, new.name}):
                held.enter_context(context.lock_tenant(each))
            target_name = queries.require(context, name).target_name
            context.require_admin()
            if new.name != name and queries.find(context, new.name):
                raise ConflictError(f"a tenant named {new.name} already exists", "name")
            held.enter_context(context.lock_target(target_name, shared=True))
            row = queries.require(context, name)
            if row.state in ("creating", "deleting") or context.is_copying(row.uuid):
                raise ConflictError(f"{name} is being created, copied or deleted")
            revision = next_revision(row.revision)
            _store(context, row, name=new.name, state="updating", revision=revision)
            _apply(StoredTarget.named(context, target_name), row)
        return self.get(new.name)

    def update(self, name: str, change: TenantChange) -> Tenant:
        context = self._context
        with audited(context, "tenant.update", name, change), context.lock_tenant(name):
            context.refuse_viewer()
            with ExitStack() as held:
                outcome = _update(context, name, change, held)
            refresh_windows(context, queries.require(context, name).target_name)
            return self.get(name).model_copy(update=outcome)

    def would_disconnect(self, name: str, change: TenantChange) -> Disconnection:
        """The hosts that `change` would cut off if it were made now. Nothing changes."""
        context = self._context
        context.refuse_viewer()
        row = queries.require(context, name)
        target = StoredTarget.named(context, row.target_name)
        old = TenantSettings.of(row)
        new = changes.keyed_change(context, row, change, target.row.node.address).settings
        return Disconnection(disconnected=stats.cut_off_by(target, row.subnqn, old, new))

    def delete(self, name: str, *, with_snapshots: bool = False) -> Disconnection:
        """Cut its connections, revoke its tokens and destroy its data."""
        context = self._context
        with audited(context, "tenant.delete", name):
            row = queries.require(context, name)
            context.require_admin()
            with (
                copying.deleting(context, row, with_snapshots=with_snapshots),
                context.lock_tenant(name),
            ):
                row, cut_off = _delete(context, row)
            target = StoredTarget.named(context, row.target_name)
            refresh_windows(context, row.target_name)
            wipe(target, row)
        return Disconnection(disconnected=cut_off)
