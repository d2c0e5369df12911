"""nvmeopf exec and mount"""

from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import click

import nvmeopf
from nvmeopf.cli.files import with_keys
from nvmeopf.cli.main import Interrupted
from nvmeopf.cli.options import PATH, given, server_options
from nvmeopf.cli.output import TextTable, notify, plain_console
from nvmeopf.errors import InputError
from nvmeopf.system.files import write_whole
from nvmeopf.units import round_size
from nvmeopf.validation import parse


def _print_stats(result: "nvmeopf.ExecResult") -> None:
    rows = []
    for name, tally in (("latency", result.latency), ("throughput", result.throughput)):
        found = tally.latency
        times = found.mean_us, found.percentile_us(50, beyond=1), found.percentile_us(99, beyond=10)
        sizes = map(round_size, (tally.read_bytes, tally.written_bytes))
        rows.append([name, tally.reads + tally.writes, *sizes, *(t and f"{t:.0f}" for t in times)])
    headings = ["Class", "Commands", "Read", "Written", "Mean µs", "p50 µs", "p99 µs"]
    plain_console(stderr=True).print(TextTable(headings, rows, numbers=range(1, 7)))


def _check_report(report: Path | None) -> None:
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise InputError(f"cannot write {report}", "report")


def _finish(result: "nvmeopf.ExecResult", stats: bool, report: Path | None) -> NoReturn:
    if report:
        write_whole(report, result.model_dump_json() + "\n")
    if stats:
        _print_stats(result)
    if result.problem:
        notify(f"nvmeopf: error: {result.problem}")
    raise SystemExit(result.status)


_tenant = click.option(
    "--tenant", metavar="NAME", required=True, help="The tenant whose volume to use."
)
_channel = click.option(
    "--channel",
    metavar="auto|tcp|shm",
    help="How to reach the target. Default: shared memory if possible.",
)
_class = click.option(
    "--class",
    "class",
    metavar="auto|latency|throughput",
    help="The class of all I/O. Default: latency for metadata, throughput for data.",
)
_io_size = click.option(
    "--io-size", metavar="SIZE", help="The largest command's size. Default: 128KiB."
)
_stats = click.option("--stats", is_flag=True, help="Print each class's latency on standard error.")
_report = click.option("--report", type=PATH, help="Write all measurements to this file, as JSON.")


@click.command("exec", context_settings={"allow_interspersed_args": False})
@_tenant
@click.option(
    "--at",
    metavar="FOLDER",
    type=PATH,
    default="/opf",
    help="Where the program sees the volume. It must not exist.",
)
@_channel
@_class
@click.option("--latency-ranks", metavar="N", help="Give N ranks of each node the latency class.")
@click.option("--merge/--no-merge", default=True, help="Merge small MPI-IO accesses across calls.")
@_io_size
@click.option("--depth", metavar="N", help="A rank's commands in flight. Default: 128.")
@click.option("--latency-depth", metavar="N", help="The depth of a latency rank. Default: 8.")
@click.option(
    "--mpicc",
    metavar="PROGRAM|none",
    help="The compiler of the program's MPI, or none without MPI-IO. Default: the launcher's.",
)
@click.option(
    "--hosts", metavar="HOST,...", help="Copy the preloaded library and opf-mount to these by SSH."
)
@click.option("--no-mount", is_flag=True, help="Use only the preloaded library, as without FUSE.")
@_stats
@_report
@click.argument("command", nargs=-1, required=True)
@server_options
def exec_command(
    tenant: str,
    command: tuple[str, ...],
    at: Path,
    mpicc: str | None,
    hosts: str | None,
    no_mount: bool,
    stats: bool,
    report: Path | None,
    **tuning: Any,
) -> None:
    """Run COMMAND so that its files under /opf are on a tenant's volume.

    For example: `nvmeopf exec --tenant sim -- mpirun -n 4 ./simulate /opf/out.h5`
    """
    parsed = parse(nvmeopf.Tuning, given(tuning))
    _check_report(report)
    result = nvmeopf.execute(
        with_keys(tenant),
        command,
        at=at,
        tuning=parsed,
        mpicc=mpicc,
        hosts=(hosts or "").replace(",", " ").split(),
        mount=not no_mount,
        notify=notify,
    )
    _finish(result, stats, report)


@click.command("mount")
@_tenant
@click.argument("folder", type=PATH)
@_channel
@_class
@_io_size
@click.option(
    "--depth", metavar="N", help="The commands in flight. Default: 128, or 8 with --class latency."
)
@_stats
@_report
@server_options
def mount_command(
    tenant: str, folder: Path, stats: bool, report: Path | None, **tuning: Any
) -> None:
    """Mount a tenant's volume on the empty FOLDER, until Ctrl-C or `fusermount3 -u FOLDER`."""
    parsed = parse(nvmeopf.Tuning, given(tuning | {"latency_depth": tuning["depth"]}))
    _check_report(report)
    with nvmeopf.mount(with_keys(tenant), folder, tuning=parsed, notify=notify) as made:
        # A signal is the usual way to end, and so is no failure.
        with suppress(Interrupted):
            click.echo(f"The files of {tenant} are in {made.folder}. Ctrl-C unmounts them.")
            made.wait()
        result = made.unmount()
    _finish(result, stats, report)
