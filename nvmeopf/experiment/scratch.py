"""A cluster's scratch devices: the only ones there that an experiment writes to."""

import errno
from pathlib import Path

from nvmeopf.errors import RpcError, RunError
from nvmeopf.experiment.devices import NAME, volatile_device
from nvmeopf.experiment.pairs import Scratch, UnfitError, check_scratch_size
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.testbed import Station
from nvmeopf.schema.fields import VOLATILE_KINDS, tenant_name
from nvmeopf.spdk.desired import DesiredDevice
from nvmeopf.spdk.devices import TargetDevice
from nvmeopf.spdk.live import Record
from nvmeopf.system import device_files, drives
from nvmeopf.system.linux.slices import NOTE as NOTE


def _file(station: Station, scratch: Scratch) -> Path:
    assert station.state
    return station.state / "devices" / (scratch.spec.path or f"{scratch}.img")


def _file_problem(station: Station, setup: Setup, scratch: Scratch) -> str | None:
    path = _file(station, scratch)
    found = station.node.call(device_files.examine, path)
    if found.exists and not found.is_regular:
        return f"{path} is not a regular file"
    if not found.has_folder and not (station.state and path.is_relative_to(station.state)):
        return f"there is no folder {path.parent}"
    if found.size:
        check_scratch_size(setup, scratch, found.size)
    return None if found.size or scratch.spec.size else f"it needs a size, to make {path}"


def check_scratch(station: Station, setup: Setup, scratch: Scratch) -> None:
    """Raises UnfitError unless its node has it."""
    problem = None
    try:
        if scratch.spec.pci:
            problem = station.node.call(drives.why_not_usable, scratch.spec.pci)
        elif scratch.spec.kind == "file":
            problem = _file_problem(station, setup, scratch)
    except OSError as error:
        problem = str(error)
    if problem:
        raise UnfitError(("device",), f"{scratch} on {station.node.name}: {problem}")


def made_file(station: Station, scratch: Scratch) -> Path:
    """One that is not there yet is made, and stays."""
    path = _file(station, scratch)
    try:
        station.node.call(device_files.create, path)
        station.node.call(device_files.size_if_empty, path, scratch.spec.size or 0)
    except OSError as error:
        raise RunError(f"cannot create {path} on {station.node.name}: {error.strerror}") from error
    return path


def cluster_device(station: Station, setup: Setup, scratch: Scratch) -> DesiredDevice:
    if scratch.spec.kind in VOLATILE_KINDS:
        return volatile_device(setup)
    path = None if scratch.spec.pci else made_file(station, scratch)
    return DesiredDevice.of(scratch.spec, name=NAME, path=path, core=None)


def _volumes(device: TargetDevice, title: str) -> list[Record]:
    try:
        device.target.call("opf_device_open", bdev=device.name, pause_format=True)
    except RpcError as error:
        if error.code == -errno.ENODATA:
            return []
        raise RunError(
            f"{title} may hold tenants, and was left alone: {str(error).partition(': ')[2]}. If it "
            "does not, write zeros over its first 8 MiB"
        ) from error
    return list(device.open_label()["volumes"])


def check_no_tenants(device: TargetDevice, scratch: Scratch) -> None:
    """One cluster file can call scratch what another has put tenants on. The label knows."""
    if not device.medium:
        return
    name = f"the scratch device {scratch} on {device.target.node.name}"
    try:
        device.attach()
    except RpcError as error:
        raise RunError(f"cannot open {name}: {str(error).partition(': ')[2]}") from error
    volumes = _volumes(device, name)
    if found := [each["name"] for each in volumes if each["note"] != NOTE and not each["wiping"]]:
        raise RunError(
            f"{name} has the volume of the tenant {tenant_name(found[0])}, and was left alone. "
            "Remove its tenants before it is marked scratch"
        )
