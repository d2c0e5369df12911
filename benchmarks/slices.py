"""Throughput of contenders that are all connected, and run in turn for 25 ms at a time.

Most of a machine's noise is slower than that, so this tells smaller differences than turns.py. A
stop is in the latency of each I/O that it interrupts, so it measures no latency. Each round has new
connections, since TCP tunes no two alike.
"""

import itertools
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter
from turns import Turn

from nvmeopf import RunError, build
from nvmeopf.experiment.measure import generate_load, provisioned
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.tools.base import START_FILE, Results
from nvmeopf.experiment.tools.load import command_line
from nvmeopf.system.machine import two_cores
from nvmeopf.units import GIB, KIB

SLICE = 0.025
# Only to guess how long one fill of all the queues takes.
USUAL_SPEED = 3 * GIB


@dataclass(frozen=True)
class Sliced:
    turns: dict[str, list[Turn]]
    # The most that each target held.
    memory: dict[str, int]


@dataclass(frozen=True)
class _Contender:
    target: int
    command: list[str]


@contextmanager
def _serving(setup: Setup, folder: Path) -> Iterator[_Contender]:
    with provisioned(build(), setup, folder) as (target, tenants):
        if setup.device.kind == "file":
            # Or its reads would find holes.
            generate_load(build(), setup.model_copy(update={"warmup": 0}), target, tenants)
        groups = [group for group in setup.tenants.values() for _ in range(group.count)]
        where = target.config.address, target.port
        command = command_line(build(), setup, where, list(zip(tenants, groups, strict=True)))
        os.kill(target.process.pid, signal.SIGSTOP)
        try:
            yield _Contender(target.process.pid, ["taskset", "-c", str(two_cores()[1]), *command])
        finally:
            os.kill(target.process.pid, signal.SIGCONT)


class _Load:
    """It is connected, and stopped."""

    def __init__(self, held: ExitStack, contender: _Contender, folder: Path) -> None:
        self._target = contender.target
        self._output = held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        os.kill(self._target, signal.SIGCONT)
        self.process = held.enter_context(
            subprocess.Popen(
                contender.command, stdout=self._output, stderr=subprocess.PIPE, cwd=folder
            )
        )
        held.callback(self.process.kill)
        assert self.process.stderr
        self._errors = self.process.stderr
        if not (said := self._errors.readline()).startswith(b"Ready"):
            raise RunError(said.decode())
        self.send(signal.SIGSTOP)

    def send(self, number: int) -> None:
        os.kill(self._target, number)
        self.process.send_signal(number)

    def iops(self) -> float:
        if self.process.returncode:
            raise RunError(self._errors.read().decode())
        self._output.seek(0)
        tenants = TypeAdapter(Results).validate_json(self._output.read()).tenants
        return sum(each.iops for each in tenants if each.name.startswith("tc"))


def _round(contenders: dict[str, _Contender], folder: Path) -> dict[str, Turn]:
    with ExitStack() as held:
        loads = {name: _Load(held, each, folder) for name, each in contenders.items()}
        (folder / START_FILE).touch()
        held.callback((folder / START_FILE).unlink)
        due = time.monotonic()
        for load in itertools.cycle(loads.values()):
            if all(each.process.poll() is not None for each in loads.values()):
                break
            load.send(signal.SIGCONT)
            due += SLICE
            time.sleep(max(due - time.monotonic(), 0))
            load.send(signal.SIGSTOP)
        return {name: Turn(load.iops() * len(loads)) for name, load in loads.items()}


def _peak_memory(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * KIB


def measure(setups: Mapping[str, Setup], rounds: int) -> Sliced:
    """Where one fill of the queues takes long, rounds are longer and fewer."""
    groups = [group for setup in setups.values() for group in setup.tenants.values()]
    fill = max(group.count * group.queue_depth * group.io_size for group in groups) / USUAL_SPEED
    cycle, filling = SLICE * len(setups), round(fill / SLICE)
    times = {"warmup": cycle * max(2, filling), "seconds": cycle * max(6, filling)}
    turns: dict[str, list[Turn]] = {name: [] for name in setups}
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory()))
        contenders = {
            name: held.enter_context(_serving(setup.model_copy(update=times), folder))
            for name, setup in setups.items()
        }
        for at in range(max(3, rounds * 6 // max(6, filling))):
            ordered = dict(list(contenders.items())[:: -1 if at % 2 else 1])
            for name, turn in _round(ordered, folder).items():
                turns[name].append(turn)
        return Sliced(turns, {name: _peak_memory(each.target) for name, each in contenders.items()})
