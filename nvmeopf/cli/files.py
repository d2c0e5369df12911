"""nvmeopf exec and files"""

from pathlib import Path
from typing import Any

import click

import nvmeopf
from nvmeopf.cli.options import PATH, backend, common_options, given, server_options, yes_option
from nvmeopf.cli.output import TextTable, confirm, notify, plain_console, show
from nvmeopf.errors import InputError
from nvmeopf.system.files import write_whole
from nvmeopf.units import round_size
from nvmeopf.validation import parse

_ADVICE = {
    "open": "a program has it open, or died so: it is whole only up to its last flush",
    "incomplete": "a write to it has failed: it is whole only up to its last flush",
}


def _print_stats(result: "nvmeopf.ExecResult") -> None:
    rows = []
    for name, tally in (("latency", result.latency), ("throughput", result.throughput)):
        found = tally.latency
        times = found.mean_us, found.percentile_us(50, beyond=1), found.percentile_us(99, beyond=10)
        sizes = map(round_size, (tally.read_bytes, tally.written_bytes))
        rows.append([name, tally.reads + tally.writes, *sizes, *(t and f"{t:.0f}" for t in times)])
    headings = ["Class", "Commands", "Read", "Written", "Mean µs", "p50 µs", "p99 µs"]
    plain_console(stderr=True).print(TextTable(headings, rows, numbers=range(1, 7)))


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--tenant", metavar="NAME", required=True, help="The tenant whose volume to use.")
@click.option(
    "--at",
    metavar="FOLDER",
    type=PATH,
    default="/opf",
    help="Where the program sees the volume. It must not exist.",
)
@click.option(
    "--channel",
    metavar="auto|tcp|shm",
    help="How to reach the target. Default: shared memory if possible.",
)
@click.option(
    "--class",
    "class",
    metavar="auto|latency|throughput",
    help="The class of all I/O. Default: latency for metadata, throughput for data.",
)
@click.option("--latency-ranks", metavar="N", help="Give N ranks of each node the latency class.")
@click.option("--merge/--no-merge", default=True, help="Merge small accesses across calls.")
@click.option("--io-size", metavar="SIZE", help="The largest command's size. Default: 128KiB.")
@click.option("--depth", metavar="N", help="A rank's commands in flight. Default: 128.")
@click.option("--latency-depth", metavar="N", help="The depth of a latency rank. Default: 8.")
@click.option(
    "--mpicc",
    metavar="PROGRAM|none",
    help="The compiler of the program's MPI, or none without MPI-IO. Default: the launcher's.",
)
@click.option("--hosts", metavar="HOST,...", help="Copy the preloaded library to these by SSH.")
@click.option("--stats", is_flag=True, help="Print each class's latency on standard error.")
@click.option("--report", type=PATH, help="Write all measurements to this file, as JSON.")
@click.argument("command", nargs=-1, required=True)
@server_options
def exec_command(
    tenant: str,
    command: tuple[str, ...],
    at: Path,
    mpicc: str | None,
    hosts: str | None,
    stats: bool,
    report: Path | None,
    **tuning: Any,
) -> None:
    """Run COMMAND so that its files under /opf are on a tenant's volume.

    For example: `nvmeopf exec --tenant sim -- mpirun -n 4 ./simulate /opf/out.h5`
    """
    parsed = parse(nvmeopf.Tuning, given(tuning))
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise InputError(f"cannot write {report}", "report")
    result = nvmeopf.execute(
        backend().tenants.get(tenant),
        command,
        at=at,
        tuning=parsed,
        mpicc=mpicc,
        hosts=(hosts or "").replace(",", " ").split(),
        notify=notify,
    )
    if report:
        write_whole(report, result.model_dump_json() + "\n")
    if stats:
        _print_stats(result)
    if result.problem:
        notify(f"nvmeopf: error: {result.problem}")
    raise SystemExit(result.status)


@click.group("files")
def files_command() -> None:
    """List, copy and remove the files that `nvmeopf exec` keeps on a tenant's volume."""


def _files(tenant: str) -> "nvmeopf.VolumeFiles":
    return nvmeopf.VolumeFiles.of(backend().tenants.get(tenant), notify)


_force = click.option("--force", is_flag=True, help="Replace a file of that name.")


@files_command.command("list")
@click.argument("tenant")
@common_options
def list_files(tenant: str) -> None:
    """List the files on TENANT's volume, and its free space."""
    listing = _files(tenant).list()
    rows = [
        [
            each.name if each.name.isprintable() else ascii(each.name),
            round_size(each.size_bytes),
            f"{each.modified.astimezone():%Y-%m-%d %H:%M}",
            each.state,
        ]
        for each in listing.files
    ]
    table = TextTable(["Name", "Size", "Modified", "State"], rows, numbers=[1])
    free, capacity = map(round_size, (listing.free_bytes, listing.capacity_bytes))
    show(listing, table, f"\n{free} of {capacity} is free.")


@files_command.command()
@click.argument("tenant")
@click.argument("file", type=PATH)
@click.argument("name", required=False)
@_force
@server_options
def put(tenant: str, file: Path, name: str | None, force: bool) -> None:
    """Copy the local FILE to TENANT's volume, as NAME or else under its own name."""
    _files(tenant).put(file, file.name if name is None else name, replace=force)


@files_command.command()
@click.argument("tenant")
@click.argument("name")
@click.argument("file", type=PATH, default=".")
@_force
@server_options
def get(tenant: str, name: str, file: Path, force: bool) -> None:
    """Copy the file NAME from TENANT's volume to the file or folder FILE, or else to here."""
    files = _files(tenant)
    state = next((each.state for each in files.list().files if each.name == name), "closed")
    files.get(name, file / Path(name).name if file.is_dir() else file, replace=force)
    if state in _ADVICE:
        notify(f"Warning: {name}: {_ADVICE[state]}")


@files_command.command("rm")
@click.argument("tenant")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@server_options
def remove(tenant: str, names: tuple[str, ...]) -> None:
    """Delete the named files from TENANT's volume, and wipe their space."""
    files = _files(tenant)
    for name in names:
        files.remove(name)


@files_command.command("format")
@click.argument("tenant")
@yes_option
@server_options
def format_volume(tenant: str, yes: bool) -> None:
    """DESTROY what TENANT's volume holds, and give it an empty file table."""
    files = _files(tenant)
    if not yes:
        confirm(f"destroys all that the volume of {tenant} holds")
    files.format()
