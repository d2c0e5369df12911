"""Makes the same random MPI-IO calls on a volume and in memory. Usage: mpirun python3 THIS FILE"""

import random
import sys

import numpy as np
from mpi4py import MPI

world, chance = MPI.COMM_WORLD, random.Random(1)
rank, ranks = world.rank, world.size


def derived(part):
    """Its bytes are in order, as a view's must be."""
    counts, step = [chance.randint(1, 4) for _ in range(3)], part.extent
    places = [0, 5, 11]
    makers = [
        lambda: part.Create_contiguous(counts[0]),
        lambda: part.Create_vector(counts[0], 2, 3),
        lambda: part.Create_hvector(counts[0], 2, 2 * step + 3),
        lambda: part.Create_indexed(counts, places),
        lambda: part.Create_hindexed(counts, [at * step + at for at in places]),
        lambda: part.Create_indexed_block(2, places),
        lambda: part.Create_hindexed_block(2, [at * step for at in places]),
        lambda: MPI.Datatype.Create_struct([1, 2, 3], [0, step, 3 * step], [part, part, MPI.BYTE]),
        lambda: part.Create_subarray([3, 4, 2], [2, 2, 1], [1, 1, 0], MPI.ORDER_C),
        lambda: part.Create_subarray([3, 4], [2, 3], [1, 0], MPI.ORDER_FORTRAN),
        part.Dup,
    ]
    made = chance.choice(makers)()
    return made.Create_resized(0, made.true_ub + chance.randint(0, 2))


def random_type():
    made = MPI.BYTE.Create_contiguous(chance.choice([1, 3, 8, 300]))
    for _ in range(chance.randint(0, 2)):
        made = derived(made)
    return made.Commit()


def places_of(datatype, count):
    """MPI's own word on where its bytes are."""
    index, found = np.arange(count * datatype.extent, dtype="i8"), 0
    for shift in (0, 8, 16, 24):
        packed = np.zeros(count * datatype.size, "u1")
        MPI.COMM_SELF.Sendrecv([(index >> shift).astype("u1"), count, datatype], 0, 0, packed)
        found = found + (packed.astype("i8") << shift)
    return found


def bytes_of(seed, size):
    return np.random.default_rng(seed).integers(1, 256, size, "u1")


file = MPI.File.Open(world, sys.argv[1], MPI.MODE_CREATE | MPI.MODE_RDWR)
model, size, status = np.zeros(64 << 20, "u1"), 0, MPI.Status()
for step in range(60):
    own, memory, count = random_type(), random_type(), chance.randint(1, 5)
    start, skip, length = chance.randrange(1 << 20), chance.randrange(50), count * memory.size
    view = own.Create_resized(0, ranks * own.extent).Commit()
    in_file = places_of(view, (skip + length) // own.size + 1)[skip : skip + length] + start
    in_memory = places_of(memory, count)
    for each in range(ranks):
        model[in_file + each * own.extent] = bytes_of([step, each], count * memory.extent)[
            in_memory
        ]
    size = max(size, in_file[-1] + (ranks - 1) * own.extent + 1)

    file.Set_view(start + rank * own.extent, MPI.BYTE, view)
    write = chance.choice([file.Write_at, file.Write_at_all])
    write(skip, [bytes_of([step, rank], count * memory.extent), count, memory], status)
    assert status.Get_count(memory) == count
    other, found = (rank + 1) % ranks, np.zeros(count * memory.extent, "u1")
    file.Set_view(start + other * own.extent, MPI.BYTE, view)
    file.Seek(skip)
    chance.choice([file.Read, file.Read_all])([found, count, memory], status)
    assert (status.Get_count(MPI.BYTE), file.Get_position()) == (length, skip + length)
    assert (found[in_memory] == model[in_file + other * own.extent]).all()
    assert np.count_nonzero(found) == length
    assert file.Get_size() == size
    world.Barrier()
    if step % 10 == 9:
        size = chance.randrange(2 << 20)
        file.Set_size(size)
        model[size:] = 0
        assert file.Get_size() == size
    world.Barrier()

file.Set_view()
for at in range(rank * 300_000, (rank + 1) * 300_000, 1000):
    file.Write_at(at, bytes_of(at, 1000))
for at in range(0, ranks * 300_000, 1000):
    model[at : at + 1000] = bytes_of(at, 1000)
size = max(size, ranks * 300_000)
file.Close()

file, piece = MPI.File.Open(world, sys.argv[1]), np.zeros(777, "u1")
for at in range(0, size + 777, 777):
    file.Read(piece, status)
    assert piece[: status.Get_count()].tobytes() == model[at : min(at + 777, size)].tobytes()
file.Close()
