"""Pages by key, so that none skips or repeats an item when others come and go."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from nvmeopf.errors import InputError
from nvmeopf.schema.base import MAX_PAGE, Page
from nvmeopf.schema.fields import is_name

_Item = TypeVar("_Item")


def check_page(after: str | None, limit: int) -> None:
    if not 1 <= limit <= MAX_PAGE:
        raise InputError(f"must be from 1 to {MAX_PAGE}, not {limit}", "limit")
    if after and not all(is_name(part) for part in after.split("/")):
        raise InputError("must be the `next` of an earlier page", "after")


def page_of(items: Sequence[_Item], limit: int, key: Callable[[_Item], str]) -> Page[_Item]:
    """`items` has more than `limit` if there is another page."""
    more = len(items) > limit
    return Page(items=list(items[:limit]), next=key(items[limit - 1]) if more else None)


def page_from_all(
    items: Sequence[_Item], after: str | None, limit: int, key: Callable[[_Item], str]
) -> Page[_Item]:
    check_page(after, limit)
    return page_of(sorted((i for i in items if key(i) > (after or "")), key=key), limit, key)
