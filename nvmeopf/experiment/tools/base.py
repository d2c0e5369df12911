"""What a tool is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from nvmeopf.builder.cache import Build
from nvmeopf.control.models import Tenant
from nvmeopf.control.target import Target
from nvmeopf.document import KeyPath
from nvmeopf.experiment.setup import Group, Setup
from nvmeopf.results.records import TenantResult, first_error

# A tool prints the first once it is connected, and then waits for a file with the second as name.
READY, START_FILE = "Ready to start", "start"


@dataclass(frozen=True)
class Job:
    build: Build
    setup: Setup
    target: Target
    tenants: list[Tenant]
    # Puts a process at the hosts' end of the link.
    enter: Sequence[str] = ()

    def members(self) -> list[tuple[Tenant, str, Group]]:
        """Each tenant, its group's name, and its group."""
        pairs = zip(self.tenants, self.setup.members(), strict=True)
        return [(tenant, name, group) for tenant, (_, name, group) in pairs]


@dataclass(frozen=True)
class Command:
    words: list[str]
    # To pin it to, unless it pins itself.
    core: int | None = None
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Output:
    status: int
    stdout: str
    stderr: str

    @property
    def last_words(self) -> str:
        lines = [line for line in self.stderr.strip().splitlines() if line != READY]
        return "\n".join(lines[-6:])


@dataclass(frozen=True)
class Results:
    tenants: list[TenantResult]
    scan: dict[int, float] = field(default_factory=dict)

    @property
    def first_error(self) -> str | None:
        return first_error(self.tenants)


class Tool(Protocol):
    # As in "the load generator did not finish".
    title: str

    def problem(self, setup: Setup) -> tuple[KeyPath, str] | None:
        """The key at fault and why, if the tool cannot run this."""

    def cores(self, setup: Setup) -> list[list[int]]:
        """Those of each of its processes."""

    def commands(self, job: Job) -> list[Command]: ...

    def read(self, job: Job, outputs: list[Output]) -> Results:
        """Failed I/Os are in the results. Raises RunError if there are no whole results."""
