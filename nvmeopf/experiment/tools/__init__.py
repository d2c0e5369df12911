"""The programs that make the load, by their name in an experiment."""

from nvmeopf.experiment.tools.base import Tool
from nvmeopf.experiment.tools.command import Programs
from nvmeopf.experiment.tools.databases import DbBench, Ycsb
from nvmeopf.experiment.tools.fio import Fio
from nvmeopf.experiment.tools.load import Load
from nvmeopf.experiment.tools.particles import H5bench, Hdf5, ParticleTool
from nvmeopf.experiment.tools.perf import Perf

TOOLS: dict[str, Tool | ParticleTool] = {
    "load": Load(),
    "perf": Perf(),
    "fio": Fio(),
    "hdf5": Hdf5(),
    "h5bench": H5bench(),
    "command": Programs(),
    "ycsb": Ycsb(),
    "db_bench": DbBench(),
}
