"""nvmeopf exec and files"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import nvmeopf
from nvmeopf.cli.backend import backend, server_options
from nvmeopf.cli.output import (
    confirm,
    json_option,
    notify,
    plain_console,
    print_json,
    print_table,
    table,
)
from nvmeopf.errors import InputError
from nvmeopf.system.files import write_whole
from nvmeopf.units import round_size
from nvmeopf.validation import parse

if TYPE_CHECKING:
    from nvmeopf import ExecResult, VolumeFiles

_ADVICE = {
    "open": "a program has it open, or died so: it is whole only up to its last flush",
    "incomplete": "a write to it has failed: it is whole only up to its last flush",
}


def _print_stats(result: "ExecResult") -> None:
    rows = []
    for name, tally in (("latency", result.latency), ("throughput", result.throughput)):
        found = tally.latency
        times = found.mean_us, found.percentile_us(50, beyond=1), found.percentile_us(99, beyond=10)
        sizes = map(round_size, (tally.read_bytes, tally.written_bytes))
        rows.append([name, tally.reads + tally.writes, *sizes, *(t and f"{t:.0f}" for t in times)])
    headings = ["Class", "Commands", "Read", "Written", "Mean µs", "p50 µs", "p99 µs"]
    plain_console(stderr=True).print(table(headings, rows, numbers=range(1, 7)))


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--tenant", metavar="NAME", required=True)
@click.option(
    "--at",
    metavar="FOLDER",
    type=click.Path(path_type=Path),
    default="/opf",
    help="Where the program sees the volume. It must not exist. Default: /opf.",
)
@click.option("--channel", metavar="auto|tcp|shm", help="Default: shared memory where possible.")
@click.option("--class", "rank_class", metavar="auto|latency|throughput", help="Of every rank.")
@click.option("--latency-ranks", metavar="N", help="Put so many ranks of each node in that class.")
@click.option("--merge/--no-merge", default=True, help="Merge small accesses across calls.")
@click.option("--io-size", metavar="SIZE", help="Of the largest command. Default: 128KiB.")
@click.option("--depth", metavar="N", help="A rank's commands in flight. Default: 128.")
@click.option("--latency-depth", metavar="N", help="The same for a latency rank. Default: 8.")
@click.option(
    "--mpicc", metavar="PROGRAM|none", help="Of the program's MPI. Default: the launcher's."
)
@click.option("--hosts", metavar="HOST,...", default="", help="Copy the library to these by SSH.")
@click.option("--stats", is_flag=True, help="Print each class's latency on standard error.")
@click.option("--report", type=click.Path(path_type=Path), help="Write all measurements as JSON.")
@click.argument("command", nargs=-1, required=True)
@server_options
def exec_command(
    tenant: str,
    command: tuple[str, ...],
    at: Path,
    mpicc: str | None,
    hosts: str,
    stats: bool,
    report: Path | None,
    **tuning: Any,
) -> None:
    """Run a program with its files under /opf on a tenant's volume.

    For example: nvmeopf exec --tenant sim -- mpirun -n 4 ./simulate /opf/out.h5
    """
    tuning["class"] = tuning.pop("rank_class")
    given = parse(nvmeopf.Tuning, {key: each for key, each in tuning.items() if each is not None})
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise InputError(f"cannot write {report}", "report")
    result = nvmeopf.execute(
        backend().tenants.get(tenant),
        command,
        at=at,
        tuning=given,
        mpicc=mpicc,
        hosts=hosts.replace(",", " ").split(),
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
def files_group() -> None:
    """List, copy and remove the files that programs keep on a tenant's volume."""


def _files(tenant: str) -> "VolumeFiles":
    return nvmeopf.VolumeFiles.of(backend().tenants.get(tenant), notify)


_force = click.option("--force", is_flag=True, help="Replace a file of that name.")
_yes = click.option("--yes", is_flag=True, help="Do not ask.")


@files_group.command("list")
@click.argument("tenant")
@json_option
@server_options
def list_files(tenant: str, as_json: bool) -> None:
    """List the files, and the free space."""
    listing = _files(tenant).list()
    if as_json:
        return print_json(listing)
    rows = (
        [
            each.name if each.name.isprintable() else ascii(each.name),
            round_size(each.size_bytes),
            f"{each.modified.astimezone():%Y-%m-%d %H:%M}",
            each.state,
        ]
        for each in listing.files
    )
    print_table(table(["Name", "Size", "Modified", "State"], rows, numbers=[1]))
    free, capacity = map(round_size, (listing.free_bytes, listing.capacity_bytes))
    return click.echo(f"\n{free} of {capacity} is free.")


@files_group.command()
@click.argument("tenant")
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("name", required=False)
@_force
@server_options
def put(tenant: str, file: Path, name: str | None, force: bool) -> None:
    """Copy a file to the volume."""
    _files(tenant).put(file, file.name if name is None else name, replace=force)


@files_group.command()
@click.argument("tenant")
@click.argument("name")
@click.argument("file", type=click.Path(path_type=Path), default=".")
@_force
@server_options
def get(tenant: str, name: str, file: Path, force: bool) -> None:
    """Copy a file from the volume, to that file or into that folder."""
    files = _files(tenant)
    state = next((each.state for each in files.list().files if each.name == name), "closed")
    files.get(name, file / Path(name).name if file.is_dir() else file, replace=force)
    if state in _ADVICE:
        notify(f"Warning: {name}: {_ADVICE[state]}")


@files_group.command("rm")
@click.argument("tenant")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@server_options
def remove(tenant: str, names: tuple[str, ...]) -> None:
    """Delete files, and wipe their space."""
    files = _files(tenant)
    for name in names:
        files.remove(name)


@files_group.command("format")
@click.argument("tenant")
@_yes
@server_options
def format_volume(tenant: str, yes: bool) -> None:
    """DESTROY what the volume holds, and give it an empty file table."""
    files = _files(tenant)
    if not yes:
        confirm(f"destroys all that the volume of {tenant} holds")
    files.format()
