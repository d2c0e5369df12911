"""The options of `run`, `report` and `compare`, apart from their slow imports."""

from pathlib import Path

import click

from nvmeopf.cli.output import json_option

_FOLDER = click.Path(path_type=Path)
# No file has this name.
_STORED = "\0"

out_option = click.option(
    "--out",
    type=_FOLDER,
    metavar="DIR",
    help="The folder for the results (default: a new one under results/). "
    "If it holds part of this run, the run resumes.",
)
scale_option = click.option(
    "--scale",
    metavar="NAME",
    help="One of the file's scales, such as quick; or smoke, to try it in a few seconds.",
)


@click.command("run")
@click.argument("experiment")
@out_option
@scale_option
@click.option(
    "--cluster",
    is_flag=False,
    flag_value=_STORED,
    metavar="[CLUSTER.yaml]",
    help="Run it on a cluster's nodes. Without a file, on the stored cluster.",
)
@click.option("--dry-run", is_flag=True, help="Check it, and print its point count and time.")
@json_option
def run_command(
    experiment: str,
    out: Path | None,
    scale: str | None,
    cluster: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Run EXPERIMENT: a YAML file, or a shipped name such as quickstart."""
    from nvmeopf.cli import experiments

    if cluster == "":
        raise click.BadParameter("must not be empty", param_hint="--cluster")
    where = cluster == _STORED or cluster
    if dry_run:
        experiments.dry_run(experiment, out, scale, as_json=as_json, cluster=where)
    else:
        experiments.run(experiment, out, scale=scale, as_json=as_json, cluster=where)


@click.command("report")
@click.argument("folder", metavar="DIR", type=_FOLDER)
@json_option
def report_command(folder: Path, as_json: bool) -> None:
    """Print the comparison of the run in DIR, and write its results, figures and report again."""
    from nvmeopf.cli.experiments import report

    report(folder, as_json=as_json)


def _pairs(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    if wrong := [text for text in given if "=" not in text]:
        raise click.BadParameter(f"write KEY=VALUE, not {wrong[0]!r}")
    return dict(text.split("=", 1) for text in given)


@click.command("compare")
@click.argument("a", type=_FOLDER)
@click.argument("b", type=_FOLDER)
@click.option(
    "-a",
    "--where-a",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_pairs,
    help="Only A's points with this swept value.",
)
@click.option(
    "-b",
    "--where-b",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_pairs,
    help="Only B's points with this swept value.",
)
@json_option
def compare_command(
    a: Path, b: Path, where_a: dict[str, str], where_b: dict[str, str], as_json: bool
) -> None:
    """Set the run in the folder B against the one in A, with 95% confidence intervals.

    For two series of one run, name it twice: compare DIR DIR -a window=1 -b window=auto
    """
    from nvmeopf.analysis.contrast import Side
    from nvmeopf.cli.experiments import compare

    compare(Side(a, where_a), Side(b, where_b), as_json=as_json)
