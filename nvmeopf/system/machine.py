"""Facts about this machine."""

import os
import platform
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

from nvmeopf.system.commands import run, text_if_any
from nvmeopf.units import GIB, KIB

# SPDK and DPDK are built for this many cores.
_SPDK_CORES = 1024


def _proc_field(file: str, name: str) -> str:
    for line in Path(file).read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return ""


def cpu_field(name: str) -> str:
    return _proc_field("/proc/cpuinfo", name)


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def siblings(core: int) -> str:
    """A text that is the same for the threads of one physical core."""
    path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    return text_if_any(path) or str(core)


def target_cores() -> list[int]:
    """The cores that a target can run on, best first. Core 0 takes most interrupts."""
    cores = [core for core in usable_cores() if core < _SPDK_CORES]
    return sorted(cores, key=lambda core: core == 0)


def split_cores() -> tuple[int, list[int]]:
    """A core for a target, and those for its load: one of each other physical core, if any."""
    target = (target_cores() or usable_cores())[0]
    others = sorted(set(usable_cores()) - {target}, key=lambda core: (core == 0, core))
    physical: dict[str, int] = {}
    for core in (target, *others):
        physical.setdefault(siblings(core), core)
    return target, list(physical.values())[1:] or others or [target]


def available_memory() -> int:
    return int((_proc_field("/proc/meminfo", "MemAvailable") or "0").split()[0]) * KIB


def listening_socket(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family)


def free_port(address: str, wanted: int = 0) -> int:
    """The wanted port, or any free one if that is 0. Raises OSError if it cannot be had."""
    with listening_socket(address, wanted) as probe:
        return int(probe.getsockname()[1])


@cache
def link_speed(address: str) -> int | None:
    """The bits a second of the interface that has `address`, or None if it does not say."""
    if address.startswith("127.") or address == "::1":
        return None
    with suppress(OSError, ValueError):
        for line in run(["ip", "-oneline", "address", "show", "to", address]).stdout.splitlines():
            speed = int(text_if_any(Path(f"/sys/class/net/{line.split()[1]}/speed")) or 0)
            return speed * 10**6 if speed >= 10 else None
    return None


def _distribution() -> str | None:
    with suppress(OSError):
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    return None


def facts() -> dict[str, str]:
    """What a reader of a measurement needs to know about where it was made."""
    memory = int((_proc_field("/proc/meminfo", "MemTotal") or "0").split()[0]) * KIB
    flags = cpu_field("flags").split()
    found = {
        "cpu": cpu_field("model name") or platform.machine(),
        "cores": str(len(usable_cores())),
        "kernel": platform.release(),
        "distribution": _distribution(),
        "memory": f"{memory / GIB:.0f}GiB",
        "virtual": "yes" if "hypervisor" in flags else None,
        "governor": text_if_any(Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")),
        "congestion_control": text_if_any(Path("/proc/sys/net/ipv4/tcp_congestion_control")),
    }
    return {name: value for name, value in found.items() if value}
