"""What a stack is given, and what it gives the tools."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from nvmeopf.experiment.pairs import Pair
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.testbed import Station
from nvmeopf.schema.calibration import Calibration
from nvmeopf.spdk.desired import DesiredTenant


@dataclass(frozen=True)
class Order:
    """For the target of one pair, in one measurement."""

    setup: Setup
    pair: Pair
    station: Station
    core: int
    address: str
    port: int
    # Puts a process at the target's end of a shaped link.
    enter: list[str]
    # For a file device that has no path.
    folder: Path
    # What the run has measured of its device.
    calibration: Calibration | None = None
    # The most that any of its tenants' nodes has.
    host_cores: int = 1


@dataclass(frozen=True)
class Disk:
    """A tenant's volume as a node's programs see it: a block device, or a part of a file."""

    path: Path
    size: int
    offset: int = 0


class Server(Protocol):
    """A running target. Any one thread at a time may use it."""

    @property
    def address(self) -> str: ...

    @property
    def port(self) -> int: ...

    @property
    def tenants(self) -> list[DesiredTenant]:
        """One for each of the pair's members, once it is provisioned."""

    def provision(self) -> None:
        """The slow part of starting it, which all pairs do at once."""

    def check_alive(self, patience: float = 0) -> None:
        """Raise an error if it dies within `patience` seconds, or its node is out of reach."""

    def cpu_time(self) -> tuple[float, float] | None:
        """Its node's time and its own CPU time, both in seconds from some start, if it can tell."""

    def log(self) -> str: ...


# Entered on the measurement's own thread, so what it holds on a node lasts as long.
Stack = Callable[[Order], AbstractContextManager[Server]]
