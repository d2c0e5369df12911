"""Who asked for which change, and how it ended."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from sqlalchemy import select, update

from nvmeopf.errors import InputError, StoreError
from nvmeopf.schema.access import AuditEntry
from nvmeopf.schema.base import DEFAULT_PAGE, Page, model_of
from nvmeopf.schema.fields import is_name
from nvmeopf.store.context import Context
from nvmeopf.store.queries import check_page, page_of
from nvmeopf.store.tables import AuditRow
from nvmeopf.validation import quote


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


@dataclass(frozen=True)
class AuditService:
    _context: Context

    def page(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[AuditEntry]:
        """Newest first."""
        self._context.require_admin()
        check_page(after, limit)
        query = select(AuditRow).order_by(AuditRow.id.desc()).limit(limit + 1)
        if after:
            if not after.isdecimal() or len(after) > 18:
                raise InputError("must be the `next` of an earlier page", "after")
            query = query.where(AuditRow.id < int(after))
        entries = [model_of(AuditEntry, row) for row in self._context.database.read(query)]
        return page_of(entries, limit, lambda entry: str(entry.id))
