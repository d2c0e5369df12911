"""nvmeopf tenant"""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import click

from nvmeopf.cli.backend import backend, server_options
from nvmeopf.cli.connect import connect, disconnect
from nvmeopf.cli.connections import (
    confirm_cut_off,
    describe,
    if_known,
    print_cut_off,
    would_cut_off,
)
from nvmeopf.cli.output import (
    confirm,
    json_option,
    p99_target,
    print_json,
    print_table,
    table,
    yes_option,
)
from nvmeopf.errors import InputError
from nvmeopf.schema.base import every
from nvmeopf.schema.tenants import NewTenant, Tenant, TenantChange
from nvmeopf.units import format_size
from nvmeopf.validation import parse

_Command = TypeVar("_Command", bound=Callable[..., Any])

_HOST = "NQN[,HOSTID]"
_CLASS = "latency|throughput"
_TERMS = [
    ("--weight", "N", "Its share of a busy device, 1 to 1000."),
    ("--window", "N|auto", "Throughput requests to one completion."),
    ("--latency-budget", "N|auto", "Latency-sensitive requests in flight."),
    ("--p99-target", "TIME|none", "For a latency tenant: the p99 to keep, such as 2ms or 500us."),
    ("--max-iops", "N|none", "A cap on I/Os a second."),
    ("--max-bytes-per-s", "SIZE|none", "A cap on bandwidth, such as 100MiB."),
    ("--pattern", "PATTERN|auto", "Of its usual I/O, for --window auto: read, write or rw."),
    ("--io-size", "SIZE|auto", "Likewise. Default: 4KiB."),
    ("--depth", "N|auto", "Likewise. Default: 128."),
]


def _terms(command: _Command) -> _Command:
    command = click.option(
        "--allow",
        metavar="NETWORK|any",
        multiple=True,
        help="Where its hosts may connect from, such as 192.0.2.0/24. Repeat it for more.",
    )(command)
    command = click.option(
        "--channel",
        metavar="auto|tcp|shm",
        help="auto lets hosts on the target's node use shared memory.",
    )(command)
    command = click.option(
        "--auth",
        metavar="none|dhchap",
        help="With dhchap each host gets a key, which is shown once, and must prove it.",
    )(command)
    for name, metavar, meaning in reversed(_TERMS):
        command = click.option(name, metavar=metavar, help=meaning)(command)
    return command


def _number(text: str) -> int | str:
    """What is no number stays text, for the model to read or refuse."""
    try:
        return int(text)
    except ValueError:
        return text


def _value(key: str, given: Any) -> Any:
    if isinstance(given, tuple):
        return list(given)
    is_term = any(f"--{key.replace('_', '-')}" == name for name, _, _ in _TERMS)
    return _number(given) if is_term else given


def _request(options: dict[str, Any]) -> dict[str, Any]:
    return {key: _value(key, given) for key, given in options.items() if given not in (None, ())}


def _bandwidth(tenant: Tenant) -> str | None:
    return f"{format_size(tenant.max_bytes_per_s)}/s" if tenant.max_bytes_per_s else None


def _p99(tenant: Tenant) -> str:
    record = f" (met in {tenant.p99_seconds_met} of {tenant.p99_seconds} s)"
    return (p99_target(tenant) or "none") + record * bool(tenant.p99_seconds)


def _print(tenant: Tenant, *, as_json: bool, connected: Sequence[str] = ()) -> None:
    if as_json:
        return print_json(tenant)
    print_cut_off(tenant.disconnected, "\n")
    hosts = [f"{host.hostnqn},{host.hostid}" for host in tenant.hosts]
    facts = [
        ("Tenant", tenant.name),
        ("State", f"{tenant.state}: {tenant.problem}" if tenant.problem else tenant.state),
        ("Class", tenant.tenant_class),
        ("Volume", f"{format_size(tenant.size_bytes)} on {tenant.target}/{tenant.device}"),
        ("Block size", tenant.block_size),
        ("Weight", tenant.weight),
        ("Window", f"{tenant.window}{' (auto)' * tenant.window_is_auto}"),
        ("Latency budget", tenant.latency_budget),
        ("p99 target", _p99(tenant)),
        ("IOPS cap", tenant.max_iops or "none"),
        ("Bandwidth cap", _bandwidth(tenant) or "none"),
        ("Channel", tenant.channel),
        ("Allowed from", ", ".join(tenant.allow) or "anywhere"),
        ("Authentication", tenant.auth),
        ("Subsystem", tenant.connect.subnqn),
        *(("Host", host) for host in hosts or ["none"]),
        *(("Connected", each) for each in connected),
    ]
    for label, value in facts:
        click.echo(f"{label:<16}{value}")
    if tenant.new_keys:
        click.echo("\nThese keys are not shown again. Keep each in a file on its host:")
    for each in tenant.new_keys:
        click.echo(f"{each.hostnqn}\n    {each.key}")
    if tenant.connect.command:
        click.echo(f"\n{tenant.connect.command}")
    return None


@click.group("tenant")
@server_options
def tenant_group() -> None:
    """Register, change, connect and remove tenants."""


tenant_group.add_command(connect)
tenant_group.add_command(disconnect)


@tenant_group.command()
@click.argument("name")
@click.option("--class", "class", metavar=_CLASS, required=True)
@click.option("--size", metavar="SIZE", required=True, help="Of its volume, such as 10GiB.")
@click.option("--block-size", metavar="512|4096", help="Of its volume, for good. Default: 4096.")
@_terms
@click.option(
    "--host",
    "hosts",
    metavar=_HOST,
    multiple=True,
    help="A host's existing identity, or `new`. Repeat it for more. Default: one new host.",
)
@click.option("--target", help="Default: by class balance and free space.")
@click.option("--device", metavar="[TARGET/]DEVICE")
@json_option
@server_options
def add(as_json: bool, **options: Any) -> None:
    """Give NAME a volume, and print how to connect to it."""
    new = parse(NewTenant, _request(options))
    _print(backend().tenants.create(new), as_json=as_json)


@tenant_group.command("list")
@click.option("--target", help="Only those on this target.")
@json_option
@server_options
def list_command(target: str | None, as_json: bool) -> None:
    """List the tenants."""
    tenants = list(every(partial(backend().tenants.page, target=target)))
    if as_json:
        return print_json(tenants)
    rows = [
        [
            *(each.name, each.tenant_class, each.state, f"{each.target}/{each.device}"),
            *(format_size(each.size_bytes), each.weight, each.window, each.max_iops),
            *(_bandwidth(each), p99_target(each)),
        ]
        for each in tenants
    ]
    headings = ["Tenant", "Class", "State", "Device", "Size", "Weight", "Window"]
    headings += ["IOPS cap", "Bandwidth cap", "p99 target"]
    return print_table(table(headings, rows, numbers=range(4, 9)))


@tenant_group.command()
@click.argument("name")
@json_option
@server_options
def show(name: str, as_json: bool) -> None:
    """Show NAME, who is connected to it, and how to connect."""
    tenants = backend().tenants
    tenant, found = tenants.get(name), if_known(tenants.connections, name)
    if as_json:
        hosts = None if found is None else [each.model_dump() for each in found]
        return click.echo(
            json.dumps(tenant.model_dump(mode="json") | {"connections": hosts}, indent=2)
        )
    nobody = "unknown: its target could not say" if found is None else "nobody"
    return _print(tenant, as_json=False, connected=list(map(describe, found or ())) or [nobody])


@tenant_group.command("set")
@click.argument("name")
@click.option("--class", "class", metavar=_CLASS)
@click.option("--size", metavar="SIZE", help="Grow its volume to this.")
@_terms
@click.option("--add-host", "add_hosts", metavar=f"{_HOST}|new", multiple=True)
@click.option("--remove-host", "remove_hosts", metavar="NQN", multiple=True)
@click.option(
    "--renew-key", "renew_keys", metavar="NQN", multiple=True, help="Cut it off, with a new key."
)
@yes_option
@json_option
@server_options
def set_command(name: str, yes: bool, as_json: bool, **options: Any) -> None:
    """Change NAME, at once and under I/O. --allow replaces the list."""
    if not (request := _request(options)):
        raise InputError("nothing to change; see nvmeopf tenant set --help")
    change, tenants = parse(TenantChange, request), backend().tenants
    if not yes:
        ask = partial(tenants.would_disconnect, name, change)
        confirm_cut_off(f"changes who may connect to {name}", lambda: ask().disconnected)
    _print(tenants.update(name, change), as_json=as_json)


@tenant_group.command()
@click.argument("name")
@yes_option
@json_option
@server_options
def rm(name: str, yes: bool, as_json: bool) -> None:
    """Disconnect NAME and DESTROY its data."""
    tenants = backend().tenants
    if not yes:
        effect = f"destroys {name}'s {format_size(tenants.get(name).size_bytes)} volume"
        confirm(effect, would_cut_off(if_known(tenants.connections, name)))
    done = tenants.delete(name)
    if as_json:
        click.echo(json.dumps({"removed": name, **done.model_dump()}))
    else:
        print_cut_off(done.disconnected)
        click.echo(f"Removed {name}.")
