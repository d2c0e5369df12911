"""Flushes a shared file and one for each rank, writes more, and is killed. Usage: THIS FOLDER"""

import os
import signal
import sys

import h5py
import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
shared = h5py.File(f"{sys.argv[1]}/shared.h5", "w", driver="mpio", comm=world)
own = h5py.File(f"{sys.argv[1]}/rank{world.rank}.h5", "w")
values = np.arange(30_001)
shared.create_dataset("kept", (world.size, len(values)), "i8")[world.rank] = values
own["kept"] = values
late = shared.create_dataset("late", (world.size, 500_000), "i8")
shared.flush()
own.flush()
late[world.rank] = 1
own["late"] = values
world.Barrier()
os.kill(os.getpid(), signal.SIGKILL)
