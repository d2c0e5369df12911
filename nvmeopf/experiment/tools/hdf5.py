"""`tool: hdf5`: our own particle kernel, which checks all that it reads."""

import json
from pathlib import Path

from nvmeopf.document import KeyPath
from nvmeopf.errors import BuildError
from nvmeopf.experiment.options import Hdf5Options, ParticleOptions
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.tools.particles import FILE, Kernel, ParticleTool, launcher
from nvmeopf.files import mpi
from nvmeopf.files.staging import Stage
from nvmeopf.spdk.build import build_part

_PROPERTY_SIZE = 4


class Hdf5(ParticleTool):
    title = "the particle kernel"

    def problem(self, setup: Setup) -> tuple[KeyPath, str] | None:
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

    def kernel(self, action: str, options: ParticleOptions, stage: Stage, pair: int) -> Kernel:
        assert isinstance(options, Hdf5Options)
        numbers = {
            "particles": options.particles,
            "steps": options.steps,
            "call": options.call_size and options.call_size // _PROPERTY_SIZE,
            "interleave": options.interleave,
        }
        words = [str(stage.share(self.program(action))), action, str(FILE)]
        words += [f"--{name}={number}" for name, number in numbers.items() if number]
        words += ["--collective"] * options.collective + ["--file-per-rank"] * options.file_per_rank
        return Kernel(words)

    def bytes_per_s(self, stdout: str, results: str) -> float:
        for line in stdout.splitlines():
            if line.startswith('{"version": 1,'):
                found = json.loads(line)
                return float(found["bytes"] / found["seconds"])
        raise ValueError("it printed no result")
