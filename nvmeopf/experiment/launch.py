"""Runs a tool's processes: started together, within a deadline, and with their CPU time noted."""

import math
import os
import select
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nvmeopf.errors import DeadlineError
from nvmeopf.experiment.tools.base import READY, START_FILE, Command, Job, Output
from nvmeopf.node.workspace import Workspace, workspace
from nvmeopf.results.records import CpuUse

# Rare, because on two cores our own waking up shows in the tail latency.
_TICK_SECONDS = 0.5
_READY_POLL_SECONDS = 0.005
_LONGEST_POLL_MS = 2**31 - 1


@dataclass
class Watch:
    """What follows one measurement from its start to its end."""

    seconds: float
    # Is told how much of the time of I/O has passed, from 0 to 1.
    tick: Callable[[float], None] = lambda _: None
    began: float = field(default_factory=time.monotonic)
    # Each command with what it printed.
    transcript: list[str] = field(default_factory=list)

    @property
    def deadline(self) -> float:
        return self.began + self.seconds


@dataclass(frozen=True)
class _Child:
    command: Command
    process: subprocess.Popen[bytes]
    stdout: Path
    stderr: Path

    def texts(self) -> tuple[str, str]:
        return self.stdout.read_text(errors="replace"), self.stderr.read_text(errors="replace")


def _spawn(space: Workspace, number: int, command: Command, enter: Sequence[str]) -> _Child:
    stdout, stderr = space.path / f"{number}.out", space.path / f"{number}.err"
    process = space.spawn(
        command.words, stdout=stdout, stderr=stderr, core=command.core, env=command.env, enter=enter
    )
    return _Child(command, process, stdout, stderr)


def _await_exit(children: list[_Child], until: float, watch: Watch) -> bool:
    """Whether all have ended by `until`. They are not reaped, so their CPU time can be read."""
    for child in children:
        # Popen.wait() with a timeout would wake up twenty times a second.
        ended, waiting = os.pidfd_open(child.process.pid), select.poll()
        try:
            waiting.register(ended, select.POLLIN)
            left = min(until, watch.deadline) - time.monotonic()
            has_ended = waiting.poll(min(max(left, 0) * 1000, _LONGEST_POLL_MS))
        finally:
            os.close(ended)
        if not has_ended and time.monotonic() >= watch.deadline:
            raise DeadlineError(f"it did not finish within its deadline of {watch.seconds:.4g} s")
        if not has_ended:
            return False
    return True


def _await_ready(children: list[_Child], watch: Watch) -> None:
    for child in children:
        while not any(READY in text for text in child.texts()):
            if _await_exit([child], time.monotonic() + _READY_POLL_SECONDS, watch):
                break


def _cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    """By the clock that clock_getcpuclockid() names. /proc counts only hundredths."""
    return time.clock_gettime(~process.pid << 3 | 2)


def _follow(job: Job, children: list[_Child], watch: Watch) -> CpuUse | None:
    """Wait for the end of tools that have just been told to start."""
    began, length = time.monotonic(), job.setup.warmup + job.setup.seconds

    def wait(until: float) -> bool:
        while (now := time.monotonic()) < until:
            if _await_exit(children, min(until, now + _TICK_SECONDS), watch):
                return True
            watch.tick(min((time.monotonic() - began) / length, 1))
        return False

    def sample() -> tuple[float, float, float]:
        hosts = sum(_cpu_seconds(child.process) for child in children)
        return time.monotonic(), _cpu_seconds(job.target.process), hosts

    use = None
    with suppress(OSError):
        if not wait(began + job.setup.warmup):
            first = sample()
            # Short of the end, so that taking the connections down is left out.
            wait(began + length - min(job.setup.seconds / 10, 0.01))
            elapsed, target, hosts = (b - a for a, b in zip(first, sample(), strict=True))
            use = CpuUse(target=target / elapsed, hosts=hosts / elapsed)
    wait(math.inf)
    return use


def launch(
    job: Job, commands: list[Command], watch: Watch, *, measured: bool
) -> tuple[list[Output], CpuUse | None]:
    with workspace() as space:
        children = [_spawn(space, *each, job.enter) for each in enumerate(commands)]
        use = None
        try:
            if measured:
                _await_ready(children, watch)
                (space.path / START_FILE).touch()
                use = _follow(job, children, watch)
            _await_exit(children, math.inf, watch)
        finally:
            for child in children:
                watch.transcript += [f"$ {shlex.join(child.command.words)}\n", *child.texts()]
        outputs = [Output(child.process.wait(), *child.texts()) for child in children]
    job.target.check_alive(patience=1 if any(output.status for output in outputs) else 0)
    return outputs, use
