"""Builds and venvs: each new one goes beside the old, and a link names the one in use."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from nvmeopf.deploy.steps.job import PREFIX, StepRun, text_of
from nvmeopf.errors import NodeError
from nvmeopf.system.commands import run
from nvmeopf.system.installed import CURRENT_BUILD
from nvmeopf.system.machine import target_cores

BUILDS = PREFIX / "builds"
VENVS = PREFIX / "venvs"
PROGRAMS = ("opf-target", "opf-load", "opf-perf", "spdk-perf")

_INCOMING = BUILDS / ".incoming"
_START_SECONDS = 120


def programs(build: Path) -> list[Path]:
    """Those that it should have."""
    has_perf = True
    with suppress(ValueError):
        has_perf = json.loads(text_of(build / "build.json")).get("has_perf", True)
    return [build / "bin" / name for name in PROGRAMS if has_perf or "perf" not in name]


def users(folder: Path) -> dict[int, set[str]]:
    """The processes that have mapped something under `folder`, and which of its folders."""
    inside = re.compile(rf" {re.escape(str(folder.resolve()))}/([^/ ]+)/")
    maps = Path("/proc").glob("[0-9]*/maps")
    found = {int(path.parent.name): set(inside.findall(text_of(path))) for path in maps}
    return {pid: names for pid, names in found.items() if names}


def _point(link: Path, destination: Path) -> None:
    partial = link.with_name(f".{link.name}.partial")
    partial.unlink(missing_ok=True)
    partial.symlink_to(destination.relative_to(link.parent))
    partial.replace(link)


def _name_at(link: Path) -> str | None:
    return link.readlink().name if link.is_symlink() else None


def _switch(job: StepRun, link: Path, previous_link: Path, new: Path) -> None:
    """Then remove the others beside `new`, but for the previous one and those in use."""
    old, previous = _name_at(link), _name_at(previous_link)
    if old != new.name:
        previous = old
        if job.will(f"point {link} at {new.name}"):
            if old:
                _point(previous_link, new.with_name(old))
            _point(link, new)
    kept = {new.name, previous}.union(*users(new.parent).values())
    for each in sorted(new.parent.glob("*")):
        if each.name not in kept and job.will(f"remove {each}"):
            shutil.rmtree(each)


def _start_a_target(program: Path, folder: Path) -> None:
    """With no device and no port. DPDK refuses to start on a CPU that lacks what it needs."""
    socket, log = folder / "rpc.sock", folder / "log"
    command = [str(program), "--rpc-socket", str(socket), "--wait-for-rpc", "--mem-size", "256"]
    command += ["--cpumask", hex(1 << target_cores()[0])]
    deadline = time.monotonic() + _START_SECONDS
    with log.open("w") as output:
        env = {"SPDK_NO_HUGE": "1"}
        target = subprocess.Popen(command, stdout=output, stderr=output, env=env, cwd=folder)
    try:
        while target.poll() is None and not socket.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        if not socket.exists():
            raise NodeError(f"the new build's target does not start here: {text_of(log)[-400:]}")
    finally:
        target.terminate()
        with suppress(subprocess.TimeoutExpired):
            target.wait(10)
        target.kill()
        target.wait()


def _try(build: Path) -> None:
    for program in programs(build):
        done = run([str(program), "--help"])
        if "usage" not in (said := done.stdout + done.stderr).lower() and "options" not in said:
            problem = " ".join(said.split())[-400:] or f"it ended with status {done.status}"
            raise NodeError(f"the new build's {program.name} does not run here: {problem}")
    with tempfile.TemporaryDirectory(prefix="nvmeopf-", dir="/tmp") as folder:
        _start_a_target(build / "bin" / "opf-target", Path(folder))


def _admit(build: Path) -> None:
    try:
        _try(_INCOMING)
        # After a power cut too, the name must not be there without the contents.
        run(["sync", "--file-system", str(_INCOMING)], timeout=600)
        shutil.rmtree(build, ignore_errors=True)
        _INCOMING.rename(build)
    finally:
        shutil.rmtree(_INCOMING, ignore_errors=True)


def use_build(job: StepRun, name: str, is_new: bool) -> None:
    """A new one has been unpacked into builds/.incoming."""
    if is_new and job.will(f"install the build {name}"):
        _admit(BUILDS / name)
    elif not is_new and _name_at(CURRENT_BUILD) != name and not job.is_check:
        _try(BUILDS / name)
    _switch(job, CURRENT_BUILD, PREFIX / "previous", BUILDS / name)
    if behind := [pid for pid, names in users(BUILDS).items() if name not in names]:
        job.notes.append(
            f"{describe(behind)} will keep an older build until nvmeopf down and nvmeopf up"
        )


def use_venv(job: StepRun, name: str) -> dict[str, bool]:
    is_switched = _name_at(PREFIX / "venv") != name
    _switch(job, PREFIX / "venv", PREFIX / "previous-venv", VENVS / name)
    return {"is_switched": is_switched}


def describe(pids: list[int]) -> str:
    def one(pid: int) -> str:
        with suppress(OSError):
            folder = Path(f"/proc/{pid}/cwd").readlink()
            if folder.parent.name == "targets":
                return f"the target {folder.name}"
            return f"{Path(os.path.realpath(f'/proc/{pid}/exe')).name} (pid {pid})"
        return f"pid {pid}"

    return ", ".join(sorted(map(one, pids)))
