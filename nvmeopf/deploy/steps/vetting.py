"""Whether a drive may be taken from the kernel. Nothing here changes one."""

import fcntl
import json
from contextlib import suppress
from pathlib import Path

from nvmeopf.deploy.steps.job import text_of
from nvmeopf.system.commands import read_at
from nvmeopf.system.drives import Drive
from nvmeopf.system.linux import kernel
from nvmeopf.units import MIB

PCI = Path("/sys/bus/pci/devices")

# See docs/reference/volumes.md.
_LABEL_MAGIC = b"NVMEOPF\n"
_LABEL_COPIES = (0, 4 * MIB)
_LABEL_END = 8 * MIB
# VFIO lets a group be opened whose other devices have one of these drivers.
_HARMLESS_DRIVERS = (None, "vfio-pci", "pci-stub", "pcieport")


def driver_of(device: Path) -> str | None:
    return (device / "driver").readlink().name if (device / "driver").is_symlink() else None


def disks(pci: str) -> list[Path]:
    names = (name for each in (PCI / pci).glob("nvme/nvme*") for name in kernel.disks_of(each))
    return [Path("/dev", name) for name in names]


def uses(drive: Drive) -> list[str]:
    """By the kernel or by a process, while the kernel's driver has it."""
    controllers = [f"/dev/{each.name}" for each in (PCI / drive.pci).glob("nvme/nvme*")]
    of_disks = [use for disk in disks(drive.pci) for use in kernel.uses(disk.name)]
    return drive.uses or of_disks or kernel.openers(controllers)


def is_served(pci: str) -> bool:
    """Whether a process has a drive that is bound for SPDK."""
    with suppress(FileNotFoundError), (PCI / pci / "resource0").open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    handles = [f"/dev/{each.name}" for each in (PCI / pci).glob("uio/uio*")]
    handles.append(f"/dev/vfio/{(PCI / pci / 'iommu_group').resolve().name}")
    return bool(kernel.openers(handles))


def _foreign_signatures(disk: Path) -> list[str]:
    """Past our label, a signature is a tenant's."""
    heads = (read_at(disk, offset, len(_LABEL_MAGIC)) for offset in _LABEL_COPIES)
    has_label = _LABEL_MAGIC in heads
    listed = kernel.output_of("wipefs", "--no-act", "--json", "--output", "OFFSET,TYPE,UUID", disk)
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
