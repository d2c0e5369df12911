"""nvmeopf inventory and doctor"""

import json
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

import click

import nvmeopf
from nvmeopf.cli.backend import backend, server_options
from nvmeopf.cli.output import json_option, print_json
from nvmeopf.cluster.file import read_cluster
from nvmeopf.errors import NodeError, NvmeopfError
from nvmeopf.schema.status import Diagnosis


@click.command()
@click.argument("hosts", metavar="HOST...", nargs=-1, required=True)
@json_option
def inventory(hosts: tuple[str, ...], as_json: bool) -> None:
    """Print a draft of a cluster file, from the hosts' drives, NUMA nodes and addresses.

    A HOST is [USER@]HOST[:PORT], or a name from ~/.ssh/config. Nothing on it is changed.
    """
    draft = nvmeopf.draft_cluster(hosts)
    click.echo(json.dumps(asdict(draft), indent=2) if as_json else draft.text.rstrip())
    if draft.problems:
        raise NodeError("\n".join(["the draft lacks some hosts:", *draft.problems]))


def _print(diagnosis: Diagnosis) -> None:
    for each in diagnosis.findings:
        click.echo(f"{each.severity}: {each.subject}: {each.problem}\n  fix: {each.fix}")
    examined = f"{len(diagnosis.nodes)} node{'s' * (len(diagnosis.nodes) != 1)}"
    if all(each.severity == "note" for each in diagnosis.findings):
        click.echo(f"Nothing is wrong with the {examined}.")


@click.command()
@click.argument("file", metavar="[CLUSTER.yaml]", required=False, type=click.Path(path_type=Path))
@json_option
@server_options
def doctor(file: Path | None, as_json: bool) -> None:
    """Say what is wrong, and how to fix it. It changes nothing, and fails if it finds an error.

    With no file: the stored cluster, or else this machine.
    """
    given = read_cluster(file) if file else None
    with given.naming_lines() if given else nullcontext():
        diagnosis = backend(require_store=False).cluster.doctor(given.spec if given else None)
    if as_json:
        print_json(diagnosis)
    else:
        _print(diagnosis)
    if count := sum(each.severity == "error" for each in diagnosis.findings):
        raise NvmeopfError(f"found {count} error{'s' * (count > 1)}")
