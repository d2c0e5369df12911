"""Writes a run's figures and its self-contained report.html."""

import base64
import io

import jinja2
from ruamel.yaml import YAML

from nvmeopf.analysis import cautions, comparison, findings
from nvmeopf.analysis.figures.standard import all_plots
from nvmeopf.analysis.figures.style import FORMATS, Plot, render
from nvmeopf.analysis.naming import describe_device, link_name
from nvmeopf.analysis.summary import SAMPLES_BEYOND, PointSummary, summarise
from nvmeopf.results.fairness import KNEE
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.offered import CARRIED
from nvmeopf.results.records import Run, RunRecord
from nvmeopf.results.table import write_tables
from nvmeopf.system.files import write_whole


def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("nvmeopf.analysis", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )


def data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _as_yaml(data: object) -> str:
    text = io.StringIO()
    YAML().dump(data, text)
    return text.getvalue()


def _cores(record: RunRecord) -> dict[tuple[str, str], set[int]]:
    """The cores that any point used, by node and role."""
    found: dict[tuple[str, str], set[int]] = {}
    for point in record.points:
        for role, processes in (("targets", point.targets), ("tools", point.tools)):
            for process in processes:
                found.setdefault((process.node, role), set()).update(process.cores)
    return found


def _has_one_layout(record: RunRecord) -> bool:
    """Whether the record's own target core and load core tell the whole of it."""
    return not record.nodes and all(
        len(point.targets) <= 1
        and point.setup.get("target_cores", 1) == 1
        and not any(g.get("cores") for g in point.setup["tenants"].values())
        for point in record.points
    )


def _node_rows(record: RunRecord) -> dict[str, dict[str, str]]:
    """What each node did, and its facts unless the run was on this machine alone."""
    rows: dict[str, dict[str, str]] = {}
    for (node, role), cores in sorted(_cores(record).items()):
        listed = ", ".join(map(str, sorted(cores)))
        rows.setdefault(node, {}).update({f"{role} on cores": listed} if cores else {})
    targets = [target for point in record.points for target in point.targets if target.device]
    for name, node_record in record.nodes.items():
        if devices := sorted({f"{one.name}/{one.device}" for one in targets if one.node == name}):
            rows[name]["scratch devices"] = ", ".join(devices)
        rows[name] |= node_record.facts
    return rows


def _calibrations(run: Run) -> dict[str, dict[str, object]]:
    """By a name for each device."""
    found: dict[str, dict[str, object]] = {}
    for measurement in run.measurements:
        point = run.record.points[measurement.point]
        for target, each in zip(point.targets, measurement.calibrations, strict=False):
            more = (
                f"{key} {value}"
                for key in ("slowdown", "path", "scratch")
                if (value := point.setup["device"].get(key))
            )
            name = ", ".join([f"{describe_device(point)} device on {target.node}", *more])
            found[name] = each.model_dump(exclude_none=True)
    return found


def _html(run: Run, summaries: list[PointSummary], pictures: list[tuple[Plot, bytes]]) -> str:
    environment = templates()
    environment.filters.update(data_url=data_url, as_yaml=_as_yaml)
    points = run.record.points
    headings, rows = comparison.table(summaries)
    lead, by_point = findings.lead(summaries), findings.findings(summaries)
    return environment.get_template("report.html.jinja").render(
        record=run.record,
        devices=sorted(set(map(describe_device, points))),
        mounts=sorted({point.setup["mount"] for point in points if point.stack == "mounted"}),
        links=list(dict.fromkeys(link_name(point) for point in points if point.has_fabric)),
        stacks={point.stack for point in points},
        has_baselines=any(point.baselines for point in points),
        has_limits=any(point.has_limits for point in points),
        schedulers={point.scheduler for point in points if not point.alone},
        calibrations=_calibrations(run),
        tools=sorted({point.setup["tool"] for point in points}),
        has_one_layout=_has_one_layout(run.record),
        nodes=_node_rows(run.record),
        start_skew=max(filter(None, (each.start_skew for each in run.measurements)), default=None),
        warnings=cautions.warnings(run, summaries),
        lead=lead,
        findings=by_point if by_point != lead and len(by_point) <= findings.MAX_FINDINGS else [],
        headings=headings,
        rows=rows,
        shares=comparison.shares_table(summaries),
        knee=KNEE,
        carried=CARRIED,
        text_columns=comparison.TEXT_COLUMNS,
        pictures=pictures,
        samples_beyond=SAMPLES_BEYOND,
    )


def _write_figure(folder: ResultFolder, plot: Plot) -> bytes:
    """Write the figure in every format, and return its PNG."""
    folder.figures.mkdir(exist_ok=True)
    files = {file_format: render(plot.figure, file_format) for file_format in FORMATS}
    for file_format, content in files.items():
        write_whole(folder.figures / f"{plot.name}.{file_format}", content)
    return files["png"]


def write_report(folder: ResultFolder) -> tuple[Run, list[PointSummary]]:
    """Derive the figures and the report from what the folder stores, and refresh its tables."""
    run = folder.read()
    summaries = summarise(run)
    write_tables(folder, run)
    pictures = [(plot, _write_figure(folder, plot)) for plot in all_plots(run, summaries)]
    write_whole(folder.report, _html(run, summaries, pictures))
    return run, summaries
