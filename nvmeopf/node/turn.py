"""A node's turn to measure: a lock that ends with its holder, however that ends."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

# Every user can lock a folder that they can read, and that leaves nothing behind.
_LOCKED = Path("/run")


def identity() -> str:
    found = _LOCKED.stat()
    return f"{found.st_dev}/{found.st_ino}"


@dataclass(frozen=True)
class Turn:
    descriptor: int

    def take(self, *, shared: bool) -> bool:
        """False if another run has it. Taking it again does no harm."""
        try:
            fcntl.flock(
                self.descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB
            )
        except BlockingIOError:
            return False
        return True

    def give_back(self) -> None:
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)


@contextmanager
def turn() -> Iterator[Turn]:
    """Not yet taken."""
    descriptor = os.open(_LOCKED, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield Turn(descriptor)
    finally:
        os.close(descriptor)
