"""What a tool is given, and what it gives back."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from nvmeopf.document import KeyPath
from nvmeopf.experiment.spec.group import LOAD_ONLY, Group
from nvmeopf.experiment.spec.rules import KeyProblem
from nvmeopf.experiment.spec.setup import Setup
from nvmeopf.experiment.stacks.base import Disk, Server
from nvmeopf.experiment.stacks.spdk import SpdkServer
from nvmeopf.experiment.testbed.nodes import NodeInfo
from nvmeopf.experiment.testbed.pairs import Member
from nvmeopf.results.records import TenantResult, first_error
from nvmeopf.spdk.desired import DesiredTenant
from nvmeopf.system.process_group import ProcessOutput
from nvmeopf.system.workspace import describe_exit


@dataclass(frozen=True)
class Assignment:
    """The cores and tenants that one process of a tool gets."""

    cores: list[int]
    members: list[Member]


@dataclass(frozen=True)
class JobPool:
    """A database's pool, as its node has it."""

    file: Path
    # A temporary one, which has our programs for RocksDB.
    folder: Path
    # No two databases have the same.
    seed: int


@dataclass(frozen=True)
class Job:
    """The work of one process: some of one target's tenants, on one node."""

    setup: Setup
    node_info: NodeInfo
    cores: list[int]
    server: Server
    tenants: list[tuple[DesiredTenant, Group]]
    # By tenant, for a tool that does not connect by itself.
    disks: dict[str, Disk] = field(default_factory=dict)
    pool: JobPool | None = None

    def channel_env(self, channel: str) -> dict[str, str]:
        """The variables of our hosts. Across a shaped link, they need the socket's folder too."""
        key = self.server.spec.tls_key
        env = {"OPF_CHANNEL": channel} | ({"OPF_TLS_KEY_FILE": str(key.file)} if key else {})
        if self.setup.link and isinstance(self.server, SpdkServer):
            env["OPF_SHM_FOLDER"] = str(self.server.target.shm_folder)
        return env

    def ending(self, title: str, output: "ProcessOutput") -> str:
        """As in "perf on init1 exited with status 2"."""
        node = self.node_info.node
        how = "did not finish" if output.status is None else describe_exit(output.status)
        return f"{title}{'' if node.is_local else f' on {node.name}'} {how}"


@dataclass(frozen=True)
class Command:
    words: list[str]
    # The core to pin it to, unless it pins itself.
    core: int | None = None
    env: dict[str, str] = field(default_factory=dict)
    # A higher exit status, or a signal, leaves no results and ends the whole launch.
    worst_status: int = 1


@dataclass(frozen=True)
class Results:
    tenants: list[TenantResult]
    scan: dict[int, float] = field(default_factory=dict)

    @property
    def first_error(self) -> str | None:
        return first_error(self.tenants)


def long_options(*sections: dict[str, Any]) -> list[str]:
    """Each as --name=value. True gives a bare flag, and None and False give nothing."""
    return [
        f"--{name}" if value is True else f"--{name}={value}"
        for section in sections
        for name, value in section.items()
        if value is not None and value is not False
    ]


def needing_load(setup: Setup, title: str, *more: tuple[KeyPath, object]) -> KeyProblem | None:
    """Refuses the first key in use that only the load generator honours, for the tool `title`.

    `more` has further such keys, each with a value that is true if it is in use.
    """
    used = dict([*more, (("interval",), setup.interval), (("seed",), setup.seed is not None)])
    used["baseline",] = setup.baseline == "peak"
    for name, group in setup.tenants.items():
        used |= {("tenants", name, key): group.first_in_use(key) for key in LOAD_ONLY}
        used["tenants", name, "io_size"] = isinstance(group.io_size, str) and setup.tool != "fio"
    key = next((key for key, is_used in used.items() if is_used), None)
    return (key, f"{title} cannot do this; it needs tool: load") if key else None


class Tool(ABC):
    """A program that runs for a set time, as one process for each `Job`."""

    # As in "the load generator did not finish".
    title: str
    is_mpi_job: Literal[False] = False

    @abstractmethod
    def problem(self, setup: Setup) -> KeyProblem | None:
        """The key at fault and why, if the tool cannot run this."""

    def divide(self, members: list[Member], spare: list[int]) -> list[Assignment]:
        """Divide one target's tenants on one node among processes. Groups that name no cores get
        some of `spare`, which has the best first.

        By default each group has a process, with a core for each tenant as far as they go round.
        """
        groups: dict[str, list[Member]] = {}
        for member in members:
            groups.setdefault(member.group_name, []).append(member)
        given = {name: (own[0].group.cores or [])[: len(own)] for name, own in groups.items()}
        counts = {name: len(own) for name, own in groups.items() if not given[name]}
        rounds = range(max(counts.values(), default=0))
        takers = [name for at in rounds for name, count in counts.items() if at < count]
        for name, core in zip(takers[: max(len(spare), len(counts))], itertools.cycle(spare)):
            given[name].append(core)
        return [Assignment(given[name], own) for name, own in groups.items()]

    @abstractmethod
    def command(self, job: Job) -> Command:
        """The command must print READY once it is connected, and then wait for START_FILE."""

    @abstractmethod
    def read(self, job: Job, output: ProcessOutput) -> Results:
        """Failed I/Os are in the results. Raises RunError if there are no whole results."""
