"""What a node has and lacks for targets, hosts and experiments. Nothing here changes it."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.system import locks, machine
from nvmeopf.system.commands import run
from nvmeopf.system.drives import free_hugepages
from nvmeopf.system.installed import STATE, TARGET_UNIT, Installed, installed_build
from nvmeopf.system.linux.kernel import MODULE_FIX, has_module
from nvmeopf.system.machine import has_systemd
from nvmeopf.system.supervisor import busy_cores


@dataclass(frozen=True)
class Health:
    is_root: bool
    may_keep_state: bool
    build: Installed | None
    has_systemd: bool
    has_unit: bool
    # In bytes.
    free_hugepages: int
    has_nvme_cli: bool
    has_nvme_tcp: bool


def health() -> Health:
    nearest = next(folder for folder in (STATE, *STATE.parents) if folder.exists())
    return Health(
        is_root=os.geteuid() == 0,
        may_keep_state=os.access(nearest, os.W_OK),
        build=installed_build(),
        has_systemd=has_systemd(),
        has_unit=TARGET_UNIT.exists(),
        free_hugepages=free_hugepages(),
        has_nvme_cli=run(["nvme", "version"]).status == 0,
        has_nvme_tcp=has_module("nvme-tcp"),
    )


def has_room(folder: Path) -> bool:
    """Whether its filesystem has a free block."""
    return os.statvfs(folder).f_bavail > 0


def runs_program(pid: int, program: Path) -> bool:
    """Whether that is the file that the process was started from. True if we cannot tell."""
    with suppress(OSError):
        return program.samefile(f"/proc/{pid}/exe")
    return True


def try_connect(address: str, port: int, *, timeout: float) -> str:
    """Try to connect, and return "open", "refused", or why there is no answer."""
    try:
        socket.create_connection((address, port), timeout).close()
    except ConnectionRefusedError:
        return "refused"
    except OSError as error:
        return error.strerror or f"no answer in {timeout:g} s"
    return "open"


@dataclass(frozen=True)
class NodeResources:
    facts: dict[str, str]
    # Nodes with the same value share a kernel, and so their cores and memory.
    boot_id: str
    # Nodes with the same value share the lock for measuring.
    measuring_lock_id: str
    usable_cores: list[int]
    # One thread of each physical core that SPDK can run on, best first.
    best_cores: list[int]
    free_memory: int
    # How many cores the kernel has, including those that we may not use.
    online_cores: int


def resources() -> NodeResources:
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    first, others = machine.split_cores()
    others = [core for core in others if core != first and core in machine.target_cores()]
    return NodeResources(
        facts=machine.facts(),
        boot_id=boot_id,
        measuring_lock_id=f"{boot_id}/{locks.measuring_lock_id()}",
        usable_cores=machine.usable_cores(),
        best_cores=[first, *others],
        free_memory=machine.available_memory(),
        online_cores=os.cpu_count() or 1,
    )


def running_target_cores(targets: Path) -> list[int]:
    """The cores of the running targets in that folder, as far as this user may see them."""
    with suppress(OSError):
        return busy_cores(targets)
    return []


def has_rdma() -> bool:
    return any(Path("/sys/class/infiniband").glob("*"))


# For each program, a harmless command that shows it is there, and its package.
_PROGRAMS = {
    "fio": (["fio", "--version"], "fio"),
    "nvme-cli": (["nvme", "version"], "nvme-cli"),
    "db_bench": (["db_bench", "--version"], "rocksdb-tools"),
}


def missing_requirements(programs: list[str], modules: list[str]) -> list[str]:
    """The programs and modules that are missing, each with its fix. Modules also need root."""
    found = [
        f"{name} (run apt-get install {package})"
        for name, (command, package) in _PROGRAMS.items()
        if name in programs and run(command).status == 127
    ]
    if modules and os.geteuid() != 0:
        found.append("root (use sudo, which over SSH must ask for no password)")
    if missing := [name for name in modules if not has_module(name)]:
        names = f"module{'s' * (len(missing) > 1)} {', '.join(missing)}"
        found.append(f"the {names} for Linux {os.uname().release} ({MODULE_FIX})")
    return found
