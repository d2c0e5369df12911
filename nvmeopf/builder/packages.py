"""Checks that the system packages which the build needs are there."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from nvmeopf.errors import BuildError


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "")) or ["cc"]


def _is_present(probe: str) -> bool:
    if not probe.endswith(".h"):
        return shutil.which(compiler()[0] if probe == "cc" else probe) is not None
    if not _is_present("cc"):
        return Path("/usr/include", probe).exists()
    command = [*compiler(), "-E", "-x", "c", "-o", os.devnull, "-"]
    source = f"#include <{probe}>\n"
    return subprocess.run(command, input=source, text=True, capture_output=True).returncode == 0


def listed_packages(listing: Path) -> dict[str, str]:
    """Each package of the data path's `packages.txt`, with what shows that it is there."""
    entries = (line.partition("#") for line in listing.read_text().splitlines())
    return {name.strip(): probe.strip() for name, _, probe in entries if name}


def require_packages(listing: Path) -> None:
    """Raise an error that names every missing package of the data path's `packages.txt`."""
    if "CC" in os.environ and not _is_present("cc"):
        raise BuildError(f"CC names {compiler()[0]!r}, which is not installed")
    missing = [name for name, probe in listed_packages(listing).items() if not _is_present(probe)]
    if missing:
        raise BuildError(
            f"building needs system packages that are missing: {', '.join(missing)}\n"
            f"Install them with: sudo apt-get install {' '.join(missing)}"
        )
