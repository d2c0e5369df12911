"""Reserves 2 MiB pages on top of those that others have reserved."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.deploy.steps.job import RECORDS, StepRun, recall, text_of
from nvmeopf.errors import NodeError

WANTED = RECORDS / "hugepages.json"
# What we have added since boot.
_ADDED = Path("/run/nvmeopf/hugepages.json")
_SIZE = "hugepages/hugepages-2048kB"
_PAGE_MIB = 2


@dataclass
class _Pool:
    """Of one NUMA node."""

    folder: Path
    others: int

    @property
    def total(self) -> int:
        """Surplus pages are no longer reserved, and go once they are free."""
        pages, surplus = (text_of(self.folder / f"{each}_hugepages") for each in ("nr", "surplus"))
        return int(pages) - int(surplus)

    @property
    def ours(self) -> int:
        return max(self.total - self.others, 0)

    def resize(self, ours: int) -> None:
        """The kernel gives what it can."""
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
    pools, added = {}, recall(_ADDED).get("pools", {})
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
        near = f"node{text_of(Path('/sys/bus/pci/devices', pci, 'numa_node'))}"
        shares[near if near in pools else next(iter(pools))] += -(-mib // _PAGE_MIB)
    return shares


def _reserve(pools: dict[str, _Pool], shares: dict[str, int]) -> None:
    """What one NUMA node lacks, the others give. Failing that, all is put back."""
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


def reserve_hugepages(job: StepRun, needs: dict[str, int]) -> None:
    """`needs` has the MiB to put near each drive. With none, ours are given back."""
    if not needs and not recall(_ADDED):
        return job.remember(WANTED, {})
    if not (pools := _pools()):
        raise NodeError("this kernel has no hugepages of 2 MiB, which drives need")
    shares = _shares(pools, needs)
    needed = sum(shares.values())
    is_met = sum(pool.ours for pool in pools.values()) == needed
    if not is_met or recall(_ADDED).get("shares") != shares:
        if job.will(f"reserve {needed * _PAGE_MIB} MiB of hugepages"):
            _reserve(pools, shares)
        added = {name: [pool.others, pool.ours] for name, pool in pools.items()}
        job.remember(_ADDED, {"shares": shares, "pools": added} if needs else {})
    if not job.is_check and any(pools[name].ours < pages for name, pages in shares.items()):
        job.notes.append("some hugepages are not on their drive's NUMA node, which had too few")
    return job.remember(WANTED, {"needs": needs} if needs else {})
