"""nvmeopf run, report, compare and tune

The analysis is imported where it is used. It needs pandas, and `nvmeopf --help` loads this module.
"""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich import progress
from rich.console import Console

import nvmeopf
from nvmeopf.cli.options import PATH, json_option
from nvmeopf.cli.output import TextTable, notify, plain_console, show
from nvmeopf.errors import InputError, RunError
from nvmeopf.experiment import runner
from nvmeopf.experiment.runner import Progress
from nvmeopf.paths import home_dir
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.records import Run, RunRecord
from nvmeopf.schema.workload import WindowCheck
from nvmeopf.window import WindowCalibration, calibration_file

if TYPE_CHECKING:
    from nvmeopf.analysis.contrast import PointDifference
    from nvmeopf.analysis.summary import PointSummary

_BAR_WIDTH = 20
# The value of --cluster without a file. No file has this name.
_STORED = "\0"

_out_option = click.option(
    "--out",
    type=PATH,
    metavar="DIR",
    help="The folder for the results. If it holds part of this run, the run resumes. "
    "Default: a new folder under results/.",
)
_scale_option = click.option(
    "--scale",
    metavar="NAME",
    help="Use this entry of the file's `scales`. `smoke` tries any file in a few seconds.",
)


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
        from nvmeopf.analysis.naming import describe_point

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


def _only_values(_context: object, _option: object, given: tuple[str, ...]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in given:
        for key, value in _pairs(None, None, (text,)).items():
            found.setdefault(key, []).append(value)
    return found


def _measure(
    command: str,
    experiment: str,
    flags: list[str],
    out: Path | None,
    scale: str | None,
    cluster: str | bool | None = None,
    only: dict[str, list[str]] | None = None,
) -> tuple[ResultFolder, runner.RunResult]:
    """Run it with a progress bar. If it is cut short, print the command line that resumes it."""
    plan = runner.make_plan(experiment, scale, cluster=cluster, only=only)
    folder = ResultFolder(out or runner.default_folder(plan))
    console = plain_console(stderr=True)
    bar = _Bar(folder, console)
    try:
        with bar.live:
            return folder, runner.carry_out(plan, folder, home_dir(), bar.update, console.print)
    except BaseException:
        if bar.record and (kept := len(folder.read().measurements)):
            again = ["nvmeopf", command, experiment, *(["--scale", scale] if scale else []), *flags]
            again += ["--out", str(folder.path)]
            console.print(f"Finished measurements kept: {kept}. To resume: {shlex.join(again)}")
        raise


def _warnings(warnings: list[str]) -> list[str]:
    return [f"\nWarning: {warning}" for warning in warnings]


def _show_run(folder: ResultFolder, stored: Run, summaries: list["PointSummary"]) -> None:
    from nvmeopf.analysis import cautions, comparison, findings
    from nvmeopf.analysis.worst import worst_cases

    warnings, lead = cautions.warnings(stored, summaries), findings.lead(summaries)
    result = {
        "results": folder.csv,
        "report": folder.report,
        "figures": sorted(folder.figures.glob("[!.]*")),
        "findings": lead,
        "warnings": warnings,
        "points": [comparison.as_json(summary) for summary in summaries],
    }
    headings, rows = comparison.table(summaries)
    two_lines = ["\n".join(heading.split(" ", 1)) for heading in headings]
    table = TextTable(two_lines, rows, numbers=range(comparison.TEXT_COLUMNS, len(headings)))
    show(
        result,
        table,
        *_warnings(warnings),
        f"\nResults: {folder.csv}\nReport:  {folder.report}",
        *(f"\n{sentence}" for sentence in worst_cases(summaries) or lead[:1]),
    )


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


def _show_estimate(found: runner.Estimate) -> None:
    kept = found.points * found.repeats - found.measurements
    bound = "at least" if found.may_take_longer else "about"
    reason = ", and as long as the samples take" * found.may_take_longer
    show(
        asdict(found),
        f"Points:       {found.points:,}\nRepeats:      {found.repeats:,}",
        f"Measurements: {found.measurements:,}{f', beside {kept:,} kept' * bool(kept)}",
        f"Time:         {bound} {_duration(found.seconds)}{reason}",
    )


@click.command()
@click.argument("experiment")
@_out_option
@_scale_option
@click.option(
    "--cluster",
    is_flag=False,
    flag_value=_STORED,
    metavar="[CLUSTER.yaml]",
    help="Run it on the nodes of this cluster file, or without a file on the stored cluster.",
)
@click.option(
    "--only",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_only_values,
    help="Run only the points with this value of a swept key. Repeat it for more keys or values.",
)
@click.option("--dry-run", is_flag=True, help="Only check it, and say how long it would take.")
@json_option
def run_command(
    experiment: str,
    out: Path | None,
    scale: str | None,
    cluster: str | None,
    only: dict[str, list[str]],
    dry_run: bool,
) -> None:
    """Run an experiment, and write its results, figures and report.

    EXPERIMENT is a YAML file, or the name of a shipped experiment such as quickstart.
    """
    if cluster == "":
        raise click.BadParameter("must not be empty", param_hint="--cluster")
    where = cluster == _STORED or cluster
    if dry_run:
        _show_estimate(runner.dry_run(experiment, scale=scale, out=out, cluster=where, only=only))
        return
    from nvmeopf.analysis.summary import summarise

    flags = [] if not cluster else ["--cluster"] if where is True else ["--cluster", cluster]
    flags += [f"--only={key}={value}" for key, values in only.items() for value in values]
    folder, result = _measure("run", experiment, flags, out, scale, where, only)
    stored = folder.read()
    _show_run(folder, stored, summarise(stored))
    if result.invalid:
        count = f"{len(result.invalid)} of {len(stored.record.points)} points"
        raise RunError(f"there are no figures for {count}. {result.invalid[0]}")


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@json_option
def report_command(folder: Path) -> None:
    """Print the results of the run in DIR, and write its results.csv, figures and report again."""
    from nvmeopf.analysis.report import write_report

    _show_run(ResultFolder(folder), *write_report(ResultFolder(folder)))


def _pairs(_context: object, _option: object, given: tuple[str, ...]) -> dict[str, str]:
    if wrong := [text for text in given if "=" not in text]:
        raise click.BadParameter(f"write KEY=VALUE, not {wrong[0]!r}")
    return dict(text.split("=", 1) for text in given)


def _difference_cells(found: "PointDifference") -> list[str]:
    from nvmeopf.analysis import comparison

    interval = found.interval
    bounds = f"{interval.low:.2f} to {interval.high:.2f}" if interval.low else comparison.UNKNOWN
    return [
        *(found.workload, found.a.series, found.b.series, found.metric),
        *(comparison.number(found.value_a), comparison.number(found.value_b)),
        *(f"{interval.ratio:.2f}x", bounds, interval.verdict),
    ]


_WHERE: dict[str, Any] = {"metavar": "KEY=VALUE", "multiple": True, "callback": _pairs}


@click.command()
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@click.option("-a", "--where-a", help="Use only A's points with this swept value.", **_WHERE)
@click.option("-b", "--where-b", help="Use only B's points with this swept value.", **_WHERE)
@json_option
def compare_command(a: Path, b: Path, where_a: dict[str, str], where_b: dict[str, str]) -> None:
    """Compare the run in the folder B with the one in A, with 95% confidence intervals.

    To compare two series of one run, name its folder twice:
    `nvmeopf compare DIR DIR -a window=1 -b window=auto`
    """
    from nvmeopf.analysis.contrast import Side, contrast
    from nvmeopf.analysis.summary import CONFIDENCE

    differences, warnings = contrast(Side(a, where_a), Side(b, where_b))
    rows = [difference.as_row() for difference in differences]
    result = {"confidence": CONFIDENCE, "warnings": warnings, "differences": rows}
    headings = ["Workload", "A", "B", "Metric", "In A", "In B", "B/A"]
    headings += [f"{CONFIDENCE:.0%} interval", "B is"]
    table = TextTable(headings, list(map(_difference_cells, differences)), numbers=range(4, 8))
    show(result, table, *_warnings(warnings))
    if not differences:
        raise RunError("no pair of points has valid figures to compare")


def _percent(loss: float | None) -> str:
    return "not measured" if loss is None else f"{loss:.1%}"


def _show_check(check: WindowCheck) -> None:
    rows = [[w.workload, w.window, w.best, _percent(w.loss)] for w in check.workloads]
    table = TextTable(["Workload", "Auto", "Best", "Auto's loss"], rows, numbers=range(1, 4))
    median, worst = _percent(check.median_loss), _percent(check.worst_loss)
    changed = [
        f"{name} is {check.calibration[name]}, where the default is {default}."
        for name, default in WindowCalibration()
        if check.calibration[name] != default
    ]
    show(check, table, f"\nLoss in the median: {median}. At worst: {worst}.", *changed)


@click.command()
@click.argument("experiment", required=False)
@_out_option
@_scale_option
@click.option("--check", is_flag=True, help="Only say how near `auto` comes to the best windows.")
@click.option("--reset", is_flag=True, help="Go back to the built-in calibration.")
@json_option
def tune_command(
    experiment: str | None, out: Path | None, scale: str | None, check: bool, reset: bool
) -> None:
    """Calibrate the automatic choice of windows to this hardware.

    EXPERIMENT is a sweep of windows to run, or the folder of one that has run. The default is the
    shipped experiment `tune`, which takes about eight minutes, or with --check `window-check`.
    """
    if reset and (experiment or out or scale or check):
        raise InputError("goes with no experiment and no other option", "--reset")
    if reset:
        calibration_file(home_dir()).unlink(missing_ok=True)
        show({"calibrated": False}, "The calibration is the built-in.", indent=None)
        return
    path = Path(experiment or "")
    if not experiment or out or scale or not (path / "run.json").exists():
        name = experiment or ("window-check" if check else "tune")
        folder, measured = _measure("tune", name, ["--check"] if check else [], out, scale)
        if measured.invalid:
            raise RunError(f"nothing was calibrated. {measured.invalid[0]}")
        notify(f"Report: {folder.report}")
        path = folder.path
    result = nvmeopf.check_windows(path) if check else nvmeopf.tune(path)
    if not check:
        notify(f"Stored in {calibration_file(home_dir())}")
    _show_check(result)
