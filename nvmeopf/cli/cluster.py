"""nvmeopf up, down, status and doctor"""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from nvmeopf.cli import output
from nvmeopf.cli.options import PATH, backend, common_options, setting
from nvmeopf.cli.output import (
    Line,
    TextTable,
    at_most,
    bandwidth,
    cut_off,
    notify,
    show,
    wants_json,
    whole,
)
from nvmeopf.errors import InputError, NvmeopfError, TargetError
from nvmeopf.schema.cluster import ClusterSpec, Up
from nvmeopf.schema.status import Change, Device, Status, Target, UpResult
from nvmeopf.units import format_size, round_size

_MAX_PROBLEMS = _MAX_CONNECTED = 20

_cluster_file = click.argument("file", metavar="[CLUSTER.yaml]", required=False, type=PATH)


def _with_file(text: str, file: Path | None, erase: tuple[str, ...] = ()) -> str:
    """Make the commands that `text` suggests work for devices that only `file` has so far."""
    if not file:
        return text
    up = ["nvmeopf", "up", str(file)]
    erasing = shlex.join([*up, *(word for name in erase for word in ("--erase", name))])
    text = text.replace("nvmeopf up --erase", f"{erasing} --erase")
    return text.replace("nvmeopf up --adopt", f"{shlex.join(up)} --adopt")


@contextmanager
def _reading(
    file: Path | None, *, for_server: bool = False, erase: tuple[str, ...] = ()
) -> Iterator[ClusterSpec | None]:
    """The cluster in `file`, if one is given. An error in the block then names its line."""
    if not file:
        yield None
        return
    from nvmeopf.cluster.file import read_cluster

    found = read_cluster(file, for_server=for_server)
    with found.naming_lines():
        try:
            yield found.spec
        except InputError as error:
            if (problem := _with_file(error.problem, file, erase)) != error.problem:
                raise type(error)(problem, error.field) from error
            raise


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
        medium + " (scratch)" * device.scratch + " (drained)" * device.draining,
        device.scheduler + " (calibrated)" * bool(device.calibration),
    ]


def _measured_table(devices: list[Device]) -> Iterator[Line]:
    rows = [
        [
            f"{each.target}/{each.name}",
            *(bandwidth(found.read_bytes_per_s[at]) for at in (0, -1)),
            *(bandwidth(found.write_bytes_per_s[at]) for at in (0, -1)),
            whole(found.latency_ns / 1000) if found.latency_ns else None,
        ]
        for each in devices
        if (found := each.measured)
    ]
    if rows:
        headings = ["Measured", "4 KiB reads", "128 KiB reads", "4 KiB writes", "128 KiB writes"]
        yield from ("", TextTable([*headings, "Read µs"], rows, numbers=range(1, 6)))


def _tables(targets: list[Target]) -> Iterator[Line]:
    headings = ["Target", "State", "Listens on", "PID", "Core", "Latency", "Throughput", "Node"]
    yield TextTable([*headings, "SPDK"], list(map(_target_row, targets)), numbers=range(3, 7))
    if devices := [device for target in targets for device in target.devices]:
        headings = ["Device", "Capacity", "Free", "On", "Scheduler"]
        yield from ("", TextTable(headings, list(map(_device_row, devices)), numbers=(1, 2)))
    shared = [(f"{each.target}/{each.name}", each.sharing) for each in devices if each.sharing]
    yield from output.sharing_table(shared)
    yield from _measured_table(devices)
    rows = [
        [name, target.name, each.shm, each.tcp]
        for target in targets
        for name, each in target.channels.items()
    ]
    if rows:
        headings = ["Connected", "Target", "Queues on shared memory", "On TCP"]
        yield from ("", TextTable(headings, rows[:_MAX_CONNECTED], numbers=(2, 3)))
    if (more := len(rows) - _MAX_CONNECTED) > 0:
        yield f"and {more} more: see --json"


def _show_status(status: Status, before: list[str]) -> None:
    """With a blank line after the lines `before`, if there are any."""
    lines: list[Line] = [*before, ""] if before else []
    if status.targets:
        lines += _tables(status.targets)
    elif not status.warnings and not status.problems:
        lines.append("There are no targets. Run nvmeopf up.")
    show(status, *lines)
    for warning in [] if wants_json() else status.warnings:
        notify(f"Warning: {warning}")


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


def _changes(result: UpResult, *, is_done: bool) -> Iterator[str]:
    yield from (_change_line(change, is_done=is_done) for change in result.changes)
    if not result.changes:
        yield f"Nothing {'was' if is_done else 'would be'} added, changed, removed or started."
    removed = {c.name for c in result.changes if (c.action, c.kind) == ("remove", "target")}
    for name in sorted({each.name for each in result.targets if each.stopped_by_name} - removed):
        yield f"The target {name} stays stopped until: nvmeopf target start {name}"


def _problems(status: Status) -> str:
    return "\n".join(at_most(_MAX_PROBLEMS, status.problems))


@click.command()
@_cluster_file
@click.option(
    "--adopt",
    is_flag=True,
    help="Register the tenants that the devices' labels describe, as after a lost store.",
)
@click.option(
    "--erase",
    metavar="TARGET/DEVICE",
    multiple=True,
    help="Format this device, and DESTROY what it holds.",
)
@click.option("--check", is_flag=True, help="Say what would change, and change nothing.")
@common_options
def up_command(file: Path | None, adopt: bool, erase: tuple[str, ...], check: bool) -> None:
    """Start the targets and restore their tenants.

    CLUSTER.yaml describes the nodes, targets and devices, and replaces the stored cluster. Without
    it, the stored cluster comes up, or the first time one local target on a sparse file. It is safe
    to run at any time.
    """
    with _reading(file, for_server=bool(setting("server")), erase=erase) as spec:
        result = backend().cluster.up(Up(cluster=spec, adopt=adopt, erase=list(erase), check=check))
    if check:
        show(result, *_changes(result, is_done=False))
        return
    _show_status(result, list(_changes(result, is_done=True)))
    if result.problems:
        raise TargetError(f"not everything came up:\n{_problems(result)}")


@click.command()
@common_options
def down_command() -> None:
    """Stop the targets, even if the store is broken. Tenants and their data stay."""
    status = backend(require_store=False).cluster.down()
    stopped = [each for each in status.targets if each.state == "stopped"]
    _show_status(status, cut_off([host for each in stopped for host in each.disconnected or ()]))
    if stopped != status.targets:
        raise TargetError(f"not everything was stopped:\n{_problems(status)}")
    if status.problems and not wants_json():
        notify(f"Warning: {_problems(status)}")


@click.command()
@common_options
def status_command() -> None:
    """Show the targets and devices, and what is wrong with any."""
    status = backend().cluster.status()
    _show_status(status, [])
    if status.problems and not wants_json():
        click.echo(f"\nProblems:\n{_problems(status)}")


@click.command()
@_cluster_file
@common_options
def doctor_command(file: Path | None) -> None:
    """Say what is wrong, and how to fix it.

    It examines the cluster in CLUSTER.yaml, or else the stored cluster, or else this machine. It
    changes nothing, and fails if it finds an error.
    """
    with _reading(file) as spec:
        found = backend(require_store=False).cluster.doctor(spec)
    lines = [
        _with_file(f"{f.severity}: {f.subject}: {f.problem}\n  fix: {f.fix}", file)
        for f in found.findings
    ]
    if all(each.severity == "note" for each in found.findings):
        count = len(found.nodes)
        lines.append(f"Nothing is wrong with the {count} node{'s' * (count != 1)}.")
    show(found, *lines)
    if count := sum(each.severity == "error" for each in found.findings):
        raise NvmeopfError(f"found {count} error{'s' * (count > 1)}")
