"""Each node's installed SPDK, and tenants' authentication."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("nodes", sa.Column("spdk_prefix", sa.Text))
    op.add_column("tenants", sa.Column("auth", sa.Text, nullable=False, server_default="none"))
    for name in ("key_ids", "keys"):
        op.add_column("tenants", sa.Column(name, sa.JSON, nullable=False, server_default="{}"))
