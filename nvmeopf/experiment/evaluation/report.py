"""Writes an evaluation's report.html and evaluation.json."""

from nvmeopf.analysis.report import data_url, templates
from nvmeopf.experiment.evaluation.outcome import ClaimResult, Evaluation
from nvmeopf.system.files import write_whole


def measured(claim: ClaimResult) -> str:
    if claim.ratio is None:
        return "not measured"
    bounds = "no bounds" if claim.low == claim.high else f"{claim.low:.2f} to {claim.high:.2f}"
    return f"{claim.ratio:.2f}x ({bounds})"


def write_evaluation(found: Evaluation) -> None:
    """Each experiment's own figure is named `main`."""
    figures = {each.folder: found.path / f"{each.folder}/figures/main.png" for each in found.papers}
    pictures = {
        name: data_url(file.read_bytes()) for name, file in figures.items() if file.exists()
    }
    page = templates().get_template("evaluation.html.jinja")
    write_whole(found.path / "evaluation.json", found.model_dump_json(indent=2))
    write_whole(
        found.path / "report.html", page.render(found=found, pictures=pictures, measured=measured)
    )
