"""Facts about this machine."""

import os
import platform
import socket
from pathlib import Path

from nvmeopf.units import KIB

# SPDK and DPDK are built for this many cores.
_SPDK_CORES = 128


def _proc_field(file: str, name: str) -> str | None:
    for line in Path(file).read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return None


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def _siblings(core: int) -> str:
    path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    return path.read_text() if path.exists() else str(core)


def two_cores() -> tuple[int, int]:
    """A core for a target and one for its load: separate physical ones if there are any."""
    cores = usable_cores()
    # Core 0 takes most interrupts, so it is the last choice.
    target, *others = sorted(cores, key=lambda core: (core >= _SPDK_CORES, core == 0))
    apart = [core for core in others if _siblings(core) != _siblings(target)]
    return target, (apart or others or [target])[0]


def available_memory() -> int:
    return int((_proc_field("/proc/meminfo", "MemAvailable") or "0").split()[0]) * KIB


def free_port(address: str) -> int:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.bind((address, 0))
        return int(probe.getsockname()[1])


def facts() -> dict[str, str]:
    """What a reader of a measurement needs to know about where it was made."""
    return {
        "cpu": _proc_field("/proc/cpuinfo", "model name") or platform.machine(),
        "cores": str(len(usable_cores())),
        "kernel": platform.release(),
    }
