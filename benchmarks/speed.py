"""`make bench`: oPF against stock SPDK and a bare socket, as Markdown tables."""

import argparse
import itertools
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import layers
import slices
import turns
from turns import Contender, Turn, iops, p99, ratio, spread

from nvmeopf import build
from nvmeopf.experiment.setup import Setup
from nvmeopf.spdk.build import compiler
from nvmeopf.units import KIB, MIB

HERE = Path(__file__).parent
STACKS = ("stock", "opf")
PATTERNS = {"read": "Reads", "write": "Writes", "rw": "Mixed"}
BATCHES = (32, 64)
GRID_SIZES, GRID_DEPTHS, GRID_TENANTS = (4, 32, 128, 512), (1, 8, 128), (1, 4, 64)
TIMES = {"seconds": 0.15, "warmup": 0.05}


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def head(*titles: str, texts: int = 1) -> None:
    print()
    row(*titles)
    print("|" + "---|" * texts + "--:|" * (len(titles) - texts))


def workload(
    pattern: str, stack: str = "opf", window: int | str = "auto", **settings: Any
) -> Setup:
    """One LS tenant beside four TC tenants."""
    tc = {"class": "throughput", "count": 4, "pattern": pattern, "depth": 128}
    tenants = {"ls": {"class": "latency", "pattern": "randread"}, "tc": {**tc, "window": window}}
    return turns.setup_of(**{"tenants": tenants, "stack": stack, **TIMES, **settings})


def against_stock(
    pattern: str, rounds: int, others: dict[str, Contender] | None = None, **settings: Any
) -> dict[str, list[Turn]]:
    with ExitStack() as held:
        setups = {stack: workload(pattern, stack, **settings) for stack in STACKS}
        ours = {stack: held.enter_context(turns.serving(each)) for stack, each in setups.items()}
        return turns.take_turns(ours | (others or {}), rounds)


def throughput_cells(found: dict[str, list[Turn]]) -> list[str]:
    rates = ", ".join(f"{iops(found[stack]) / 1000:,.0f}" for stack in STACKS)
    return [rates, spread(ratio(found["stock"], found["opf"]))]


def latency_cells(found: dict[str, list[Turn]]) -> list[str]:
    against = spread(ratio(found["stock"], found["opf"], p99))
    return [", ".join(f"{p99(found[stack]):,.0f}" for stack in STACKS), against]


THROUGHPUT = ("TC KIOPS: stock, oPF", "Against stock")
LATENCY = ("LS p99, µs: stock, oPF", "Against stock")


@contextmanager
def ceiling_program() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        program, datapath = Path(folder) / "ceiling", HERE.parent / "datapath"
        flags = ["-O2", "-Wall", "-Wextra", "-D_GNU_SOURCE", f"-I{datapath}"]
        sources = HERE / "ceiling.c", datapath / "os/receive_buffer.c"
        subprocess.run([*compiler(), *flags, *sources, "-o", program], check=True)
        yield program


def headline(rounds: int) -> None:
    head("TC I/O", *THROUGHPUT, "Bare socket, KIOPS", "oPF against that", *LATENCY)
    with ceiling_program() as program:
        for pattern, title in PATTERNS.items():
            bare = {str(n): turns.bare_socket(program, workload(pattern), n) for n in BATCHES}
            found = against_stock(pattern, rounds, bare)
            best = max((found[name] for name in bare), key=iops)
            ceiling = f"{iops(best) / 1000:,.0f}", spread(ratio(best, found["opf"]))
            row(title, *throughput_cells(found), *ceiling, *latency_cells(found))


def elsewhere(rounds: int) -> None:
    places: dict[str, dict[str, Any]] = {
        "A file": {"device": {"kind": "file"}, "scheduler": "none"},
        "Digests": {"options": {"header_digest": True, "data_digest": True}},
    }
    if os.geteuid() == 0:
        places["A veth"] = {"link": "100Gbps"}
    else:
        print("A veth needs root, and is left out.")
    head("With", "TC I/O", *THROUGHPUT, *LATENCY, texts=2)
    for (place, settings), pattern in itertools.product(places.items(), ("read", "write")):
        found = against_stock(pattern, rounds, **settings)
        row(place, PATTERNS[pattern], *throughput_cells(found), *latency_cells(found))


def perf(rounds: int) -> None:
    """Each perf polls on a core of its own, so with two cores there is no LS tenant."""
    head("TC I/O", "Tenants", *THROUGHPUT)
    for pattern, count in itertools.product(PATTERNS, (1, 4)):
        tc = {"class": "throughput", "count": count, "pattern": pattern, "depth": 128}
        found = against_stock(pattern, rounds, tool="perf", tenants={"tc": tc})
        row(PATTERNS[pattern], count, *throughput_cells(found))


def grid_point(pattern: str, size: int, depth: int, count: int, rounds: int) -> str:
    tc = {"class": "throughput", "count": count, "pattern": pattern}
    tenants = {"tc": {**tc, "io_size": size * KIB, "depth": depth}}
    setups = {stack: workload(pattern, stack, tenants=tenants) for stack in STACKS}
    found = slices.measure(setups, rounds).turns
    return spread(ratio(found["stock"], found["opf"]))


def grid(rounds: int) -> None:
    head("I/O", "Tenants", "Depth", *(f"{size} KiB" for size in GRID_SIZES))
    for pattern, count, depth in itertools.product(("read", "write"), GRID_TENANTS, GRID_DEPTHS):
        cells = (grid_point(pattern, size, depth, count, rounds) for size in GRID_SIZES)
        row(PATTERNS[pattern], count, depth, *cells)


def tenants(rounds: int) -> None:
    """Each target has a device of the same size, and that is taken off its memory."""
    device, counts = {"size": 1508 * MIB}, (25, 125, 250)
    head("TC I/O", "Tenants", "KIOPS", "Against 25", "The target's memory, MiB")
    for pattern in ("read", "write"):
        tc = {"class": "throughput", "pattern": pattern, "depth": 128}
        groups = {str(count): {"tc": {**tc, "count": count}} for count in counts}
        setups = {
            key: workload(pattern, tenants=each, device=device) for key, each in groups.items()
        }
        found = slices.measure(setups, rounds)
        for key, own in found.turns.items():
            rates = f"{iops(own) / 1000:,.0f}", spread(ratio(found.turns["25"], own))
            memory = (found.memory[key] - device["size"]) / MIB
            row(PATTERNS[pattern], key, *rates, f"{memory:,.0f}")


def by_layer(rounds: int) -> None:
    """The median of each layer."""
    same: dict[str, Any] = {"prepare": "none", "seconds": 2, "warmup": 0}
    setups = {
        "Stock": workload("read", "stock", **same),
        "oPF without the bypass": workload("read", transport={"bypass": False}, **same),
        "oPF": workload("read", **same),
    }
    found = [{key: layers.nanoseconds(each) for key, each in setups.items()} for _ in range(rounds)]
    head("Nanoseconds for each read", *setups)
    for layer in layers.LAYERS:
        row(
            layer,
            *(f"{statistics.median(one[key][layer] for one in found):,.0f}" for key in setups),
        )


def bypass(rounds: int) -> None:
    head("Device", "Channel", "IOPS at depth 128", "At depth 1", texts=2)
    for kind, channel in itertools.product(("memory", "file"), ("tcp", "shm")):
        same: dict[str, Any] = {"device": {"kind": kind}, "scheduler": "none", "channel": channel}
        cells = []
        for depth in (128, 1):
            same["tenants"] = {"tc": {"class": "throughput", "depth": depth}}
            setups = {
                str(on): workload("read", transport={"bypass": on}, **same) for on in (False, True)
            }
            found = slices.measure(setups, rounds).turns
            cells.append(spread(ratio(found["False"], found["True"])))
        row(kind, channel, *cells)


def against_the_unnamed(title: str, found: list[dict[str, list[Turn]]]) -> None:
    head(title, "Reads", "Writes")
    for key in filter(None, found[0]):
        row(key, *(spread(ratio(each[""], each[key])) for each in found))


def variants(rounds: int) -> None:
    found = []
    for pattern in ("read", "write"):
        setups = {
            "": workload(pattern, "stock"),
            "Window 32, as `auto` picks": workload(pattern),
            "Window 1": workload(pattern, window=1),
            "Window 64": workload(pattern, window=64),
            "Window 32, `on_drain`": workload(pattern, execute="on_drain"),
        }
        found.append(slices.measure(setups, rounds).turns)
    against_the_unnamed("oPF against stock", found)


def stock_settings(rounds: int) -> None:
    """One changed at a time, against those that stock is given."""
    changes: dict[str, dict[str, Any]] = {
        "": {},
        "16 KiB in-capsule": {"in_capsule_size": 16 * KIB},
        "128 KiB in-capsule": {"in_capsule_size": 128 * KIB},
        **{f"{count} shared buffers": {"shared_buffers": count} for count in (32, 128, 511)},
        "No receive pipe": {"recv_pipe": False},
        "No `c2h_success`": {"c2h_success": False},
    }
    found = [
        slices.measure(
            {key: workload(pattern, "stock", transport=each) for key, each in changes.items()},
            rounds,
        ).turns
        for pattern in ("read", "write")
    ]
    against_the_unnamed("Stock with", found)


# Each with its usual rounds.
TABLES = {
    "headline": (headline, 80),
    "variants": (variants, 20),
    "perf": (perf, 15),
    "elsewhere": (elsewhere, 25),
    "layers": (by_layer, 5),
    "bypass": (bypass, 15),
    "stock": (stock_settings, 12),
    "grid": (grid, 10),
    "tenants": (tenants, 10),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--rounds", type=int, help="turns for each contender")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 2:
        parser.error("--rounds must be at least 2")
    build(print)
    for measure, rounds in (TABLES[name] for name in arguments.tables):
        measure(arguments.rounds or rounds)


if __name__ == "__main__":
    main()
