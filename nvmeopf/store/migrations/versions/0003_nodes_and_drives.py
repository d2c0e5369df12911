"""Nodes over SSH, drives, scratch devices, and each device's core."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("nodes", sa.Column("ssh", sa.Text))
    op.add_column("nodes", sa.Column("initiator", sa.Boolean))
    op.add_column("targets", sa.Column("restored_instance", sa.Text))
    op.add_column("devices", sa.Column("pci", sa.Text))
    op.add_column("devices", sa.Column("core", sa.BigInteger))
    for table, name in (("nodes", "api"), ("devices", "scratch"), ("devices", "pending")):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
