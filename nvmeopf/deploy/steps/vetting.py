"""Whether a drive may be taken from the kernel. Nothing here changes one."""

import fcntl
import json
import os
import stat
from contextlib import suppress
from pathlib import Path

from nvmeopf.deploy.steps.job import output_of, text_of
from nvmeopf.node.commands import read_at
from nvmeopf.node.drives import Drive
from nvmeopf.units import MIB

PCI = Path("/sys/bus/pci/devices")

# See docs/volumes.md.
_LABEL_MAGIC = b"NVMEOPF\n"
_LABEL_COPIES = (0, 4 * MIB)
_LABEL_END = 8 * MIB
# VFIO lets a group be opened whose other devices have one of these drivers.
_HARMLESS_DRIVERS = (None, "vfio-pci", "pci-stub", "pcieport")


def driver_of(device: Path) -> str | None:
    return (device / "driver").readlink().name if (device / "driver").is_symlink() else None


def disks(pci: str) -> list[Path]:
    """With multipath, a controller's nvme0c0n1 is the hidden path to nvme0n1."""
    parts = (path.name.rpartition("n") for path in (PCI / pci).glob("nvme/nvme*/nvme*n*"))
    return sorted({Path(f"/dev/{head.partition('c')[0]}n{number}") for head, _, number in parts})


def _special_files(pci: str) -> dict[tuple[int, int], Path]:
    """The controller, its namespaces and their partitions, by type and device number."""
    names = [each.name for each in (PCI / pci).glob("nvme/nvme*")]
    for disk in disks(pci):
        partitions = Path("/sys/block", disk.name).glob(f"{disk.name}p*")
        names += [disk.name, disk.name.replace("nvme", "ng"), *(each.name for each in partitions)]
    found = {path: path.stat() for name in names if (path := Path("/dev", name)).exists()}
    return {(stat.S_IFMT(facts.st_mode), facts.st_rdev): path for path, facts in found.items()}


def _openers(pci: str) -> list[str]:
    special, found = _special_files(pci), []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                # Looking at any other file could hang on a dead network mount.
                with suppress(OSError, KeyError):
                    if descriptor.readlink().is_relative_to("/dev"):
                        facts = descriptor.stat()
                        path = special[stat.S_IFMT(facts.st_mode), facts.st_rdev]
                        who = f"{text_of(process / 'comm')} (pid {process.name})"
                        found.append(f"{path} is open in {who}")
    loops = {each: text_of(each) for each in Path("/sys/block").glob("loop*/loop/backing_file")}
    return found + [
        f"{backing} is behind /dev/{each.parents[1].name}"
        for each, backing in loops.items()
        if Path(backing) in special.values()
    ]


def uses(drive: Drive) -> list[str]:
    """By the kernel or by a process, while the kernel's driver has it."""
    return drive.uses or _openers(drive.pci)


def is_served(pci: str) -> bool:
    """Whether a process has a drive that is bound for SPDK."""
    with suppress(FileNotFoundError), (PCI / pci / "resource0").open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    ways_in = {f"/dev/{each.name}" for each in (PCI / pci).glob("uio/uio*")}
    ways_in.add(f"/dev/vfio/{(PCI / pci / 'iommu_group').resolve().name}")
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if any(os.path.realpath(each) in ways_in for each in (process / "fd").iterdir()):
                return True
    return False


def _foreign_signatures(disk: Path) -> list[str]:
    """Past our label, a signature is a tenant's."""
    heads = (read_at(disk, offset, len(_LABEL_MAGIC)) for offset in _LABEL_COPIES)
    has_label = _LABEL_MAGIC in heads
    listed = output_of("wipefs", "--no-act", "--json", "--output", "OFFSET,TYPE,UUID", str(disk))
    return [
        " ".join(filter(None, (each["type"], each["uuid"])))
        for each in json.loads(listed or "{}").get("signatures", ())
        if not has_label or int(each["offset"], 16) < _LABEL_END
    ]


def contents(pci: str) -> list[str]:
    """Each filesystem, partition table and the like."""
    return sorted({each for disk in disks(pci) for each in _foreign_signatures(disk)})


def serial_of(pci: str) -> str:
    return "".join(map(text_of, (PCI / pci).glob("nvme/nvme*/serial")))


def group_blockers(pci: str, chosen: list[str]) -> list[str]:
    """The other devices of its IOMMU group that would keep VFIO from opening it."""
    return [
        f"{each.name} ({driver_of(each)})"
        for each in sorted((PCI / pci).glob("iommu_group/devices/*"))
        if each.name not in chosen and driver_of(each) not in _HARMLESS_DRIVERS
    ]
