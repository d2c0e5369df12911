"""The CPU time that processes got on their cores, and the time that others took from them."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# Linux's kinds of CPU clock: a process's time outside the kernel, and all of its time.
_CPUCLOCK_VIRT, _CPUCLOCK_SCHED = 1, 2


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
    # The parts of `used` and of `busy` that were outside the kernel.
    used_in_user: float
    busy_in_user: float
    cores: int

    def use_since(self, first: "CpuTimes") -> float:
        """In cores."""
        return (self.used - first.used) / (self.clock - first.clock)

    def loss_since(self, first: "CpuTimes", *, has_kernel_workers: bool) -> float:
        """The share of their cores that they wanted, and others had.

        Their threads also wait for each other, so a wait counts only as far as others ran. Where
        the kernel's threads work for them, only the others' time outside the kernel is known.
        """
        if has_kernel_workers:
            others = self.busy_in_user - first.busy_in_user - self.used_in_user + first.used_in_user
        else:
            others = self.busy - first.busy - self.used + first.used
        lost = max(min(others, self.waited - first.waited), 0) + self.stolen - first.stolen
        return lost / (self.clock - first.clock) / self.cores


def _waited(pid: int) -> float:
    nanoseconds = 0
    for file in Path(f"/proc/{pid}/task").glob("*/schedstat"):
        # A thread may end at any time.
        with suppress(FileNotFoundError, ProcessLookupError):
            nanoseconds += int(file.read_text().split()[1])
    return nanoseconds / 1e9


def _process_clock(pid: int, kind: int) -> float:
    """The clock that clock_getcpuclockid() names, or a sibling. /proc counts only hundredths."""
    return time.clock_gettime(~pid << 3 | kind)


def cpu_times(pids: list[int], cores: list[int]) -> CpuTimes:
    names, tick = {f"cpu{core}" for core in cores}, 1 / os.sysconf("SC_CLK_TCK")
    lines = map(str.split, Path("/proc/stat").read_text().splitlines())
    columns = zip(*(map(int, line[1:9]) for line in lines if line[0] in names), strict=True)
    user, nice, system, _idle, _iowait, irq, softirq, steal = (tick * sum(at) for at in columns)
    return CpuTimes(
        clock=time.monotonic(),
        used=sum(_process_clock(pid, _CPUCLOCK_SCHED) for pid in pids),
        waited=sum(map(_waited, pids)),
        busy=user + nice + system + irq + softirq,
        stolen=steal,
        used_in_user=sum(_process_clock(pid, _CPUCLOCK_VIRT) for pid in pids),
        busy_in_user=user + nice,
        cores=len(names),
    )
