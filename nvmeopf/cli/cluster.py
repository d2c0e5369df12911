"""nvmeopf up, down and status"""

import json
from contextlib import nullcontext
from pathlib import Path

import click

from nvmeopf.cli.backend import backend, server_options, setting
from nvmeopf.cli.connections import print_cut_off
from nvmeopf.cli.devices import sharing_table
from nvmeopf.cli.output import json_option, notify, print_json, print_table, table
from nvmeopf.cluster.file import read_cluster
from nvmeopf.errors import TargetError
from nvmeopf.schema.cluster import Up
from nvmeopf.schema.status import Change, Device, Status, Target, UpResult
from nvmeopf.units import format_size, round_size

_MAX_PROBLEMS = _MAX_CONNECTED = 20
_NO_CHANGE = "Nothing would be added, changed, removed or started."


def _target_row(target: Target) -> list[object]:
    address = f"[{target.address}]" if ":" in target.address else target.address
    core = ",".join(map(str, target.cores)) or None
    where = f"{address}:{target.port}"
    return [
        target.name,
        target.state + " by name" * (target.stopped_by_name and target.state == "stopped"),
        where,
        target.pid,
        core,
        *map(target.tenants.get, ("latency", "throughput")),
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
    if status.targets:
        _print_tables(status)
    elif not status.warnings and not status.problems:
        click.echo("There are no targets. Run nvmeopf up.")
    for warning in status.warnings:
        notify(f"Warning: {warning}")
    return None


def _print_tables(status: Status) -> None:
    headings = ["Target", "State", "Listens on", "PID", "Core", "Latency", "Throughput", "Node"]
    headings.append("SPDK")
    print_table(table(headings, map(_target_row, status.targets), numbers=range(3, 7)))
    if devices := [device for target in status.targets for device in target.devices]:
        click.echo()
        headings = ["Device", "Capacity", "Free", "On", "Scheduler"]
        print_table(table(headings, map(_device_row, devices), numbers=(1, 2)))
    if seen := {f"{each.target}/{each.name}": each.sharing for each in devices if each.sharing}:
        click.echo()
        print_table(sharing_table(seen))
    _print_channels(status)


def _setting(key: str, value: object) -> str:
    if key == "size" and isinstance(value, int):
        return format_size(value)
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)


def _change_line(change: Change, *, is_done: bool) -> str:
    def setting(key: str, old: object, new: object) -> str:
        if change.action in ("change", "move"):
            return f"{key} from {_setting(key, old)} to {_setting(key, new)}"
        return f"{key} {_setting(key, old if new is None else new)}"

    verb = f"{change.action.removesuffix('e').title()}ed" if is_done else f"Would {change.action}"
    details = ", ".join(setting(key, each.old, each.new) for key, each in change.settings.items())
    return f"{verb} {change.kind} {change.name}" + f": {details}" * bool(details)


def _print_changes(result: UpResult, *, is_done: bool) -> None:
    for change in result.changes:
        click.echo(_change_line(change, is_done=is_done))
    if not result.changes:
        click.echo("Nothing was added, changed, removed or started." if is_done else _NO_CHANGE)
    removed = {c.name for c in result.changes if (c.action, c.kind) == ("remove", "target")}
    for name in sorted({each.name for each in result.targets if each.stopped_by_name} - removed):
        click.echo(f"The target {name} stays stopped until: nvmeopf target start {name}")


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
@click.option("--check", is_flag=True, help="Say what would change, and change nothing.")
@json_option
@server_options
def up(file: Path | None, adopt: bool, erase: tuple[str, ...], check: bool, as_json: bool) -> None:
    """Start the targets and restore their tenants. It is safe to run at any time.

    With no file: the stored cluster, or else one local target on a sparse file.
    """
    given = read_cluster(file, for_server=bool(setting("server"))) if file else None
    with given.naming_lines() if given else nullcontext():
        spec = given.spec if given else None
        result = backend().cluster.up(Up(cluster=spec, adopt=adopt, erase=list(erase), check=check))
    if as_json:
        print_json(result)
    else:
        _print_changes(result, is_done=not check)
        if not check:
            click.echo()
            _print(result, as_json=False)
    if result.problems and not check:
        raise TargetError(f"not everything came up:\n{_problems(result)}")


@click.command()
@json_option
@server_options
def down(as_json: bool) -> None:
    """Stop the targets, even if the store is broken. Tenants and their data stay."""
    status = backend(require_store=False).cluster.down()
    left = [each for each in status.targets if each.state != "stopped"]
    if not as_json:
        stopped = (each for each in status.targets if each not in left)
        print_cut_off([host for each in stopped for host in each.disconnected or ()], "\n")
    _print(status, as_json=as_json)
    if status.problems and not as_json and not left:
        notify(f"Warning: {_problems(status)}")
    if left:
        raise TargetError(f"not everything was stopped:\n{_problems(status)}")


@click.command("status")
@json_option
@server_options
def status_command(as_json: bool) -> None:
    """Show the targets and devices, and what is wrong with any."""
    status = backend().cluster.status()
    _print(status, as_json=as_json)
    if status.problems and not as_json:
        click.echo(f"\nProblems:\n{_problems(status)}")
