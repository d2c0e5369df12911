"""Space that a home holds back, so that it still works when something else fills its filesystem.

It is given up a little at a time, since whatever fills the filesystem may take what is left over.
"""

import os
from contextlib import suppress
from pathlib import Path

from nvmeopf.units import KIB, MIB

RESERVE_SIZE = 8 * MIB
# More than one transaction writes, or one target's start.
WORKING_ROOM = 256 * KIB


def free_space(folder: Path) -> int:
    """In bytes, for this user."""
    found = os.statvfs(folder)
    return (found.f_bfree if os.geteuid() == 0 else found.f_bavail) * found.f_frsize


def is_full(folder: Path) -> bool:
    """Whether its filesystem is too full to work in, by its blocks or by its inodes."""
    with suppress(OSError):
        found = os.statvfs(folder)
        if found.f_blocks:
            return free_space(folder) <= 2 * WORKING_ROOM or (found.f_files > 0 == found.f_favail)
    return False


def make_room(home: Path) -> None:
    """Before a write. With space to spare it fills the reserve instead."""
    file = home / "reserve"
    with suppress(OSError):
        free, held = free_space(home), file.stat().st_size if file.exists() else 0
        if free < WORKING_ROOM and held:
            os.truncate(file, max(held - (WORKING_ROOM - free), 0))
        elif held < RESERVE_SIZE and free > 2 * RESERVE_SIZE - held:
            with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as opened:
                os.posix_fallocate(opened.fileno(), 0, RESERVE_SIZE)
