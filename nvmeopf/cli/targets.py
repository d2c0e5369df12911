"""nvmeopf target"""

from typing import TYPE_CHECKING

import click

from nvmeopf.cli.backend import backend, server_options
from nvmeopf.cli.connections import confirm_cut_off, if_known, print_cut_off
from nvmeopf.cli.output import json_option, print_json, yes_option
from nvmeopf.errors import TargetError
from nvmeopf.schema.status import Target

if TYPE_CHECKING:
    from nvmeopf import Client, Service


def _confirm(home: "Client | Service", verb: str, name: str) -> None:
    ask = home.cluster.target_connections
    confirm_cut_off(f"{verb} the target {name}", lambda: if_known(ask, name))


def _report(target: Target, *, as_json: bool) -> None:
    """Fails if the target is not as it was asked to be."""
    name = target.name
    if as_json:
        print_json(target)
    else:
        print_cut_off(target.disconnected)
        until = f", and stays so until: nvmeopf target start {name}"
        is_held = target.stopped_by_name and target.state == "stopped"
        click.echo(f"The target {name} is {target.state}{until if is_held else '.'}")
    problems = [f"target {name}: {target.problem}"] if target.problem else []
    if not target.stopped_by_name:
        problems += [f"device {name}/{d.name}: {d.problem}" for d in target.devices if d.problem]
    if problems:
        raise TargetError("\n".join(problems))


@click.group("target")
@server_options
def target_group() -> None:
    """Stop, start and restart one target."""


@target_group.command()
@click.argument("name")
@yes_option
@json_option
@server_options
def stop(name: str, yes: bool, as_json: bool) -> None:
    """Stop NAME until it is started by name. Neither up nor serve starts it."""
    home = backend()
    if not yes:
        _confirm(home, "stops", name)
    _report(home.cluster.stop_target(name), as_json=as_json)


@target_group.command()
@click.argument("name")
@json_option
@server_options
def start(name: str, as_json: bool) -> None:
    """Start NAME and restore its tenants."""
    _report(backend().cluster.start_target(name), as_json=as_json)


@target_group.command()
@click.argument("name")
@yes_option
@json_option
@server_options
def restart(name: str, yes: bool, as_json: bool) -> None:
    """Stop NAME if it is running, and start it. Its memory and model devices come back empty."""
    home = backend()
    if not yes:
        _confirm(home, "restarts", name)
    _report(home.cluster.restart_target(name), as_json=as_json)
