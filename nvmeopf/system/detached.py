"""Processes that outlive whoever started them."""

import fcntl
import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.system.locks import is_locked, set_lock

_STOP_SECONDS = 20
# Its standard input is the locked pid file, so the lock lasts exactly as long as the process.
_LAUNCHER = 'echo $$ >&0 && exec "$@"'


@dataclass(frozen=True)
class Detached:
    """A process in a session of its own, known by the locked pid file in its working folder.

    Callers make sure that only one of them starts or stops it at a time.
    """

    folder: Path

    @property
    def pid(self) -> int | None:
        """The process's ID, or None if it is not running."""
        with suppress(FileNotFoundError), (self.folder / "pid").open() as file:
            # The lock is taken a moment before the ID is written.
            while is_locked(file.fileno()):
                if text := os.pread(file.fileno(), 32, 0):
                    return int(text)
                time.sleep(0.005)
        return None

    def launch(self, command: list[str], env: dict[str, str], log: Path) -> None:
        import subprocess

        with (self.folder / "pid").open("w+b") as pid_file, log.open("ab") as output:
            set_lock(pid_file.fileno(), fcntl.F_WRLCK)
            subprocess.run(
                ["setsid", "--fork", "sh", "-c", _LAUNCHER, "nvmeopf", *command],
                cwd=self.folder,
                env=env,
                stdin=pid_file,
                stdout=output,
                stderr=output,
                check=False,
            )

    def _end_with(self, process: int, number: signal.Signals) -> bool:
        signal.pidfd_send_signal(process, number)
        signal.pidfd_send_signal(process, signal.SIGCONT)
        deadline = time.monotonic() + _STOP_SECONDS
        while self.pid and time.monotonic() < deadline:
            time.sleep(0.01)
        return not self.pid

    def end(self) -> bool:
        """Send SIGTERM, and later SIGKILL. Returns False if it is still there."""
        if pid := self.pid:
            with suppress(ProcessLookupError), os.fdopen(os.pidfd_open(pid), "rb", 0) as process:
                # If it is still running, the descriptor cannot be of a later process with its ID.
                if self.pid == pid:
                    endings = (signal.SIGTERM, signal.SIGKILL)
                    return any(self._end_with(process.fileno(), how) for how in endings)
        return True
