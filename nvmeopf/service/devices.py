"""Opens devices on a running target."""

import errno
import os
from contextlib import ExitStack, suppress
from pathlib import Path

from nvmeopf.control import rpc
from nvmeopf.control.daemon import Daemon
from nvmeopf.control.live import Record
from nvmeopf.control.models import BLOCK_SIZE
from nvmeopf.errors import RpcError, TargetError
from nvmeopf.store.tables import DeviceRow

# A filesystem that cannot punch holes has to write every zero.
_FORMAT_SECONDS = 3600


def describe(daemon: Daemon, device: DeviceRow) -> Record | None:
    """The device with its volumes, if it is open."""
    devices: list[Record] = rpc.call(daemon.rpc_socket, "opf_device_list", {})
    return next((found for found in devices if found["bdev"] == device.name), None)


def is_backed_as_stored(daemon: Daemon, device: DeviceRow) -> bool:
    """Whether the open device of that name is this file, or this much memory."""
    (bdev,) = rpc.call(daemon.rpc_socket, "bdev_get_bdevs", {"name": device.name})
    backing = bdev["driver_specific"].get("path"), bdev["num_blocks"]
    return backing == (device.path, device.size // BLOCK_SIZE)


def close(daemon: Daemon, device: DeviceRow) -> None:
    """However far its opening got."""
    method = "opf_file_close" if device.path else "bdev_malloc_delete"
    with suppress(RpcError):
        rpc.call(daemon.rpc_socket, method, {"name": device.name})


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


def _is_all_holes(path: str) -> bool:
    with Path(path).open("rb") as file:
        try:
            os.lseek(file.fileno(), 0, os.SEEK_DATA)
        except OSError as error:
            return error.errno == errno.ENXIO
    return False


def open_device(
    daemon: Daemon, device: DeviceRow, *, format_blank: bool = False, erase: bool = False
) -> Record:
    """Open it by its label. Memory is always formatted, and a file only as the flags allow."""
    socket, name = daemon.rpc_socket, device.name
    close(daemon, device)
    try:
        if device.path:
            rpc.call(socket, "opf_file_open", {"name": name, "path": device.path})
        else:
            blocks = {"num_blocks": device.size // BLOCK_SIZE, "block_size": BLOCK_SIZE}
            rpc.call(socket, "bdev_malloc_create", {"name": name, **blocks})
        # Looked at only now that the target holds the file's lock.
        if erase or not device.path or (format_blank and _is_all_holes(device.path)):
            rpc.call(socket, "opf_device_format", {"bdev": name}, timeout=_FORMAT_SECONDS)
        else:
            rpc.call(socket, "opf_device_open", {"bdev": name})
    except RpcError as error:
        close(daemon, device)
        reason = str(error).partition(": ")[2]
        raise RpcError(f"cannot open {device.path or 'it'}: {reason}", error.code) from error
    if found := describe(daemon, device):
        return found
    raise TargetError(f"the device {name} closed as soon as it was open")
