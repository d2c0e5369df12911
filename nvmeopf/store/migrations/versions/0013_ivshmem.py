"""The size of the ivshmem device of each tenant's guests."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("tenants", sa.Column("ivshmem", sa.BigInteger))
