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


def is_full(folder: Path) -> bool:
    """Whether its filesystem is too full to work in, by its blocks or by its inodes."""
    with suppress(OSError):
        found = os.statvfs(folder)
        has_no_inode = found.f_files > 0 and found.f_favail == 0
        has_no_room = found.f_blocks > 0 and found.f_bavail * found.f_frsize <= 2 * WORKING_ROOM
        return has_no_inode or has_no_room
    return False


def _resize(file: Path, size: int, *, on_failure: int) -> None:
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as opened:
        try:
            os.posix_fallocate(opened.fileno(), 0, size)
        except OSError:
            opened.truncate(on_failure)
            raise


def make_room(home: Path) -> None:
    """Before a write. With space to spare it fills the reserve instead."""
    file = home / "reserve"
    with suppress(OSError):
        found, held = os.statvfs(home), file.stat().st_size if file.exists() else 0
        free = found.f_bavail * found.f_frsize
        if free < WORKING_ROOM and held:
            # Root may have blocks that statvfs does not count, and only trying tells.
            _resize(file, held + WORKING_ROOM, on_failure=max(held - (WORKING_ROOM - free), 0))
            os.truncate(file, held)
        elif held < RESERVE_SIZE and free > 2 * RESERVE_SIZE - held:
            _resize(file, RESERVE_SIZE, on_failure=held)
