"""A stored device on its target, and what the store keeps of its label."""

from contextlib import ExitStack, suppress
from uuid import UUID

from nvmeopf.errors import NodeError
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.spdk.desired import DesiredDevice
from nvmeopf.spdk.devices import TargetDevice
from nvmeopf.spdk.live import Record
from nvmeopf.spdk.probe import is_temporary
from nvmeopf.store.tables import DeviceRow
from nvmeopf.system import device_files
from nvmeopf.units import MIB

# For a device that is never opened, or whose label could not be read.
NO_LABEL: Record = {"uuid": str(UUID(int=0)), "size": 0, "extent_size": MIB}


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

    def __init__(self, site: StoredTarget, row: DeviceRow) -> None:
        self.site, self.row, self.file = site, row, site.file_of(row)
        super().__init__(site.daemon, DesiredDevice.of(row, path=self.file))

    def report_format(self, progress: str) -> None:
        self.site.context.notify(f"Formatting {self.row.full_name}: {progress}")

    def is_as_stored(self, label: Record) -> bool:
        """Whether the open device of this name is this file, drive or memory, on this core."""
        row, bdev = self.row, self.bdev()
        backing = bdev["driver_specific"]
        return (
            (backing.get("path"), backing.get("pci")) == (self.file and str(self.file), row.pci)
            and (row.kind == "nvme" or bdev["size"] == row.size)
            and row.core in (None, label["core"])
        )

    def create_file(self, undo: ExitStack) -> None:
        """Make the sparse file, unless there is one with something in it."""
        if not (file := self.file):
            return

        def remove() -> None:
            with suppress(NodeError):
                self.site.node.call(device_files.remove, file)

        if self.site.node.call(device_files.create, file):
            undo.callback(remove)
        self.site.node.call(device_files.size_if_empty, file, self.row.size)
