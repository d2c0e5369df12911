"""Throughput of contenders that keep their connections, and run in turn for 25 ms at a time.

Most of a machine's noise is slower than that, so this tells much smaller differences than turns.py.
A stop is in the latency of each I/O that it interrupts, so it measures no latency.
"""

import itertools
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter
from turns import Turn

from nvmeopf import RunError, build
from nvmeopf.experiment.measure import provisioned
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.tools.base import START_FILE, Results
from nvmeopf.experiment.tools.load import command_line
from nvmeopf.node.machine import two_cores
from nvmeopf.units import GIB, KIB

SLICE = 0.025
# Only to guess how long one fill of all the queues takes.
USUAL_SPEED = 2 * GIB


@dataclass(frozen=True)
class Sliced:
    turns: dict[str, list[Turn]]
    # The most that each target held.
    memory: dict[str, int]


class _Running:
    def __init__(self, held: ExitStack, setup: Setup, folder: Path) -> None:
        target, tenants = held.enter_context(provisioned(build(), setup, folder))
        groups = [group for group in setup.tenants.values() for _ in range(group.count)]
        where = target.spec.address, target.port
        command = command_line(build(), setup, where, list(zip(tenants, groups, strict=True)))
        self.output = held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self.target = target.process.pid
        self.load = subprocess.Popen(
            ["taskset", "-c", str(two_cores()[1]), *command],
            stdout=self.output,
            stderr=subprocess.PIPE,
            cwd=folder,
        )
        held.enter_context(self.load)
        held.callback(self.load.kill)
        held.callback(self.send, signal.SIGCONT)
        assert self.load.stderr
        if not (said := self.load.stderr.readline()).startswith(b"Ready"):
            raise RunError(said.decode())
        self.send(signal.SIGSTOP)

    def send(self, number: int) -> None:
        os.kill(self.target, number)
        self.load.send_signal(number)

    def peak_memory(self) -> int:
        status = Path(f"/proc/{self.target}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * KIB

    def turns(self, own_seconds: float) -> list[Turn]:
        self.output.seek(0)
        if self.load.returncode:
            raise RunError("an I/O failed")
        tenants = TypeAdapter(Results).validate_json(self.output.read()).tenants
        rounds = zip(
            *(each.timeline for each in tenants if each.name.startswith("tc")), strict=True
        )
        return [Turn(sum(each.latency.samples for each in one) / own_seconds) for one in rounds]


def measure(setups: Mapping[str, Setup], rounds: int) -> Sliced:
    """Each round has the same number of slices of each contender."""
    groups = [group for setup in setups.values() for group in setup.tenants.values()]
    fill = max(group.count * group.queue_depth * group.io_size for group in groups) / USUAL_SPEED
    own = SLICE * max(4, round(fill / 4 / SLICE))
    step = own * len(setups)
    times = {"interval": step, "seconds": rounds * step, "warmup": max(own, fill) * len(setups)}
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory()))
        running = {
            name: _Running(held, setup.model_copy(update=times), folder)
            for name, setup in setups.items()
        }
        (folder / START_FILE).touch()
        due = time.monotonic()
        for each in itertools.cycle(running.values()):
            if all(other.load.poll() is not None for other in running.values()):
                break
            each.send(signal.SIGCONT)
            due += SLICE
            time.sleep(max(due - time.monotonic(), 0))
            each.send(signal.SIGSTOP)
        return Sliced(
            {name: each.turns(own) for name, each in running.items()},
            {name: each.peak_memory() for name, each in running.items()},
        )
