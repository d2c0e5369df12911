"""Nodes, targets, devices, tenants, tokens and the audit log."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _cluster() -> None:
    op.create_table(
        "nodes",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("address", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_nodes"),
    )
    op.create_table(
        "targets",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("node_name", sa.Text, nullable=False),
        sa.Column("port", sa.BigInteger, nullable=False),
        sa.Column("cores", sa.JSON, nullable=False),
        sa.Column("should_run", sa.Boolean, nullable=False),
        sa.Column("restored_pid", sa.BigInteger),
        sa.Column("problem", sa.Text),
        sa.PrimaryKeyConstraint("name", name="pk_targets"),
        sa.ForeignKeyConstraint(["node_name"], ["nodes.name"], name="fk_targets_node_name"),
    )
    op.create_table(
        "devices",
        sa.Column("target_name", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("path", sa.Text),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("uuid", sa.Uuid, nullable=False),
        sa.Column("capacity", sa.BigInteger, nullable=False),
        sa.Column("extent_size", sa.BigInteger, nullable=False),
        sa.Column("unknown_volumes", sa.JSON, nullable=False),
        sa.Column("problem", sa.Text),
        sa.PrimaryKeyConstraint("target_name", "name", name="pk_devices"),
        sa.ForeignKeyConstraint(["target_name"], ["targets.name"], name="fk_devices_target_name"),
    )


def _tenants() -> None:
    op.create_table(
        "tenants",
        sa.Column("uuid", sa.Uuid, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("problem", sa.Text),
        sa.Column("target_name", sa.Text, nullable=False),
        sa.Column("device_name", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("tenant_class", sa.Text, nullable=False),
        sa.Column("weight", sa.BigInteger, nullable=False),
        sa.Column("window", sa.BigInteger),
        sa.Column("latency_budget", sa.BigInteger),
        sa.Column("max_iops", sa.BigInteger),
        sa.Column("max_bytes_per_s", sa.BigInteger),
        sa.Column("hosts", sa.JSON, nullable=False),
        sa.Column("allow", sa.JSON, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("request_digest", sa.Text),
        sa.Column("request_key", sa.Text),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("uuid", name="pk_tenants"),
        sa.ForeignKeyConstraint(
            ["target_name", "device_name"],
            ["devices.target_name", "devices.name"],
            name="fk_tenants_target_name",
        ),
    )
    named = sa.text("state != 'wiping'")
    op.create_index(
        "uq_tenants_name",
        "tenants",
        ["name"],
        unique=True,
        sqlite_where=named,
        postgresql_where=named,
    )


def _access() -> None:
    op.create_table(
        "tokens",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("tenant_uuid", sa.Uuid),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_tokens"),
        sa.UniqueConstraint("digest", name="uq_tokens_digest"),
        sa.ForeignKeyConstraint(
            ["tenant_uuid"], ["tenants.uuid"], name="fk_tokens_tenant_uuid", ondelete="CASCADE"
        ),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("request", sa.JSON, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_audit"),
    )


def upgrade() -> None:
    _cluster()
    _tenants()
    _access()
