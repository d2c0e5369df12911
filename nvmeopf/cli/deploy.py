"""nvmeopf deploy"""

import sys
from pathlib import Path

import click

from nvmeopf.cli.backend import is_given
from nvmeopf.cli.output import json_option, notify, print_json, print_table, table
from nvmeopf.deploy.playbook import Outcome, run_playbook
from nvmeopf.errors import InputError, NodeError
from nvmeopf.validation import quote


def _variables(pairs: tuple[str, ...], take: tuple[str, ...], stop: bool) -> dict[str, str]:
    if wrong := [pair for pair in pairs if "=" not in pair or not pair.isprintable()]:
        raise InputError(f"{quote(wrong[0])} is not NAME=VALUE in printable characters", "-e")
    return {
        **dict(pair.split("=", 1) for pair in pairs),
        **({"nvmeopf_take_drives": ",".join(take)} if take else {}),
        **({"nvmeopf_stop_targets": "true"} if stop else {}),
    }


def _print(outcome: Outcome, *, check: bool) -> None:
    rows = [[node.name, node.state, len(node.changes)] for node in outcome.nodes]
    print_table(table(["Node", "State", "To change" if check else "Changed"], rows, numbers=[2]))
    for node in outcome.nodes:
        for note in node.notes:
            notify(f"Note: {node.name}: {note}")


@click.command("deploy")
@click.argument("file", metavar="CLUSTER.yaml", type=click.Path(path_type=Path))
@click.option("--check", is_flag=True, help="Change nothing, and report what would change.")
@click.option("--diff", is_flag=True, help="Show each change.")
@click.option("--limit", metavar="NODE,...", multiple=True, help="Only these nodes.")
@click.option(
    "--take",
    metavar="TARGET/DEVICE",
    multiple=True,
    help="Bind this drive although it has other data, which an experiment may then DESTROY.",
)
@click.option("--undo", is_flag=True, help="Remove it all. Tenants' data and the store stay.")
@click.option("--stop-targets", is_flag=True, help="With --undo: stop running targets first.")
@click.option(
    "-e", "--extra-vars", "pairs", metavar="NAME=VALUE", multiple=True, help="Set a variable."
)
@click.option("-K", "--ask-become-pass", is_flag=True, help="Ask for sudo's password.")
@json_option
def deploy_command(
    file: Path,
    check: bool,
    diff: bool,
    limit: tuple[str, ...],
    take: tuple[str, ...],
    undo: bool,
    stop_targets: bool,
    pairs: tuple[str, ...],
    ask_become_pass: bool,
    as_json: bool,
) -> None:
    """Make the nodes ready for nvmeopf up, or upgrade them. It is safe to run at any time."""
    if is_given("server"):
        raise InputError("deploy works only from this machine", "--server")
    if stop_targets and not undo:
        raise InputError("needs --undo", "--stop-targets")
    flags = {"--check": check, "--diff": diff, "--ask-become-pass": ask_become_pass}
    outcome = run_playbook(
        "undo" if undo else "deploy",
        file,
        limit=[name for names in limit for name in names.split(",")],
        variables=_variables(pairs, take, stop_targets),
        options=[flag for flag, is_set in flags.items() if is_set],
        progress=sys.stderr if as_json else sys.stdout,
    )
    if as_json:
        print_json(outcome)
    else:
        _print(outcome, check=check)
    if failed := [f"{node.name}: {node.problem}" for node in outcome.nodes if node.problem]:
        raise NodeError(
            "\n".join([f"{len(failed)} of {len(outcome.nodes)} nodes failed:", *failed])
        )
