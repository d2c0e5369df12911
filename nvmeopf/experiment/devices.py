"""The scratch device of a measurement. It is always new: no existing file is ever written to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nvmeopf.control.models import FileDevice, MemoryDevice
from nvmeopf.control.provision import LABEL_SIZE, MIN_EXTENT
from nvmeopf.document import KeyPath
from nvmeopf.errors import RunError
from nvmeopf.experiment.setup import Setup
from nvmeopf.node.machine import available_memory
from nvmeopf.node.workspace import workspace
from nvmeopf.units import GIB, MIB, format_size

_NAME = "scratch"
# Together well past any CPU cache, without taking much of a laptop's memory.
_VOLUME_SIZE = 64 * MIB
_MAX_DEFAULT_SIZE = 2 * GIB


def _least_volume(setup: Setup) -> int:
    groups = setup.tenants.values()
    sizes = [group.io_size * (group.queue_depth if setup.options.verify else 1) for group in groups]
    return -(-max(sizes) // MIN_EXTENT) * MIN_EXTENT


def device_size(setup: Setup) -> int:
    usual = min(_VOLUME_SIZE, _MAX_DEFAULT_SIZE // setup.tenant_count // MIN_EXTENT * MIN_EXTENT)
    return setup.device.size or LABEL_SIZE + setup.tenant_count * max(usual, _least_volume(setup))


def device_problem(setup: Setup) -> tuple[KeyPath, str] | None:
    """The key at fault and why, if the device cannot be made on this machine."""
    size, path = device_size(setup), setup.device.path
    least = LABEL_SIZE + setup.tenant_count * _least_volume(setup)
    if size < least:
        return ("device", "size"), f"must be at least {format_size(least)} for these tenants"
    if setup.device.kind == "memory" and size > available_memory():
        return ("device", "size"), f"{format_size(size)} is more than this machine's free memory"
    if path and not path.is_dir():
        if path.exists() or path.is_symlink():
            problem = f"{path} exists, and would be overwritten; name a folder or a new file"
            return ("device", "path"), problem
        if not path.parent.is_dir():
            return ("device", "path"), f"there is no folder {path.parent}"
    return None


def file_folder(setup: Setup, default: Path) -> Path:
    """The folder whose filesystem a file device is on."""
    path = setup.device.path or default
    return path if path.is_dir() else path.parent


@contextmanager
def scratch_device(setup: Setup, default_folder: Path) -> Iterator[MemoryDevice | FileDevice]:
    if setup.device.kind == "memory":
        yield MemoryDevice(name=_NAME, size=device_size(setup))
        return
    with workspace(file_folder(setup, default_folder)) as space:
        path = space.path / "device.img"
        try:
            with path.open("xb") as file:
                file.truncate(device_size(setup))
        except OSError as error:
            raise RunError(f"cannot create the file device {path}: {error.strerror}") from error
        yield FileDevice(name=_NAME, path=path)
