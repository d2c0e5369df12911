"""Submitting experiments to run in the background, and fetching what they made."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from sqlalchemy import delete, select

from nvmeopf.errors import ConflictError, InputError, NotFoundError, RunError
from nvmeopf.results.records import Run
from nvmeopf.runs.checks import check
from nvmeopf.runs.queue import RunFolder, RunQueue
from nvmeopf.schema.base import DEFAULT_PAGE, Page, model_of
from nvmeopf.schema.runs import NewRun, RunFigure, RunProgress, SubmittedRun, is_figure_file
from nvmeopf.store.audit import audited, is_same_request, stored_request
from nvmeopf.store.context import Context
from nvmeopf.store.queries import check_page, page_of
from nvmeopf.store.tables import RunRow, now, text_digest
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


def _note(queue: RunQueue, run: RunRow) -> str | None:
    if run.state != "queued":
        return run.note if run.state == "launched" else None
    return _STALLED if not queue.is_watched() and queue.stalled() else run.note or _BEHIND


def _view(queue: RunQueue, stored: RunRow) -> SubmittedRun:
    run, folder = queue.current(stored), queue.folder(stored.id)
    has_report = run.has_ended and folder.results.report.exists()
    return model_of(
        SubmittedRun,
        run,
        state="queued" if run.state == "launched" else run.state,
        progress=RunProgress(done=run.done, total=run.total),
        note=_note(queue, run),
        figures=[figure.name for figure in _figures(folder)] if has_report else [],
    )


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
        self._context, self._queue = context, RunQueue(context)

    def _find(self, run_id: str) -> tuple[RunFolder, RunRow]:
        self._context.require_admin()
        with self._queue.locked(shared=True):
            return self._queue.folder(run_id), self._queue.current(self._queue.find(run_id))

    @contextmanager
    def _changing(self, action: str, run_id: str) -> Iterator[None]:
        with audited(self._context, f"run.{action}", run_id):
            self._context.require_admin()
            with self._context.lock_run(run_id):
                yield

    def _advanced(self, run_id: str) -> SubmittedRun:
        """Move the queue on after a change to this run, and return the run."""
        with self._queue.locked():
            self._queue.advance()
            return _view(self._queue, self._queue.find(run_id))

    def _submitted_with(self, key: str) -> RunRow | None:
        with self._context.database.transaction() as session:
            return session.scalar(select(RunRow).where(RunRow.request_key == text_digest(key)))

    def _store(self, run_id: str, new: NewRun, key: str | None) -> None:
        checked, folder = check(self._context, new), self._queue.folder(run_id)
        run = RunRow(
            id=run_id,
            name=checked.name,
            scale=new.scale,
            cluster=new.cluster,
            total=checked.measurements,
            estimated_seconds=checked.seconds,
            submitted_by=self._context.actor,
            request=stored_request(new),
            request_key=text_digest(key) if key else None,
        )
        with self._queue.locked():
            self._context.database.bind_home()
            folder.path.mkdir(parents=True)
            write_whole(folder.experiment(run), checked.text)
            self._queue.append(run)

    def submit(self, new: NewRun, idempotency_key: str | None = None) -> SubmittedRun:
        """Check the whole experiment, and queue it. It goes on when this process ends."""
        context, key = self._context, idempotency_key
        with context.lock_run(f"key {key}") if key else nullcontext():
            earlier = self._submitted_with(key) if key else None
            # IDs sort by time, and one that was deleted does not come back.
            run_id = earlier.id if earlier else f"{now():%Y%m%d-%H%M%S-%f}"
            with audited(context, "run.submit", run_id, new):
                context.require_admin()
                if not earlier:
                    self._store(run_id, new, key)
                # An imported run lacks its request if the audit log did. Then the key decides.
                elif earlier.request and not is_same_request(earlier.request, new):
                    raise ConflictError(f"the run {run_id} has this Idempotency-Key already")
                return self._advanced(run_id)

    def get(self, run_id: str) -> SubmittedRun:
        self._context.require_admin()
        with self._queue.locked(shared=True):
            return _view(self._queue, self._queue.find(run_id))

    def page(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[SubmittedRun]:
        """Oldest first."""
        self._context.require_admin()
        check_page(after, limit)
        query = select(RunRow).where(RunRow.id > (after or "")).order_by(RunRow.id).limit(limit + 1)
        with self._queue.locked(shared=True):
            rows = self._context.database.read(query)
            return page_of([_view(self._queue, row) for row in rows], limit, lambda run: run.id)

    def cancel(self, run_id: str) -> SubmittedRun:
        """Returns once its processes have ended. Finished measurements are kept."""
        queue = self._queue
        with self._changing("cancel", run_id):
            with queue.locked():
                run = queue.find(run_id)
                if run.state in ("done", "failed"):
                    raise ConflictError(f"the run {run_id} has ended already: it is {run.state}")
                if run.needs_worker:
                    run.cancelling = True
                elif run.state == "queued":
                    run.end("cancelled")
                queue.save(run)
            if not (worker := queue.folder(run_id).worker).end():
                raise RunError(f"the worker of {run_id} (pid {worker.pid}) does not stop")
            return self._advanced(run_id)

    def resume(self, run_id: str) -> SubmittedRun:
        """Put a cancelled or failed run at the end of the queue, to measure what it lacks."""
        queue = self._queue
        with self._changing("resume", run_id):
            folder, run = self._find(run_id)
            if run.state in ("done", "running"):
                raise ConflictError(f"the run {run_id} is {run.state}")
            if run.has_ended:
                if not (file := folder.experiment(run)).is_file():
                    raise ConflictError(f"the run {run_id} cannot resume: it has no {file.name}")
                text = file.read_text(encoding="utf-8")
                check(self._context, NewRun(experiment=text, scale=run.scale, cluster=run.cluster))
                with queue.locked():
                    # A server may have restarted it during the check.
                    if (run := queue.current(queue.find(run_id))).has_ended:
                        queue.append(run)
            return self._advanced(run_id)

    def delete(self, run_id: str) -> None:
        """Destroy the results of a run that has ended."""
        queue = self._queue
        with self._changing("delete", run_id):
            with queue.locked():
                if not queue.current(queue.find(run_id)).has_ended:
                    raise ConflictError(f"the run {run_id} has not ended; cancel it first")
                self._context.database.write(delete(RunRow).where(RunRow.id == run_id))
                queue.advance()
            with suppress(FileNotFoundError):
                shutil.rmtree(queue.folder(run_id).path)

    def results(self, run_id: str) -> str:
        """results.csv, with what is finished so far."""
        folder, _ = self._find(run_id)
        run = _measured(folder)
        from nvmeopf.results.table import to_csv  # It needs pandas, which is slow to import.

        return to_csv(run)

    @contextmanager
    def _reported(self, run_id: str) -> Iterator[RunFolder]:
        """The folder of a run that has ended. If its worker wrote no report, this writes it."""
        self._context.require_admin()
        with self._context.lock_run(run_id):
            folder, run = self._find(run_id)
            if not run.has_ended:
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
