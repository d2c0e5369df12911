"""nvmeopf evaluate"""

from pathlib import Path

import click

import nvmeopf
from nvmeopf.cli.options import PATH, json_option
from nvmeopf.cli.output import Line, TextTable, notify, show


@click.command()
@click.argument("cluster", metavar="CLUSTER.yaml", type=PATH)
@click.option("--budget", metavar="TIME", required=True, help="How long it may take, such as 2h.")
@click.option("--out", type=PATH, metavar="DIR", help="A new folder. Default: one under results/.")
@json_option
def evaluate_command(cluster: Path, budget: str, out: Path | None) -> None:
    """Check a deployed cluster, and measure each paper's main figure on it.

    This DESTROYS what the devices with `scratch: true` hold. It exits with 1 if a check or an
    experiment fails.
    """
    from nvmeopf.experiment.evaluation.report import measured

    found = nvmeopf.evaluate(cluster, budget, out, notify=notify)
    checks = [[each.device, each.step, each.state, each.detail] for each in found.checks]
    lines: list[Line] = [TextTable(["Device", "Step", "Outcome", "Detail"], checks)]
    for paper in found.papers:
        claims = [[each.what, each.claimed, measured(each)] for each in paper.claims]
        lines += [f"\n{paper.title}: {paper.figure}"]
        lines += [TextTable(["Ratio", "The paper", "Here"], claims)] * bool(paper.folder)
        lines += [f"Warning: {each}" for each in (paper.problem, *paper.warnings) if each]
    show(found, *lines, f"\nReport: {found.path / 'report.html'}")
    if not found.has_passed:
        raise SystemExit(1)
