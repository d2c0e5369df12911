"""What `nvmeopf run` and `nvmeopf report` do and print."""

import json
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import click
from rich import progress
from rich.console import Console

from nvmeopf.analysis import comparison
from nvmeopf.analysis.report import write_report
from nvmeopf.analysis.summary import PointSummary, describe_point
from nvmeopf.builder.cache import build
from nvmeopf.cli.output import plain_console, print_table, table
from nvmeopf.errors import RunError
from nvmeopf.experiment.catalog import find_experiment
from nvmeopf.experiment.plan import read_plan
from nvmeopf.experiment.runner import Progress, check_room, describe_run, run_plan
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.records import RunRecord

_BAR_WIDTH = 20


@contextmanager
def _progress_bar(record: RunRecord, console: Console) -> Iterator[Callable[[Progress], None]]:
    """A live bar on a terminal, and a line for each measurement elsewhere."""
    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task("")

    def update(now: Progress) -> None:
        workload, series = describe_point(record.points[now.point], record.swept_keys)
        text = f"repeat {now.repeat + 1}: {workload}; {series}"
        if not console.is_terminal and text != bar.tasks[0].description:
            filled = "#" * int(_BAR_WIDTH * now.done / now.total)
            console.print(f"[{filled:.<{_BAR_WIDTH}}] {int(now.done) + 1}/{now.total} {text}")
        bar.update(task, completed=now.done, total=now.total, description=text, refresh=True)

    with bar:
        yield update


def _print_table(summaries: list[PointSummary]) -> None:
    headings, rows = comparison.table(summaries)
    two_lines = ["\n".join(heading.split(" ", 1)) for heading in headings]
    print_table(table(two_lines, rows, numbers=range(comparison.TEXT_COLUMNS, len(headings))))


def report(path: Path, *, as_json: bool) -> list[PointSummary]:
    folder = ResultFolder(path)
    stored, summaries = write_report(folder)
    warnings = comparison.warnings(stored, summaries)
    if as_json:
        result = {
            "results": str(folder.csv),
            "report": str(folder.report),
            "warnings": warnings,
            "points": [comparison.as_json(summary) for summary in summaries],
        }
        click.echo(json.dumps(result, indent=2))
        return summaries
    _print_table(summaries)
    for warning in warnings:
        click.echo(f"\nWarning: {warning}")
    click.echo(f"\nResults: {folder.csv}\nReport:  {folder.report}")
    return summaries


def _keep_partial(folder: ResultFolder, experiment: str, console: Console) -> None:
    if kept := len(folder.read().measurements):
        write_report(folder)
        command = shlex.join(["nvmeopf", "run", experiment, "--out", str(folder.path)])
        console.print(f"Finished measurements kept: {kept}. To resume: {command}")


def run(experiment: str, out: Path | None, *, as_json: bool) -> None:
    console = plain_console(stderr=True)
    plan = read_plan(find_experiment(experiment))
    folder = ResultFolder(out or Path("results", f"{plan.name}-{datetime.now():%Y%m%d-%H%M%S}"))
    check_room(plan, folder.path)
    built = build(console.print)
    record = describe_run(plan, built)
    with folder.recording(record):
        try:
            with _progress_bar(record, console) as update:
                run_plan(plan, built, folder, update)
        except BaseException:
            _keep_partial(folder, experiment, console)
            raise
        summaries = report(folder.path, as_json=as_json)
    if invalid := sum(summary.invalid_reason is not None for summary in summaries):
        raise RunError(f"I/O failed at {invalid} of {len(summaries)} points")
