"""A volume's block size, and how a drive is zeroed and timed."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    block_size = sa.Column("block_size", sa.BigInteger, nullable=False, server_default="4096")
    op.add_column("tenants", block_size)
    op.add_column("devices", sa.Column("write_zeroes", sa.Boolean))
    op.add_column("devices", sa.Column("timeout_seconds", sa.BigInteger))
