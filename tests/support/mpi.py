"""Debian's MPI and HDF5, on this machine alone."""

import re
from functools import cache

from nvmeopf.spdk.build import build_part

# The one with Debian's parallel h5py and mpi4py.
PYTHON = "/usr/bin/python3"
LOCAL_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,ofi,uct,usnic",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}


@cache
def particles(h5pcc="h5pcc.openmpi"):
    return str(build_part("hdf5", f"/usr/bin/{h5pcc}", print) / "bin/opf-particles")


def without_launcher_race(errors):
    """Open MPI warns, to no effect, whenever its ssh has started before it could set its group."""
    return re.sub(r"(?m)^\[.*\] plm:rsh: Warning: setpgid\(.* failed in parent .*\n", "", errors)


def mpirun(ranks, *command):
    return ["mpirun.openmpi", "-n", str(ranks), *map(str, command)]
