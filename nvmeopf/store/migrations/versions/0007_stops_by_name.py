"""Which targets were stopped by name."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

# Until now only the audit log told such a stop from `down`.
_FROM_AUDIT = """
UPDATE targets SET stopped_by_name = NOT should_run AND EXISTS (
    SELECT 1 FROM audit AS stop
    WHERE stop.action = 'target.stop' AND stop.subject = targets.name AND stop.outcome = 'ok'
    AND NOT EXISTS (
        SELECT 1 FROM audit AS later
        WHERE later.id > stop.id AND later.outcome = 'ok' AND (
            later.action = 'cluster.up'
            OR (later.action IN ('target.start', 'target.add') AND later.subject = targets.name)
            OR (later.action = 'device.add'
                AND substr(later.subject, 1, length(targets.name) + 1) = targets.name || '/')
        )
    )
)
"""


def upgrade() -> None:
    column = sa.Column("stopped_by_name", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("targets", column)
    op.execute(_FROM_AUDIT)
