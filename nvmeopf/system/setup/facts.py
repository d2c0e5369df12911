"""What the roles need to know of a node. They read it as the variable `node`."""

import json
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nvmeopf.system import machine
from nvmeopf.system.installed import installed_spdk
from nvmeopf.system.linux.kernel import output_of
from nvmeopf.system.setup.processes import processes_using
from nvmeopf.system.setup.records import PREFIX, RECORDS, RUNTIME_RECORDS

_COMMAND = Path("/usr/local/bin/nvmeopf")
_API_UNIT = Path("/etc/systemd/system/nvmeopf-api.service")


def operating_system() -> dict[str, str]:
    """A build runs on any machine for which this is the same, if the CPU allows."""
    found = platform.freedesktop_os_release()
    return {
        "distribution": found["ID"],
        "release": found.get("VERSION_ID") or found.get("VERSION_CODENAME", "sid"),
        "architecture": platform.machine(),
    }


def _packages() -> list[str]:
    """Ansible's package_facts would need python3-apt, which a node may not have."""
    listed = output_of("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n")
    return [line.split()[1] for line in listed.splitlines() if line.startswith("installed ")]


def _is_whole_build(build: Path) -> bool:
    try:
        has_perf = json.loads((build / "build.json").read_text()).get("has_perf", True)
    except (OSError, ValueError):
        return False
    programs = ["opf-target", "opf-load", *["opf-perf", "spdk-perf"] * has_perf]
    return all((build / "bin" / name).exists() for name in programs)


def _versions(folder: str, links: dict[str, str], is_whole: Callable[[Path], bool]) -> Any:
    found = sorted((PREFIX / folder).glob("*"))
    return {
        "present": [each.name for each in found],
        "whole": [each.name for each in found if is_whole(each)],
        "processes": processes_using(PREFIX / folder),
        **{
            key: (PREFIX / link).readlink().name if (PREFIX / link).is_symlink() else ""
            for key, link in links.items()
        },
    }


def _spdk(prefix: str) -> dict[str, str]:
    found = installed_spdk(Path(prefix))
    return {"prefix": prefix, "release": found.release, "fingerprint": found.fingerprint}


def gather(spdk_prefix: str | None) -> dict[str, Any]:
    is_our_command = _COMMAND.is_symlink() and _COMMAND.readlink().is_relative_to(PREFIX)
    venv_links = {"current": "venv", "previous": "previous-venv"}
    return {
        "system": operating_system(),
        "cpu_model": " ".join(map(machine.cpu_field, ("vendor_id", "cpu family", "model"))),
        "cpu_flags": sorted(machine.cpu_field("flags").split()),
        "cores": len(machine.usable_cores()),
        "target_cores": machine.target_cores(),
        "python": "{}.{}".format(*platform.python_version_tuple()),
        "has_systemd": machine.has_systemd(),
        "can_write_sys": not os.statvfs("/sys").f_flag & os.ST_RDONLY,
        "packages": _packages() if Path("/etc/debian_version").exists() else [],
        "spdk": _spdk(spdk_prefix) if spdk_prefix else {},
        "builds": _versions(
            "builds", {"current": "current", "previous": "previous"}, _is_whole_build
        ),
        "venvs": _versions("venvs", venv_links, lambda venv: (venv / "complete").exists()),
        "records": [each.stem for each in (*RECORDS.glob("*"), *RUNTIME_RECORDS.glob("*"))],
        "has_api": _API_UNIT.exists() or (PREFIX / "venvs").exists(),
        "has_other_command": os.path.lexists(_COMMAND) and not is_our_command,
    }
