"""Starts and stops a cluster's target on its node. All its files are in one folder.

systemd supervises it where the playbooks have installed its unit. Elsewhere it is only detached.
"""

import errno
import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nvmeopf.errors import TargetError
from nvmeopf.system.commands import run, text_if_any
from nvmeopf.system.detached import Detached
from nvmeopf.system.files import make_durable, write_whole
from nvmeopf.system.installed import STATE, TARGET_UNIT

# The folder from which a target restores itself.
SAVED_CALLS = "restore"

_MAX_SOCKET_PATH = 107
_UNIT_SECONDS = 100
# What the unit runs in the folder. It does what `Detached.launch` does, which no shell can.
_START = """#!/usr/bin/python3 -IS
import contextlib, fcntl, glob, os, struct

pid = os.open("pid", os.O_RDWR | os.O_CREAT, 0o600)
fcntl.fcntl(pid, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 1, 0))
os.ftruncate(pid, 0)
for stale in glob.glob("rpc.sock*"):
    os.unlink(stale)
with contextlib.suppress(FileNotFoundError):
    os.replace("target.log", "previous.log")
log = os.open("target.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
os.write(pid, b"%d\\n" % os.getpid())
for source, standard in ((pid, 0), (log, 1), (log, 2)):
    os.dup2(source, standard)
command = {command!a}
os.execve(command[0], command, dict(os.environ, **{env!a}))
"""


@dataclass(frozen=True)
class TargetInstance:
    pid: int
    # Unlike its ID, no other process has it, on any machine or after any reboot.
    instance: str
    rpc_socket: Path
    # The home that started it, where several can.
    owner: str | None
    # It has made all its saved calls, and none has failed.
    has_restored_itself: bool = False


def saved(folder: Path) -> dict[str, Any]:
    """What it was last started with."""
    found: dict[str, Any] = json.loads((folder / "spec.json").read_text())
    return found


def _owner(folder: Path) -> str | None:
    with suppress(FileNotFoundError):
        return (folder / "owner").read_text().strip()
    return None


def set_owner(folder: Path, owner: str) -> str | None:
    """Returns the one before."""
    before = _owner(folder)
    if folder.is_dir():
        write_whole(folder / "owner", f"{owner}\n")
    return before


def process(folder: Path) -> TargetInstance | None:
    if not (pid := Detached(folder).pid):
        return None
    try:
        started = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
    except (FileNotFoundError, ProcessLookupError):
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    path = folder / "rpc.sock"
    if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
        path = Path(f"/proc/{pid}/cwd/rpc.sock")
    is_restored = text_if_any(folder / SAVED_CALLS / "restored") == str(pid)
    return TargetInstance(pid, f"{boot}/{pid}/{started}", path, _owner(folder), is_restored)


def busy_cores(targets: Path) -> list[int]:
    """Each core as often as a running target in that folder has it."""
    specs = [saved(folder)["spec"] for folder in targets.glob("*") if Detached(folder).pid]
    return [core for spec in specs for core in (spec["core"], *spec.get("more_cores", ()))]


def _unit(folder: Path) -> str | None:
    has_unit = TARGET_UNIT.exists() and Path("/run/systemd/system").is_dir()
    if has_unit and folder.parent == STATE / "targets":
        return TARGET_UNIT.name.replace("@", f"@{folder.name}")
    return None


def _systemctl(*words: str) -> None:
    if (done := run(["systemctl", *words], timeout=_UNIT_SECONDS)).status:
        raise TargetError(f"systemctl {' '.join(words)}: {' '.join(done.stderr.split())}")


def _remove_socket(folder: Path) -> None:
    for stale in folder.glob("rpc.sock*"):
        stale.unlink(missing_ok=True)


def _start_unit(folder: Path, unit: str, command: list[str], env: dict[str, str]) -> None:
    write_files(folder, {"start": _START.format(command=command, env=env)})
    (folder / "start").chmod(0o700)
    run(["systemctl", "reset-failed", unit])
    _systemctl("enable", "--no-reload", unit)
    # It may be waiting to start again with the old settings.
    _systemctl("restart", unit)
    while not Detached(folder).pid and not run(["systemctl", "is-active", unit]).status:
        time.sleep(0.01)


def write_files(folder: Path, files: dict[str, str]) -> None:
    """One that is already right is left alone, so that a restart needs next to no space."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in files.items():
            file = folder / name
            if not file.exists() or file.read_text(errors="replace") != text:
                write_whole(file, text)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise TargetError(f"it cannot start: the filesystem that holds {folder} is full") from error


def _save_one(file: Path, text: str | None) -> bool:
    """Returns whether it has changed. One that cannot be written must not stay as it was."""
    try:
        old = file.read_text(errors="replace")
    except FileNotFoundError:
        old = None
    if text == old:
        return False
    if text is not None:
        with suppress(OSError):
            write_whole(file, text, 0o600)
            return True
    file.unlink(missing_ok=True)
    return True


def save_calls(folder: Path, files: dict[str, str | None], *, is_all: bool) -> None:
    """None removes a file. With `is_all`, the others are removed, and the rest are to be used.

    If the folder cannot be changed, the target still has to be given the change itself.
    """
    folder /= SAVED_CALLS
    with suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        others = dict.fromkeys(file.name for file in folder.glob("[12]-*")) if is_all else {}
        changed = [_save_one(folder / name, text) for name, text in (others | files).items()]
        if any(changed):
            make_durable(folder)
        if is_all and _save_one(folder / "ready", ""):
            make_durable(folder, folder.parent)


def start(folder: Path, files: dict[str, str], command: list[str], env: dict[str, str]) -> None:
    """Returns once it has a process, or has had one. `files` are written in the folder first."""
    write_files(folder, files)
    _remove_socket(folder)
    # Whoever starts it knows better than its saved calls.
    (folder / SAVED_CALLS / "ready").unlink(missing_ok=True)
    if unit := _unit(folder):
        _start_unit(folder, unit, command, env)
        return
    log = folder / "target.log"
    with suppress(FileNotFoundError):
        log.replace(folder / "previous.log")
    own = ("NVMEOPF_", "SPDK_NO_HUGE")
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(own)}
    Detached(folder).launch(command, inherited | env, log)


def stop(folder: Path) -> None:
    """It does not come back at boot."""
    if (unit := _unit(folder)) and (folder / "start").exists():
        _systemctl("disable", "--no-reload", "--now", unit)
    if not Detached(folder).end():
        raise TargetError(f"the target (pid {Detached(folder).pid}) does not stop")
    # The folder may be read-only by now, and the next start removes it too.
    with suppress(OSError):
        _remove_socket(folder)
