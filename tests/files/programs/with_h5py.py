"""Writes a shared file and a file for each rank. Usage: mpirun python3 THIS FOLDER"""

import sys

import h5py
import numpy as np
from mpi4py import MPI

world, folder = MPI.COMM_WORLD, sys.argv[1]
rank, ranks = world.rank, world.size
grid = np.arange(67 * 301 * ranks, dtype="f8").reshape(67, -1)

with h5py.File(f"{folder}/shared.h5", "w", driver="mpio", comm=world) as file:
    file.attrs["title"] = "a grid"
    columns = file.create_dataset("deep/columns", grid.shape, "f8")
    with columns.collective:
        columns[:, rank::ranks] = grid[:, rank::ranks]
    rows = file.create_dataset("rows", grid.shape, "i2")
    rows[rank::ranks] = grid[rank::ranks] % 999
    chunked = file.create_dataset(
        "chunked", (10, 301 * ranks), "f4", chunks=(7, 50), maxshape=(None, None), fillvalue=-1
    )
    chunked.resize(80, axis=0)
    chunked[:67, 301 * rank : 301 * rank + 300] = grid[:, 301 * rank : 301 * rank + 300]
    packed = file.create_dataset("packed", grid.shape, "f8", chunks=(16, 128), compression="gzip")
    with packed.collective:
        packed[:, rank::ranks] = grid[:, rank::ranks]
    file.create_dataset("half written", (100_000,), "u1")[rank] = 1
    for number in range(150):
        file.create_group(f"many/{number}").attrs["number"] = number
    # With no flush, as programs do.
    world.Barrier()
    assert (rows[:] == grid % 999).all()
    assert (columns[:] == grid).all()

with h5py.File(f"{folder}/shared.h5", "r+", driver="mpio", comm=world) as file:
    assert (file["packed"][:] == grid).all()
    del file["many/7"]

for mode in "wa":
    with h5py.File(f"{folder}/rank{rank}.h5", mode) as file:
        file.create_dataset(mode, data=grid + rank, compression="gzip")
        file[f"text {mode}"] = ["a", "bb" * 3000]
