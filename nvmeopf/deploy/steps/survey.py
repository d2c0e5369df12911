"""What kind of machine this is, and what it already has."""

import os
import platform
from pathlib import Path
from typing import Any

from nvmeopf.deploy.steps.binding import DRIVES
from nvmeopf.deploy.steps.job import PREFIX, StepRun
from nvmeopf.deploy.steps.versions import BUILDS, VENVS, programs
from nvmeopf.system.installed import installed_spdk
from nvmeopf.system.linux.kernel import output_of

COMMAND = Path("/usr/local/bin/nvmeopf")
API_UNIT = Path("/etc/systemd/system/nvmeopf-api.service")


def system() -> dict[str, str]:
    """A build runs on any machine for which this is the same, if the CPU allows."""
    found = platform.freedesktop_os_release()
    return {
        "distribution": found["ID"],
        "release": found.get("VERSION_ID") or found.get("VERSION_CODENAME", "sid"),
        "architecture": platform.machine(),
    }


def _cpu() -> dict[str, str]:
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    pairs = (line.partition(":") for line in first.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def _packages() -> list[str]:
    listed = output_of("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n")
    return [line.split()[1] for line in listed.splitlines() if line.startswith("installed ")]


def _whole(folder: Path, *parts: str) -> list[str]:
    found = folder.glob("[!.]*")
    return [each.name for each in found if all((each / part).exists() for part in parts)]


def _is_command_ours() -> bool:
    return COMMAND.is_symlink() and COMMAND.readlink().is_relative_to(PREFIX)


def _spdk(prefix: str) -> dict[str, str]:
    found = installed_spdk(Path(prefix))
    return {"prefix": prefix, "release": found.release, "fingerprint": found.fingerprint}


def survey(_job: StepRun, spdk_prefix: str | None = None) -> dict[str, Any]:
    cpu, is_debian = _cpu(), Path("/etc/debian_version").exists()
    return {
        **system(),
        "cpu_model": " ".join(cpu.get(key, "") for key in ("vendor_id", "cpu family", "model")),
        "cpu_flags": sorted(cpu.get("flags", "").split()),
        "cores": len(os.sched_getaffinity(0)),
        "python": "{}.{}".format(*platform.python_version_tuple()),
        "has_systemd": Path("/run/systemd/system").is_dir(),
        "can_write_sys": not os.statvfs("/sys").f_flag & os.ST_RDONLY,
        "packages": _packages() if is_debian else [],
        "builds": [
            name
            for name in _whole(BUILDS, "build.json")
            if all(path.exists() for path in programs(BUILDS / name))
        ],
        "spdk": spdk_prefix and _spdk(spdk_prefix),
        "venvs": _whole(VENVS, "complete"),
        "has_drives": DRIVES.exists(),
        "has_api": API_UNIT.exists() or VENVS.exists(),
        "has_other_command": os.path.lexists(COMMAND) and not _is_command_ours(),
    }
