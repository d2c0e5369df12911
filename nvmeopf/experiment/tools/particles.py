"""`tool: hdf5` and `tool: h5bench`: MPI jobs that write or read particles, a rank a tenant."""

import csv
import json
import os
import shutil
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nvmeopf.errors import BuildError
from nvmeopf.experiment.spec.group import Group
from nvmeopf.experiment.spec.options import Hdf5Options, ParticleOptions
from nvmeopf.experiment.spec.rules import KeyProblem
from nvmeopf.experiment.spec.setup import Setup
from nvmeopf.experiment.testbed.pairs import Member
from nvmeopf.experiment.tools.base import Assignment, needing_load
from nvmeopf.files import mpi
from nvmeopf.files.staging import Stage
from nvmeopf.spdk.build import build_part

# Where the ranks see the volume.
FOLDER = Path("/nvmeopf-volume")
FILE = "particles.h5"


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
        "window": group.window_policy == "scan" and "must not change while it runs",
    }
    return next(((key, str(problem)) for key, problem in problems.items() if problem), None)


class ParticleTool(ABC):
    """A program whose tenants are the ranks of one MPI job. `measuring/mpi.py` runs it."""

    title: str
    is_mpi_job: Literal[True] = True

    def problem(self, setup: Setup) -> KeyProblem | None:
        if setup.stack == "kernel":
            return ("stack",), f"must not be kernel for {self.title}, which needs fused commands"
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

    def divide(self, members: list[Member], spare: list[int]) -> list[Assignment]:
        """A process for each rank, on its group's cores or the spare ones in turn."""
        dealt: Counter[tuple[int, ...]] = Counter()
        shares = []
        for member in members:
            cores = tuple(member.group.cores or spare)
            shares.append(Assignment([cores[dealt[cores] % len(cores)]], [member]))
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
    def kernel(
        self, action: str, options: ParticleOptions, stage: Stage, pair: int, folder: Path
    ) -> Kernel:
        """The command for one pair. Whatever it needs is copied to the nodes through `stage`."""

    @abstractmethod
    def bytes_per_s(self, stdout: str, results: str) -> float:
        """The rate of all ranks, from opening the file to having closed it. Raises ValueError."""


_PROPERTY_SIZE = 4


class Hdf5(ParticleTool):
    title = "the particle kernel"

    def problem(self, setup: Setup) -> KeyProblem | None:
        options = setup.options_as(Hdf5Options)
        in_call = (options.call_size or 0) // _PROPERTY_SIZE
        if options.interleave and (
            options.particles % options.interleave or in_call % options.interleave
        ):
            return ("options", "interleave"), "must divide the particles, and those in one call"
        return super().problem(setup)

    def program(self, action: str) -> Path:
        if not (h5pcc := mpi.companion(launcher(), "h5pcc")):
            raise BuildError(f"there is no h5pcc. Install parallel HDF5: {mpi.INSTALL_MPI}")
        return build_part("hdf5", h5pcc) / "bin/opf-particles"

    def kernel(
        self, action: str, options: ParticleOptions, stage: Stage, pair: int, folder: Path
    ) -> Kernel:
        assert isinstance(options, Hdf5Options)
        numbers = {
            "particles": options.particles,
            "steps": options.steps,
            "call": options.call_size and options.call_size // _PROPERTY_SIZE,
            "interleave": options.interleave,
        }
        words = [str(stage.share(self.program(action))), action, str(folder / FILE)]
        words += [f"--{name}={number}" for name, number in numbers.items() if number]
        words += ["--collective"] * options.collective + ["--file-per-rank"] * options.file_per_rank
        return Kernel(words)

    def bytes_per_s(self, stdout: str, results: str) -> float:
        for line in stdout.splitlines():
            if line.startswith('{"version": 1,'):
                found = json.loads(line)
                return float(found["bytes"] / found["seconds"])
        raise ValueError("it printed no result")


# It scales by 1024, whatever the letters suggest.
_UNITS: dict[str, int] = {
    f"{prefix}B/s": 1024**power for power, prefix in enumerate(["", "K", "M", "G", "T"])
}


def configuration(action: str, options: ParticleOptions, results: Path) -> str:
    """It refuses a blank line and a space beside `=`, and takes a bare number as it is."""
    collective = "YES" if options.collective else "NO"
    settings = {
        "IO_OPERATION": action.upper(),
        "MEM_PATTERN": "CONTIG",
        "FILE_PATTERN": "CONTIG",
        **({"READ_OPTION": "FULL"} if action == "read" else {}),
        "NUM_DIMS": 1,
        "DIM_1": options.particles,
        "DIM_2": 1,
        "DIM_3": 1,
        "TIMESTEPS": options.steps,
        "DELAYED_CLOSE_TIMESTEPS": 0,
        "EMULATED_COMPUTE_TIME_PER_TIMESTEP": "0 s",
        "COLLECTIVE_DATA": collective,
        "COLLECTIVE_METADATA": collective,
        "FILE_PER_PROC": "YES" if options.file_per_rank else "NO",
        "CSV_FILE": results,
    }
    return "".join(f"{key}={value}\n" for key, value in settings.items())


class H5bench(ParticleTool):
    title = "h5bench"

    def problem(self, setup: Setup) -> KeyProblem | None:
        options = setup.options_as(ParticleOptions)
        if options.verify:
            return ("options", "verify"), "h5bench does not check what it reads; tool: hdf5 does"
        if options.file_per_rank and any(each.pattern == "read" for each in setup.tenants.values()):
            return ("options", "file_per_rank"), "h5bench reads only a shared file"
        return super().problem(setup)

    def program(self, action: str) -> Path:
        folder, name = os.environ.get("NVMEOPF_H5BENCH"), f"h5bench_{action}"
        if not (found := shutil.which(name, path=folder or None)):
            raise BuildError(
                f"there is no {name} {f'in {folder}' if folder else 'on the PATH'}. Build h5bench "
                "1.6 (https://github.com/hpc-io/h5bench, or `spack install h5bench`) with parallel "
                "HDF5, and put its folder on the PATH or in NVMEOPF_H5BENCH. `tool: hdf5` runs a "
                "similar kernel without it"
            )
        return Path(found).absolute()

    def kernel(
        self, action: str, options: ParticleOptions, stage: Stage, pair: int, folder: Path
    ) -> Kernel:
        results = stage.reports / f"{action}{pair}.csv"
        settings = stage.share_text(f"{action}{pair}.cfg", configuration(action, options, results))
        words = [stage.share(self.program(action)), settings, folder / FILE]
        return Kernel(list(map(str, words)), results)

    def bytes_per_s(self, stdout: str, results: str) -> float:
        """It exits with 0 whatever happens. Its "raw" rate leaves out the flush."""
        rows = csv.reader(results.splitlines(), skipinitialspace=True)
        found = [row for row in rows if len(row) == 3 and row[0] == "observed rate"]
        if "Performance Results" not in stdout or not found or found[0][2] not in _UNITS:
            raise ValueError("it gave no results")
        return float(found[0][1]) * _UNITS[found[0][2]]
