"""What `nvmeopf run`, `report` and `compare` do and print."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path

import click
from rich import progress
from rich.console import Console

from nvmeopf.analysis import cautions, comparison
from nvmeopf.analysis.contrast import PointDifference, Side, contrast
from nvmeopf.analysis.intervals import CONFIDENCE
from nvmeopf.analysis.naming import describe_point
from nvmeopf.analysis.summary import PointSummary, summarise
from nvmeopf.cli.output import plain_console, print_table, table
from nvmeopf.errors import RunError
from nvmeopf.experiment import sweep
from nvmeopf.experiment.plan import Plan
from nvmeopf.experiment.runner import Progress
from nvmeopf.paths import home_dir
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.records import Run, RunRecord

_BAR_WIDTH = 20


class _Bar:
    """A live bar on a terminal, and a line for each measurement elsewhere."""

    def __init__(self, folder: ResultFolder, console: Console) -> None:
        self._folder, self._console = folder, console
        # Once measuring has begun.
        self.record: RunRecord | None = None
        self.live = progress.Progress(
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            auto_refresh=False,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self.live.add_task("", visible=False)

    def update(self, now: Progress) -> None:
        self.record = self.record or self._folder.read().record
        workload, series = describe_point(self.record.points[now.point], self.record.swept_keys)
        text = f"repeat {now.repeat + 1}: {workload}; {series}"
        if not self._console.is_terminal and text != self.live.tasks[0].description:
            filled = "#" * int(_BAR_WIDTH * now.done / now.total)
            self._console.print(f"[{filled:.<{_BAR_WIDTH}}] {int(now.done) + 1}/{now.total} {text}")
        self.live.update(
            self._task,
            completed=now.done,
            total=now.total,
            description=text,
            visible=True,
            refresh=True,
        )


def _print_table(summaries: list[PointSummary]) -> None:
    headings, rows = comparison.table(summaries)
    two_lines = ["\n".join(heading.split(" ", 1)) for heading in headings]
    print_table(table(two_lines, rows, numbers=range(comparison.TEXT_COLUMNS, len(headings))))


def _print_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        click.echo(f"\nWarning: {warning}")


def _show(folder: ResultFolder, stored: Run, summaries: list[PointSummary], as_json: bool) -> None:
    warnings = cautions.warnings(stored, summaries)
    if as_json:
        result = {
            "results": str(folder.csv),
            "report": str(folder.report),
            "figures": [str(path) for path in sorted(folder.figures.glob("[!.]*"))],
            "findings": comparison.lead(summaries),
            "warnings": warnings,
            "points": [comparison.as_json(summary) for summary in summaries],
        }
        click.echo(json.dumps(result, indent=2))
        return
    _print_table(summaries)
    _print_warnings(warnings)
    click.echo(f"\nResults: {folder.csv}\nReport:  {folder.report}")


def report(path: Path, *, as_json: bool) -> list[PointSummary]:
    from nvmeopf.analysis.report import write_report

    folder = ResultFolder(path)
    stored, summaries = write_report(folder)
    _show(folder, stored, summaries, as_json)
    return summaries


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


def dry_run(
    experiment: str,
    out: Path | None,
    scale: str | None,
    *,
    as_json: bool,
    cluster: str | bool | None = None,
) -> None:
    found = sweep.dry_run(experiment, scale=scale, out=out, cluster=cluster)
    if as_json:
        click.echo(json.dumps(asdict(found), indent=2))
        return
    kept = found.points * found.repeats - found.measurements
    click.echo(f"Points:       {found.points:,}\nRepeats:      {found.repeats:,}")
    click.echo(f"Measurements: {found.measurements:,}{f', beside {kept:,} kept' * bool(kept)}")
    bound = "at least" if found.may_take_longer else "about"
    reason = ", and as long as the samples take" * found.may_take_longer
    click.echo(f"Time:         {bound} {_duration(found.seconds)}{reason}")


def measure(plan: Plan, folder: ResultFolder, command: list[str]) -> sweep.RunResult:
    """With progress. If it is cut short, say that `command` resumes it."""
    console = plain_console(stderr=True)
    bar = _Bar(folder, console)
    try:
        with bar.live:
            return sweep.carry_out(plan, folder, home_dir(), bar.update, console.print)
    except BaseException:
        if bar.record and (kept := len(folder.read().measurements)):
            again = shlex.join(["nvmeopf", *command, "--out", str(folder.path)])
            console.print(f"Finished measurements kept: {kept}. To resume: {again}")
        raise


def run(
    experiment: str,
    out: Path | None,
    *,
    as_json: bool,
    scale: str | None = None,
    cluster: str | bool | None = None,
) -> None:
    plan = sweep.make_plan(experiment, scale, cluster=cluster)
    folder = ResultFolder(out or sweep.default_folder(plan))
    command = ["run", experiment, *(["--scale", scale] if scale else [])]
    if cluster:
        command += ["--cluster"] if cluster is True else ["--cluster", cluster]
    result = measure(plan, folder, command)
    stored = folder.read()
    _show(folder, stored, summarise(stored), as_json)
    if result.invalid:
        count = f"{len(result.invalid)} of {len(plan.points)} points"
        apart = ", the nodes started apart," if cluster else ""
        raise RunError(f"I/O failed{apart} or time ran out at {count}")


def _difference_cells(found: PointDifference) -> list[str]:
    interval = found.interval
    bounds = f"{interval.low:.2f} to {interval.high:.2f}" if interval.low else comparison.UNKNOWN
    return [
        *(found.workload, found.a.series, found.b.series, found.metric),
        *(comparison.number(found.value_a), comparison.number(found.value_b)),
        *(f"{interval.ratio:.2f}x", bounds, interval.verdict),
    ]


def compare(a: Side, b: Side, *, as_json: bool) -> None:
    differences, warnings = contrast(a, b)
    if as_json:
        rows = [difference.as_row() for difference in differences]
        result = {"confidence": CONFIDENCE, "warnings": warnings, "differences": rows}
        click.echo(json.dumps(result, indent=2))
    else:
        headings = ["Workload", "A", "B", "Metric", "In A", "In B", "B/A"]
        headings += [f"{CONFIDENCE:.0%} interval", "B is"]
        print_table(table(headings, map(_difference_cells, differences), numbers=range(4, 8)))
        _print_warnings(warnings)
    if not differences:
        raise RunError("no pair of points has valid figures to compare")
