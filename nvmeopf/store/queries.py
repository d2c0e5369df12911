"""Finds what is stored, as far as the caller may see it, and cuts lists into pages."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar
from uuid import UUID

from sqlalchemy import Select, Text, bindparam, cast, select, update
from sqlalchemy.orm import Session

from nvmeopf.errors import InputError, NotFoundError
from nvmeopf.schema.base import MAX_PAGE, Page
from nvmeopf.schema.fields import is_name
from nvmeopf.store.context import Context
from nvmeopf.store.tables import TargetRow, TenantRow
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


def find(context: Context, name: str) -> TenantRow | None:
    if not is_name(name):
        return None
    with context.database.transaction() as session:
        return session.scalar(visible(context).where(TenantRow.name == name))


def require(context: Context, name: str) -> TenantRow:
    if row := find(context, name):
        return row
    raise NotFoundError(f"there is no tenant {quote(name)}")


def host_ids(context: Context, hostnqns: Iterable[str]) -> dict[str, UUID]:
    """The IDs that these hosts have at any tenant. Linux refuses one host NQN with two."""
    found: dict[str, UUID] = {}
    for nqn in hostnqns:
        has_it = cast(TenantRow.hosts, Text).contains(json.dumps(nqn), autoescape=True)
        lists = context.database.read(select(TenantRow.hosts).where(has_it))
        found |= {host["hostnqn"]: UUID(host["hostid"]) for hosts in lists for host in hosts}
    return found


LEAVING = ("deleting", "wiping")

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
