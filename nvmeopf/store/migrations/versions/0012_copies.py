"""Snapshots, moves and restores, and tenants that have labels or a new name."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    for column in (
        sa.Column("first_name", sa.Text, nullable=False, server_default=""),
        sa.Column("labels", sa.JSON, nullable=False, server_default="{}"),
        sa.Column("max_snapshots", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("filling", sa.Uuid),
        sa.Column("filled_from", sa.Uuid),
        sa.Column("shut_out", sa.JSON, nullable=False, server_default="[]"),
    ):
        op.add_column("tenants", column)
    op.execute("UPDATE tenants SET first_name = name")
    draining = sa.Column("draining", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("devices", draining)
    op.create_table(
        "copies",
        sa.Column("uuid", sa.Uuid, nullable=False),
        sa.Column("tenant_uuid", sa.Uuid, nullable=False, index=True),
        sa.Column("name", sa.Text),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("target_name", sa.Text, nullable=False),
        sa.Column("device_name", sa.Text, nullable=False),
        sa.Column("volume", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("block_size", sa.BigInteger, nullable=False),
        sa.Column("by_tenant", sa.Boolean, nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("uuid", name="pk_copies"),
        sa.ForeignKeyConstraint(
            ["target_name", "device_name"],
            ["devices.target_name", "devices.name"],
            name="fk_copies_target_name",
        ),
    )
