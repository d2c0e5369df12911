"""nvmeopf runs"""

import json
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nvmeopf.cli.backend import backend, server_options
from nvmeopf.cli.output import confirm, json_option, notify, print_json, print_table, table
from nvmeopf.errors import InputError, RunError
from nvmeopf.schema.base import every
from nvmeopf.schema.fields import is_name
from nvmeopf.schema.runs import NewRun, SubmittedRun
from nvmeopf.validation import parse

if TYPE_CHECKING:
    from nvmeopf import Client, Service

_TIME = "%Y-%m-%d %H:%M:%S"
_POLL_SECONDS = 1

_id_argument = click.argument("run_id", metavar="ID")
_wait_option = click.option(
    "--wait", is_flag=True, help="Wait for its end, and fail unless it is done. Ctrl-C leaves it."
)


def _progress(run: SubmittedRun) -> str:
    return f"{run.progress.done}/{run.progress.total}"


def _print(run: SubmittedRun, *, as_json: bool) -> None:
    if as_json:
        return print_json(run)
    facts = [
        ("Run", run.id),
        ("Name", run.name),
        ("Scale", run.scale),
        ("On", "the cluster" * run.cluster),
        ("State", run.state),
        ("Note", run.note),
        ("Error", run.error),
        ("Measured", _progress(run)),
        ("Estimate", f"{run.estimated_seconds:,.0f} s in all"),
        ("Submitted", f"{run.submitted:{_TIME}} UTC by {run.submitted_by}"),
        ("Started", run.started and f"{run.started:{_TIME}} UTC"),
        ("Ended", run.ended and f"{run.ended:{_TIME}} UTC"),
        ("Figures", ", ".join(run.figures)),
    ]
    for label, value in facts:
        if value:
            click.echo(f"{label:<11}{value}")
    return None


def _follow(opf: "Client | Service", run: SubmittedRun, *, wait: bool, as_json: bool) -> None:
    told = None
    while wait and not run.has_ended:
        if (line := f"{run.id}: {run.state}, {run.note or _progress(run)}") != told:
            notify(told := line)
        time.sleep(_POLL_SECONDS)
        run = opf.runs.get(run.id)
    _print(run, as_json=as_json)
    if wait and run.state != "done":
        raise RunError(run.error or f"the run {run.id} was cancelled")


def _from_file(file: Path) -> dict[str, str]:
    try:
        text = file.read_text(encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: not valid YAML in UTF-8: {error}") from error
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", file.stem).strip("_.-")[:63]
    return {"experiment": text, **({"name": name} if name else {})}


@click.group("runs")
@server_options
def runs_group() -> None:
    """Run experiments in the background, one at a time."""


@runs_group.command()
@click.argument("experiment")
@click.option("--name", help="The report's title. Default: the file's name.")
@click.option("--scale", help="An entry of the file's scales, such as quick; or smoke.")
@click.option("--cluster", is_flag=True, help="Run it on the nodes of the stored cluster.")
@_wait_option
@json_option
@server_options
def submit(
    experiment: str, cluster: bool, wait: bool, as_json: bool, **options: str | None
) -> None:
    """Queue EXPERIMENT: a YAML file on this machine, or a shipped name such as quickstart."""
    file = Path(experiment)
    # A server may ship other names than this machine does.
    is_file = file.is_file() or not is_name(experiment)
    request = _from_file(file) if is_file else {"experiment": experiment}
    request |= {key: value for key, value in options.items() if value is not None}
    new, opf = parse(NewRun, request | ({"cluster": True} if cluster else {})), backend()
    try:
        run = opf.runs.submit(new)
    except InputError as error:
        if is_file and error.field == "experiment":
            raise type(error)(error.problem, experiment) from error
        raise
    _follow(opf, run, wait=wait, as_json=as_json)


@runs_group.command("list")
@json_option
@server_options
def list_command(as_json: bool) -> None:
    """List the submitted runs, oldest first."""
    runs = list(every(backend().runs.page))
    if as_json:
        print_json(runs)
    else:
        rows = [[run.id, run.name, run.state, _progress(run), run.submitted_by] for run in runs]
        print_table(table(["Run", "Name", "State", "Measured", "By"], rows, (3,)))


@runs_group.command()
@_id_argument
@_wait_option
@json_option
@server_options
def show(run_id: str, wait: bool, as_json: bool) -> None:
    """Show a run's state and progress."""
    opf = backend()
    _follow(opf, opf.runs.get(run_id), wait=wait, as_json=as_json)


@runs_group.command()
@_id_argument
@json_option
@server_options
def cancel(run_id: str, as_json: bool) -> None:
    """Stop a run. Its finished measurements are kept."""
    _print(backend().runs.cancel(run_id), as_json=as_json)


@runs_group.command()
@_id_argument
@_wait_option
@json_option
@server_options
def resume(run_id: str, wait: bool, as_json: bool) -> None:
    """Queue a cancelled or failed run again, to measure what it lacks."""
    opf = backend()
    _follow(opf, opf.runs.resume(run_id), wait=wait, as_json=as_json)


@runs_group.command()
@_id_argument
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Default: results/ID.",
)
@click.option("--force", is_flag=True, help="Replace files that differ.")
@json_option
@server_options
def fetch(run_id: str, out: Path | None, force: bool, as_json: bool) -> None:
    """Copy a run's results.csv, and its report and figures if it has ended."""
    runs = backend().runs
    run, folder = runs.get(run_id), out or Path("results", run_id)
    files = {folder / "results.csv": runs.results(run_id).encode()}
    if run.has_ended:
        files[folder / "report.html"] = runs.report(run_id).encode()
        for file in (file for figure in runs.figures(run_id).items for file in figure.files):
            files[folder / "figures" / file] = runs.figure(run_id, file)
    else:
        notify(f"The run is {run.state}: these are its results so far.")
    for path, content in files.items():
        if not force and path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists and differs; choose another --out, or add --force")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    names = [str(path) for path in files]
    click.echo(json.dumps({"files": names}, indent=2) if as_json else "\n".join(names))


@runs_group.command()
@_id_argument
@click.option("--yes", is_flag=True, help="Do not ask.")
@json_option
@server_options
def rm(run_id: str, yes: bool, as_json: bool) -> None:
    """DESTROY the results of a run that has ended."""
    runs = backend().runs
    if not yes:
        confirm(f"destroys the results of {runs.get(run_id).name} ({run_id})")
    runs.delete(run_id)
    click.echo(json.dumps({"removed": run_id}) if as_json else f"Removed {run_id}.")
