"""The programs that make the load, by their name in an experiment."""

from nvmeopf.experiment.tools.base import Tool
from nvmeopf.experiment.tools.fio import Fio
from nvmeopf.experiment.tools.h5bench import H5bench
from nvmeopf.experiment.tools.hdf5 import Hdf5
from nvmeopf.experiment.tools.load import Load
from nvmeopf.experiment.tools.particles import ParticleTool
from nvmeopf.experiment.tools.perf import Perf

TOOLS: dict[str, Tool] = {"load": Load(), "perf": Perf(), "fio": Fio()}
# Their tenants are the ranks of one job.
MPI_TOOLS: dict[str, ParticleTool] = {"hdf5": Hdf5(), "h5bench": H5bench()}


def tool_named(name: str) -> Tool | ParticleTool:
    return MPI_TOOLS.get(name) or TOOLS[name]
