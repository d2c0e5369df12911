"""Contenders that take short turns on the same two cores, so that each meets the same noise."""

import os
import signal
import statistics
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from nvmeopf import RunError, build
from nvmeopf.analysis.intervals import Interval, ratio_interval
from nvmeopf.experiment.measure import repeatable
from nvmeopf.experiment.setup import Setup
from nvmeopf.histogram import Histogram
from nvmeopf.schema.workload import read_percent_of
from nvmeopf.system.machine import two_cores


@dataclass(frozen=True)
class Turn:
    # Of the tenants in the group "tc", and in the group "ls".
    iops: float
    latency: Histogram = field(default_factory=Histogram)


Contender = Callable[[], Turn]


def setup_of(**settings: Any) -> Setup:
    return Setup.model_validate(settings).effective()


@contextmanager
def serving(setup: Setup) -> Iterator[Contender]:
    """Stock polls for ever, so a target runs only in its turns."""
    with repeatable(build(), setup, Path.cwd()) as (target, load):

        def turn(of: Setup) -> Turn:
            os.kill(target.process.pid, signal.SIGCONT)
            results = load(of)
            os.kill(target.process.pid, signal.SIGSTOP)
            if reason := next((each.first_error for each in results if each.errors), None):
                raise RunError(f"an I/O failed: {reason}")
            return Turn(
                sum(each.iops for each in results if each.name.startswith("tc")),
                Histogram.merge(each.latency for each in results if each.name.startswith("ls")),
            )

        try:
            turn(setup)
            yield partial(turn, setup.model_copy(update={"prepare": "none"}))
        finally:
            os.kill(target.process.pid, signal.SIGCONT)


def bare_socket(program: Path, setup: Setup, batch: int) -> Contender:
    """The bytes of the group "tc", by `program`, which is ceiling.c."""
    group = setup.tenants["tc"]
    shape = (group.count, group.queue_depth, batch, group.io_size)
    mix = read_percent_of(group.pattern, group.read_percent)
    command = [str(each) for each in (program, *two_cores(), *shape, mix)]
    command += [str(setup.warmup), str(setup.seconds)]
    return lambda: Turn(float(subprocess.check_output(command)))


def take_turns(contenders: Mapping[str, Contender], rounds: int) -> dict[str, list[Turn]]:
    """Every other round runs backwards, so that drift favours none."""
    turns: dict[str, list[Turn]] = {name: [] for name in contenders}
    for at in range(rounds):
        for name in list(contenders)[:: -1 if at % 2 else 1]:
            turns[name].append(contenders[name]())
    return turns


def iops(turns: list[Turn]) -> float:
    return statistics.mean(turn.iops for turn in turns)


def p99(turns: list[Turn]) -> float | None:
    return Histogram.merge(turn.latency for turn in turns).percentile_us(99, beyond=10, smooth=True)


def ratio(
    base: list[Turn], other: list[Turn], statistic: Callable[[list[Turn]], float | None] = iops
) -> Interval:
    found = ratio_interval(dict(enumerate(base)), dict(enumerate(other)), statistic, paired=True)
    if not found:
        raise RunError("too few I/Os for a ratio: take more rounds")
    return found


def spread(found: Interval) -> str:
    bounds = f" ({found.low:.2f} to {found.high:.2f})" if found.low and found.high else ""
    return f"{found.ratio:.2f}\N{MULTIPLICATION SIGN}{bounds}"
