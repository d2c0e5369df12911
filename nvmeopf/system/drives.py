"""The NVMe drives on the PCI bus, and what the kernel knows of them. Nothing here changes one."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nvmeopf.system.commands import read_at, run, text_if_any
from nvmeopf.units import KIB

USER_DRIVERS = ("vfio-pci", "uio_pci_generic")

_PCI = Path("/sys/bus/pci/devices")
_HUGEPAGES = Path("/sys/kernel/mm/hugepages")
_NVME_CLASS = "0x010802"
# See docs/reference/volumes.md.
_LABEL_MAGIC = b"NVMEOPF\n"


@dataclass(frozen=True)
class Drive:
    pci: str
    driver: str | None
    numa_node: int | None
    # The rest is known only while the kernel's driver has it.
    model: str | None = None
    size: int | None = None
    # As in "/dev/nvme0n1p2 is mounted at /".
    uses: list[str] = field(default_factory=list)
    # As in "/dev/nvme0n1 holds ext4".
    contents: list[str] = field(default_factory=list)
    has_label: bool = False

    @property
    def is_bound(self) -> bool:
        """To a driver that lets a target have it."""
        return self.driver in USER_DRIVERS


def _disks(device: Path) -> list[str]:
    """With multipath, a controller's nvme0c0n1 is the hidden path to nvme0n1."""
    names = (path.name for path in device.glob("nvme/nvme*/nvme*n*"))
    parts = (name.rpartition("n") for name in names)
    return sorted({f"{head.partition('c')[0]}n{number}" for head, _, number in parts})


def _tree(disk: str) -> Iterator[dict[str, Any]]:
    """The disk, its partitions, and what is built on them."""
    listed = run(["lsblk", "--json", "--list", "--paths", "-o", "NAME,TYPE,MOUNTPOINT", disk])
    with suppress(ValueError, KeyError):
        yield from json.loads(listed.stdout)["blockdevices"]


def _is_claimed(path: str) -> bool:
    """This also sees a mount in another namespace, and ZFS."""
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        return error.errno == errno.EBUSY
    return False


def _uses(disk: str) -> list[str]:
    found = []
    for each in _tree(disk):
        name, at = each["name"], each["mountpoint"]
        if at:
            found.append(f"{name} is swap" if at == "[SWAP]" else f"{name} is mounted at {at}")
        elif each["type"] not in ("disk", "part"):
            found.append(f"{disk} is part of {name}")
    return found or [f"{disk} is in use"] * _is_claimed(disk)


def _contents(disk: str) -> list[str]:
    probed = run(["blkid", "--probe", "--output", "export", disk])
    facts = dict(line.partition("=")[::2] for line in probed.stdout.splitlines())
    if kind := facts.get("TYPE") or (facts.get("PTTYPE") and f"{facts['PTTYPE']} partitions"):
        return [f"{disk} holds {kind}"]
    if probed.status == 2 and os.access(disk, os.R_OK):
        return []
    return [f"{disk} could not be examined"]


def _has_label(disk: str) -> bool:
    with suppress(OSError):
        return read_at(Path(disk), 0, len(_LABEL_MAGIC)) == _LABEL_MAGIC
    return False


def drive(pci: str) -> Drive | None:
    """None if there is no NVMe drive at that address."""
    device = _PCI / pci
    if text_if_any(device / "class") != _NVME_CLASS:
        return None
    numa_node, names = int(text_if_any(device / "numa_node") or -1), _disks(device)
    disks = [f"/dev/{name}" for name in names]
    sectors = sum(int(text_if_any(Path("/sys/block", name, "size")) or 0) for name in names)
    return Drive(
        pci=pci,
        driver=(device / "driver").resolve().name if (device / "driver").exists() else None,
        numa_node=numa_node if numa_node >= 0 else None,
        model=next(map(text_if_any, device.glob("nvme/nvme*/model")), None),
        size=sectors * 512 or None,
        uses=[use for disk in disks for use in _uses(disk)],
        contents=[content for disk in disks for content in _contents(disk)],
        has_label=any(map(_has_label, disks)),
    )


def drives() -> list[Drive]:
    return list(filter(None, (drive(path.name) for path in sorted(_PCI.glob("*")))))


def free_hugepages() -> int:
    """In bytes, of all sizes."""
    return sum(
        int(text_if_any(pool / "free_hugepages") or 0)
        * int(pool.name[len("hugepages-") : -2])
        * KIB
        for pool in _HUGEPAGES.glob("hugepages-*kB")
    )


def why_not_usable(pci: str) -> str | None:
    """By a target."""
    if not (found := drive(pci)):
        known = ", ".join(each.pci for each in drives()) or "none"
        return f"there is no NVMe drive at {pci} (there are: {known})"
    if found.is_bound:
        return None
    if found.uses:
        return f"the drive {pci} is in use: {found.uses[0]}"
    if found.contents and not found.has_label:
        return (
            f"the drive {pci} has other data: {found.contents[0]}. To destroy that, bind the "
            "drive with nvmeopf deploy --take, and then name it in nvmeopf up --erase"
        )
    holder = f"the kernel's driver {found.driver}" if found.driver else "no driver"
    return f"the drive {pci} is bound to {holder}, and not for SPDK: run nvmeopf deploy"
