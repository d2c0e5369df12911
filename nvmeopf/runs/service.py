"""Submitting experiments to run in the background, and fetching what they made."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from nvmeopf.errors import ConflictError, InputError, NotFoundError, RunError
from nvmeopf.results.records import Run
from nvmeopf.runs.checks import check
from nvmeopf.runs.folder import RunEntry, RunFolder, now
from nvmeopf.runs.queue import RunQueue
from nvmeopf.schema.base import DEFAULT_PAGE, Page
from nvmeopf.schema.runs import NewRun, RunFigure, RunProgress, SubmittedRun, is_figure_file
from nvmeopf.store.audit import audited
from nvmeopf.store.context import Context
from nvmeopf.store.paging import page_from_all
from nvmeopf.store.tables import text_digest
from nvmeopf.system.files import write_whole
from nvmeopf.validation import quote

_BEHIND = "Waiting for the runs before it"
_STALLED = "The queue has stopped, since a worker died. Resume any run, or start a server"


def _figure_files(folder: RunFolder) -> dict[str, Path]:
    files = sorted(folder.results.figures.glob("*"))
    return {file.name: file for file in files if is_figure_file(file.name)}


def _figures(folder: RunFolder) -> list[RunFigure]:
    files: dict[str, list[str]] = {}
    for file in _figure_files(folder).values():
        files.setdefault(file.stem, []).append(file.name)
    return [RunFigure(name=name, files=formats) for name, formats in files.items()]


def _note(queue: RunQueue, job: RunEntry) -> str | None:
    if job.state != "queued":
        return job.note if job.state == "launched" else None
    return _STALLED if not queue.is_watched() and queue.is_stalled() else job.note or _BEHIND


def _view(queue: RunQueue, folder: RunFolder) -> SubmittedRun:
    job = queue.current(folder)
    has_report = job.has_ended and folder.results.report.exists()
    derived = {
        "id": folder.id,
        "state": "queued" if job.state == "launched" else job.state,
        "progress": RunProgress(done=job.done, total=job.total),
        "note": _note(queue, job),
        "figures": [figure.name for figure in _figures(folder)] if has_report else [],
    }
    return SubmittedRun.model_validate(dict(job) | derived)


def _digest(new: NewRun) -> str:
    """The same as before there were clusters, for a request that is retried after an upgrade."""
    return text_digest(new.model_dump_json(exclude=None if new.cluster else {"cluster"}))


def _measured(folder: RunFolder) -> Run:
    if not (folder.results.path / "run.json").exists():
        raise ConflictError(f"the run {folder.id} has not begun to measure")
    try:
        return folder.results.read()
    except InputError as error:
        raise ConflictError(str(error)) from error


class RunsService:
    """Only for admins."""

    def __init__(self, context: Context) -> None:
        self._context, self._queue = context, RunQueue(context.home)

    def _find(self, run_id: str) -> tuple[RunFolder, RunEntry]:
        self._context.require_admin()
        with self._queue.locked(shared=True):
            folder = self._queue.find(run_id)
            return folder, self._queue.current(folder)

    @contextmanager
    def _changing(self, action: str, run_id: str) -> Iterator[None]:
        with audited(self._context, f"run.{action}", run_id):
            self._context.require_admin()
            with self._context.lock_run(run_id):
                yield

    def _made_with(self, key: str | None) -> RunFolder | None:
        if not key:
            return None
        with self._queue.locked(shared=True):
            keys = {each.read_or_failure().request_key: each for each in self._queue.all()}
        return keys.get(text_digest(key))

    def _store(self, folder: RunFolder, new: NewRun, key: str | None) -> None:
        checked = check(self._context, new)
        job = RunEntry(
            name=checked.name,
            scale=new.scale,
            cluster=new.cluster,
            total=checked.measurements,
            estimated_seconds=checked.seconds,
            submitted_by=self._context.actor,
            submitted=now(),
            request_digest=_digest(new),
            request_key=text_digest(key) if key else None,
        )
        with self._queue.locked():
            folder.path.mkdir(parents=True)
            write_whole(folder.experiment(job), checked.text)
            self._queue.append(folder, job)

    def submit(self, new: NewRun, idempotency_key: str | None = None) -> SubmittedRun:
        """Check the experiment whole, and queue it. It goes on when this process ends."""
        context, queue = self._context, self._queue
        with context.lock_run(f"key {idempotency_key}") if idempotency_key else nullcontext():
            earlier = self._made_with(idempotency_key)
            folder = earlier or queue.unused()
            with audited(context, "run.submit", folder.id, new):
                context.require_admin()
                if not earlier:
                    self._store(folder, new, idempotency_key)
                elif self._find(folder.id)[1].request_digest != _digest(new):
                    raise ConflictError(f"the run {folder.id} has this Idempotency-Key already")
                with queue.locked():
                    queue.advance()
                    return _view(queue, queue.find(folder.id))

    def get(self, run_id: str) -> SubmittedRun:
        self._context.require_admin()
        with self._queue.locked(shared=True):
            return _view(self._queue, self._queue.find(run_id))

    def page(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[SubmittedRun]:
        """Oldest first."""
        self._context.require_admin()
        with self._queue.locked(shared=True):
            ids = page_from_all([folder.id for folder in self._queue.all()], after, limit, str)
            runs = [_view(self._queue, self._queue.find(run_id)) for run_id in ids.items]
        return Page(items=runs, next=ids.next)

    def cancel(self, run_id: str) -> SubmittedRun:
        """Returns once its processes have ended. Finished measurements are kept."""
        queue = self._queue
        with self._changing("cancel", run_id):
            with queue.locked():
                job = (folder := queue.find(run_id)).read_or_failure()
                if job.state in ("done", "failed"):
                    raise ConflictError(f"the run {run_id} has ended already: it is {job.state}")
                if job.needs_worker:
                    folder.write(job.changed(cancelling=True))
                elif job.state == "queued":
                    folder.write(job.ending("cancelled"))
            if not folder.worker.end():
                raise RunError(f"the worker of {run_id} (pid {folder.worker.pid}) does not stop")
            with queue.locked():
                queue.advance()
                return _view(queue, folder)

    def resume(self, run_id: str) -> SubmittedRun:
        """Put a cancelled or failed run at the end of the queue, to measure what it lacks."""
        queue = self._queue
        with self._changing("resume", run_id):
            folder, job = self._find(run_id)
            if job.state in ("done", "running"):
                raise ConflictError(f"the run {run_id} is {job.state}")
            if job.has_ended:
                text = folder.experiment(folder.read()).read_text(encoding="utf-8")
                check(self._context, NewRun(experiment=text, scale=job.scale, cluster=job.cluster))
            with queue.locked():
                if job.has_ended and queue.current(folder).has_ended:
                    again = job.changed(state="queued", deaths=0, error=None, ended=None)
                    queue.append(folder, again)
                queue.advance()
                return _view(queue, folder)

    def delete(self, run_id: str) -> None:
        """Destroy the results of a run that has ended."""
        queue = self._queue
        with self._changing("delete", run_id):
            with queue.locked():
                if not queue.current(folder := queue.find(run_id)).has_ended:
                    raise ConflictError(f"the run {run_id} has not ended; cancel it first")
                folder.record.unlink()
                queue.advance()
            shutil.rmtree(folder.path)

    def results(self, run_id: str) -> str:
        """results.csv, with what is finished so far."""
        folder, _ = self._find(run_id)
        run = _measured(folder)
        from nvmeopf.results.table import to_csv

        return to_csv(run)

    @contextmanager
    def _reported(self, run_id: str) -> Iterator[RunFolder]:
        """A worker that was killed has left its report and figures to be written here."""
        self._context.require_admin()
        with self._context.lock_run(run_id):
            folder, job = self._find(run_id)
            if not job.has_ended:
                raise ConflictError(f"the run {run_id} has no report or figures until it ends")
            if not folder.results.report.exists():
                if not _measured(folder).measurements:
                    raise ConflictError(f"the run {run_id} has finished no measurement")
                from nvmeopf.analysis.report import write_report

                write_report(folder.results)
            yield folder

    def report(self, run_id: str) -> str:
        """report.html"""
        with self._reported(run_id) as folder:
            return folder.results.report.read_text(encoding="utf-8")

    def figures(self, run_id: str) -> Page[RunFigure]:
        """All of them, in one page."""
        with self._reported(run_id) as folder:
            return Page(items=_figures(folder), next=None)

    def figure(self, run_id: str, file: str) -> bytes:
        """`file` is a figure's name with .png, .pdf or .svg."""
        with self._reported(run_id) as folder:
            if not (found := _figure_files(folder).get(file)):
                raise NotFoundError(f"there is no figure {quote(file)}")
            return found.read_bytes()
