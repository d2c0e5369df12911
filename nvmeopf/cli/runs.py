"""nvmeopf runs"""

import re
import time
from pathlib import Path

import click

import nvmeopf
from nvmeopf.cli.options import backend, common_options, given, server_options, yes_option
from nvmeopf.cli.output import TIME, TextTable, confirm, labelled, notify, show
from nvmeopf.errors import InputError, RunError
from nvmeopf.schema.base import every
from nvmeopf.schema.fields import is_name
from nvmeopf.schema.runs import NewRun, SubmittedRun
from nvmeopf.validation import parse

_POLL_SECONDS = 1
_FOLDER = click.Path(file_okay=False, path_type=Path)

_id_argument = click.argument("run_id", metavar="ID")
_wait_option = click.option(
    "--wait",
    is_flag=True,
    help="Wait for its end, and fail unless it is done. Ctrl-C only ends the wait.",
)


def _progress(run: SubmittedRun) -> str:
    return f"{run.progress.done}/{run.progress.total}"


def _show_run(run: SubmittedRun) -> None:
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
        ("Submitted", f"{run.submitted:{TIME}} UTC by {run.submitted_by}"),
        ("Started", run.started and f"{run.started:{TIME}} UTC"),
        ("Ended", run.ended and f"{run.ended:{TIME}} UTC"),
        ("Figures", ", ".join(run.figures)),
    ]
    show(run, *labelled((fact for fact in facts if fact[1]), 11))


def _follow(opf: "nvmeopf.Client | nvmeopf.Service", run: SubmittedRun, *, wait: bool) -> None:
    told = None
    while wait and not run.has_ended:
        if (line := f"{run.id}: {run.state}, {run.note or _progress(run)}") != told:
            notify(told := line)
        time.sleep(_POLL_SECONDS)
        run = opf.runs.get(run.id)
    _show_run(run)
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
def runs_command() -> None:
    """Run experiments in the background, one at a time."""


@runs_command.command()
@click.argument("experiment")
@click.option("--name", help="The report's title. Default: the file's name.")
@click.option("--scale", metavar="NAME", help="Use this entry of the file's `scales`, or `smoke`.")
@click.option("--cluster", is_flag=True, help="Run it on the nodes of the stored cluster.")
@_wait_option
@common_options
def submit(experiment: str, cluster: bool, wait: bool, **options: str | None) -> None:
    """Add an experiment to the queue, and print the ID of its run.

    EXPERIMENT is a YAML file on this machine, or the name of a shipped experiment.
    """
    file = Path(experiment)
    # A server may ship other names than this machine does.
    is_file = file.is_file() or not is_name(experiment)
    request = _from_file(file) if is_file else {"experiment": experiment}
    new, opf = parse(NewRun, request | given({**options, "cluster": cluster or None})), backend()
    try:
        run = opf.runs.submit(new)
    except InputError as error:
        if is_file and error.field == "experiment":
            raise type(error)(error.problem, experiment) from error
        raise
    _follow(opf, run, wait=wait)


@runs_command.command("list")
@common_options
def list_command() -> None:
    """List the submitted runs, oldest first."""
    runs = list(every(backend().runs.page))
    rows = [[run.id, run.name, run.state, _progress(run), run.submitted_by] for run in runs]
    show(runs, TextTable(["Run", "Name", "State", "Measured", "By"], rows, numbers=[3]))


@runs_command.command()
@_id_argument
@_wait_option
@common_options
def show_command(run_id: str, wait: bool) -> None:
    """Show a run's state and progress."""
    opf = backend()
    _follow(opf, opf.runs.get(run_id), wait=wait)


@runs_command.command()
@_id_argument
@common_options
def cancel(run_id: str) -> None:
    """Stop a run. Its finished measurements are kept."""
    _show_run(backend().runs.cancel(run_id))


@runs_command.command()
@_id_argument
@_wait_option
@common_options
def resume(run_id: str, wait: bool) -> None:
    """Queue a cancelled or failed run again, to measure what it lacks."""
    opf = backend()
    _follow(opf, opf.runs.resume(run_id), wait=wait)


@runs_command.command()
@_id_argument
@click.option("--out", type=_FOLDER, metavar="DIR", help="Where to put them. Default: results/ID.")
@click.option("--force", is_flag=True, help="Replace files that differ.")
@common_options
def fetch(run_id: str, out: Path | None, force: bool) -> None:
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
    show({"files": list(files)}, *map(str, files))


@runs_command.command()
@_id_argument
@yes_option
@common_options
def rm(run_id: str, yes: bool) -> None:
    """DESTROY the results of a run that has ended."""
    runs = backend().runs
    if not yes:
        confirm(f"destroys the results of {runs.get(run_id).name} ({run_id})")
    runs.delete(run_id)
    show({"removed": run_id}, f"Removed {run_id}.", indent=None)
