"""How ready a machine is for targets and hosts. Nothing here changes it."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.system.commands import run
from nvmeopf.system.drives import free_hugepages
from nvmeopf.system.installed import STATE, TARGET_UNIT, Installed, installed_build
from nvmeopf.system.linux.kernel import has_module
from nvmeopf.system.machine import has_systemd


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
