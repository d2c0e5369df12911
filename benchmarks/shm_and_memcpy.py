"""The experiment `shm`, and in turns with it what one core's memcpy does with the same memory.

Usage: python THIS FOLDER
"""

import ctypes
import mmap
import os
import statistics
import sys
import time
from collections import defaultdict

import nvmeopf
from nvmeopf.experiment.runner import Progress
from nvmeopf.system.machine import split_cores
from nvmeopf.units import KIB, MIB

VOLUME = 64 * MIB
# The experiment's I/O sizes, with their depths.
SHAPES = {128 * KIB: 32, 512 * KIB: 16}
PASSES = 4


def touched(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory.write(os.urandom(size))
    return memory


def copy_rate(volume: mmap.mmap, buffers: mmap.mmap, size: int, pattern: str) -> float:
    """In MiB/s."""
    device, host = (ctypes.addressof(ctypes.c_char.from_buffer(m)) for m in (volume, buffers))
    pairs = [(device + at, host + at % (size * SHAPES[size])) for at in range(0, VOLUME, size)]
    pairs = pairs if pattern == "write" else [(to, source) for source, to in pairs]
    began = time.perf_counter()
    for to, source in pairs * PASSES:
        ctypes.memmove(to, source, size)
    return PASSES * VOLUME / MIB / (time.perf_counter() - began)


def main() -> None:
    volume, buffers = touched(VOLUME), touched(8 * MIB)
    rates: dict[tuple[int, str], list[float]] = defaultdict(list)
    seen: set[float] = set()

    def between_measurements(progress: Progress) -> None:
        if progress.done in seen or not float(progress.done).is_integer():
            return
        seen.add(progress.done)
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {split_cores()[0]})
        for size in SHAPES:
            for pattern in ("read", "write"):
                rates[size, pattern].append(copy_rate(volume, buffers, size, pattern))
        os.sched_setaffinity(0, cores)

    nvmeopf.run("shm", sys.argv[1], progress=between_measurements)
    print(f"`nvmeopf run shm --out {sys.argv[1]}` prints the experiment's table")
    for (size, pattern), found in rates.items():
        spread = f"{statistics.median(found):,.0f} MiB/s ({min(found):,.0f}-{max(found):,.0f})"
        print(f"memcpy, {pattern}, {size // KIB} KiB: {spread}")


if __name__ == "__main__":
    main()
