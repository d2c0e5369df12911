"""nvmeopf device, and the table of what each device's scheduler sees"""

from collections.abc import Mapping

import click
from rich.table import Table

from nvmeopf.cli.backend import backend, server_options
from nvmeopf.cli.output import json_option, print_json, print_table, table
from nvmeopf.errors import InputError
from nvmeopf.schema.calibration import DEFAULT_SECONDS, Calibrate, Calibrated
from nvmeopf.schema.stats import Sharing
from nvmeopf.units import MIB, format_size, round_size
from nvmeopf.validation import parse, quote


def _whole(value: float | None, unit: int = 1) -> str | None:
    return None if value is None else f"{value / unit:,.0f}"


def sharing_table(devices: Mapping[str, Sharing]) -> Table:
    rows = [
        [
            name,
            each.state + " (held)" * each.held_for_target,
            _whole(each.rate_bytes_per_s, MIB),
            f"{each.write_cost:.1f}",
            _whole(each.read_latency_us),
            _whole(each.write_latency_us),
            _whole(each.read_headroom_bytes_per_s, MIB),
            _whole(each.write_headroom_bytes_per_s, MIB),
        ]
        for name, each in devices.items()
    ]
    headings = ["Device", "State", "Rate\nMiB/s", "Write\ncost", "Read\nµs", "Write\nµs"]
    return table([*headings, "Read room\nMiB/s", "Write room\nMiB/s"], rows, numbers=range(2, 8))


def _print(done: Calibrated) -> None:
    rows = [
        [
            *(each.pattern, format_size(each.io_size), each.depth, f"{each.iops:,.0f}"),
            *(f"{each.bytes_per_s / MIB:,.1f}", f"{each.mean_us:,.0f}", f"{each.p99_us:,.0f}"),
        ]
        for each in done.points
    ]
    headings = ["Pattern", "Size", "Depth", "IOPS", "MiB/s", "Mean µs", "p99 µs"]
    print_table(table(headings, rows, numbers=range(1, 7)))
    found = done.calibration
    facts = {
        "Latency range": f"{found.min_latency_us:,} to {found.max_latency_us:,} µs",
        "Command cost": f"{found.command_cost:,} bytes",
        "Worst write cost": found.worst_write_cost,
        "Capacity": f"{round_size(found.capacity_bytes_per_s or 0)}/s",
        "Idle p99": f"{found.idle_p99_us:,} µs",
    }
    click.echo()
    for label, value in facts.items():
        click.echo(f"{label:<18}{value}")


@click.group("device")
@server_options
def device_group() -> None:
    """Calibrate devices."""


@device_group.command()
@click.argument("device", metavar="TARGET/DEVICE")
@click.option(
    "--seconds",
    type=float,
    default=DEFAULT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="About how long. A real drive needs minutes of writes to reach its worst.",
)
@json_option
@server_options
def calibrate(device: str, seconds: float, as_json: bool) -> None:
    """Measure an idle device for its scheduler, and store and apply the result.

    It writes only to a temporary volume.
    """
    target, slash, name = device.partition("/")
    if not slash:
        raise InputError(f"write the device as TARGET/DEVICE, not {quote(device)}")
    done = backend().cluster.calibrate(target, name, parse(Calibrate, {"seconds": seconds}))
    print_json(done) if as_json else _print(done)
