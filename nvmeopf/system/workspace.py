"""Temporary folders and child processes that do not outlive this process, however it ends."""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

# We and our children hold a pipe to this script. Once all have ended, it removes the folder.
_CLEANUP_SCRIPT = 'trap "" INT TERM HUP; read -r _; rm -rf -- "$1"'
# --pdeathsig misses a parent that has died already, so the child checks that it still has it.
_IF_NOT_ORPHANED = '[ "$PPID" = "$0" ] && exec "$@"'
_GRACE_SECONDS = 10
# A socket's path has room for 107 bytes.
_MAX_TEMP_PATH = 70


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts off Python's signal handlers. A blocked signal would stay blocked in a child."""
    arrived: list[int] = []
    try:
        with ExitStack() as restore:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                handler = signal.getsignal(number)
                if callable(handler) and threading.current_thread() is threading.main_thread():
                    restore.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, _: arrived.append(number))
            yield
    finally:
        for late in arrived:
            signal.raise_signal(late)


class Workspace:
    """Get one from `workspace()`."""

    def __init__(self, path: Path, cleanup_pipe: int, cleanup: ExitStack) -> None:
        self.path = path
        self._cleanup_pipe = cleanup_pipe
        self._cleanup = cleanup
        self._started: dict[int, subprocess.Popen[bytes]] = {}

    def spawn(
        self,
        command: Sequence[str | Path],
        *,
        stdout: Path,
        stderr: Path | None = None,
        core: int | None = None,
        env: Mapping[str, str] | None = None,
        hold: Sequence[IO[str]] = (),
        orphan_signal: str = "KILL",
        enter: Sequence[str] = (),
    ) -> subprocess.Popen[bytes]:
        """Start a process in the workspace, with its output appended to files.

        The kernel sends it `orphan_signal` if the calling thread dies. It has a session of its own,
        so that Ctrl-C reaches only us and we end things in order. It keeps the files in `hold`
        open, and with them their locks. `enter` is a command that runs the rest in a namespace.
        """
        pinned = [] if core is None else ["taskset", "--cpu-list", str(core)]
        guard = ["sh", "-c", _IF_NOT_ORPHANED, str(os.getpid())]
        # Ctrl-C in between would leave a child that nobody ends and the cleanup script waits for.
        with _uninterrupted(), stdout.open("ab") as out, (stderr or stdout).open("ab") as err:
            process = subprocess.Popen(
                [*enter, "setpriv", "--pdeathsig", orphan_signal, *guard, *pinned, *command],
                cwd=self.path,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                pass_fds=[self._cleanup_pipe, *(file.fileno() for file in hold)],
                start_new_session=True,
            )
            self._cleanup.callback(stop, process)
        return process

    # The methods below can be called over SSH, so they name a process by its ID.

    def folder(self) -> Path:
        return self.path

    def start(self, command: list[str], log: Path, env: dict[str, str], enter: list[str]) -> int:
        process = self.spawn(command, stdout=log, env=env, enter=enter)
        self._started[process.pid] = process
        return process.pid

    def process(self, pid: int) -> subprocess.Popen[bytes]:
        return self._started[pid]

    def wait(self, pid: int, *, timeout: float) -> int | None:
        """Its status, if it ends in time."""
        with suppress(subprocess.TimeoutExpired):
            return self._started[pid].wait(timeout)
        return None


def stop(process: subprocess.Popen[bytes]) -> None:
    """End a spawned process and its children, with SIGTERM and later SIGKILL."""
    if process.poll() is not None:
        return
    try:
        os.killpg(process.pid, signal.SIGTERM)
        os.killpg(process.pid, signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def tail(log: Path, lines: int) -> str:
    return "\n".join(log.read_text(errors="replace").strip().splitlines()[-lines:])


@contextmanager
def workspace(parent: Path | None = None) -> Iterator[Workspace]:
    """A private folder under `parent`, or under the system's temporary folder."""
    path = Path(tempfile.mkdtemp(prefix="nvmeopf-", dir=parent)).absolute()
    cleaner = subprocess.Popen(
        ["sh", "-c", _CLEANUP_SCRIPT, "nvmeopf-cleanup", path],
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert cleaner.stdin is not None
    with cleaner, ExitStack() as cleanup:
        yield Workspace(path, cleaner.stdin.fileno(), cleanup)


def socket_workspace() -> AbstractContextManager[Workspace]:
    """A workspace whose path is short enough for a Unix socket."""
    is_short = len(tempfile.gettempdir().encode()) <= _MAX_TEMP_PATH
    return workspace(None if is_short else Path("/tmp"))


@dataclass(frozen=True)
class CommonFolder:
    path: Path
    # False if another node has made it, on a filesystem that the two share.
    is_own: bool

    def is_ours(self) -> bool:
        return self.is_own

    def take_reports(self) -> list[str]:
        """Read the reports that ranks have left, and remove them."""
        files = sorted((self.path / "reports").glob("*.json")) if self.is_own else []
        texts = [file.read_text(errors="replace") for file in files]
        for file in files:
            file.unlink()
        return texts


@contextmanager
def common_folder(path: Path, secret: str) -> Iterator[CommonFolder]:
    """Any user can write in its reports/, since MPI ranks may run as another user."""
    try:
        path.mkdir()
    except FileExistsError:
        # What is in it gets loaded into programs, so it must not be a stranger's.
        if not (path / secret).exists():
            raise
        yield CommonFolder(path, is_own=False)
        return
    try:
        path.chmod(0o711)
        (path / secret).touch()
        (path / "reports").mkdir()
        (path / "reports").chmod(0o1733)
        yield CommonFolder(path, is_own=True)
    finally:
        shutil.rmtree(path, ignore_errors=True)
