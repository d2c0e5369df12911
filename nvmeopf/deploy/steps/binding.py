"""Hands drives from the kernel's driver to one that lets a target have them, and back."""

from pathlib import Path
from typing import Any

from nvmeopf.deploy.steps import vetting
from nvmeopf.deploy.steps.job import RECORDS, StepRun, recall
from nvmeopf.deploy.steps.vetting import PCI, driver_of
from nvmeopf.errors import NodeError
from nvmeopf.system.commands import run
from nvmeopf.system.drives import USER_DRIVERS, drive, why_not_usable
from nvmeopf.system.linux.kernel import load, settle, wait_for

# By PCI address: the device's name, whether we bound it, and the contents that may be lost.
DRIVES = RECORDS / "drives.json"
_PROBE_SECONDS = 60


def _is_bound(pci: str) -> bool:
    return driver_of(PCI / pci) in USER_DRIVERS


def _identity(pci: str) -> dict[str, Any]:
    """Leave to take a drive holds for that drive with those contents, and not for its address."""
    return {"serial": vetting.serial_of(pci), "contents": vetting.contents(pci)}


def _refusal(pci: str, entry: dict[str, Any], chosen: list[str], *, is_named: bool) -> str | None:
    if not (found := drive(pci)):
        return why_not_usable(pci)
    if found.is_bound:
        return None
    about = f"the drive {pci} ({entry['name']})"
    if found.driver != "nvme":
        return f"{about} cannot be examined: its driver is {found.driver or 'missing'}, not nvme"
    if not (disks := vetting.disks(pci)) or not all(map(Path.exists, disks)):
        return f"{about} cannot be examined: the kernel shows no namespace of it"
    if uses := vetting.uses(found):
        return f"{about} is in use: {uses[0]}"
    if blockers := vetting.group_blockers(pci, chosen):
        return f"{about} shares its IOMMU group with {', '.join(blockers)}; try another slot"
    held = _identity(pci)
    if held["contents"] and not is_named and held != entry.get("may_lose"):
        return (
            f"{about} has other data: {', '.join(held['contents'])}. To take it anyway, add "
            f"--take {entry['name']} (nvmeopf_take_drives)"
        )
    return None


def _rebind(pci: str, driver: str | None) -> None:
    """With None, the kernel chooses."""
    (PCI / pci / "driver_override").write_text(driver or "\n")
    if driver_of(PCI / pci):
        (PCI / pci / "driver" / "unbind").write_text(pci)
    (PCI.parent / "drivers_probe").write_text(pci)


def _bind(job: StepRun, pci: str) -> None:
    driver = "vfio-pci" if (PCI / pci / "iommu_group").exists() else "uio_pci_generic"
    if _is_bound(pci) or not job.will(f"bind {pci} to {driver}"):
        return
    load(driver)
    try:
        _rebind(pci, driver)
    finally:
        if not (is_done := _is_bound(pci)):
            _rebind(pci, None)
    if not is_done:
        raise NodeError(f"{driver} did not take the drive {pci}: see dmesg")


def _refusals(wanted: dict[str, Any], leaving: list[str], take: list[str]) -> list[str]:
    if wanted:
        settle()
    refused = [
        _refusal(pci, entry, list(wanted), is_named=entry["name"] in take)
        for pci, entry in wanted.items()
    ]
    busy = filter(vetting.is_served, leaving)
    still = "the drive {} cannot be given back while a target has it: run nvmeopf down"
    return [*filter(None, refused), *map(still.format, busy)]


def bind_drives(job: StepRun, drives: dict[str, str], take: list[str], after_stop: bool) -> None:
    """All of `drives`, which has each one's name by its address, or none. Others are given back.

    `after_stop` tells a check that the targets would have been stopped by now.
    """
    before = recall(DRIVES)
    wanted = {pci: {**before.get(pci, {}), "name": name} for pci, name in drives.items()}
    ours = [pci for pci, entry in before.items() if entry.get("is_ours") and _is_bound(pci)]
    leaving = [pci for pci in ours if pci not in wanted]
    if refusals := _refusals(wanted, [] if after_stop and job.is_check else leaving, take):
        raise NodeError("; ".join(refusals))
    for pci in leaving:
        if job.will(f"give {pci} back to the kernel"):
            _rebind(pci, None)
    for pci, entry in wanted.items():
        if not _is_bound(pci):
            held = _identity(pci)
            entry.update(is_ours=True, may_lose=held if held["contents"] else None)
    job.remember(DRIVES, wanted)
    for pci in wanted:
        _bind(job, pci)


def _await_namespaces(addresses: list[str]) -> None:
    """The kernel finds them in the background."""
    run(["modprobe", "nvme"])
    probed = [pci for pci in addresses if driver_of(PCI / pci) == "nvme"]
    wait_for(lambda: all(map(vetting.disks, probed)), _PROBE_SECONDS)
    settle()


def bind_at_boot(job: StepRun) -> None:
    """Another drive may have the address now, so each is examined again. The rest go on."""
    if not (wanted := recall(DRIVES)):
        return
    _await_namespaces(list(wanted))
    problems = []
    for pci, entry in wanted.items():
        try:
            if refusal := _refusal(pci, entry, list(wanted), is_named=False):
                raise NodeError(refusal)
            if not _is_bound(pci):
                entry["is_ours"] = True
                job.remember(DRIVES, wanted)
                _bind(job, pci)
        except (NodeError, OSError) as error:
            problems.append(str(error))
    if problems:
        raise NodeError("; ".join(problems))
