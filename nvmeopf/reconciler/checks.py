"""Refuses a device or cores that a node cannot give a target."""

from pathlib import Path

from nvmeopf.errors import ConflictError, ForbiddenError, InputError
from nvmeopf.nodes.base import LOCAL, BaseNode
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.fields import BLOCK_SIZE
from nvmeopf.store.context import Context
from nvmeopf.store.tables import DeviceRow
from nvmeopf.system import device_files, drives
from nvmeopf.system.installed import STATE
from nvmeopf.system.machine import available_memory, target_cores
from nvmeopf.units import MIB, format_size

_MIN_DEVICE = 9 * MIB


def device_field(device: DeviceRow, key: str = "") -> str:
    """The dotted path of a device's key in the cluster file."""
    return f"targets.{device.target_name}.devices.{device.name}.{key}".rstrip(".")


def check_device_folder(context: Context, path: Path, field: str, node: BaseNode = LOCAL) -> None:
    if context.device_folders is not None:
        own = (context.home if node.is_local else STATE) / "devices"
        real, *folders = (
            node.call(device_files.real_path, each) for each in (path, own, *context.device_folders)
        )
        if not any(map(real.is_relative_to, folders)):
            raise ForbiddenError("is outside the server's device folders (--device-folder)", field)


def _check_file(site: StoredTarget, device: DeviceRow, path: Path, may_be_away: bool) -> None:
    field = device_field(device, "path")
    check_device_folder(site.context, path, field, site.node)
    found = site.node.call(device_files.examine, path)
    if found.exists and not found.is_regular:
        raise InputError(f"{path} is not a regular file", field)
    if not (may_be_away or found.has_folder or path.is_relative_to(site.device_folder)):
        raise InputError(f"there is no folder {path.parent}", field)
    if found.size:
        if device.size not in (0, found.size):
            problem = f"{path} has {format_size(found.size)}, and a device cannot be resized"
            raise InputError(problem, device_field(device, "size"))
        device.size = found.size - found.size % BLOCK_SIZE


def check_device(site: StoredTarget, device: DeviceRow, *, may_be_away: bool) -> None:
    """Check a device that is new or is to be erased, and fill in an existing file's size."""
    size_field = device_field(device, "size")
    if device.pci:
        if not may_be_away and (problem := site.node.call(drives.why_not_usable, device.pci)):
            raise ConflictError(problem, device_field(device, "pci"))
        return
    try:
        if file := site.file_of(device):
            _check_file(site, device, file, may_be_away)
    except (OSError, RuntimeError) as error:
        raise InputError(str(error), device_field(device, "path")) from error
    if not device.size:
        if file and may_be_away:
            return
        raise InputError(
            "this key is required, unless the device is a file that exists", size_field
        )
    if device.size < _MIN_DEVICE:
        raise InputError(f"must be at least {format_size(_MIN_DEVICE)}", size_field)
    if not device.path and device.size > site.node.call(available_memory):
        machine = "this machine" if site.node.is_local else site.node.name
        problem = f"{format_size(device.size)} is more than {machine}'s free memory"
        raise InputError(problem, size_field)


def check_cores(site: StoredTarget) -> None:
    if not site.target.cores:
        return
    usable = sorted(site.node.call(target_cores))
    if missing := set(site.target.cores) - set(usable):
        where = "here" if site.node.is_local else f"on {site.node.name}"
        problem = f"there is no core {min(missing)} to use {where}, only "
        raise InputError(problem + ", ".join(map(str, usable)), f"targets.{site.target.name}.cores")
