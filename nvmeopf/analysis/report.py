"""Writes a run's results.csv and its self-contained report.html."""

import base64
import io

import jinja2
from matplotlib.figure import Figure
from ruamel.yaml import YAML

from nvmeopf.analysis import comparison
from nvmeopf.analysis.figures import plots
from nvmeopf.analysis.summary import SAMPLES_BEYOND, PointSummary, summarise
from nvmeopf.results.folder import ResultFolder, write_whole
from nvmeopf.results.records import Run
from nvmeopf.results.table import to_csv

# Past this, a plot with a bar for each point is of no use; the table has them all.
_MAX_PLOTTED = 200
_MAX_FINDINGS = 8


def _data_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def _as_yaml(data: object) -> str:
    text = io.StringIO()
    YAML().dump(data, text)
    return text.getvalue()


def _html(run: Run, summaries: list[PointSummary]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nvmeopf.analysis", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters.update(data_url=_data_url, as_yaml=_as_yaml)
    headings, rows = comparison.table(summaries)
    findings = comparison.findings(summaries)
    return environment.get_template("report.html.jinja").render(
        record=run.record,
        devices=sorted({point.setup["device"]["kind"] for point in run.record.points}),
        warnings=comparison.warnings(run, summaries),
        findings=findings if len(findings) <= _MAX_FINDINGS else [],
        headings=headings,
        rows=rows,
        text_columns=comparison.TEXT_COLUMNS,
        plots=plots(summaries) if len(summaries) <= _MAX_PLOTTED else [],
        samples_beyond=SAMPLES_BEYOND,
    )


def write_report(folder: ResultFolder) -> tuple[Run, list[PointSummary]]:
    """Derive both files from what the folder has stored."""
    run = folder.read()
    summaries = summarise(run)
    write_whole(folder.csv, to_csv(run))
    write_whole(folder.report, _html(run, summaries))
    return run, summaries
