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


def target_cores() -> list[int]:
    """The cores that a target can run on, best first. Core 0 takes most interrupts."""
    cores = [core for core in usable_cores() if core < _SPDK_CORES]
    return sorted(cores, key=lambda core: core == 0)


def two_cores() -> tuple[int, int]:
    """A core for a target and one for its load: separate physical ones if there are any."""
    target = (target_cores() or usable_cores())[0]
    others = sorted(set(usable_cores()) - {target}, key=lambda core: (core == 0, core))
    apart = [core for core in others if _siblings(core) != _siblings(target)]
    return target, (apart or others or [target])[0]


def available_memory() -> int:
    return int((_proc_field("/proc/meminfo", "MemAvailable") or "0").split()[0]) * KIB


def listening_socket(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family)


def free_port(address: str) -> int:
    with listening_socket(address, 0) as probe:
        return int(probe.getsockname()[1])


def facts() -> dict[str, str]:
    """What a reader of a measurement needs to know about where it was made."""
    return {
        "cpu": _proc_field("/proc/cpuinfo", "model name") or platform.machine(),
        "cores": str(len(usable_cores())),
        "kernel": platform.release(),
    }
