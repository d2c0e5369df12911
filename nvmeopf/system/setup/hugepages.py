"""Reserves 2 MiB pages on top of those that others have reserved."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.errors import NodeError
from nvmeopf.system.commands import text_if_any
from nvmeopf.system.drives import PCI
from nvmeopf.system.setup.records import RECORDS, RUNTIME_RECORDS, TaskReport, read_record

_WANTED = RECORDS / "hugepages.json"
# What we have added since boot.
_ADDED = RUNTIME_RECORDS / "hugepages.json"
_SIZE = "hugepages/hugepages-2048kB"
_PAGE_MIB = 2


@dataclass
class _Pool:
    """The hugepages of one NUMA node, of which `others` were not reserved by us."""

    folder: Path
    others: int

    @property
    def total(self) -> int:
        """Surplus pages are no longer reserved, and go once they are free."""
        pages, surplus = (
            text_if_any(self.folder / f"{each}_hugepages") for each in ("nr", "surplus")
        )
        return int(pages) - int(surplus)

    @property
    def ours(self) -> int:
        return max(self.total - self.others, 0)

    def resize(self, ours: int) -> None:
        """Ask for so many pages of our own. The kernel may give fewer."""
        for is_retry in (False, True):
            if self.ours == ours:
                return
            if is_retry:
                with suppress(OSError):
                    Path("/proc/sys/vm/drop_caches").write_text("1")
                    Path("/proc/sys/vm/compact_memory").write_text("1")
            (self.folder / "nr_hugepages").write_text(str(self.others + ours))


def _pools() -> dict[str, _Pool]:
    folders = sorted(Path("/sys/devices/system/node").glob(f"node*/{_SIZE}"))
    named = {each.parents[1].name: each for each in folders}
    pools, added = {}, read_record(_ADDED).get("pools", {})
    for name, folder in (named or {"node0": Path("/sys/kernel/mm", _SIZE)}).items():
        if folder.exists():
            pool = pools[name] = _Pool(folder, 0)
            others, ours = added.get(name, (pool.total, 0))
            # Somebody may have changed the count since.
            pool.others = max(pool.total - ours, min(others, pool.total))
    return pools


def _shares(pools: dict[str, _Pool], needs: dict[str, int]) -> dict[str, int]:
    shares = dict.fromkeys(pools, 0)
    for pci, mib in needs.items():
        near = f"node{text_if_any(PCI / pci / 'numa_node')}"
        shares[near if near in pools else next(iter(pools))] += -(-mib // _PAGE_MIB)
    return shares


def _distribute(pools: dict[str, _Pool], shares: dict[str, int]) -> None:
    """Other NUMA nodes make up for one that lacks pages. If they cannot, nothing changes."""
    before, needed = {name: pool.ours for name, pool in pools.items()}, sum(shares.values())
    for name, pool in pools.items():
        pool.resize(shares[name])
    for pool in pools.values():
        pool.resize(pool.ours + needed - sum(each.ours for each in pools.values()))
    if (got := sum(pool.ours for pool in pools.values())) < needed:
        for name, pool in pools.items():
            pool.resize(before[name])
        raise NodeError(
            f"the drives need {needed * _PAGE_MIB} MiB of hugepages, and the kernel found only "
            f"{got * _PAGE_MIB} MiB. Free some memory, or reboot"
        )


def reserve(report: TaskReport, needs: dict[str, int]) -> None:
    """`needs` has the MiB to put near each drive. With none, ours are given back."""
    if not needs and not read_record(_ADDED):
        return report.write_record(_WANTED, {})
    if not (pools := _pools()):
        raise NodeError("this kernel has no hugepages of 2 MiB, which drives need")
    shares = _shares(pools, needs)
    needed = sum(shares.values())
    is_met = sum(pool.ours for pool in pools.values()) == needed
    if not is_met or read_record(_ADDED).get("shares") != shares:
        if report.change(f"reserve {needed * _PAGE_MIB} MiB of hugepages"):
            _distribute(pools, shares)
        added = {name: [pool.others, pool.ours] for name, pool in pools.items()}
        report.write_record(_ADDED, {"shares": shares, "pools": added} if needs else {})
    if not report.check_mode and any(pools[name].ours < pages for name, pages in shares.items()):
        report.notes.append("some hugepages are not on their drive's NUMA node, which had too few")
    return report.write_record(_WANTED, {"needs": needs} if needs else {})


def reserve_at_boot(report: TaskReport) -> None:
    if wanted := read_record(_WANTED):
        reserve(report, wanted["needs"])
