"""nvmeopf window, and nvmeopf tune"""

from pathlib import Path

import click

from nvmeopf.cli.backend import backend, server_options, setting
from nvmeopf.cli.output import json_option, notify, print_json, print_table, table
from nvmeopf.cli.research import out_option, scale_option
from nvmeopf.errors import InputError, RunError
from nvmeopf.paths import home_dir
from nvmeopf.schema.workload import WindowCheck, Workload
from nvmeopf.validation import parse
from nvmeopf.window.rule import WindowCalibration
from nvmeopf.window.stored import calibration_file, choose_window


@click.command("window")
@click.option("--pattern", help="read (the default), write, rw, or a rand form of one.")
@click.option("--read-percent", metavar="N", help="For rw and randrw. Default: 50.")
@click.option("--io-size", metavar="SIZE", help="Default: 4KiB.")
@click.option("--depth", metavar="N", help="Default: 128.")
@click.option("--ratio", metavar="LS:TC", help="The tenants of its target. Default: 0:1.")
@click.option("--initiators", metavar="N", help="How many in all, if the ratio is a proportion.")
@click.option("--link", metavar="SPEED", help="Such as 25Gbps. Default: it is not the limit.")
@json_option
@server_options
def window_command(as_json: bool, **options: str | None) -> None:
    """Print the window that `auto` gives a throughput tenant, and why."""
    workload = parse(Workload, {key: value for key, value in options.items() if value is not None})
    choice = backend().window(workload) if setting("server") else choose_window(workload)
    if as_json:
        return print_json(choice)
    source = "calibrated" if choice.calibrated else "not calibrated: see nvmeopf tune"
    return click.echo(f"Window {choice.window} ({source})\n{choice.reason}")


def _percent(loss: float | None) -> str:
    return "not measured" if loss is None else f"{loss:.1%}"


def _print_check(check: WindowCheck) -> None:
    rows = [
        [each.workload, each.window, each.best, _percent(each.loss)] for each in check.workloads
    ]
    print_table(table(["Workload", "Auto", "Best", "Auto's loss"], rows, numbers=range(1, 4)))
    median, worst = _percent(check.median_loss), _percent(check.worst_loss)
    click.echo(f"\nLoss in the median: {median}. At worst: {worst}.")
    for name, default in WindowCalibration():
        if check.calibration[name] != default:
            click.echo(f"{name} is {check.calibration[name]}, where the default is {default}.")


def _measure(experiment: str, out: Path | None, scale: str | None, check: bool) -> Path:
    from nvmeopf.cli import experiments
    from nvmeopf.experiment import sweep
    from nvmeopf.results.folder import ResultFolder

    plan = sweep.make_plan(experiment, scale)
    folder = ResultFolder(out or sweep.default_folder(plan))
    command = ["tune", experiment, *(["--scale", scale] if scale else []), *["--check"] * check]
    if invalid := experiments.measure(plan, folder, command).invalid:
        raise RunError(f"nothing was calibrated. {invalid[0]}")
    notify(f"Report: {folder.report}")
    return folder.path


@click.command("tune")
@click.argument("experiment", required=False)
@out_option
@scale_option
@click.option("--check", is_flag=True, help="Only say how near `auto` comes to the best windows.")
@click.option("--reset", is_flag=True, help="Go back to the built-in calibration.")
@json_option
def tune_command(
    experiment: str | None,
    out: Path | None,
    scale: str | None,
    check: bool,
    reset: bool,
    as_json: bool,
) -> None:
    """Calibrate the window picker to this hardware.

    EXPERIMENT is a sweep to run (default: the shipped one named tune, for about eight minutes), or
    the folder of one that has run.
    """
    if reset and (experiment or out or scale or check):
        raise InputError("goes with no experiment and no other option", "--reset")
    if reset:
        calibration_file(home_dir()).unlink(missing_ok=True)
        return click.echo(
            '{"calibrated": false}' if as_json else "The calibration is the built-in."
        )
    from nvmeopf.analysis.tuning import check_windows, tune

    folder = Path(experiment or "")
    if not experiment or out or scale or not (folder / "run.json").exists():
        folder = _measure(experiment or ("window-check" if check else "tune"), out, scale, check)
    result = check_windows(folder) if check else tune(folder)
    if not check:
        notify(f"Stored in {calibration_file(home_dir())}")
    return print_json(result) if as_json else _print_check(result)
