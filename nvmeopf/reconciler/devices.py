"""A stored device: whether its node can have it, opening it, and what is kept of its label."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from uuid import UUID

from nvmeopf.errors import ConflictError, ForbiddenError, InputError, NodeError, RpcError
from nvmeopf.nodes.base import LOCAL, BaseNode
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.fields import BLOCK_SIZE
from nvmeopf.spdk.desired import DesiredDevice
from nvmeopf.spdk.devices import LABEL_SIZE, TargetDevice
from nvmeopf.spdk.live import Live, Record
from nvmeopf.spdk.probe import is_temporary
from nvmeopf.store.context import Context
from nvmeopf.store.tables import DeviceRow
from nvmeopf.system import block_devices, drives, files
from nvmeopf.system.block_devices import MIN_DEVICE
from nvmeopf.system.installed import STATE
from nvmeopf.system.machine import available_memory
from nvmeopf.system.overlap import first_overlap
from nvmeopf.units import MIB, format_size

# For a device that is never opened, or whose label could not be read.
NO_LABEL: Record = {"uuid": str(UUID(int=0)), "size": 0, "extent_size": MIB}
# The fix for two devices that overlap.
KEEP_ONE = "take one of the two out of the cluster file"


def take_label(row: DeviceRow, label: Record) -> None:
    """Copy into a device's row what its label says."""
    row.uuid, row.problem, row.pending = UUID(label["uuid"]), None, False
    row.capacity, row.extent_size = label["size"], label["extent_size"]


def volume_count(label: Record) -> int:
    """How many tenants' volumes the label lists."""
    return sum(not volume["wiping"] and not is_temporary(volume) for volume in label["volumes"])


def unknown_volumes_problem(row: DeviceRow, count: int) -> str:
    """The problem of a device that holds `count` volumes which the store does not know."""
    return (
        f"it has {count} volume{'s' * (count > 1)} that the store does not know. To take them "
        f"back: nvmeopf up --adopt. To destroy them: nvmeopf up --erase {row.full_name}"
    )


class StoredDevice(TargetDevice):
    """A device of the store, on its target."""

    def __init__(self, target: StoredTarget, row: DeviceRow) -> None:
        self.stored_target, self.row, self.path = target, row, target.path_of(row)
        super().__init__(target.daemon, DesiredDevice.of(row, path=self.path))

    def report_format(self, progress: str) -> None:
        self.stored_target.context.notify(f"Formatting {self.row.full_name}: {progress}")

    def is_as_stored(self, label: Record) -> bool:
        """Whether the open device of this name is this medium or memory, on this core."""
        row, bdev = self.row, self.bdev()
        backing = bdev["driver_specific"]
        return (
            (backing.get("path"), backing.get("pci")) == (self.path and str(self.path), row.pci)
            and (row.kind in ("nvme", "block") or bdev["size"] == row.size)
            and row.core in (None, label["core"])
        )

    def grow(self, live: Live) -> bool:
        """Give a file that is open the size that the store has for it. True if it was smaller."""
        row = self.row
        if row.kind != "file" or row.problem or not self.path or not live.release.copies:
            return False
        if LABEL_SIZE + row.capacity + row.extent_size > row.size:
            return False
        try:
            self.target.node.call(files.extend, self.path, row.size)
            self.target.call("opf_device_grow", bdev=self.name)
        except (RpcError, OSError) as error:
            row.problem = f"it cannot grow to {format_size(row.size)}: {error}"
        row.capacity = self.open_label()["size"]
        return True

    def create_file(self, undo: ExitStack) -> None:
        """Make the sparse file, unless there is one with something in it."""
        if self.row.kind != "file" or not (file := self.path):
            return

        def remove() -> None:
            with suppress(NodeError):
                self.target.node.call(files.remove, file)

        if self.target.node.call(files.create, file):
            undo.callback(remove)
        self.target.node.call(files.size_if_empty, file, self.row.size)


def device_field(device: DeviceRow, key: str = "") -> str:
    """The dotted path of a device's key in the cluster file."""
    return f"targets.{device.target_name}.devices.{device.name}.{key}".rstrip(".")


def check_device_folder(context: Context, path: Path, field: str, node: BaseNode = LOCAL) -> None:
    if context.device_folders is not None:
        own = (context.home if node.is_local else STATE) / "devices"
        real, *folders = (
            node.call(files.real_path, each) for each in (path, own, *context.device_folders)
        )
        if not any(map(real.is_relative_to, folders)):
            raise ForbiddenError("is outside the server's device folders (--device-folder)", field)


def _check_file(target: StoredTarget, device: DeviceRow, path: Path, may_be_away: bool) -> None:
    field = device_field(device, "path")
    check_device_folder(target.context, path, field, target.node)
    found = target.node.call(files.examine, path)
    if found.is_block_device:
        problem = f"{path} is a block device: write kind: block, and leave out the size"
        raise InputError(problem, field)
    if found.exists and not found.is_regular:
        raise InputError(f"{path} is not a regular file", field)
    if not (may_be_away or found.has_folder or path.is_relative_to(target.device_folder)):
        raise InputError(f"there is no folder {path.parent}", field)
    if found.size:
        if device.size not in (0, found.size):
            problem = (
                f"{path} has {format_size(found.size)}, which must be its size when it is added"
            )
            raise InputError(problem, device_field(device, "size"))
        device.size = found.size - found.size % BLOCK_SIZE


def label_uuids(target: StoredTarget, device: DeviceRow) -> list[str]:
    """The UUIDs in the label of a file or block device. None if it is away or cannot be read."""
    with suppress(OSError):
        if path := target.path_of(device):
            return target.node.call(block_devices.label_uuids, path)
    return []


def why_overlapping(
    target: StoredTarget,
    device: DeviceRow,
    cluster: Iterable[StoredTarget],
    *,
    only_twins: bool = False,
) -> str | None:
    """Names another device of the cluster that shares bytes with this one, on the same node.

    With `only_twins`, a device counts only if the store has it with the same label.
    """
    others = [
        (row.full_name, str(each.path_of(row)))
        for each in cluster
        if each.row.node.ssh == target.row.node.ssh
        for row in each.row.devices
        if row.path and row.full_name != device.full_name
        if not only_twins or row.uuid == device.uuid
    ]
    if not (path := target.path_of(device)) or not others:
        return None
    index = target.node.call(first_overlap, path, [other for _, other in others])
    if index is None:
        return None
    name, other = others[index]
    return f"{path} overlaps {other}, which is the device {name}"


def _check_block(
    target: StoredTarget, device: DeviceRow, path: Path, may_be_away: bool, erase: bool
) -> None:
    field, node = device_field(device, "path"), target.node
    check_device_folder(target.context, path, field, node)
    if problem := node.call(block_devices.why_wrong_kind, path):
        raise InputError(problem, field)
    if may_be_away:
        return
    pid = replace(target, heeds_owner=False).daemon.pid
    if problem := node.call(block_devices.why_not_usable, path, pid=pid):
        raise ConflictError(problem, field)
    erased_as = None if device.scratch else device.full_name
    if not erase and (problem := node.call(block_devices.why_not_free, path, erased_as)):
        raise ConflictError(problem, field)


def check_device(
    target: StoredTarget, device: DeviceRow, *, may_be_away: bool, erase: bool = False
) -> None:
    """Check a device that is new or is to be erased, and fill in an existing file's size."""
    size_field = device_field(device, "size")
    if device.pci:
        if not may_be_away and (problem := target.node.call(drives.why_not_usable, device.pci)):
            raise ConflictError(problem, device_field(device, "pci"))
        return
    try:
        if (path := target.path_of(device)) and device.kind == "block":
            _check_block(target, device, path, may_be_away, erase)
            return
        if path:
            _check_file(target, device, path, may_be_away)
    except (OSError, RuntimeError) as error:
        raise InputError(str(error), device_field(device, "path")) from error
    if not device.size:
        if path and may_be_away:
            return
        raise InputError(
            "this key is required, unless the device is a file that exists", size_field
        )
    if device.size < MIN_DEVICE:
        raise InputError(f"must be at least {format_size(MIN_DEVICE)}", size_field)
    if not device.path and device.size > target.node.call(available_memory):
        machine = "this machine" if target.node.is_local else target.node.name
        problem = f"{format_size(device.size)} is more than {machine}'s free memory"
        raise InputError(problem, size_field)
