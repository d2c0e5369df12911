"""The nvmeopf command, and what it leaves behind."""

import csv
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

NVMEOPF = [sys.executable, "-m", "nvmeopf"]


def start(*arguments, env=None, program=NVMEOPF, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = {**os.environ, **{key: str(value) for key, value in (env or {}).items()}}
    return subprocess.Popen([*program, *map(str, arguments)], env=environment, **pipes, **options)


def nvmeopf(*arguments, status=0, **options):
    """Run the command, and return its standard output and error."""
    with start(*arguments, **options) as process:
        output, errors = process.communicate()
    assert process.returncode == status, errors
    assert "Traceback" not in errors
    return output, errors


def rows(folder):
    with (folder / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def marked_processes(marker):
    """The live processes with the folder `marker` as their TMPDIR: each one's name by its ID."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"TMPDIR={marker}".encode() in (process / "environ").read_bytes().split(b"\0"):
                found[int(process.name)] = (process / "comm").read_text().strip()
    return found
