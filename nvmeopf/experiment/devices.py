"""How large a measurement's device is, and those that it makes itself. They are always new."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nvmeopf.document import KeyPath
from nvmeopf.errors import RunError
from nvmeopf.experiment.setup import Setup
from nvmeopf.schema.fields import VOLATILE_KINDS
from nvmeopf.spdk.desired import DesiredDevice
from nvmeopf.spdk.devices import LABEL_SIZE, MIN_EXTENT
from nvmeopf.system import device_files
from nvmeopf.system.machine import available_memory
from nvmeopf.system.workspace import workspace
from nvmeopf.units import GIB, MIB, format_size

NAME = "scratch"
# Together well past any CPU cache, without taking much of a laptop's memory.
_VOLUME_SIZE = 64 * MIB
_MAX_DEFAULT_SIZE = 2 * GIB
# To fill all of a drive before each measurement would take hours.
_SCRATCH_VOLUME_SIZE = GIB


def least_volume(setup: Setup) -> int:
    groups = setup.tenants.values()
    sizes = [
        group.io_size * (group.queue_depth * group.connections if setup.options.verify else 1)
        for group in groups
    ]
    return -(-max(*sizes, setup.options.least_volume) // MIN_EXTENT) * MIN_EXTENT


def least_size(setup: Setup) -> int:
    return LABEL_SIZE + setup.tenant_count * least_volume(setup)


def device_size(setup: Setup) -> int:
    """What one target's tenants share, with the label. A scratch device may have more, or less."""
    usual = min(_VOLUME_SIZE, _MAX_DEFAULT_SIZE // setup.tenant_count // MIN_EXTENT * MIN_EXTENT)
    usual = _SCRATCH_VOLUME_SIZE if setup.device.scratch else usual
    return setup.device.size or LABEL_SIZE + setup.tenant_count * max(usual, least_volume(setup))


def volume_size(setup: Setup) -> int:
    """An equal share of that."""
    return (device_size(setup) - LABEL_SIZE) // setup.tenant_count // MIN_EXTENT * MIN_EXTENT


def device_problem(setup: Setup, *, on_cluster: bool = False) -> tuple[KeyPath, str] | None:
    """The key at fault and why, if the device cannot be made. A cluster's nodes are asked later."""
    size, least, path = device_size(setup), least_size(setup), setup.device.path
    if size < least:
        return ("device", "size"), f"must be at least {format_size(least)} for these tenants"
    total = size * (setup.pairs or 1)
    if setup.device.kind in VOLATILE_KINDS and not on_cluster and total > available_memory():
        return ("device", "size"), f"{format_size(total)} is more than this machine's free memory"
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


def volatile_device(setup: Setup) -> DesiredDevice:
    shape = setup.device.model_dump(include={"kind", "profile", "slowdown"})
    return DesiredDevice(name=NAME, size=device_size(setup), **shape)


@contextmanager
def scratch_device(setup: Setup, default_folder: Path) -> Iterator[DesiredDevice]:
    if setup.device.kind in VOLATILE_KINDS:
        yield volatile_device(setup)
        return
    with workspace(file_folder(setup, default_folder)) as space:
        path = space.path / "device.img"
        try:
            device_files.create(path)
            os.truncate(path, device_size(setup))
        except OSError as error:
            raise RunError(f"cannot create the file device {path}: {error.strerror}") from error
        yield DesiredDevice(name=NAME, kind="file", path=path)
