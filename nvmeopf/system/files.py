"""Files that are never seen in part, files that have a version, and the files behind devices."""

import errno
import fcntl
import json
import os
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISBLK, S_ISREG
from typing import Any

from nvmeopf.errors import NvmeopfError


def write_whole(path: Path, text: str | bytes, mode: int = 0o666) -> None:
    """Replace `path` so that a crash leaves the old contents or the new."""
    partial = path.with_name(f".{path.name}.partial")
    with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(text if isinstance(text, bytes) else text.encode(errors="replace"))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def read_versioned(path: Path, latest: int, refusal: type[NvmeopfError]) -> dict[str, Any]:
    """Read a JSON object whose `version` is at most `latest`. Raises `refusal` for a later one,
    and ValueError if the file has no such object.
    """
    stored = json.loads(path.read_bytes())
    if not isinstance(stored, dict) or not isinstance(stored.get("version"), int):
        raise ValueError(f"{path} has no version")
    if stored["version"] > latest:
        raise refusal(f"{path} was written by a later version of nvmeopf")
    return stored


# FS_IOC_GETFLAGS, FS_IOC_SETFLAGS and FS_NOCOW_FL.
_GET_FLAGS, _SET_FLAGS, _NO_COPY_ON_WRITE = 0x80086601, 0x40086602, 0x00800000


@dataclass(frozen=True)
class FileFacts:
    exists: bool
    has_folder: bool
    is_regular: bool = False
    size: int = 0
    # The bytes that it occupies, plus those that are free on its filesystem.
    room: int = 0
    is_block_device: bool = False


def examine(path: Path) -> FileFacts:
    if not path.exists():
        return FileFacts(exists=False, has_folder=path.parent.is_dir())
    found = path.stat()
    room = found.st_blocks * 512 + filesystem_of(path).free
    return FileFacts(
        True, True, S_ISREG(found.st_mode), found.st_size, room, S_ISBLK(found.st_mode)
    )


@dataclass(frozen=True)
class Filesystem:
    size: int
    # For a user other than root.
    free: int


def filesystem_of(path: Path) -> Filesystem:
    found = os.statvfs(path)
    return Filesystem(found.f_blocks * found.f_frsize, found.f_bavail * found.f_frsize)


def is_folder(path: Path) -> bool:
    return path.is_dir()


def drop_cached(folder: Path) -> None:
    """Make this machine forget the data of a folder's files, so that a read must fetch it."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def create(path: Path) -> bool:
    """Make an empty file unless there is one, and return whether it is new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        return False
    descriptor = os.open(path, os.O_CREAT | os.O_EXCL, 0o600)
    # Otherwise on Btrfs each overwrite would need new blocks. Other filesystems refuse the flag.
    with suppress(OSError):
        (flags,) = struct.unpack("I", fcntl.ioctl(descriptor, _GET_FLAGS, bytes(4)))
        fcntl.ioctl(descriptor, _SET_FLAGS, struct.pack("I", flags | _NO_COPY_ON_WRITE))
    os.close(descriptor)
    return True


def make_durable(*paths: Path) -> None:
    """Each is a file, or a folder whose entries are meant."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def size_if_empty(path: Path, size: int) -> None:
    if path.stat().st_size == 0:
        os.truncate(path, size)
        make_durable(path, path.parent)


def extend(path: Path, size: int) -> None:
    if path.stat().st_size < size:
        os.truncate(path, size)
        make_durable(path)


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)


def is_all_holes(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            os.lseek(file.fileno(), 0, os.SEEK_DATA)
        except OSError as error:
            return error.errno == errno.ENXIO
    return False
