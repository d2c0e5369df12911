"""What a node lacks for a run through its kernel. Nothing is loaded."""

import os
from pathlib import Path

from nvmeopf.node.commands import run
from nvmeopf.node.kernel import MODULE_FIX

# Each with a harmless command and its package.
_PROGRAMS = {"fio": (["fio", "--version"], "fio"), "nvme-cli": (["nvme", "version"], "nvme-cli")}


def _has_module(name: str) -> bool:
    is_loaded = Path("/sys/module", name.replace("-", "_")).exists()
    return is_loaded or run(["modprobe", "--dry-run", name]).status == 0


def lacking(programs: list[str], modules: list[str]) -> list[str]:
    """Each with its fix. Whoever needs a module needs root."""
    found = [
        f"{name} (run apt-get install {package})"
        for name, (command, package) in _PROGRAMS.items()
        if name in programs and run(command).status == 127
    ]
    if modules and os.geteuid() != 0:
        found.append("root (use sudo, which over SSH must ask for no password)")
    if missing := [name for name in modules if not _has_module(name)]:
        names = f"module{'s' * (len(missing) > 1)} {', '.join(missing)}"
        found.append(f"the {names} for Linux {os.uname().release} ({MODULE_FIX})")
    return found
