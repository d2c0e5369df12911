"""All that is stored of one submitted run: its record, its experiment, its log and its results."""

import json
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from nvmeopf.errors import StoreError
from nvmeopf.results.folder import ResultFolder
from nvmeopf.spdk.daemon import Detached
from nvmeopf.system.files import write_whole

_VERSION = 1


class Stored(BaseModel):
    version: int = _VERSION


_Stored = TypeVar("_Stored", bound=Stored)


def read_stored(model: type[_Stored], path: Path) -> _Stored:
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] > _VERSION:
            raise StoreError(f"{path} was written by a later version of nvmeopf")
        return model.model_validate(stored)
    except (ValueError, LookupError, TypeError) as error:
        raise StoreError(f"{path} is damaged") from error


def now() -> datetime:
    return datetime.now(timezone.utc)


class RunEntry(Stored):
    name: str
    scale: str | None = None
    cluster: bool = False
    # A launched run has a worker, which builds or waits for the node's turn until it is running.
    state: Literal["queued", "launched", "running", "done", "failed", "cancelled"] = "queued"
    cancelling: bool = False
    # Workers that have died since it was submitted or resumed.
    deaths: int = 0
    done: int = 0
    total: int = 0
    estimated_seconds: float = 0
    note: str | None = None
    error: str | None = None
    submitted_by: str = ""
    submitted: datetime
    started: datetime | None = None
    ended: datetime | None = None
    request_digest: str | None = None
    request_key: str | None = None

    @property
    def needs_worker(self) -> bool:
        return self.state in ("launched", "running")

    @property
    def has_ended(self) -> bool:
        return self.state != "queued" and not self.needs_worker

    def changed(self, **changes: Any) -> "RunEntry":
        return self.model_copy(update=changes)

    def ending(self, state: str, error: str | None = None) -> "RunEntry":
        return self.changed(state=state, error=error, cancelling=False, note=None, ended=now())


@dataclass(frozen=True)
class RunFolder:
    """The run exists as long as its record does. Only the queue's lock holder writes that."""

    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def record(self) -> Path:
        return self.path / "job.json"

    @property
    def log(self) -> Path:
        return self.path / "worker.log"

    @property
    def worker(self) -> Detached:
        return Detached(self.path)

    @property
    def results(self) -> ResultFolder:
        return ResultFolder(self.path / "results")

    def experiment(self, job: RunEntry) -> Path:
        return self.path / f"{job.name}.yaml"

    def read(self) -> RunEntry:
        return read_stored(RunEntry, self.record)

    def read_or_failure(self) -> RunEntry:
        """One unreadable record must not hide the other runs, or hold them up."""
        try:
            return self.read()
        except StoreError as error:
            changed = datetime.fromtimestamp(self.record.stat().st_mtime, timezone.utc)
            return RunEntry(name=self.id, state="failed", error=str(error), submitted=changed)

    def write(self, job: RunEntry) -> None:
        write_whole(self.record, job.model_dump_json(indent=1))
