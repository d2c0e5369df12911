"""What a tool is given, and what it gives back."""

from dataclasses import dataclass, field
from typing import Protocol

from nvmeopf.document import KeyPath
from nvmeopf.experiment.group import TIMES
from nvmeopf.experiment.pairs import Member
from nvmeopf.experiment.setup import Group, Setup
from nvmeopf.experiment.stacks.base import Disk, Server
from nvmeopf.experiment.stacks.spdk import SpdkServer
from nvmeopf.experiment.testbed import Station
from nvmeopf.results.records import TenantResult, first_error
from nvmeopf.spdk.desired import DesiredTenant
from nvmeopf.system.process_group import READY as READY
from nvmeopf.system.process_group import START_FILE as START_FILE
from nvmeopf.system.process_group import ProcessOutput
from nvmeopf.system.workspace import describe_exit


@dataclass(frozen=True)
class Share:
    """What one process has."""

    cores: list[int]
    members: list[Member]


@dataclass(frozen=True)
class Job:
    """The work of one process: some of one target's tenants, on one node."""

    setup: Setup
    station: Station
    cores: list[int]
    server: Server
    tenants: list[tuple[DesiredTenant, Group]]
    # Puts a process at the hosts' end of the link.
    enter: list[str] = field(default_factory=list)
    # By tenant, for a tool that does not connect by itself.
    disks: dict[str, Disk] = field(default_factory=dict)

    def channel_env(self, channel: str) -> dict[str, str]:
        """For our hosts. Across a shaped link, only the folder leads to the target's socket."""
        env = {"OPF_CHANNEL": channel}
        if self.setup.link and isinstance(self.server, SpdkServer):
            env["OPF_SHM_FOLDER"] = str(self.server.target.shm_folder)
        return env

    def ending(self, title: str, output: "ProcessOutput") -> str:
        """As in "perf on init1 exited with status 2"."""
        node = self.station.node
        how = "did not finish" if output.status is None else describe_exit(output.status)
        return f"{title}{'' if node.is_local else f' on {node.name}'} {how}"


@dataclass(frozen=True)
class Command:
    words: list[str]
    # To pin it to, unless it pins itself.
    core: int | None = None
    env: dict[str, str] = field(default_factory=dict)
    # A higher one, or a signal, leaves no results and ends the whole launch.
    worst_status: int = 1


@dataclass(frozen=True)
class Results:
    tenants: list[TenantResult]
    scan: dict[int, float] = field(default_factory=dict)

    @property
    def first_error(self) -> str | None:
        return first_error(self.tenants)


def needing_load(setup: Setup, title: str) -> tuple[KeyPath, str] | None:
    """The first key that only the load generator honours, as the problem of the tool `title`."""
    used: dict[KeyPath, object] = {("interval",): setup.interval}
    for name, group in setup.tenants.items():
        used |= {("tenants", name, key): getattr(group, key) for key in TIMES}
        used["tenants", name, "connections"] = group.connections > 1
    key = next((key for key, is_used in used.items() if is_used), None)
    return (key, f"{title} cannot do this; it needs tool: load") if key else None


class Tool(Protocol):
    # As in "the load generator did not finish".
    title: str

    def problem(self, setup: Setup) -> tuple[KeyPath, str] | None:
        """The key at fault and why, if the tool cannot run this."""

    def divide(self, members: list[Member], spare: list[int]) -> list[Share]:
        """Its processes for one target's tenants on one node. Groups that name no cores get some
        of `spare`, which has the best first.
        """

    def command(self, job: Job) -> Command:
        """It prints READY and waits for START_FILE."""

    def read(self, job: Job, output: ProcessOutput) -> Results:
        """Failed I/Os are in the results. Raises RunError if there are no whole results."""
