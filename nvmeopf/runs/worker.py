"""The process of one submitted run: `python -m nvmeopf.service.run_worker HOME ID`."""

import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from nvmeopf.errors import InputError, NvmeopfError
from nvmeopf.experiment import sweep
from nvmeopf.experiment.runner import Progress
from nvmeopf.runs.folder import RunEntry, now
from nvmeopf.runs.queue import RunQueue


class _Stopped(BaseException):
    """By a signal, or because the record says that the run is cancelled."""


class _Worker:
    def __init__(self, home: Path, run_id: str) -> None:
        self._queue = RunQueue(home)
        self._folder = self._queue.find(run_id)
        self._measuring: tuple[int, int] | None = None
        self._is_ending = False

    def _stop(self, *_: object) -> None:
        """Only once, so that a second signal cannot cut the cleaning up short."""
        if not self._is_ending:
            self._is_ending = True
            raise _Stopped

    def _update(self, **changes: Any) -> RunEntry:
        with self._queue.locked():
            job = self._folder.read().changed(**changes)
            self._folder.write(job)
        return job

    def _notify(self, message: str) -> None:
        print(f"{now():%Y-%m-%d %H:%M:%S} {message}", flush=True)
        self._update(note=message)

    def _progress(self, progress: Progress) -> None:
        """Writes only between measurements, which a sync would disturb."""
        if self._measuring != (progress.point, progress.repeat):
            self._measuring = progress.point, progress.repeat
            started = self._folder.read().started or now()
            job = self._update(state="running", started=started, done=int(progress.done))
            # Whoever cancelled it may have died before sending the signal.
            if job.cancelling:
                self._stop()

    def _measure(self) -> str | None:
        """Why the run failed, if it did."""
        job = self._folder.read()
        try:
            result = sweep.run(
                self._folder.experiment(job),
                self._folder.results.path,
                scale=job.scale,
                home=self._queue.home,
                progress=self._progress,
                notify=self._notify,
                cluster=job.cluster,
            )
        except (NvmeopfError, OSError) as error:
            return str(error).replace(f"{self._folder.path}/", "")
        except Exception as error:
            traceback.print_exc()
            return f"nvmeopf failed with {error!r}. See {self._folder.log}"
        return "\n".join(result.invalid) or None

    def _finish(self, state: str | None, error: str | None) -> None:
        """With no `state` it was stopped. Unless cancelled, as at a shutdown, that is a death."""
        counted = {}
        with suppress(InputError):
            measurements = self._folder.results.read().measurements
            counted["done"] = sum(not each.failure for each in measurements)
        with self._queue.locked():
            job = self._folder.read().changed(**counted)
            if state or job.cancelling:
                self._folder.write(job.ending(state or "cancelled", error))
                self._queue.advance()
            else:
                self._folder.write(job)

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
    _Worker(Path(sys.argv[1]), sys.argv[2]).work()
