"""Tokens and the audit log."""

from datetime import datetime, timezone
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from nvmeopf.schema.base import Input, Output
from nvmeopf.schema.fields import Name, Period
from nvmeopf.units import parse_period

Role = Literal["admin", "viewer", "tenant"]
Outcome = Literal["ok", "refused", "failed", "unfinished"]


class NewToken(Input):
    name: Name
    role: Role
    tenant: Name | None = None
    """Whom a tenant token speaks for. Left out, the tenant with the token's name."""
    expires: Period | None = None
    """How long it lasts. Left out, until it is revoked."""
    sees_keys: StrictBool = True
    """Whether it may fetch its hosts' keys, as `tenant connect` does. A viewer never may."""


class Token(Output):
    name: str
    role: Role
    tenant: str | None
    created: datetime
    expires: datetime | None = None
    last_used: datetime | None = None
    """To within a minute."""
    sees_keys: bool = False


class IssuedToken(Token):
    token: str
    """Shown only this once: the store keeps its hash."""


class Exposure(Output):
    credential: str
    fix: str
    """The command that replaces it."""


class Revocation(Output):
    revoked: str
    exposed: list[Exposure] = Field(default=[])
    """What the token could have seen, and still works without it."""


def _time_or_age(value: Any) -> Any:
    if isinstance(value, str) and value[-1:].isalpha() and "-" not in value:
        return datetime.now(timezone.utc) - parse_period(value)
    if isinstance(value, str) and "-" not in value:
        raise ValueError("must be a time such as 2026-01-31T12:00, or an age such as 7d")
    return value


def _in_utc(time: datetime) -> datetime:
    if not 1970 <= time.year < 9999:
        raise ValueError("must be from 1970 on")
    return time.replace(tzinfo=time.tzinfo or timezone.utc).astimezone(timezone.utc)


_Time = Annotated[
    datetime, BeforeValidator(_time_or_age, json_schema_input_type=str), AfterValidator(_in_utc)
]
_Text = Annotated[str, Field(max_length=255, pattern=r"^[ -~]*$")]


class AuditFilter(Input):
    """An entry must match each key that is given."""

    actor: _Text | None = None
    source: _Text | None = None
    action: _Text | None = None
    """A whole action such as `tenant.update`, or its first word."""
    subject: _Text | None = None
    outcome: Outcome | None = None
    since: _Time | None = None
    """A time, which is in UTC unless it says otherwise, or an age such as `7d`."""
    until: _Time | None = None


class AuditEntry(Output):
    id: int
    time: datetime
    actor: str
    """`token:NAME`, `user:LOGIN` or `reconciler`."""
    source: str | None = None
    """The address that a request to the server came from."""
    action: str
    subject: str
    request: dict[str, Any]
    outcome: Outcome
    error: str | None
