"""Opens devices on a running target."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nvmeopf.control import rpc
from nvmeopf.control.live import Record
from nvmeopf.control.models import BLOCK_SIZE
from nvmeopf.errors import RpcError, TargetError
from nvmeopf.service.context import Context
from nvmeopf.store.tables import DeviceRow

# A filesystem that cannot punch holes has to write every zero.
_FORMAT_SECONDS = 3600


def create_file(path: Path, size: int, undo: ExitStack) -> None:
    """Make the sparse file, unless there is one with something in it."""
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        undo.callback(path.unlink, missing_ok=True)
    if path.stat().st_size == 0:
        os.truncate(path, size)
        for durable in (path, path.parent):
            descriptor = os.open(durable, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _is_all_holes(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            os.lseek(file.fileno(), 0, os.SEEK_DATA)
        except OSError as error:
            return error.errno == errno.ENXIO
    return False


@dataclass(frozen=True)
class LiveDevice:
    """A device as its target has it."""

    context: Context
    row: DeviceRow

    @property
    def file(self) -> Path | None:
        return self.context.file_of(self.row)

    def _call(self, method: str, timeout: float = 60, /, **params: Any) -> Any:
        return rpc.call(
            self.context.daemon(self.row.target_name).rpc_socket, method, params, timeout
        )

    @contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except RpcError as error:
            self.close()
            reason = str(error).partition(": ")[2]
            raise RpcError(f"cannot open {self.file or 'it'}: {reason}", error.code) from error

    def label(self) -> Record | None:
        """With its volumes, if it is open."""
        devices: list[Record] = self._call("opf_device_list")
        return next((found for found in devices if found["bdev"] == self.row.name), None)

    def is_as_stored(self) -> bool:
        """Whether the open device of this name is this file, or this much memory."""
        (bdev,) = self._call("bdev_get_bdevs", name=self.row.name)
        backing = bdev["driver_specific"].get("path"), bdev["num_blocks"]
        return backing == (self.file and str(self.file), self.row.size // BLOCK_SIZE)

    def close(self) -> None:
        """However far its opening got."""
        with suppress(TargetError):
            self._call("opf_file_close" if self.file else "bdev_malloc_delete", name=self.row.name)

    def attach(self) -> None:
        """Take the file's lock, or the memory. Nothing is written."""
        self.close()
        with self._closed_on_failure():
            if self.file:
                self._call("opf_file_open", name=self.row.name, path=str(self.file))
            else:
                blocks = {"num_blocks": self.row.size // BLOCK_SIZE, "block_size": BLOCK_SIZE}
                self._call("bdev_malloc_create", name=self.row.name, **blocks)

    def open(self, *, format_blank: bool = False, erase: bool = False) -> Record:
        """By its label. Memory is always formatted, and a file only as the flags allow."""
        self.attach()
        with self._closed_on_failure():
            if erase or not self.file or (format_blank and _is_all_holes(self.file)):
                self._call("opf_device_format", _FORMAT_SECONDS, bdev=self.row.name)
            else:
                self._call("opf_device_open", bdev=self.row.name)
        if found := self.label():
            return found
        raise TargetError(f"the device {self.row.name} closed as soon as it was open")
