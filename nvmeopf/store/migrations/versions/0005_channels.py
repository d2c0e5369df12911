"""Each tenant's channel."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("tenants", sa.Column("channel", sa.Text, nullable=False, server_default="auto"))
