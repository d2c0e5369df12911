"""What a tenant says of its workload, and the window last picked for it."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("tenants", sa.Column("pattern", sa.Text))
    for name in ("io_size", "depth", "auto_window"):
        op.add_column("tenants", sa.Column(name, sa.BigInteger))
