"""What a stack is given, and what it gives the tools."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from nvmeopf.experiment.spec.setup import Setup
from nvmeopf.experiment.testbed.nodes import NodeInfo
from nvmeopf.experiment.testbed.pairs import Member, Pair
from nvmeopf.schema.calibration import Calibration
from nvmeopf.spdk.desired import DesiredTenant
from nvmeopf.system import commands
from nvmeopf.system.cpu import CpuTimes
from nvmeopf.system.link import Link


@dataclass(frozen=True)
class TlsKey:
    """The one that all hosts of a point have."""

    text: str = field(repr=False)
    # On every node.
    file: Path


@dataclass(frozen=True)
class ServerSpec:
    """What a stack needs to start the target of one pair."""

    setup: Setup
    pair: Pair
    node_info: NodeInfo
    cores: list[int]
    port: int
    # Where a file device goes if it has no path.
    folder: Path
    link: Link = field(default_factory=Link)
    calibration: Calibration | None = None
    # The most cores that any of its tenants' nodes has.
    host_cores: int = 1
    tls_key: TlsKey | None = None
    # Those of all pairs, since each has volumes on every target.
    databases: list[Member] = field(default_factory=list)

    @property
    def address(self) -> str:
        return self.link.address if self.link.target_end else self.node_info.address


@dataclass(frozen=True)
class Disk:
    """A tenant's volume as a node's programs see it: a block device, or a part of a file."""

    path: Path
    size: int
    offset: int = 0


@dataclass(frozen=True)
class Server:
    """A running target, for one thread at a time. The defaults suit one that is in the kernel."""

    spec: ServerSpec
    # One for each of the pair's members, once it is provisioned.
    tenants: list[DesiredTenant] = field(default_factory=list)
    # By tenant, the volumes that programs on the target's own node can open.
    disks: dict[str, Disk] = field(default_factory=dict)

    def provision(self) -> None:
        """Do the slow part of starting. All pairs do this at the same time."""

    def check_alive(self, seconds: float = 0) -> None:
        """Raise an error if it dies within `seconds`, or its node is out of reach."""
        self.spec.node_info.node.call(commands.exists, Path("/"))

    def cpu_times(self) -> CpuTimes | None:
        """None if it cannot tell."""
        return None

    def log(self) -> str:
        return "It has none but the kernel's: see dmesg.\n"


# A stack is entered on the measurement's own thread, so what it holds on a node lasts as long.
Stack = Callable[[ServerSpec], AbstractContextManager[Server]]
