"""What `tool: hdf5` and `tool: h5bench` share: an MPI job in which each tenant is a rank."""

import os
import shutil
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.document import KeyPath
from nvmeopf.errors import BuildError
from nvmeopf.experiment.options import ParticleOptions
from nvmeopf.experiment.pairs import Member
from nvmeopf.experiment.setup import Group, Setup
from nvmeopf.experiment.tools.base import Share, needing_load
from nvmeopf.files import mpi
from nvmeopf.files.staging import Stage
from nvmeopf.spdk.build import build_part

# Where the ranks see the volume, and their file on it.
FOLDER = Path("/nvmeopf-volume")
FILE = FOLDER / "particles.h5"


def launcher() -> str:
    """Raises BuildError with the fix."""
    name = os.environ.get("NVMEOPF_MPIRUN") or "mpirun"
    if not (found := shutil.which(name)):
        raise BuildError(f"there is no {name}. Install MPI and HDF5: {mpi.INSTALL_MPI}")
    return found


def library() -> Path:
    return mpi.library(launcher(), None)


def files_tool() -> Path:
    return build_part("files") / "bin/opf-files"


@dataclass(frozen=True)
class Kernel:
    """One run of the program."""

    words: list[str]
    # A file that rank 0 writes its results to, in place of its standard output.
    results: Path | None = None


def _group_problem(group: Group, first: Group) -> tuple[str, str] | None:
    problems = {
        "pattern": (group.pattern not in ("read", "write") and "must be read or write")
        or (group.pattern != first.pattern and "must be the same for all ranks"),
        "rate": group.rate and "cannot be set for a rank",
        "weight": group.weight > 1 and "cannot be set for a rank",
        "p99_target": group.p99_target and "cannot be set for a rank",
        "window": group.window_policy in ("adaptive", "scan") and "must not change while it runs",
    }
    return next(((key, str(problem)) for key, problem in problems.items() if problem), None)


class ParticleTool(ABC):
    """`experiment.mpi_job` runs it."""

    title: str

    def problem(self, setup: Setup) -> tuple[KeyPath, str] | None:
        if setup.stack not in ("opf", "stock"):
            return ("stack",), f"must be opf or stock for {self.title}, which needs fused commands"
        for key in ("header_digest", "data_digest"):
            if getattr(setup.options, key):
                return ("options", key), f"is not supported by {self.title}"
        if setup.prepare == "fragment":
            return ("prepare",), f"cannot be fragment for {self.title}, which starts from no files"
        for name, group in setup.tenants.items():
            if found := _group_problem(group, next(iter(setup.tenants.values()))):
                return ("tenants", name, found[0]), f"{found[1]} with {self.title}"
        if setup.limits == "fair":
            return ("limits",), f"cannot be set for {self.title}, whose ranks share one volume"
        return needing_load(setup, self.title)

    def divide(self, members: list[Member], spare: list[int]) -> list[Share]:
        """A process for each rank, on its group's cores or the spare ones in turn."""
        dealt: Counter[tuple[int, ...]] = Counter()
        shares = []
        for member in members:
            cores = tuple(member.group.cores or spare)
            shares.append(Share([cores[dealt[cores] % len(cores)]], [member]))
            dealt[cores] += 1
        return shares

    def build(self) -> None:
        """Raises BuildError with the fix, unless this machine has or can make all that it takes."""
        for action in ("write", "read"):
            self.program(action)
        library()
        files_tool()

    @abstractmethod
    def program(self, action: str) -> Path:
        """For "write" or "read", on this machine. Raises an error that says how to get it."""

    @abstractmethod
    def kernel(self, action: str, options: ParticleOptions, stage: Stage, pair: int) -> Kernel:
        """With whatever it needs put on the stage."""

    @abstractmethod
    def bytes_per_s(self, stdout: str, results: str) -> float:
        """Of all ranks, from opening the file to having closed it. Raises ValueError."""
