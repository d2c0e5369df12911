"""Raw images in files and pipes, read and written in chunks, and without their holes."""

import errno
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from nvmeopf.errors import InputError
from nvmeopf.system.files import make_durable
from nvmeopf.system.locks import try_flock
from nvmeopf.units import KIB

# As the target copies them.
CHUNK = 128 * KIB
ZEROS = bytes(CHUNK)


def size_of(file: IO[bytes]) -> int | None:
    """What is left to read of a file or a block device. None for a pipe or the like."""
    mode = os.fstat(file.fileno()).st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISBLK(mode):
        return None
    at = file.tell()
    return file.seek(0, os.SEEK_END) - file.seek(at)


def _next_data(file: IO[bytes], at: int, end: int) -> int:
    try:
        return os.lseek(file.fileno(), at, os.SEEK_DATA)
    except OSError as error:
        return end if error.errno == errno.ENXIO else at


def read_sparse(file: IO[bytes]) -> Iterator[bytes]:
    if (size := size_of(file)) is None:
        yield from iter(partial(file.read, CHUNK), b"")
        return
    end, data = file.tell() + size, 0
    for at in range(file.tell(), end, CHUNK):
        data = data if data > at else _next_data(file, at, end)
        yield ZEROS if data >= at + CHUNK else os.pread(file.fileno(), min(CHUNK, end - at), at)


def in_chunks(data: Iterable[bytes]) -> Iterator[bytes]:
    """All but the last have the size CHUNK."""
    rest = b""
    for more in data:
        rest += more
        whole = len(rest) - len(rest) % CHUNK
        yield from (rest[at : at + CHUNK] for at in range(0, whole, CHUNK))
        rest = rest[whole:]
    if rest:
        yield rest


def _write_sparse(file: IO[bytes], data: Iterable[bytes]) -> None:
    for chunk in in_chunks(data):
        if chunk == ZEROS[: len(chunk)]:
            file.seek(len(chunk), os.SEEK_CUR)
        else:
            file.write(chunk)
    file.truncate()


def _refuse_if_locked(path: Path) -> None:
    with suppress(FileNotFoundError, PermissionError), path.open("rb") as file:
        if not try_flock(file, shared=True):
            raise InputError(f"{path} is in use, perhaps as a target's device")


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    _refuse_if_locked(path)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name[:100]}.") as folder:
        partial_file = Path(folder, "partial")
        partial_file.touch(0o600)
        with partial_file.open("wb") as file:
            yield file
        make_durable(partial_file)
        partial_file.replace(path)
    make_durable(path.parent)


def _open_in_place(path: Path) -> IO[bytes]:
    """A block device that is mounted, or that a target has, refuses O_EXCL."""
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_EXCL * path.is_block_device()), "wb")


@contextmanager
def writing(path: Path | None) -> Iterator[Callable[[Iterable[bytes]], None]]:
    """To standard output without a `path`. A file that exists is replaced if the block ends."""
    is_file = path is not None and (path.is_file() or not path.exists())
    with ExitStack() as held:
        file: IO[bytes] = sys.stdout.buffer
        try:
            if path:
                file = held.enter_context(
                    _replacing(path.resolve()) if is_file else _open_in_place(path)
                )
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from error
        yield partial(_write_sparse, file) if is_file else file.writelines
        file.flush()
        if path and path.is_block_device():
            os.fsync(file.fileno())
