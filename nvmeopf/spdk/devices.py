"""Opens, formats and closes a device on a running target."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import UUID

from nvmeopf.errors import RpcError, TargetError
from nvmeopf.schema.fields import SECTOR_SIZE
from nvmeopf.spdk.desired import DesiredDevice
from nvmeopf.spdk.live import Record
from nvmeopf.spdk.rpc import Call
from nvmeopf.spdk.target import BaseTarget
from nvmeopf.system import block_devices, files
from nvmeopf.units import MIB, round_size

# What a device's label takes, and the least extent: see docs/reference/volumes.md.
LABEL_SIZE = 8 * MIB
MIN_EXTENT = MIB
_MAX_EXTENTS = 2**18
MAX_GROWN_EXTENTS = 2**22
# Between two reports of a format.
_PROGRESS_SECONDS = 5.0
# A format is given up after so long with a problem and no progress.
_STUCK_SECONDS = 120
# A drive or block device that cannot be read through in this time needs --erase, blank or not.
_SCAN_SECONDS = 30
_NOT_BLANK = {
    "data": "it holds other data",
    "unreadable": "it may hold other data, since a part of it cannot be read",
    "unfinished": f"it may hold other data, since it cannot be read through in {_SCAN_SECONDS} s",
}
# For each kind: the RPC that makes its bdev, the settings that it takes, and the RPC that ends it.
_BDEVS = {
    "block": ("opf_file_open", {"path"}, "opf_file_close"),
    "file": ("opf_file_open", {"path"}, "opf_file_close"),
    "memory": ("bdev_malloc_create", set(), "bdev_malloc_delete"),
    "model": ("opf_model_create", {"size", "profile", "slowdown"}, "opf_model_delete"),
    "nvme": ("opf_nvme_open", {"pci", "write_zeroes", "timeout_seconds"}, "opf_nvme_close"),
}


def find_label(target: BaseTarget, name: str) -> Record | None:
    """The label of an open device, with its volumes."""
    devices: list[Record] = target.call("opf_device_list")
    return next((found for found in devices if found["bdev"] == name), None)


class TargetDevice:
    """A device on a target, whether that has it open or not."""

    def __init__(self, target: BaseTarget, desired: DesiredDevice) -> None:
        self.target, self.desired, self.name = target, desired, desired.name

    @property
    def medium(self) -> str | None:
        """What keeps its data, in words. None for memory and models."""
        pci, path = self.desired.pci, self.desired.path
        return f"the drive {pci}" if pci else str(path) if path else None

    @property
    def block_path(self) -> Path | None:
        """Its path, if it is a block device."""
        return self.desired.path if self.desired.kind == "block" else None

    def label(self) -> Record | None:
        return find_label(self.target, self.name)

    def bdev(self) -> Record:
        """SPDK's description of one that is attached, and its `size`."""
        (found,) = self.target.call("bdev_get_bdevs", name=self.name)
        return {**found, "size": found["num_blocks"] * found["block_size"]}

    @contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except RpcError as error:
            self.close()
            problem = f"cannot open {self.medium or 'it'}: {error.reason}"
            raise RpcError(problem, error.code) from error

    @property
    def closing_call(self) -> Call:
        return _BDEVS[self.desired.kind][2], {"name": self.name}

    def close(self) -> None:
        """Close the device, however far its opening got."""
        method, params = self.closing_call
        with suppress(TargetError):
            self.target.call(method, **params)

    def _attaching_call(self) -> Call:
        method, keys, _ = _BDEVS[self.desired.kind]
        params = self.desired.model_dump(mode="json", include={"name", *keys})
        if self.desired.kind == "memory":
            blocks = (self.desired.size or 0) // SECTOR_SIZE
            params |= {"num_blocks": blocks, "block_size": SECTOR_SIZE}
        elif self.desired.kind == "model":
            params["profile"] = self.desired.profile or "clean"
        return method, params

    def reopening_calls(self, uuid: UUID) -> list[Call]:
        """What opens it on a target that has just started, if its label has that UUID."""
        where = {"bdev": self.name, "core": self.desired.core}
        if not self.medium:
            return [self._attaching_call(), ("opf_device_format", where)]
        return [self._attaching_call(), ("opf_device_open", where | {"uuid": str(uuid)})]

    def attach(self) -> None:
        """Take the medium or the memory, for this target alone. Nothing is written."""
        method, params = self._attaching_call()
        self.close()
        if path := self.block_path:
            problem = self.target.node.call(block_devices.why_not_usable, path, by_processes=False)
            if problem:
                raise RpcError(f"cannot open it: {problem}", -errno.ENXIO)
        with self._closed_on_failure():
            self.target.call(method, **params)

    def _is_blank(self) -> bool:
        """Whether it holds only zeros. Raises for a disk that is neither blank nor labelled."""
        if self.desired.path and not self.block_path:
            return self.target.node.call(files.is_all_holes, self.desired.path)
        found = self.target.call("opf_device_scan", bdev=self.name, seconds=_SCAN_SECONDS)
        if found in _NOT_BLANK:
            raise RpcError(f"opf_device_scan: {_NOT_BLANK[found]}", -errno.ENODATA)
        return bool(found == "blank")

    def open(self, *, format_blank: bool = False, erase: bool = False) -> Record:
        """Returns its label. Memory and models are always formatted, others as the flags allow."""
        self.attach()
        where = {"bdev": self.name, "core": self.desired.core}
        with self._closed_on_failure():
            if erase or not self.medium or (format_blank and self._is_blank()):
                self.target.call("opf_device_format", **where, background=True)
                if path := self.block_path:
                    self.target.node.call(block_devices.forget_partitions, path)
            else:
                self.target.call("opf_device_open", **where)
            return self._formatted_label()

    def erase_part(self, room: int, volumes: int = 1) -> Record:
        """Format it, but only until `room` is free, and an extent for each of `volumes`."""
        self.attach()
        space, extent = self.bdev()["size"] - LABEL_SIZE, MIN_EXTENT
        while space // extent > _MAX_EXTENTS:
            extent *= 2
        # Only the fair scheduler has a use for the device's profile.
        options = {"size": max(room, volumes * extent), "measure": self.desired.scheduler != "none"}
        with self._closed_on_failure():
            self.target.call("opf_device_format", bdev=self.name, **options)
        return self.open_label()

    def report_format(self, progress: str) -> None:
        """Called now and then during a long format, with how far that is."""

    def open_label(self) -> Record:
        if label := self.label():
            return label
        raise TargetError(f"the device {self.name} closed as soon as it was open")

    def _formatted_label(self) -> Record:
        """Waits for a format, which may be an earlier one that opening has resumed."""
        left, pause = None, 0.01
        moved = told = time.monotonic()
        while (label := self.open_label()).get("unformatted"):
            now = time.monotonic()
            if label["unformatted"] != left or "problem" not in label:
                left, moved = label["unformatted"], now
            elif now - moved > _STUCK_SECONDS:
                raise RpcError(f"opf_device_format: {label['problem']}", -errno.EIO)
            if now - told >= _PROGRESS_SECONDS:
                told, share = now, 1 - label["unformatted"] / label["size"]
                self.report_format(f"{share:.0%} of {round_size(label['size'])}")
            time.sleep(pause := min(pause * 1.5, 1))
        return label
