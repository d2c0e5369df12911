"""`tool: h5bench`: the write and read kernels of the user's own h5bench."""

import csv
import os
import shutil
from pathlib import Path

from nvmeopf.document import KeyPath
from nvmeopf.errors import BuildError
from nvmeopf.experiment.options import ParticleOptions
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.tools.particles import FILE, Kernel, ParticleTool
from nvmeopf.files.staging import Stage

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

    def problem(self, setup: Setup) -> tuple[KeyPath, str] | None:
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

    def kernel(self, action: str, options: ParticleOptions, stage: Stage, pair: int) -> Kernel:
        results = stage.reports / f"{action}{pair}.csv"
        settings = stage.share_text(f"{action}{pair}.cfg", configuration(action, options, results))
        words = [stage.share(self.program(action)), settings, FILE]
        return Kernel(list(map(str, words)), results)

    def bytes_per_s(self, stdout: str, results: str) -> float:
        """It exits with 0 whatever happens. Its "raw" rate leaves out the flush."""
        rows = csv.reader(results.splitlines(), skipinitialspace=True)
        found = [row for row in rows if len(row) == 3 and row[0] == "observed rate"]
        if "Performance Results" not in stdout or not found or found[0][2] not in _UNITS:
            raise ValueError("it gave no results")
        return float(found[0][1]) * _UNITS[found[0][2]]
