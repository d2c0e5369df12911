"""Who asked for which change, and how it ended."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic import BaseModel, ValidationError
from sqlalchemy import ColumnElement, delete, select, update

from nvmeopf.errors import InputError, StoreError
from nvmeopf.schema.access import AuditEntry, AuditFilter
from nvmeopf.schema.base import DEFAULT_PAGE, Page, model_of
from nvmeopf.schema.fields import is_name
from nvmeopf.store.context import Context
from nvmeopf.store.queries import check_page, page_of
from nvmeopf.store.tables import AuditRow, now
from nvmeopf.validation import quote

_PRUNE_SECONDS = 3600


def stored_request(request: BaseModel) -> dict[str, Any]:
    """A request as the store keeps it: JSON with only the keys that the caller gave."""
    return request.model_dump(mode="json", exclude_unset=True)


def is_same_request(stored: dict[str, Any] | None, request: BaseModel) -> bool:
    """The stored one is parsed again, so a key that was added since has its default in both."""
    with suppress(ValidationError):
        return type(request).model_validate(stored) == request
    return False


def _finish(context: Context, entry: AuditRow, outcome: str, error: str | None = None) -> None:
    """If the store fails here, the entry stays unfinished and the operation's result stands."""
    ending = update(AuditRow).where(AuditRow.id == entry.id).values(outcome=outcome, error=error)
    with suppress(StoreError):
        context.database.write(ending, sync=False)


@contextmanager
def audited(
    context: Context, action: str, subject: str = "", request: BaseModel | None = None
) -> Iterator[None]:
    """The entry is stored before the block runs, so a crash cannot hide a change."""
    is_plain = not subject or all(is_name(part) for part in subject.split("/", 1))
    entry = AuditRow(
        actor=context.actor,
        source=context.source,
        action=action,
        subject=subject if is_plain else quote(subject),
        request=stored_request(request) if request else {},
        outcome="unfinished",
    )
    # The change's own commit syncs it. On a busy disk each sync takes tens of milliseconds.
    with context.database.transaction(sync=False) as session:
        session.add(entry)
    try:
        yield
    except Exception as error:
        outcome = "refused" if isinstance(error, InputError) else "failed"
        _finish(context, entry, outcome, str(error))
        raise
    _finish(context, entry, "ok")


def _prune(context: Context, retention: timedelta) -> None:
    is_old = AuditRow.time < now() - retention
    if context.database.read(select(AuditRow.id).where(is_old).limit(1)):
        with audited(context, "audit.prune"):
            context.database.write(delete(AuditRow).where(is_old))


def keep_pruning(context: Context, stop: threading.Event, retention: timedelta) -> None:
    """Delete the entries that are older than `retention`, now and then hourly, until `stop`."""
    while True:
        with suppress(StoreError):
            _prune(context, retention)
        if stop.wait(_PRUNE_SECONDS):
            return


def _conditions(only: AuditFilter) -> Iterator[ColumnElement[bool]]:
    for key in ("actor", "source", "subject", "outcome"):
        if (value := getattr(only, key)) is not None:
            yield getattr(AuditRow, key) == value
    if only.action is not None:
        in_group = AuditRow.action.startswith(f"{only.action}.", autoescape=True)
        yield (AuditRow.action == only.action) | in_group
    if only.since:
        yield AuditRow.time >= only.since
    if only.until:
        yield AuditRow.time < only.until


@dataclass(frozen=True)
class AuditService:
    _context: Context

    def page(
        self, after: str | None = None, limit: int = DEFAULT_PAGE, only: AuditFilter | None = None
    ) -> Page[AuditEntry]:
        """Newest first."""
        self._context.require_admin()
        check_page(after, limit)
        query = select(AuditRow).order_by(AuditRow.id.desc()).limit(limit + 1)
        query = query.where(*_conditions(only or AuditFilter()))
        if after:
            if not after.isdecimal() or len(after) > 18:
                raise InputError("must be the `next` of an earlier page", "after")
            query = query.where(AuditRow.id < int(after))
        entries = [model_of(AuditEntry, row) for row in self._context.database.read(query)]
        return page_of(entries, limit, lambda entry: str(entry.id))
