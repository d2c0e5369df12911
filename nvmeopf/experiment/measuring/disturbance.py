"""A measurement does not count if other work on the machine took too much of its cores."""

import itertools
import math
import os
import time
from collections.abc import Callable

from nvmeopf.errors import InputError
from nvmeopf.experiment.spec.setup import Setup
from nvmeopf.results.records import CpuUse, Measurement
from nvmeopf.validation import quote

VARIABLE = "NVMEOPF_MAX_CPU_LOSS"
_USUAL_PERCENT = "25"
# The kernel counts a core's time in hundredths of a second, so it takes longer than this to tell.
_TOO_SHORT_SECONDS = 0.1
# A disturbed measurement is tried at least so often, and for at least so long.
_TRIES, _PATIENCE_SECONDS = 3, 5


def max_loss() -> float:
    """The share of its cores that a target or a tool may lose. Raises InputError."""
    given = os.environ.get(VARIABLE) or _USUAL_PERCENT
    try:
        percent = float(given.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 1 <= percent <= 100:
        raise InputError(f"{VARIABLE} must be a percentage from 1 to 100, not {quote(given)}")
    return math.inf if percent == 100 else percent / 100


def reason(setup: Setup, cpu: CpuUse | None) -> str | None:
    """Why the measurement does not count, if it does not."""
    if not cpu or setup.seconds <= _TOO_SHORT_SECONDS or (cpu.lost or 0) <= max_loss():
        return None
    return (
        f"other work on the machine took {cpu.lost:.0%} of the cores of the target or the tool. "
        f"Stop that work and run it again, or set {VARIABLE} higher than {max_loss():.0%}"
    )


def undisturbed(measure: Callable[[], tuple[Measurement, str]]) -> tuple[Measurement, str]:
    """The first measurement that was not disturbed, or else the last. Each has its transcript."""
    began, tries, earlier = time.monotonic(), itertools.count(1), ""
    while True:
        found, transcript = measure()
        has_patience = next(tries) < _TRIES or time.monotonic() < began + _PATIENCE_SECONDS
        if not (found.was_disturbed and has_patience):
            return found, earlier + transcript
        earlier += f"An earlier try did not count: {found.failure}.\n"
