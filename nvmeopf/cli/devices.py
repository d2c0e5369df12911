"""nvmeopf device"""

import click

from nvmeopf.cli import output
from nvmeopf.cli.options import LazyGroup, backend, common_options, device_argument, server_options
from nvmeopf.cli.output import TextTable, bandwidth, show, whole
from nvmeopf.errors import TargetError
from nvmeopf.schema.calibration import DEFAULT_SECONDS, TABLE_SIZES, Calibrate
from nvmeopf.schema.cluster import DeviceChange
from nvmeopf.units import MIB, format_size, round_size
from nvmeopf.validation import parse


@click.group(cls=LazyGroup, modules={"moves": ["drain", "undrain"]})
@server_options
def device_command() -> None:
    """Calibrate, grow and drain devices."""


@device_command.command()
@device_argument
@click.option("--size", metavar="SIZE", required=True, help="The file's new size.")
@common_options
def grow(device: tuple[str, str], size: str) -> None:
    """Make a file device larger, while in use. Put the size in your cluster file too."""
    grown = backend().cluster.update_device(*device, parse(DeviceChange, {"size": size}))
    free = f"{'/'.join(device)} has {round_size(grown.free_bytes)} free."
    show(grown, free, f"If you have a cluster file, give the device size: {size} there.")
    if grown.problem:
        raise TargetError(grown.problem)


@device_command.command()
@device_argument
@click.option(
    "--seconds",
    type=float,
    default=DEFAULT_SECONDS,
    metavar="SECONDS",
    help="About how long to measure. A real drive needs minutes of writes to reach its worst.",
)
@common_options
def calibrate(device: tuple[str, str], seconds: float) -> None:
    """Measure an idle device at length, and store and apply the result.

    A device is measured briefly when it is formatted, which is enough for most. This command
    writes only to a temporary volume.
    """
    done = backend().cluster.calibrate(*device, parse(Calibrate, {"seconds": seconds}))
    rows = [
        [
            *(each.pattern, format_size(each.io_size), each.depth, whole(each.iops)),
            *(f"{each.bytes_per_s / MIB:,.1f}", whole(each.mean_us), whole(each.p99_us)),
        ]
        for each in done.points
    ]
    headings = ["Pattern", "Size", "Depth", "IOPS", "MiB/s", "Mean µs", "p99 µs"]
    found = done.calibration
    facts = [
        ("Latency range", f"{found.min_latency_us:,} to {found.max_latency_us:,} µs"),
        ("Command cost", f"{found.command_cost:,} bytes"),
        ("Worst write cost", found.worst_write_cost),
        ("Capacity", f"{round_size(found.capacity_bytes_per_s or 0)}/s"),
        ("Idle p99", f"{found.idle_p99_us:,} µs"),
    ]
    peaks = [
        [format_size(size), bandwidth(reads), bandwidth(writes)]
        for size, reads, writes in zip(
            TABLE_SIZES, found.read_bytes_per_s or (), found.write_bytes_per_s or (), strict=False
        )
    ]
    show(
        done,
        TextTable(headings, rows, numbers=range(1, 7)),
        "",
        TextTable(["Size", "Peak of reads", "Of writes"], peaks, numbers=range(3)),
        "",
        *output.labelled(facts, 18),
    )
