"""Modelled SSDs, each device's scheduler and calibration, and tenants' latency targets."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("devices", sa.Column("profile", sa.Text))
    op.add_column("devices", sa.Column("slowdown", sa.BigInteger))
    op.add_column("devices", sa.Column("scheduler", sa.Text))
    op.add_column("devices", sa.Column("calibration", sa.JSON))
    op.add_column("devices", sa.Column("calibrated", sa.DateTime(timezone=True)))
    op.add_column("tenants", sa.Column("p99_target", sa.Text))
