"""Tenants with TLS, tokens that expire, and where a request came from."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    off: dict[str, Any] = {"nullable": False, "server_default": sa.false()}
    op.add_column("tenants", sa.Column("tls", sa.Boolean, **off))
    op.add_column("tenants", sa.Column("tls_key_ids", sa.JSON, nullable=False, server_default="{}"))
    # A tenant token from before could not fetch its tenant's keys, and must not begin to.
    op.add_column("tokens", sa.Column("sees_keys", sa.Boolean, **off))
    op.execute("UPDATE tokens SET sees_keys = (role = 'admin')")
    op.add_column("tokens", sa.Column("expires", sa.DateTime(timezone=True)))
    op.add_column("tokens", sa.Column("last_used", sa.DateTime(timezone=True)))
    op.add_column("audit", sa.Column("source", sa.Text))
    op.create_index("ix_audit_time", "audit", ["time"])
