"""Locks between threads and processes, which end with their holder however it ends.

They are Linux's open file description locks. Unlike flock they have ranges and can be looked at
without being taken, and unlike POSIX locks they exclude other threads.
"""

import fcntl
import hashlib
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

_FLOCK = struct.Struct("hhqqi4x")


def set_lock(descriptor: int, kind: int, byte: int = 0) -> None:
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLKW, _FLOCK.pack(kind, os.SEEK_SET, byte, 1, 0))


def is_locked(descriptor: int, byte: int = 0) -> bool:
    probe = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0)
    return bool(
        _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, probe))[0] != fcntl.F_UNLCK
    )


def try_flock(file: int | IO[Any], *, shared: bool = False) -> bool:
    """Take a flock unless that would mean waiting. Our targets lock their devices with these."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _byte_of(name: str) -> int:
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).digest()
    return 2 * int.from_bytes(digest[:7], "little")


def is_taken(file: Path, name: str) -> bool:
    with suppress(FileNotFoundError), file.open("rb") as opened:
        return is_locked(opened.fileno(), _byte_of(name))
    return False


@contextmanager
def named_lock(
    file: Path, name: str, *, shared: bool = False, waiting: Callable[[], None] | None = None
) -> Iterator[None]:
    """Wait for the lock `name`, after calling `waiting` if it is taken. One empty file holds any
    number of them.
    """
    byte = _byte_of(name)
    with os.fdopen(os.open(file, os.O_RDWR | os.O_CREAT, 0o600), "rb", 0) as opened:
        if waiting and is_locked(opened.fileno(), byte):
            waiting()
        # Everyone first locks the next byte, so that shared holders cannot starve an exclusive one.
        set_lock(opened.fileno(), fcntl.F_WRLCK, byte + 1)
        set_lock(opened.fileno(), fcntl.F_RDLCK if shared else fcntl.F_WRLCK, byte)
        set_lock(opened.fileno(), fcntl.F_UNLCK, byte + 1)
        yield


# A run locks this folder while it measures. Any user can do that, and it leaves nothing behind.
_LOCKED = Path("/run")


def measuring_lock_id() -> str:
    """Nodes on one kernel for which this is the same share the lock for measuring."""
    found = _LOCKED.stat()
    return f"{found.st_dev}/{found.st_ino}"


@dataclass(frozen=True)
class MeasuringLock:
    descriptor: int

    def take(self, *, shared: bool) -> bool:
        """Returns False if another run has the lock. Taking it again does no harm."""
        return try_flock(self.descriptor, shared=shared)

    def release(self) -> None:
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)


@contextmanager
def measuring_lock() -> Iterator[MeasuringLock]:
    """The lock that keeps runs on a machine from measuring at once. It is not yet taken."""
    descriptor = os.open(_LOCKED, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield MeasuringLock(descriptor)
    finally:
        os.close(descriptor)
