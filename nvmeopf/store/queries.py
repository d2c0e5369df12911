"""Finds what is stored, as far as the caller may see it, and cuts lists into pages."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar
from uuid import UUID

from sqlalchemy import ColumnElement, Select, Text, bindparam, cast, select, update
from sqlalchemy.orm import Session

from nvmeopf.errors import ConflictError, InputError, NotFoundError
from nvmeopf.schema.base import MAX_PAGE, Page
from nvmeopf.schema.fields import is_name, tenant_name
from nvmeopf.schema.tenants import TenantFilter
from nvmeopf.store.context import Context
from nvmeopf.store.tables import CopyRow, DeviceRow, TargetRow, TenantRow
from nvmeopf.validation import quote


def check_target_filter(context: Context, target: str) -> None:
    """Refuse an unknown target, which must not look like one with nothing on it."""
    query = select(TargetRow.name).order_by(TargetRow.name)
    if context.only_tenant:
        own = select(TenantRow.target_name).where(TenantRow.uuid == context.only_tenant)
        query = query.where(TargetRow.name.in_(own))
    names = context.database.read(query)
    if target not in names:
        known = ", ".join(names) or "none"
        raise InputError(f"there is no target {quote(target)} (there are: {known})", "target")


def visible(context: Context, target: str | None = None) -> Select[TenantRow]:
    """The tenants that the caller may see, on `target` or on any."""
    query = select(TenantRow).where(TenantRow.state != "wiping")
    if target is not None:
        check_target_filter(context, target)
        query = query.where(TenantRow.target_name == target)
    return query.where(TenantRow.uuid == context.only_tenant) if context.only_tenant else query


def matching(context: Context, only: TenantFilter) -> Iterator[ColumnElement[bool]]:
    """The conditions for all but its `target`."""
    if only.device:
        target, _, device = only.device.rpartition("/")
        known = select(DeviceRow.target_name).filter_by(name=device)
        targets = [each for each in context.database.read(known) if target in ("", each)]
        if not targets and not context.only_tenant:
            raise InputError(f"there is no device {only.device}", "device")
        yield (TenantRow.device_name == device) & TenantRow.target_name.in_(targets)
    if only.tenant_class:
        yield TenantRow.tenant_class == only.tenant_class
    for key, has_value, value in (each.partition("=") for each in only.label):
        stored = TenantRow.labels[key].as_string()
        yield stored == value if has_value else stored.is_not(None)


def find(context: Context, name: str) -> TenantRow | None:
    if not is_name(name):
        return None
    with context.database.transaction() as session:
        return session.scalar(visible(context).where(TenantRow.name == name))


def require(context: Context, name: str) -> TenantRow:
    if row := find(context, name):
        return row
    raise NotFoundError(f"there is no tenant {quote(name)}")


def copies_of(context: Context, tenant: UUID) -> list[CopyRow]:
    return context.database.read(select(CopyRow).where(CopyRow.tenant_uuid == tenant))


def going_on(context: Context, tenant: UUID) -> list[CopyRow]:
    """The tenant's copies that need no command. A move between targets ends with its own."""
    return [
        row
        for row in copies_of(context, tenant)
        if row.state == "creating"
        or (row.state == "incoming" and has_volume(context, row.target_name, row.volume))
    ]


def snapshots_of(context: Context, tenant: TenantRow) -> dict[str, CopyRow]:
    rows = copies_of(context, tenant.uuid)
    return {row.name: row for row in rows if row.name and row.state != "wiping"}


def require_snapshot(
    context: Context, tenant: TenantRow, name: str, *, is_ready: bool = True
) -> CopyRow:
    if not (row := snapshots_of(context, tenant).get(name)):
        raise NotFoundError(f"{tenant.name} has no snapshot {quote(name)}")
    if is_ready and row.state != "ready":
        raise ConflictError(f"the snapshot {name} of {tenant.name} is not yet ready")
    return row


def has_volume(context: Context, target: str, volume: str, device: str | None = None) -> bool:
    """Whether the store has a tenant or a snapshot there whose volume has that name."""
    tenants = select(TenantRow).filter_by(target_name=target, first_name=tenant_name(volume))
    snapshots = select(CopyRow).filter_by(target_name=target, volume=volume, state="ready")
    rows: list[TenantRow | CopyRow] = [
        *context.database.read(tenants.where(TenantRow.state.not_in(LEAVING))),
        *context.database.read(snapshots),
    ]
    return any(row.volume == volume and device in (None, row.device_name) for row in rows)


def host_ids(context: Context, hostnqns: Iterable[str]) -> dict[str, UUID]:
    """The IDs that these hosts have at any tenant. Linux refuses one host NQN with two."""
    found: dict[str, UUID] = {}
    for nqn in hostnqns:
        has_it = cast(TenantRow.hosts, Text).contains(json.dumps(nqn), autoescape=True)
        lists = context.database.read(select(TenantRow.hosts).where(has_it))
        found |= {host["hostnqn"]: UUID(host["hostid"]) for hosts in lists for host in hosts}
    return found


LEAVING = ("deleting", "wiping")
# The states of a copy that has not ended.
UNFINISHED = ("creating", "incoming")

_TENANTS = TenantRow.metadata.tables[TenantRow.__tablename__]
_UPDATE = update(_TENANTS).where(_TENANTS.c.uuid == bindparam("which"))


def save(session: Session, row: TenantRow, values: dict[str, Any]) -> None:
    """In the store and in `row`. A wiped tenant's row may be gone from the store at any time."""
    session.execute(_UPDATE, {"which": row.uuid, **values})
    for key, value in values.items():
        setattr(row, key, value)


_Item = TypeVar("_Item")


def check_page(after: str | None, limit: int) -> None:
    if not 1 <= limit <= MAX_PAGE:
        raise InputError(f"must be from 1 to {MAX_PAGE}, not {limit}", "limit")
    if after and not all(is_name(part) for part in after.split("/")):
        raise InputError("must be the `next` of an earlier page", "after")


# Pages go by key, so that none skips or repeats an item when others come and go.
def page_of(items: Sequence[_Item], limit: int, key: Callable[[_Item], str]) -> Page[_Item]:
    """`items` has more than `limit` if there is another page."""
    more = len(items) > limit
    return Page(items=list(items[:limit]), next=key(items[limit - 1]) if more else None)


def page_from_all(
    items: Sequence[_Item], after: str | None, limit: int, key: Callable[[_Item], str]
) -> Page[_Item]:
    check_page(after, limit)
    return page_of(sorted((i for i in items if key(i) > (after or "")), key=key), limit, key)
