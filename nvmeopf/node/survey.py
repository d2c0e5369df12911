"""What a run needs to know of a node before it puts anything there."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.node import machine, turn
from nvmeopf.node.standing import busy_cores


@dataclass(frozen=True)
class Survey:
    facts: dict[str, str]
    # Nodes that have the same share a kernel, and so their cores and memory.
    boot_id: str
    # Nodes that have the same share their turn to measure.
    turn_id: str
    usable_cores: list[int]
    # One of each physical core that SPDK can run on, best first.
    best_cores: list[int]
    free_memory: int
    # The kernel's own count, whichever of them we may use.
    online_cores: int


def survey() -> Survey:
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    first, others = machine.split_cores()
    others = [core for core in others if core != first and core in machine.target_cores()]
    return Survey(
        facts=machine.facts(),
        boot_id=boot_id,
        turn_id=f"{boot_id}/{turn.identity()}",
        usable_cores=machine.usable_cores(),
        best_cores=[first, *others],
        free_memory=machine.available_memory(),
        online_cores=os.cpu_count() or 1,
    )


def standing_cores(targets: Path) -> list[int]:
    """Those of the running targets in that folder, as far as this user may see them."""
    with suppress(OSError):
        return busy_cores(targets)
    return []
