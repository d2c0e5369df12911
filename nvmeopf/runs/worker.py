"""The process of one submitted run: `python -m nvmeopf.runs.worker HOME ID`.

It opens the store only between measurements, since a sync would disturb one. If the store fails
or is lost meanwhile, it goes on measuring: the results are files, and need no store.
"""

import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from nvmeopf.errors import InputError, NvmeopfError
from nvmeopf.experiment import runner
from nvmeopf.experiment.runner import Progress
from nvmeopf.runs.queue import RunQueue
from nvmeopf.store.context import Context
from nvmeopf.store.database import Database
from nvmeopf.store.tables import RunRow, now


class _Stopped(BaseException):
    """By a signal, or because the store says that the run is cancelled."""


def _log(message: str) -> None:
    print(f"{now():%Y-%m-%d %H:%M:%S} {message}", flush=True)


def _storable(text: str) -> str:
    """A tool's output may have NULs or broken Unicode, which a database refuses."""
    return text.replace("\0", "?").encode(errors="replace").decode()


class _Worker:
    def __init__(self, home: Path, run_id: str) -> None:
        self._home, self._id = home, run_id
        with self._stored() as (queue, self._run):
            self._folder = queue.folder(run_id)
        self._measuring: tuple[int, int] | None = None
        self._is_ending = False

    @contextmanager
    def _stored(self) -> Iterator[tuple[RunQueue, RunRow]]:
        """The locked queue, and this run as the store has it now."""
        with closing(Database(self._home)) as database:
            queue = RunQueue(Context(self._home, database, _log, "worker"))
            with queue.locked():
                yield queue, queue.find(self._id)

    def _stop(self, *_: object) -> None:
        """Only once, so that a second signal cannot cut the cleaning up short."""
        if not self._is_ending:
            self._is_ending = True
            raise _Stopped

    def _update(self, **changes: object) -> None:
        try:
            with self._stored() as (queue, self._run):
                for key, value in changes.items():
                    setattr(self._run, key, value)
                queue.save(self._run)
        except NvmeopfError as error:
            _log(f"Cannot store the run's progress: {error}")

    def _notify(self, message: str) -> None:
        _log(message)
        self._update(note=_storable(message))

    def _progress(self, progress: Progress) -> None:
        """Only the first call for a measurement, which comes before it starts, does anything."""
        if self._measuring != (progress.point, progress.repeat):
            self._measuring = progress.point, progress.repeat
            started = self._run.started or now()
            self._update(state="running", started=started, done=int(progress.done))
            # Whoever cancelled it may have died before sending the signal.
            if self._run.cancelling:
                self._stop()

    def _measure(self) -> str | None:
        """Returns why the run failed, if it did."""
        try:
            result = runner.run(
                self._folder.experiment(self._run),
                self._folder.results.path,
                scale=self._run.scale,
                home=self._home,
                progress=self._progress,
                notify=self._notify,
                cluster=self._run.cluster,
            )
        except (NvmeopfError, OSError) as error:
            return str(error).replace(f"{self._folder.path}/", "")
        except Exception as error:
            traceback.print_exc()
            return f"nvmeopf failed with {error!r}. See {self._folder.log}"
        return "\n".join(result.invalid) or None

    def _finish(self, state: str | None, error: str | None) -> None:
        """With no `state`, a signal stopped it. That counts as a death unless it was cancelled."""
        done = None
        with suppress(InputError):
            done = sum(not each.failure for each in self._folder.results.read().measurements)
        with self._stored() as (queue, run):
            run.done = run.done if done is None else done
            if state or run.cancelling:
                run.end(state or "cancelled", error and _storable(error))
            queue.save(run)
            if run.has_ended:
                queue.advance()

    def work(self) -> None:
        state = error = None
        with suppress(_Stopped):
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, self._stop)
            error = self._measure()
            state = "failed" if error else "done"
            self._is_ending = True
        self._finish(state, error)


if __name__ == "__main__":
    try:
        _Worker(Path(sys.argv[1]), sys.argv[2]).work()
    except NvmeopfError as failure:
        sys.exit(f"Cannot store the run's state: {failure}")
