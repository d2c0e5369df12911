"""Why a store cannot be used and how to mend it, and the disk space that a home reserves."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from nvmeopf.errors import StoreError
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
    """Before a write, shrink the reserve if the disk is full, or refill it if there is room."""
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


REBUILD = "put a backup in its place if you have one, and run nvmeopf up --adopt"
_DAMAGE = ("malformed", "not a database", "no such table", "no such column", "already exists")


class StoreFaultError(StoreError):
    """A StoreError with a known fix."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem}. To mend that, {fix}")
        self.problem, self.fix = problem, fix


def _replacing(file: Path | None) -> str:
    if not file:
        return "restore the database from a backup, or empty it, and run nvmeopf up --adopt"
    files, folder = shlex.quote(str(file)), shlex.quote(str(file.with_name("old-store.XXXX")))
    command = f'mv {files}* "$(mktemp -d {folder})"'
    return f"end nvmeopf serve, set the store aside with `{command}`, {REBUILD}"


def damaged(place: str, file: Path | None, cause: str) -> StoreFaultError:
    return StoreFaultError(f"the store {place} is damaged ({cause})", _replacing(file))


def too_new(place: str, file: Path | None, revision: str) -> StoreFaultError:
    problem = f"the store {place} has format {revision}: it needs a later nvmeopf"
    return StoreFaultError(problem, f"upgrade nvmeopf. Or else {_replacing(file)}")


def full_disk(folder: Path) -> StoreFaultError:
    mount = next(each for each in (folder.resolve(), *folder.resolve().parents) if each.is_mount())
    return StoreFaultError(
        f"the filesystem {mount}, which holds {folder}, is full", "free some space on it"
    )


def disk_fault(folder: Path, *files: Path) -> StoreFaultError | None:
    """Why nothing can be written in `folder`, or to one of `files`."""
    folder = next(each for each in (folder, *folder.parents) if os.access(each, os.F_OK))
    if os.statvfs(folder).f_flag & os.ST_RDONLY:
        return StoreFaultError(
            f"{folder} is on a read-only filesystem",
            "see in dmesg whether its disk has failed, and mount it for writing again",
        )
    for path in (folder, *files):
        if os.access(path, os.F_OK) and not os.access(path, os.R_OK | os.W_OK):
            quoted = shlex.quote(str(path))
            return StoreFaultError(
                f"{path} is read-only for this user",
                f"work as its owner, or make it writable (see ls -ld and lsattr -d of {quoted})",
            )
    return full_disk(folder) if is_full(folder) else None


def home_error(home: Path, error: OSError) -> StoreError:
    """The error to raise when a file of the home could not be made, read or written."""
    path = Path(error.filename or home)
    fault = disk_fault(home, path)
    return fault or StoreError(f"cannot keep state in {path}: {error.strerror}")


def explain(place: str, file: Path | None, cause: str) -> StoreFaultError:
    """The error and fix for the database's message `cause`. `file` is None for PostgreSQL."""
    if file and any(words in cause for words in _DAMAGE):
        return damaged(place, file, cause)
    if file and "is locked" in cause:
        problem = f"another program keeps the store {place} locked"
        return StoreFaultError(problem, f"end it; fuser {shlex.quote(place)} names it")
    companions = (Path(f"{file}{suffix}") for suffix in ("", "-wal", "-shm"))
    if file and (fault := disk_fault(file.parent, *companions)):
        return fault
    if file and "disk is full" in cause:
        return full_disk(file.parent)
    fix = (
        "see in dmesg whether its disk has failed, and check your disk quota"
        if file
        else "see that the database is up and takes writes, and that NVMEOPF_DATABASE_URL names it"
    )
    return StoreFaultError(f"cannot use the store {place}: {cause}", fix)
