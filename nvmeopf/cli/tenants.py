"""nvmeopf tenant and window"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from threading import Timer
from typing import Any, get_args

import click

import nvmeopf
from nvmeopf.cli import output
from nvmeopf.cli.options import (
    Command,
    LazyGroup,
    backend,
    common_options,
    given,
    server_options,
    setting,
    yes_option,
)
from nvmeopf.cli.output import TextTable, cut_off, if_known, notify, p99_target, show
from nvmeopf.errors import InputError
from nvmeopf.schema.base import every
from nvmeopf.schema.copies import CopyProgress, Rename
from nvmeopf.schema.tenants import NewTenant, Tenant, TenantChange, TenantFilter, TenantState
from nvmeopf.schema.workload import Workload
from nvmeopf.units import format_size
from nvmeopf.validation import parse, quote

_HOST = "NQN[,HOSTID]|new"
# A removal that takes longer says what it is waiting for.
_QUIET_SECONDS = 5.0
_CLASS: dict[str, Any] = {
    "metavar": "latency|throughput",
    "help": "Whether the target serves its I/O for low latency or for high throughput.",
}
# The options that `tenant add` and `tenant set` share. These take a number, or text.
_TERMS = {
    "weight": ("N", "Its share of a busy device, from 1 to 1000."),
    "window": ("N|auto", "How many of its throughput requests share one completion."),
    "latency_budget": ("N|auto", "How many latency-sensitive requests it may have in flight."),
    "p99_target": ("TIME|none", "The p99 latency to keep for a latency tenant, such as 2ms."),
    "max_iops": ("N|none", "A cap on its I/Os per second."),
    "max_bytes_per_s": ("SIZE|none", "A cap on its bandwidth, such as 100MiB."),
    "pattern": ("PATTERN|auto", "Its usual I/O, for --window auto: read (the default), write, rw."),
    "io_size": ("SIZE|auto", "Its usual I/O size, for --window auto. Default: 4KiB."),
    "depth": ("N|auto", "Its usual queue depth, for --window auto. Default: 128."),
    "auth": (
        "none|dhchap",
        "With dhchap, each host must prove a key. By default a host that you name must, unless "
        "the target is on loopback or the tenant has --allow or --tls.",
    ),
    "max_snapshots": ("N", "How many snapshots its own tokens may keep. Default: 0."),
    "channel": ("auto|tcp|shm", "With auto, hosts on the target's node may use shared memory."),
    "ivshmem": ("SIZE|none", "The memory that each of its VMs can share with the target."),
}


def _terms(command: Command) -> Command:
    text = "The addresses that its hosts may connect from, such as 192.0.2.0/24."
    command = click.option("--allow", metavar="NETWORK|any", multiple=True, help=text)(command)
    text = "A label, by which `tenant list` can find it."
    command = click.option("--label", "labels", metavar="KEY=VALUE", multiple=True, help=text)(
        command
    )
    text = "Encrypt its traffic with TLS. Each host gets a key, and has no other way in."
    command = click.option("--tls/--no-tls", default=None, help=text)(command)
    for key, (metavar, text) in reversed(_TERMS.items()):
        command = click.option(f"--{key.replace('_', '-')}", metavar=metavar, help=text)(command)
    return command


def _value(key: str, value: Any) -> Any:
    """As a request has it. What is no number stays text, for the model to read or refuse."""
    if key in _TERMS:
        with suppress(ValueError):
            return int(value)
    if key == "labels":
        if wrong := [label for label in value if "=" not in label]:
            raise InputError(f"must be written as KEY=VALUE, not {quote(wrong[0])}", "--label")
        return dict(label.split("=", 1) for label in value)
    if key in ("remove_hosts", "renew_keys"):
        # As `tenant show` prints a host, it has its ID too.
        return [host.partition(",")[0] for host in value]
    return list(value) if isinstance(value, tuple) else value


def _request(options: dict[str, Any]) -> dict[str, Any]:
    return {key: _value(key, value) for key, value in given(options).items()}


def _bandwidth(tenant: Tenant) -> str | None:
    return f"{format_size(tenant.max_bytes_per_s)}/s" if tenant.max_bytes_per_s else None


def _progress(copy: CopyProgress) -> str:
    waits = ". It ends once the hosts have gone" * copy.waits_for_hosts
    return f"{copy.action}, {copy.copied_bytes / copy.size_bytes:.0%}{waits}"


def _lines(tenant: Tenant, connected: Sequence[str] = ()) -> list[str]:
    record = f" (met in {tenant.p99_seconds_met} of {tenant.p99_seconds} s)"
    keyed = tenant.keyed_hosts if tenant.auth == "partial" else ()
    hosts = [f"{it.hostnqn},{it.hostid}{' (key)' * (it.hostnqn in keyed)}" for it in tenant.hosts]
    facts = [
        ("Tenant", tenant.name),
        ("State", f"{tenant.state}: {tenant.problem}" if tenant.problem else tenant.state),
        ("Class", tenant.tenant_class),
        ("Volume", f"{format_size(tenant.size_bytes)} on {tenant.target}/{tenant.device}"),
        ("Block size", tenant.block_size),
        ("Weight", tenant.weight),
        ("Window", f"{tenant.window}{' (auto)' * tenant.window_is_auto}"),
        ("Latency budget", tenant.latency_budget),
        ("p99 target", (p99_target(tenant) or "none") + record * bool(tenant.p99_seconds)),
        ("IOPS cap", tenant.max_iops or "none"),
        ("Bandwidth cap", _bandwidth(tenant) or "none"),
        ("Channel", tenant.channel),
        *([("ivshmem", f"{format_size(tenant.ivshmem)} for each VM")] if tenant.ivshmem else ()),
        ("Allowed from", ", ".join(tenant.allow) or "anywhere"),
        ("Authentication", tenant.auth),
        ("TLS", "required" if tenant.tls else "none"),
        *([("Own snapshots", f"up to {tenant.max_snapshots}")] if tenant.max_snapshots else ()),
        *(("Label", f"{key}={value}") for key, value in sorted(tenant.labels.items())),
        *([("Copying", _progress(tenant.copying))] if tenant.copying else ()),
        ("Subsystem", tenant.connect.subnqn),
        *(("Host", host) for host in hosts or ["hidden" if tenant.hosts_hidden else "none"]),
        *(("Connected", each) for each in connected),
    ]
    lines = output.labelled(facts, 16)
    if before := cut_off(tenant.disconnected):
        lines = [*before, "", *lines]
    if tenant.new_keys:
        lines.append("\nNew keys. `tenant connect` delivers them, and `tenant keys` saves them:")
        lines += output.key_lines(tenant.new_keys)
    return [*lines, "", tenant.connect.command] if tenant.connect.command else lines


@click.group(
    cls=LazyGroup,
    modules={
        "connect": ["connect", "disconnect"],
        "images": ["import", "export"],
        "ivshmem": ["ivshmem"],
        "keys": ["keys"],
        "moves": ["move"],
    },
)
@server_options
def tenant_command() -> None:
    """Register, change, connect, move and remove tenants.

    A tenant is one volume, with the hosts that may connect to it and the terms of its service.
    """


def _watching(get: Callable[[], Tenant]) -> AbstractContextManager[None]:
    from nvmeopf.cli.progress import watching

    return watching(lambda: [get()])


@tenant_command.command()
@click.argument("name")
@click.option("--class", "class", required=True, **_CLASS)
@click.option(
    "--size",
    metavar="SIZE",
    help="Its volume's size, such as 10GiB. It is required without --from.",
)
@click.option(
    "--from", "from", metavar="TENANT@SNAPSHOT", help="Start with a copy of this snapshot's data."
)
@click.option("--block-size", metavar="512|4096", help="It cannot change later. Default: 4096.")
@_terms
@click.option(
    "--host",
    "hosts",
    metavar=_HOST,
    multiple=True,
    help="A host that may connect. `new` makes an identity for it. Default: one new host.",
)
@click.option(
    "--target",
    metavar="NAME",
    help="Put it on this target. Default: chosen by free space and the mix of classes.",
)
@click.option("--device", metavar="[TARGET/]DEVICE", help="Put it on this device.")
@common_options
def add(**options: Any) -> None:
    """Register the tenant NAME with a new volume, and print how to connect to it."""
    new = parse(NewTenant, _request(options))
    tenants = backend().tenants
    with _watching(partial(tenants.get, new.name)) if new.source else nullcontext():
        tenant = tenants.create(new)
    show(tenant, *_lines(tenant))


@tenant_command.command()
@click.option("--target", metavar="NAME", help="Only those on this target.")
@click.option("--device", metavar="[TARGET/]DEVICE", help="Only those on this device.")
@click.option("--class", "class", metavar="latency|throughput", help="Only those of this class.")
@click.option("--label", metavar="KEY[=VALUE]", multiple=True, help="Only those with this label.")
@click.option("--state", type=click.Choice(get_args(TenantState)), help="Only those in this state.")
@common_options
def list_command(state: str | None, **filters: Any) -> None:
    """List the tenants."""
    opf, only = backend(), parse(TenantFilter, _request(filters))
    tenants = [
        it for it in every(partial(opf.tenants.page, only=only)) if state in (None, it.state)
    ]
    has_labels = any(each.labels for each in tenants)
    rows = [
        [
            *(each.name, each.tenant_class, each.state, f"{each.target}/{each.device}"),
            *(format_size(each.size_bytes), each.weight, each.window, each.max_iops),
            *(_bandwidth(each), p99_target(each)),
            *[",".join(map("=".join, sorted(each.labels.items()))) or None] * has_labels,
        ]
        for each in tenants
    ]
    headings = ["Tenant", "Class", "State", "Device", "Size", "Weight", "Window"]
    headings += ["IOPS cap", "Bandwidth cap", "p99 target", *["Labels"] * has_labels]
    show(tenants, TextTable(headings, rows, numbers=range(4, 9)))
    # With no cluster either, the store may have been lost.
    if not tenants and not opf.cluster.spec().targets:
        for warning in opf.cluster.status().warnings:
            notify(f"Warning: {warning}")


@tenant_command.command()
@click.argument("name")
@common_options
def show_command(name: str) -> None:
    """Show the tenant NAME, who is connected to it, and how to connect."""
    tenants = backend().tenants
    tenant, found = tenants.get(name), if_known(tenants.connections, name)
    nobody = "unknown: its target could not say" if found is None else "nobody"
    connected = list(map(output.describe, found or ())) or [nobody]
    show(tenant.model_dump(mode="json") | {"connections": found}, *_lines(tenant, connected))


@tenant_command.command()
@click.argument("name")
@click.option("--class", "class", **_CLASS)
@click.option("--size", metavar="SIZE", help="Grow its volume to this size.")
@_terms
@click.option("--add-host", "add_hosts", metavar=_HOST, multiple=True, help="Let this host in.")
@click.option(
    "--remove-host",
    "remove_hosts",
    metavar="NQN",
    multiple=True,
    help="Cut this host off for good.",
)
@click.option(
    "--renew-key",
    "renew_keys",
    metavar="NQN",
    multiple=True,
    help="Give this host new keys, and cut its connections.",
)
@click.option("--remove-label", metavar="KEY", multiple=True, help="Take this label away.")
@yes_option
@common_options
def set_command(name: str, remove_label: tuple[str, ...], yes: bool, **options: Any) -> None:
    """Change the tenant NAME at once, even while it does I/O.

    What is left out stays as it is. --allow replaces the whole list of addresses.
    """
    request = _request(options)
    if remove_label:
        request["labels"] = dict.fromkeys(remove_label) | request.get("labels", {})
    if not request:
        raise InputError("nothing to change; see nvmeopf tenant set --help")
    change, tenants = parse(TenantChange, request), backend().tenants
    if not yes:
        ask = partial(tenants.would_disconnect, name, change)
        output.confirm_cut_off(f"changes who may connect to {name}", lambda: ask().disconnected)
    tenant = tenants.update(name, change)
    show(tenant, *_lines(tenant))


@tenant_command.command()
@click.argument("name")
@click.argument("new_name")
@common_options
def rename(name: str, new_name: str) -> None:
    """Call the tenant NAME by NEW_NAME. It keeps its NQN, and its hosts see nothing."""
    tenant = backend().tenants.rename(name, parse(Rename, {"name": new_name}))
    show(tenant, f"Renamed {name} to {new_name}.")


@tenant_command.command()
@click.argument("name")
@click.option("--with-snapshots", is_flag=True, help="DESTROY its snapshots too, if it has any.")
@yes_option
@common_options
def rm(name: str, with_snapshots: bool, yes: bool) -> None:
    """Remove the tenant NAME: cut its hosts off and DESTROY its data."""
    tenants = backend().tenants
    if not yes:
        effect = f"destroys {name}'s {format_size(tenants.get(name).size_bytes)} volume"
        effect += " and its snapshots" * with_snapshots
        output.confirm(effect, cut_off(if_known(tenants.connections, name), is_done=False))
    waiting = f"Wiping {name}'s volume. After a minute, the target goes on with that by itself."
    notice = Timer(_QUIET_SECONDS, notify, [waiting])
    if not output.wants_json():
        notice.start()
    try:
        done = tenants.delete(name, with_snapshots=with_snapshots)
    finally:
        notice.cancel()
    lines = *cut_off(done.disconnected), f"Removed {name}."
    show({"removed": name, **done.model_dump()}, *lines, indent=None)


@click.command()
@click.option("--pattern", help="read (the default), write, rw, randread, randwrite or randrw.")
@click.option("--read-percent", metavar="N", help="The reads in rw and randrw. Default: 50.")
@click.option("--io-size", metavar="SIZE", help="The size of each I/O. Default: 4KiB.")
@click.option("--depth", metavar="N", help="The queue depth. Default: 128.")
@click.option(
    "--ratio", metavar="LS:TC", help="Its target's latency and throughput tenants. Default: 0:1."
)
@click.option("--initiators", metavar="N", help="All its tenants, if --ratio is only a proportion.")
@click.option(
    "--link", metavar="SPEED", help="The link's speed, such as 25Gbps. Default: no limit."
)
@common_options
def window_command(**options: str | None) -> None:
    """Print the window that `auto` gives a throughput tenant, and why.

    The window is how many requests share one completion. The options describe the tenant's I/O.
    """
    workload = parse(Workload, given(options))
    choice = backend().window(workload) if setting("server") else nvmeopf.choose_window(workload)
    source = "calibrated" if choice.calibrated else "not calibrated: see nvmeopf tune"
    show(choice, f"Window {choice.window} ({source})", choice.reason)
