"""Tokens and the audit log."""

from datetime import datetime
from typing import Any, Literal

from nvmeopf.schema.base import Input, Output
from nvmeopf.schema.fields import Name

Role = Literal["admin", "tenant"]


class NewToken(Input):
    name: Name
    role: Role
    tenant: Name | None = None
    """Whom a tenant token speaks for. Left out, the tenant with the token's name."""


class Token(Output):
    name: str
    role: Role
    tenant: str | None
    created: datetime


class IssuedToken(Token):
    token: str
    """Shown only this once: the store keeps its hash."""


class AuditEntry(Output):
    id: int
    time: datetime
    actor: str
    """`token:NAME`, `user:LOGIN` or `reconciler`."""
    action: str
    subject: str
    request: dict[str, Any]
    outcome: Literal["ok", "refused", "failed", "unfinished"]
    error: str | None
