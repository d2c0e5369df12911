"""Starts a home's submitted runs, first in, first out.

No process owns the queue. Whoever changes it moves it on, and so does each worker as it ends.
"""

import fcntl
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nvmeopf.errors import NotFoundError, NvmeopfError, StoreError
from nvmeopf.runs.folder import RunEntry, RunFolder, Stored, now, read_stored
from nvmeopf.schema.fields import is_name
from nvmeopf.store.audit import audited
from nvmeopf.store.context import Context
from nvmeopf.system.files import write_whole
from nvmeopf.system.locks import is_locked, named_lock, set_lock
from nvmeopf.validation import quote

MAX_RESTARTS = 3
_TICK_SECONDS, _LONG_SECONDS = 1, 30
_log = logging.getLogger("nvmeopf")

_WORKER = [sys.executable, "-m", "nvmeopf.runs.worker"]


class _Order(Stored):
    # Every run that has not ended, and perhaps some that have.
    ids: list[str]


class RunQueue:
    """What reads or writes records is for use within `locked`, except `stalled_at`."""

    def __init__(self, home: Path) -> None:
        self.home, self.path = home, home / "runs"
        self._order, self._watchers = self.path / "queue.json", home / "watchers"

    @contextmanager
    def locked(self, *, shared: bool = False) -> Iterator[None]:
        try:
            with named_lock(self.home / "locks", "runs", shared=shared):
                yield
        except OSError as error:
            where = error.filename or self.path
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

    def all(self) -> list[RunFolder]:
        return [RunFolder(record.parent) for record in self.path.glob("*/job.json")]

    def find(self, run_id: str) -> RunFolder:
        folder = RunFolder(self.path / run_id)
        if not is_name(run_id) or not folder.record.is_file():
            raise NotFoundError(f"there is no run {quote(run_id)}")
        return folder

    def _ids(self) -> list[str]:
        return read_stored(_Order, self._order).ids if self._order.exists() else []

    def _unended(self) -> Iterator[RunFolder]:
        for folder in (RunFolder(self.path / run_id) for run_id in self._ids()):
            if folder.record.is_file() and not folder.read_or_failure().has_ended:
                yield folder

    def unused(self) -> RunFolder:
        """IDs sort by time, and one that was deleted does not come back."""
        return RunFolder(self.path / f"{now():%Y%m%d-%H%M%S-%f}")

    def append(self, folder: RunFolder, job: RunEntry) -> None:
        ids = [each.id for each in self._unended() if each != folder]
        write_whole(self._order, _Order(ids=[*ids, folder.id]).model_dump_json())
        folder.write(job)

    def current(self, folder: RunFolder) -> RunEntry:
        """The stored record, or what it is about to become if its worker has died."""
        job = folder.read_or_failure()
        if not job.needs_worker or folder.worker.pid:
            return job
        if job.cancelling:
            return job.ending("cancelled")
        job = job.changed(deaths=job.deaths + 1)
        if job.deaths > MAX_RESTARTS:
            error = f"interrupted {job.deaths} times: its worker keeps dying. See {folder.log}"
        elif self.is_watched():
            return job.changed(state="queued", note="Its worker died, and it will resume")
        else:
            error = "interrupted: its worker died while no server was running. Resume it"
        return job.ending("failed", error).changed(ended=None)

    def _without_worker(self) -> RunFolder | None:
        first = next(self._unended(), None)
        return first if first and not (first.read().needs_worker and first.worker.pid) else None

    def is_stalled(self) -> bool:
        return self._without_worker() is not None

    def stalled_at(self) -> str | None:
        """The first run, if it has no worker."""
        with self.locked(shared=True):
            first = self._without_worker()
        return first.id if first else None

    def _launch(self, folder: RunFolder, job: RunEntry) -> None:
        # Outputs of an earlier attempt would not show what this one measures.
        folder.results.report.unlink(missing_ok=True)
        folder.write(job.changed(state="launched", note=None))
        env = {key: value for key, value in os.environ.items() if key != "NVMEOPF_TOKEN"}
        folder.worker.launch([*_WORKER, str(self.home), folder.id], env, folder.log)

    def advance(self) -> None:
        """Give the first run a worker, unless it has one."""
        while folder := self._without_worker():
            job = self.current(folder)
            if not job.has_ended:
                self._launch(folder, job)
                return
            folder.write(job)
        if self._ids() and not any(self._unended()):
            write_whole(self._order, _Order(ids=[]).model_dump_json())


def watch_runs(context: Context, stop: threading.Event) -> None:
    """Restart the runs whose workers die, until `stop` is set."""
    queue, pause = RunQueue(context.home), _TICK_SECONDS
    with queue.watched():
        while not stop.wait(pause):
            try:
                if run_id := queue.stalled_at():
                    _log.warning("The run %s has no worker", run_id)
                    with audited(context, "run.restart", run_id), queue.locked():
                        queue.advance()
                pause = _TICK_SECONDS
            except NvmeopfError as error:
                _log.error("Cannot move the queue of runs on: %s", error)
                pause = _LONG_SECONDS
