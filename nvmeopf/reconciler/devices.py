"""Opens devices on a running target."""

import errno
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import UUID

from nvmeopf.errors import ConflictError, NodeError, RpcError, TargetError
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.fields import SECTOR_SIZE
from nvmeopf.spdk import rpc
from nvmeopf.spdk.live import Record, schedulers
from nvmeopf.spdk.probe import is_temporary
from nvmeopf.store.tables import DeviceRow
from nvmeopf.system import device_files
from nvmeopf.units import MIB, round_size

# For a device that is never opened, or whose label could not be read.
NO_LABEL: Record = {"uuid": str(UUID(int=0)), "size": 0, "extent_size": MIB}

OUTDATED = "it still runs an older data path: restart it with nvmeopf target restart"

# Between two reports of a format.
_PROGRESS_SECONDS = 5.0
# A format is given up after so long with a problem and no progress.
_STUCK_SECONDS = 120
# Opening allocates whatever a file's volumes lack.
_OPEN_SECONDS = 3600
# A drive may ask for two minutes to stop, and as long to start.
_RESET_SECONDS = 300
# A drive that cannot be read through in this time needs --erase, blank or not.
_SCAN_SECONDS = 30
_NOT_BLANK = {
    "data": "it holds other data",
    "unreadable": "it may hold other data, since a part of it cannot be read",
    "unfinished": f"it may hold other data, since it cannot be read through in {_SCAN_SECONDS} s",
}
_CLOSE = {
    "file": "opf_file_close",
    "memory": "bdev_malloc_delete",
    "model": "opf_model_delete",
    "nvme": "opf_nvme_close",
}


def take_label(row: DeviceRow, label: Record) -> None:
    row.uuid, row.problem, row.pending = UUID(label["uuid"]), None, False
    row.capacity, row.extent_size = label["size"], label["extent_size"]


def volume_count(label: Record) -> int:
    return sum(not volume["wiping"] and not is_temporary(volume) for volume in label["volumes"])


def strangers(row: DeviceRow, count: int) -> str:
    return (
        f"it has {count} volume{'s' * (count > 1)} that the store does not know. To take them "
        f"back: nvmeopf up --adopt. To destroy them: nvmeopf up --erase {row.full_name}"
    )


def require_scheduler(site: StoredTarget, field: str | None = None) -> None:
    """That the target is running, and is new enough to have one."""
    name = site.target.name
    if not site.is_served():
        raise TargetError(site.why_not_served)
    if schedulers(site.daemon.endpoint) is None:
        raise ConflictError(f"the target {name} has no fair scheduler, because {OUTDATED}", field)


@dataclass(frozen=True)
class LiveDevice:
    """A device as its target has it."""

    site: StoredTarget
    row: DeviceRow

    @property
    def file(self) -> Path | None:
        return self.site.file_of(self.row)

    @property
    def medium(self) -> str | None:
        """What keeps its data. None for memory and models."""
        if self.row.pci:
            return f"the drive {self.row.pci}"
        return str(self.file) if self.file else None

    def _call(self, method: str, timeout: float = 60, /, **params: Any) -> Any:
        return rpc.call(self.site.daemon.endpoint, method, params, timeout)

    @contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except RpcError as error:
            self.close()
            reason = str(error).partition(": ")[2]
            if rpc.is_unknown_method(error):
                reason = f"its target lacks this kind, because {OUTDATED}"
            raise RpcError(f"cannot open {self.medium or 'it'}: {reason}", error.code) from error

    def label(self) -> Record | None:
        """With its volumes, if it is open."""
        devices: list[Record] = self._call("opf_device_list")
        return next((found for found in devices if found["bdev"] == self.row.name), None)

    def is_as_stored(self, label: Record) -> bool:
        """Whether the open device of this name is this file, drive or memory, on this core."""
        (bdev,) = self._call("bdev_get_bdevs", name=self.row.name)
        row, backing = self.row, bdev["driver_specific"]
        return (
            (backing.get("path"), backing.get("pci")) == (self.file and str(self.file), row.pci)
            and (row.kind == "nvme" or bdev["num_blocks"] * bdev["block_size"] == row.size)
            and row.core in (None, label.get("core"))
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

    def close(self) -> None:
        """However far its opening got."""
        with suppress(TargetError):
            self._call(_CLOSE[self.row.kind], name=self.row.name)

    def attach(self) -> None:
        """Take the file's lock, the drive or the memory. Nothing is written."""
        self.close()
        with self._closed_on_failure():
            if self.file:
                self._call("opf_file_open", name=self.row.name, path=str(self.file))
            elif self.row.pci:
                drive = {"name": self.row.name, "pci": self.row.pci, **self.row.drive_settings}
                self._call("opf_nvme_open", _RESET_SECONDS, **drive)
            elif self.row.kind == "model":
                shape = {key: getattr(self.row, key) for key in ("size", "profile", "slowdown")}
                self._call("opf_model_create", name=self.row.name, **shape)
            else:
                blocks = {"num_blocks": self.row.size // SECTOR_SIZE, "block_size": SECTOR_SIZE}
                self._call("bdev_malloc_create", name=self.row.name, **blocks)

    def _is_blank(self) -> bool:
        """A drive that is not must start with our label."""
        if self.file:
            return self.site.node.call(device_files.is_all_holes, self.file)
        query = {"bdev": self.row.name, "seconds": _SCAN_SECONDS}
        found = self._call("opf_device_scan", _SCAN_SECONDS + 60, **query)
        if found in _NOT_BLANK:
            raise RpcError(f"opf_device_scan: {_NOT_BLANK[found]}", -errno.ENODATA)
        return bool(found == "blank")

    def open(self, *, format_blank: bool = False, erase: bool = False) -> Record:
        """By its label. A volatile one is always formatted, any other only as the flags allow."""
        self.attach()
        where = {"bdev": self.row.name, "core": self.row.core}
        with self._closed_on_failure():
            if erase or not self.medium or (format_blank and self._is_blank()):
                self._call("opf_device_format", _OPEN_SECONDS, **where, background=True)
            else:
                self._call("opf_device_open", _OPEN_SECONDS, **where)
            return self._formatted_label()

    def _formatted_label(self) -> Record:
        """Waits for a format, which may be an earlier one that opening has resumed."""
        left, pause = None, 0.01
        moved = told = time.monotonic()
        while label := self.label():
            if not label.get("unformatted"):
                return label
            now = time.monotonic()
            if label["unformatted"] != left or "problem" not in label:
                left, moved = label["unformatted"], now
            elif now - moved > _STUCK_SECONDS:
                raise RpcError(f"opf_device_format: {label['problem']}", -errno.EIO)
            if now - told >= _PROGRESS_SECONDS:
                told, share = now, 1 - label["unformatted"] / label["size"]
                done = f"{share:.0%} of {round_size(label['size'])}"
                self.site.context.notify(f"Formatting {self.row.full_name}: {done}")
            time.sleep(pause := min(pause * 1.5, 1))
        raise TargetError(f"the device {self.row.name} closed as soon as it was open")
