"""Starts a home's submitted runs, first in, first out.

The queue is the rows of the store's runs table that have not ended. No process owns it: whoever
changes it starts the next worker, and so does each worker as it ends.
"""

import fcntl
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy import func, select

from nvmeopf.errors import InputError, NotFoundError, NvmeopfError, StoreError
from nvmeopf.results.folder import ResultFolder
from nvmeopf.schema.fields import is_name
from nvmeopf.store.audit import audited
from nvmeopf.store.context import Context
from nvmeopf.store.tables import ENDED, RunRow, now
from nvmeopf.system.detached import Detached
from nvmeopf.system.locks import is_locked, set_lock
from nvmeopf.validation import quote

MAX_RESTARTS = 3
_POLL_SECONDS, _RETRY_SECONDS = 1, 30
_WORKER = [sys.executable, "-m", "nvmeopf.runs.worker"]
_log = logging.getLogger("nvmeopf")


@dataclass(frozen=True)
class RunFolder:
    """The files of one run: its experiment, its worker's pid and log, and its results."""

    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def log(self) -> Path:
        return self.path / "worker.log"

    @property
    def worker(self) -> Detached:
        return Detached(self.path)

    @property
    def results(self) -> ResultFolder:
        return ResultFolder(self.path / "results")

    def experiment(self, run: RunRow) -> Path:
        return self.path / f"{run.name}.yaml"

    def completed_at(self) -> datetime | None:
        """When the last measurement ended, if none is missing or invalid."""
        with suppress(InputError):
            found = self.results.read()
            if not found.missing and not any(each.invalid_reason for each in found.measurements):
                return max(each.finished or now() for each in found.measurements)
        return None


class RunQueue:
    """Read and change runs only within `locked`."""

    def __init__(self, context: Context) -> None:
        self._context, self._database = context, context.database
        self._path, self._watchers = context.home / "runs", context.home / "watchers"

    @contextmanager
    def locked(self, *, shared: bool = False) -> Iterator[None]:
        try:
            with self._context.lock_queue(shared=shared):
                yield
        except OSError as error:
            where = error.filename or self._path
            raise StoreError(f"cannot keep runs in {where}: {error.strerror}") from error

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Tells every process that a server will restart runs whose workers die."""
        with self._watchers.open("a+b") as file:
            set_lock(file.fileno(), fcntl.F_RDLCK)
            yield

    def is_watched(self) -> bool:
        with suppress(FileNotFoundError), self._watchers.open("rb") as file:
            return is_locked(file.fileno())
        return False

    def folder(self, run_id: str) -> RunFolder:
        return RunFolder(self._path / run_id)

    def find(self, run_id: str) -> RunRow:
        with self._database.transaction() as session:
            if is_name(run_id) and (run := session.get(RunRow, run_id)):
                return run
        raise NotFoundError(f"there is no run {quote(run_id)}")

    def save(self, run: RunRow) -> None:
        with self._database.transaction() as session:
            session.merge(run)

    def append(self, run: RunRow) -> None:
        """Put a new run, or one that has ended, at the end of the queue."""
        with self._database.transaction() as session:
            run.position = (session.scalar(select(func.max(RunRow.position))) or 0) + 1
            run.state, run.deaths, run.error, run.ended = "queued", 0, None, None
            session.merge(run)

    def current(self, run: RunRow) -> RunRow:
        """If its worker has died, give `run` the state that follows. The store is not changed."""
        folder = self.folder(run.id)
        if not run.needs_worker or folder.worker.pid:
            return run
        # It may have measured everything, and then found no store to say so in.
        if last := folder.completed_at():
            run.end("done")
            run.done, run.ended = run.total, last
            return run
        if run.cancelling:
            run.end("cancelled")
            return run
        run.deaths += 1
        if run.deaths > MAX_RESTARTS:
            error = f"interrupted {run.deaths} times: its worker keeps dying. See {folder.log}"
        elif self.is_watched():
            run.state, run.note = "queued", "Its worker died, and it will resume"
            return run
        else:
            error = "interrupted: its worker died while no server was running. Resume it"
        run.end("failed", error)
        # Nobody saw when it died.
        run.ended = None
        return run

    def stalled(self) -> RunRow | None:
        """The first run of the queue, if it has no worker."""
        query = select(RunRow).where(RunRow.state.not_in(ENDED)).order_by(RunRow.position).limit(1)
        with self._database.transaction() as session:
            first = session.scalar(query)
        return None if first and first.needs_worker and self.folder(first.id).worker.pid else first

    def _launch(self, run: RunRow) -> None:
        folder = self.folder(run.id)
        # If someone removed it, the worker fails the run and the queue goes on.
        folder.path.mkdir(parents=True, exist_ok=True)
        # The report of an earlier attempt would not show what this one measures.
        folder.results.report.unlink(missing_ok=True)
        run.state, run.note = "launched", None
        self.save(run)
        env = {key: value for key, value in os.environ.items() if key != "NVMEOPF_TOKEN"}
        command = [*_WORKER, str(self._context.home), run.id]
        folder.worker.launch(command, env | self._database.environment, folder.log)

    def advance(self) -> None:
        """Give the first run a worker, unless it has one."""
        while run := self.stalled():
            if not self.current(run).has_ended:
                self._launch(run)
                return
            self.save(run)


def watch_runs(context: Context, stop: threading.Event) -> None:
    """Restart the runs whose workers die, until `stop` is set."""
    queue, pause = RunQueue(context), _POLL_SECONDS
    with queue.watched():
        while not stop.wait(pause):
            try:
                with queue.locked(shared=True):
                    run = queue.stalled()
                if run:
                    _log.warning("The run %s has no worker", run.id)
                    with audited(context, "run.restart", run.id), queue.locked():
                        queue.advance()
                pause = _POLL_SECONDS
            except NvmeopfError as error:
                _log.error("Cannot start the next run: %s", error)
                pause = _RETRY_SECONDS
