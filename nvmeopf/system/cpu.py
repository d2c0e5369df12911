"""The CPU time that processes got on their cores, and the time that others took from them."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CpuTimes:
    """Seconds, each from a start of its own."""

    clock: float
    # That the processes ran, and that they were ready to run but had to wait.
    used: float
    waited: float
    # That their cores ran anything, and that a hypervisor kept those cores from running.
    busy: float
    stolen: float
    cores: int

    def use_since(self, first: "CpuTimes") -> float:
        """In cores."""
        return (self.used - first.used) / (self.clock - first.clock)

    def loss_since(self, first: "CpuTimes") -> float:
        """The share of their cores that they wanted, and others had.

        Their threads also wait for each other, so a wait counts only as far as others ran.
        """
        others = self.busy - first.busy - (self.used - first.used)
        lost = max(min(others, self.waited - first.waited), 0) + self.stolen - first.stolen
        return lost / (self.clock - first.clock) / self.cores


def _waited(pid: int) -> float:
    nanoseconds = 0
    for file in Path(f"/proc/{pid}/task").glob("*/schedstat"):
        # A thread may end at any time.
        with suppress(FileNotFoundError, ProcessLookupError):
            nanoseconds += int(file.read_text().split()[1])
    return nanoseconds / 1e9


def cpu_times(pids: list[int], cores: list[int]) -> CpuTimes:
    names, busy, stolen = {f"cpu{core}" for core in cores}, 0, 0
    for name, *ticks in map(str.split, Path("/proc/stat").read_text().splitlines()):
        if name in names:
            user, nice, system, _idle, _iowait, irq, softirq, steal = map(int, ticks[:8])
            busy += user + nice + system + irq + softirq
            stolen += steal
    return CpuTimes(
        clock=time.monotonic(),
        # The clock that clock_getcpuclockid() names. /proc counts only hundredths.
        used=sum(time.clock_gettime(~pid << 3 | 2) for pid in pids),
        waited=sum(map(_waited, pids)),
        busy=busy / os.sysconf("SC_CLK_TCK"),
        stolen=stolen / os.sysconf("SC_CLK_TCK"),
        cores=len(names),
    )
