"""nvmeopf target"""

import click

from nvmeopf.cli import output
from nvmeopf.cli.options import backend, common_options, server_options, yes_option
from nvmeopf.cli.output import cut_off, show
from nvmeopf.errors import InputError, TargetError
from nvmeopf.schema.status import Target


@click.group()
@server_options
def target_command() -> None:
    """Stop, start and restart targets."""


def _show_target(target: Target) -> None:
    """Fails if the target is not as it was asked to be."""
    name, is_held = target.name, target.stopped_by_name and target.state == "stopped"
    until = f", and stays so until: nvmeopf target start {name}" if is_held else "."
    show(target, *cut_off(target.disconnected), f"The target {name} is {target.state}{until}")
    problems = [f"target {name}: {target.problem}"] if target.problem else []
    if not target.stopped_by_name:
        problems += [f"device {name}/{d.name}: {d.problem}" for d in target.devices if d.problem]
    if problems:
        raise TargetError("\n".join(problems))


def _interrupt(name: str, *, restart: bool, yes: bool) -> None:
    cluster, effect = backend().cluster, f"{'restarts' if restart else 'stops'} the target {name}"
    if not yes:
        output.confirm_cut_off(effect, lambda: output.if_known(cluster.target_connections, name))
    _show_target(cluster.restart_target(name) if restart else cluster.stop_target(name))


@target_command.command()
@click.argument("name")
@yes_option
@common_options
def stop(name: str, yes: bool) -> None:
    """Stop the target NAME. Only `target start` or `target restart` starts it again."""
    _interrupt(name, restart=False, yes=yes)


@target_command.command()
@click.argument("name")
@common_options
def start(name: str) -> None:
    """Start the target NAME and restore its tenants."""
    _show_target(backend().cluster.start_target(name))


def _restart_outdated() -> None:
    done = backend().cluster.restart_outdated()
    lines = [f"Restarted {name}." for name in done.restarted]
    problems = [f"{name} was left as it is: {why}" for name, why in done.skipped.items()]
    problems += [done.problem] if done.problem else []
    problems += [f"so these were not restarted: {', '.join(done.left)}"] if done.left else []
    show(done, *(lines if lines or problems else ["No target runs an older data path."]))
    if problems:
        raise TargetError("\n".join(problems))


@target_command.command()
@click.argument("name", required=False)
@click.option(
    "--outdated",
    is_flag=True,
    help="In place of NAME: each target that runs an older data path, one at a time. It stops at "
    "the first that does not come back.",
)
@yes_option
@common_options
def restart(name: str | None, outdated: bool, yes: bool) -> None:
    """Stop and start the target NAME. Its memory and model devices come back empty."""
    if outdated == (name is not None):
        raise InputError("give either a target's NAME or --outdated")
    if name is None:
        _restart_outdated()
    else:
        _interrupt(name, restart=True, yes=yes)
