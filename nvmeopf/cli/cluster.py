"""nvmeopf up, down and status"""

from contextlib import nullcontext
from pathlib import Path

import click

from nvmeopf.cli.backend import backend, server_options, setting
from nvmeopf.cli.devices import sharing_table
from nvmeopf.cli.output import json_option, notify, print_json, print_table, table
from nvmeopf.cluster_file import read_cluster
from nvmeopf.errors import TargetError
from nvmeopf.schema.cluster import Device, Status, Target, Up
from nvmeopf.units import round_size

_MAX_PROBLEMS = _MAX_CONNECTED = 20


def _target_row(target: Target) -> list[object]:
    address = f"[{target.address}]" if ":" in target.address else target.address
    core = ",".join(map(str, target.cores)) or None
    where = f"{address}:{target.port}"
    return [
        target.name,
        target.state,
        where,
        target.pid,
        core,
        *target.tenants.values(),
        target.node,
        target.spdk,
    ]


def _device_row(device: Device) -> list[object]:
    sizes = device.capacity_bytes, device.free_bytes
    medium = (
        device.path or device.pci or device.kind + f" ({device.profile})" * bool(device.profile)
    )
    return [
        f"{device.target}/{device.name}",
        *(None if device.scratch else round_size(size) for size in sizes),
        medium + " (scratch)" * device.scratch,
        device.scheduler + " (calibrated)" * bool(device.calibration),
    ]


def _print_channels(status: Status) -> None:
    rows = [
        [name, target.name, each.shm, each.tcp]
        for target in status.targets
        for name, each in target.channels.items()
    ]
    if rows:
        click.echo()
        headings = ["Connected", "Target", "Queues on shared memory", "On TCP"]
        print_table(table(headings, rows[:_MAX_CONNECTED], numbers=(2, 3)))
    if (more := len(rows) - _MAX_CONNECTED) > 0:
        click.echo(f"and {more} more: see --json")


def _print(status: Status, *, as_json: bool) -> None:
    if as_json:
        return print_json(status)
    if not status.targets:
        return click.echo("There are no targets. Run nvmeopf up.")
    headings = ["Target", "State", "Listens on", "PID", "Core", "Latency", "Throughput", "Node"]
    headings.append("SPDK")
    print_table(table(headings, map(_target_row, status.targets), numbers=range(3, 7)))
    click.echo()
    devices = [device for target in status.targets for device in target.devices]
    headings = ["Device", "Capacity", "Free", "On", "Scheduler"]
    print_table(table(headings, map(_device_row, devices), numbers=(1, 2)))
    if seen := {f"{each.target}/{each.name}": each.sharing for each in devices if each.sharing}:
        click.echo()
        print_table(sharing_table(seen))
    _print_channels(status)
    for warning in status.warnings:
        notify(f"Warning: {warning}")
    return None


def _problems(status: Status) -> str:
    more = len(status.problems) - _MAX_PROBLEMS
    return "\n".join(status.problems[:_MAX_PROBLEMS] + [f"and {more} more"] * (more > 0))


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
    given = read_cluster(file, for_server=bool(setting("server"))) if file else None
    with given.naming_lines() if given else nullcontext():
        request = Up(cluster=given.spec if given else None, adopt=adopt, erase=list(erase))
        status = backend().cluster.up(request)
    _print(status, as_json=as_json)
    if status.problems:
        raise TargetError(f"not everything came up:\n{_problems(status)}")


@click.command()
@json_option
@server_options
def down(as_json: bool) -> None:
    """Stop the targets. Tenants and their data on files and drives stay, for the next up."""
    status = backend().cluster.down()
    _print(status, as_json=as_json)
    if left := [each for each in status.targets if each.state == "unreachable"]:
        lines = (f"target {each.name}: {each.problem}" for each in left)
        raise TargetError("\n".join(["not everything was stopped:", *lines]))


@click.command("status")
@json_option
@server_options
def status_command(as_json: bool) -> None:
    """Show the targets and devices, and what is wrong with any."""
    status = backend().cluster.status()
    _print(status, as_json=as_json)
    if status.problems and not as_json:
        click.echo(f"\nProblems:\n{_problems(status)}")
