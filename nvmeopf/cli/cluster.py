"""nvmeopf up, down and status"""

from pathlib import Path

import click

from nvmeopf.cli.backend import backend, server_options, setting
from nvmeopf.cli.output import json_option, notify, print_json, print_table, table
from nvmeopf.document import Document, read_document
from nvmeopf.errors import InputError, TargetError
from nvmeopf.paths import expand_user
from nvmeopf.problems import parse
from nvmeopf.schema.cluster import ClusterSpec, Status, Target, Up
from nvmeopf.units import round_size

_MAX_PROBLEMS = 20


def _target_row(target: Target) -> list[object]:
    address = f"[{target.address}]" if ":" in target.address else target.address
    core = ",".join(map(str, target.cores)) or None
    where = f"{address}:{target.port}"
    return [target.name, target.state, where, target.pid, core, *target.tenants.values()]


def _print(status: Status, *, as_json: bool) -> None:
    if as_json:
        return print_json(status)
    if not status.targets:
        return click.echo("There are no targets. Run nvmeopf up.")
    headings = ["Target", "State", "Listens on", "PID", "Core", "Latency", "Throughput"]
    print_table(table(headings, map(_target_row, status.targets), numbers=range(3, 7)))
    click.echo()
    rows = [
        [
            f"{target.name}/{device.name}",
            *map(round_size, (device.capacity_bytes, device.free_bytes)),
            device.path or device.kind,
        ]
        for target in status.targets
        for device in target.devices
    ]
    print_table(table(["Device", "Capacity", "Free", "On"], rows, numbers=(1, 2)))
    for warning in status.warnings:
        notify(f"Warning: {warning}")
    return None


def _problems(status: Status) -> str:
    more = len(status.problems) - _MAX_PROBLEMS
    return "\n".join(status.problems[:_MAX_PROBLEMS] + [f"and {more} more"] * (more > 0))


def _cluster(document: Document) -> ClusterSpec:
    """A relative path starts at the file's folder. A server starts it at its own devices/."""
    spec = parse(ClusterSpec, document.data)
    if setting("server"):
        return spec
    data = spec.model_dump()
    for device in (
        each for target in data["targets"].values() for each in target["devices"].values()
    ):
        if device["path"]:
            device["path"] = str(document.path.parent.resolve() / expand_user(device["path"]))
    return parse(ClusterSpec, data)


@click.command()
@click.argument("file", metavar="[CLUSTER.yaml]", required=False, type=click.Path(path_type=Path))
@click.option("--adopt", is_flag=True, help="Rebuild tenants from the devices' labels.")
@click.option(
    "--erase",
    metavar="TARGET/DEVICE",
    multiple=True,
    help="Format this device, and DESTROY what it holds.",
)
@json_option
@server_options
def up(file: Path | None, adopt: bool, erase: tuple[str, ...], as_json: bool) -> None:
    """Start the targets and restore their tenants. It is safe to run at any time.

    With no file: the stored cluster, or else one local target on a sparse file.
    """
    document = read_document(file, "a cluster", "targets") if file else None
    try:
        spec = _cluster(document) if document else None
        status = backend().cluster.up(Up(cluster=spec, adopt=adopt, erase=list(erase)))
    except InputError as error:
        if document and error.field and error.field not in ("erase", "server", "--token"):
            raise document.error(tuple(error.field.split(".")), error.problem) from error
        raise
    _print(status, as_json=as_json)
    if status.problems:
        raise TargetError(f"not everything came up:\n{_problems(status)}")


@click.command()
@json_option
@server_options
def down(as_json: bool) -> None:
    """Stop the targets. Tenants and their data on files stay, for the next up."""
    _print(backend().cluster.down(), as_json=as_json)


@click.command("status")
@json_option
@server_options
def status_command(as_json: bool) -> None:
    """Show the targets and devices, and what is wrong with any."""
    status = backend().cluster.status()
    _print(status, as_json=as_json)
    if status.problems and not as_json:
        click.echo(f"\nProblems:\n{_problems(status)}")
