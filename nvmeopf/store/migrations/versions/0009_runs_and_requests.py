"""Submitted runs, from runs/ID/job.json and runs/queue.json. Requests in place of their digests.

A job.json stays where it is, since a worker of release 0.1.0 may still be measuring and needs it.
The queue's file goes, so that such a worker starts no other when it ends.
"""

import json
import sqlite3
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from alembic import context, op
from pydantic import AfterValidator, BaseModel, Field

from nvmeopf.schema.fields import is_name
from nvmeopf.system.locks import named_lock

revision = "0009"
down_revision = "0008"

# The audit log got each request just before its tenant or run was stored. Those that lost a
# tenant's name to another were refused, and those that reused a run's key came later.
_TENANTS_REQUESTS = """
UPDATE tenants SET request = (
    SELECT request FROM audit
    WHERE action = 'tenant.create' AND subject = tenants.name
    AND outcome != 'refused' AND time <= tenants.created
    ORDER BY id DESC LIMIT 1
) WHERE request_digest IS NOT NULL
"""
_RUNS_REQUESTS = """
UPDATE runs SET request = (
    SELECT request FROM audit WHERE action = 'run.submit' AND subject = runs.id ORDER BY id LIMIT 1
)
"""

_Text = Annotated[str, AfterValidator(lambda text: text.replace("\0", "?"))]
_Count = Annotated[int, Field(ge=0, lt=2**62)]


class _Job(BaseModel, allow_inf_nan=False):
    """A job.json."""

    version: Literal[1]
    name: _Text
    scale: _Text | None = None
    cluster: bool = False
    state: Literal["queued", "launched", "running", "done", "failed", "cancelled"] = "queued"
    cancelling: bool = False
    deaths: _Count = 0
    done: _Count = 0
    total: _Count = 0
    estimated_seconds: float = 0
    note: _Text | None = None
    error: _Text | None = None
    submitted_by: _Text = ""
    submitted: datetime
    started: datetime | None = None
    ended: datetime | None = None
    request_key: _Text | None = None


def _read_job(file: Path) -> _Job:
    try:
        return _Job.model_validate_json(file.read_bytes())
    except (ValueError, OSError):
        changed = datetime.fromtimestamp(file.lstat().st_mtime, timezone.utc)
        name, error = file.parent.name, "its job.json was damaged, and could not be imported"
        return _Job(version=1, name=name, state="failed", error=error, submitted=changed)


def _read_order(file: Path, all_ids: list[str]) -> list[str]:
    if not file.exists():
        return []
    with suppress(ValueError, LookupError, TypeError, OSError):
        return [*json.loads(file.read_bytes())["ids"], *all_ids]
    return all_ids


def _old_runs(home: Path) -> list[dict[str, Any]]:
    folder = home / "runs"
    # Under this name it outlasts a crash before the commit, and no old worker finds it.
    order_file = folder / "queue.json.importing"
    # That release's processes hold this lock while they change the files.
    with named_lock(home / "locks", "runs"):
        if (folder / "queue.json").exists():
            (folder / "queue.json").replace(order_file)
        files = sorted(folder.glob("*/job.json"))
        jobs = {file.parent.name: _read_job(file) for file in files if is_name(file.parent.name)}
    context.config.attributes["imported"].append(order_file)
    order, rows = _read_order(order_file, list(jobs)), []
    for run_id, job in jobs.items():
        # With no queue, an earlier store has imported this file, and its state is out of date.
        if not order and job.state in ("queued", "launched", "running"):
            job.state, job.cancelling = "failed", False
            job.error = "interrupted: the store that had its state was lost. Resume it"
        position = order.index(run_id) if order else 0
        rows.append({"id": run_id, "position": position, **job.model_dump(exclude={"version"})})
    return rows


def upgrade() -> None:
    runs = op.create_table(
        "runs",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("scale", sa.Text),
        sa.Column("cluster", sa.Boolean, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("cancelling", sa.Boolean, nullable=False),
        sa.Column("deaths", sa.BigInteger, nullable=False),
        sa.Column("done", sa.BigInteger, nullable=False),
        sa.Column("total", sa.BigInteger, nullable=False),
        sa.Column("estimated_seconds", sa.Double, nullable=False),
        sa.Column("note", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("submitted_by", sa.Text, nullable=False),
        sa.Column("submitted", sa.DateTime(timezone=True), nullable=False),
        sa.Column("started", sa.DateTime(timezone=True)),
        sa.Column("ended", sa.DateTime(timezone=True)),
        sa.Column("request", sa.JSON),
        sa.Column("request_key", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
    )
    op.bulk_insert(runs, _old_runs(context.config.attributes["home"]))
    op.execute(_RUNS_REQUESTS)
    op.add_column("tenants", sa.Column("request", sa.JSON))
    op.execute(_TENANTS_REQUESTS)
    # SQLite before 3.35 cannot drop a column, and an unused one does no harm.
    if op.get_bind().dialect.name != "sqlite" or sqlite3.sqlite_version_info >= (3, 35):
        op.drop_column("tenants", "request_digest")
