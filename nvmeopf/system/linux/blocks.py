"""Scratch block devices of equal size, with as little between them and the medium as can be."""

import ctypes
import fcntl
import os
import secrets
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.errors import ConflictError, InputError, NodeError, NoSpaceError
from nvmeopf.system import drives
from nvmeopf.system.commands import text_if_any
from nvmeopf.system.linux import kernel, slices
from nvmeopf.system.linux.kernel import BLOCK, set_attribute
from nvmeopf.system.locks import try_flock
from nvmeopf.system.machine import available_memory
from nvmeopf.units import KIB, MIB, round_size

_BLOCK_SIZE = 4096
_MAX_PARTITIONS = 255
_BLKPG, _ADD_PARTITION = 0x1269, 1


@dataclass(frozen=True)
class Blocks:
    paths: list[Path]
    # The bytes in each.
    size: int

    def describe(self) -> "Blocks":
        """Return itself, so that `Held.call` can fetch it from a node."""
        return self


def largest_request(path: Path) -> int | None:
    """The most bytes that a block device takes in one request, wherever their pages lie."""
    queue = kernel.queue_of(BLOCK / path.name)
    if not path.is_block_device() or not queue.exists():
        return None
    kib, pages = (int(text_if_any(queue / name)) for name in ("max_sectors_kb", "max_segments"))
    return min(kib * KIB, pages * os.sysconf("SC_PAGESIZE"))


def _null_disk(undo: ExitStack, size: int) -> Path:
    folder = kernel.configfs("nullb") / f"nvmeopf{secrets.token_hex(4)}"
    folder.mkdir()
    undo.callback(folder.rmdir)
    cores = os.cpu_count() or 1
    settings = {"size": size // MIB, "blocksize": _BLOCK_SIZE, "memory_backed": 1, "irqmode": 0}
    settings |= {"submit_queues": cores, "hw_queue_depth": 1024, "poll_queues": cores}
    settings["max_sectors"] = MIB // 512
    for name, value in settings.items():
        if (folder / name).exists():
            set_attribute(folder / name, value)
    set_attribute(folder / "power", 1)
    # Before Linux 6.0 it has a number.
    name = (
        folder.name if (BLOCK / folder.name).exists() else f"nullb{text_if_any(folder / 'index')}"
    )
    return Path("/dev", name)


def _in_memory(undo: ExitStack, count: int, size: int) -> list[Path]:
    """null_blk takes memory only as it is written, so we check beforehand that there is enough."""
    if count * size > (free := available_memory()):
        raise NoSpaceError(f"{round_size(count * size)} do not fit in {round_size(free)} of memory")
    kernel.load("null_blk", "nr_devices=0")
    return [_null_disk(undo, size) for _ in range(count)]


def _loop(undo: ExitStack, file: Path, offset: int, size: int) -> Path:
    options = [f"--offset={offset}", f"--sizelimit={size}", f"--sector-size={_BLOCK_SIZE}"]
    path = Path(kernel.output_of("losetup", "--find", "--show", "--direct-io=on", *options, file))
    try:
        undo.enter_context(path.open("rb", 0))
    finally:
        # While it is open, this only makes it go with its last user, however we end.
        kernel.output_of("losetup", "--detach", path)
    if text_if_any(BLOCK / path.name / "loop" / "dio") != "1":
        raise NodeError("the folder's filesystem has no direct I/O, so its cache would be measured")
    return path


def _on_file(undo: ExitStack, count: int, size: int, folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}")
    with slices.of_new_file(folder, count, size) as made:
        return undo.enter_context(looped(made.path, made.offsets, size)).paths


def _disks(pci: str) -> list[str]:
    return [disk.name for disk in drives.disks(pci) if disk.exists()]


def _refuse_uses(pci: str) -> None:
    of_disks = [use for disk in _disks(pci) for use in kernel.uses(disk)]
    if uses := drives.user_driver_openers(pci) + of_disks:
        raise ConflictError(f"the drive {pci} is in use: {uses[0]}")


def _take_drive(undo: ExitStack, pci: str) -> str:
    """Lend the drive to the kernel's driver until `undo` closes, and return its disk's name."""
    if "/" in pci or not drives.is_nvme(pci):
        raise InputError(f"there is no NVMe drive at {pci}")
    # The lock that our targets take.
    lock = os.open(drives.PCI / pci / "resource0", os.O_RDONLY)
    undo.callback(os.close, lock)
    if not try_flock(lock):
        raise ConflictError(f"the drive {pci} is in use: a target or a run has it")
    _refuse_uses(pci)
    if not drives.is_bound(pci):
        raise ConflictError(f"the drive {pci} is not bound for SPDK: run nvmeopf deploy")
    kernel.load("nvme")
    undo.callback(drives.rebind, pci, drives.driver_of(pci))
    undo.callback(kernel.settle)
    drives.rebind(pci, "nvme")
    kernel.wait_for(lambda: _disks(pci), drives.PROBE_SECONDS)
    kernel.settle()
    if len(disks := _disks(pci)) != 1:
        raise NodeError(f"the drive {pci} must have one namespace, and shows {len(disks)}")
    _refuse_uses(pci)
    return disks[0]


def _clear_head(disk: Path, pci: str) -> None:
    with disk.open("r+b") as file:
        slices.take_over(file, f"the scratch drive {pci}")
    kernel.settle()
    if any((BLOCK / disk.name).glob("*/partition")):
        kernel.output_of("partx", "--delete", disk)


def _partition(undo: ExitStack, disk: Path, number: int, size: int) -> Path:
    """Add a partition in the kernel alone, and keep it open so that a rescan cannot remove it."""
    extent = struct.pack("qqi128x4x", drives.LABEL_BYTES + (number - 1) * size, size, number)
    data = ctypes.create_string_buffer(extent, len(extent))
    request = struct.pack("iiiP", _ADD_PARTITION, 0, len(extent), ctypes.addressof(data))
    with disk.open("rb", 0) as file:
        fcntl.ioctl(file, _BLKPG, request)
    path = Path(f"{disk}p{number}")
    undo.enter_context(path.open("rb", 0))
    return path


def _on_drive(undo: ExitStack, count: int, size: int | None, pci: str, or_less: bool) -> Blocks:
    if count > _MAX_PARTITIONS:
        raise InputError(f"the kernel divides a drive in at most {_MAX_PARTITIONS}, not {count}")
    disk = Path("/dev", _take_drive(undo, pci))
    room = int(text_if_any(BLOCK / disk.name / "size")) * 512 - drives.LABEL_BYTES
    share = max(room // count // MIB, 1) * MIB
    size = min(size, share) if size and or_less else size or share
    if count * size > room:
        raise NoSpaceError(f"the drive {pci} has no room for {round_size(count * size)}")
    _clear_head(disk, pci)
    return Blocks([_partition(undo, disk, index + 1, size) for index in range(count)], size)


def _make(undo: ExitStack, count: int, size: int | None, folder: Path | None) -> Blocks:
    if not size:
        raise InputError("devices in memory or on a file need a size")
    if folder:
        return Blocks(_on_file(undo, count, size, Path(folder)), size)
    return Blocks(_in_memory(undo, count, size), size)


def _disable_schedulers(devices: list[Path]) -> None:
    """An I/O scheduler would be measured with them."""
    kernel.settle()
    for device in devices:
        set_attribute(kernel.queue_of(BLOCK / device.name) / "scheduler", "none")


@contextmanager
def looped(file: Path, offsets: list[int], size: int) -> Iterator[Blocks]:
    """A device for each of those parts of a file."""
    kernel.require_root("making block devices")
    kernel.load("loop")
    with ExitStack() as undo:
        paths = [_loop(undo, file, offset, size) for offset in offsets]
        _disable_schedulers(paths)
        yield Blocks(paths, size)


@contextmanager
def scratch(
    count: int,
    size: int | None = None,
    *,
    folder: Path | None = None,
    pci: str | None = None,
    or_less: bool = False,
) -> Iterator[Blocks]:
    """`count` devices of `size` bytes each, rounded up to a MiB: on a new file in `folder`, on the
    drive at `pci`, or else in memory.

    The drive LOSES its contents, unless its label has tenants. Without a size all of it is shared
    out, and so it is with `or_less` if it is too small. It must be bound for SPDK, and is so again
    afterwards.
    """
    kernel.require_root("making block devices")
    if count < 1 or (size is not None and size < 1):
        raise InputError("the number and size of block devices must be positive")
    if folder and pci:
        raise InputError("block devices are on a file or on a drive, not on both")
    with ExitStack() as undo:
        size = size and -(-size // MIB) * MIB
        blocks = (
            _on_drive(undo, count, size, pci, or_less) if pci else _make(undo, count, size, folder)
        )
        _disable_schedulers(blocks.paths)
        yield blocks
