"""The plots that any run gets, and the choice among them."""

import itertools
import math
import textwrap
from collections.abc import Callable
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from nvmeopf.analysis import style
from nvmeopf.analysis.charts import draw_chart
from nvmeopf.analysis.comparison import number
from nvmeopf.analysis.metrics import METRICS, Metric, metric_for
from nvmeopf.analysis.scans import scan_map
from nvmeopf.analysis.sharing import is_contended
from nvmeopf.analysis.style import Look, Plot, literal
from nvmeopf.analysis.summary import (
    SAMPLES_BEYOND,
    PointSummary,
    Spread,
    by_group,
    without_baselines,
)
from nvmeopf.analysis.timelines import timeline_plots
from nvmeopf.results.charts import Chart, MetricName
from nvmeopf.results.records import Run
from nvmeopf.results.table import label_text

_MAX_TAIL_PANELS = 12
# Past this, a plot with a bar for each point is of no use; the table has them all.
_MAX_BARS = 200
_MAX_BARS_BESIDE_CHARTS = 24
# A key with this many values gets a chart unasked.
_LONG_SWEEP = 4
_WIDTH = 9


def _looks(summaries: list[PointSummary]) -> dict[str, Look]:
    return style.looks({summary.family: summary.point.stack for summary in summaries})


def _by_workload(summaries: list[PointSummary]) -> list[list[PointSummary]]:
    groups = itertools.groupby(summaries, key=lambda one: (one.point.workload, one.group))
    return [list(group) for _, group in groups]


def _tidy(axes: Axes) -> None:
    style.tidy(axes)
    axes.grid(axis="x", color=style.GRID)
    axes.xaxis.set_major_formatter(style.PLAIN_NUMBERS)


def _fill(look: Look) -> dict[str, Any]:
    return {"facecolor": look.colour, "hatch": look.hatch, "edgecolor": "white"}


def _stroke(look: Look) -> dict[str, Any]:
    return {"color": look.colour, "linestyle": look.dashes}


def _legend(figure: Figure, shown: list[PointSummary], handle: Callable[[str], Artist]) -> None:
    names = list(dict.fromkeys(summary.family for summary in shown))
    style.legend_above(figure, {literal(name): handle(name) for name in names}, _WIDTH)


def _draw_bar(axes: Axes, position: float, bar: Spread, look: Look) -> None:
    axes.barh(position, bar.median, height=0.85, **_fill(look))
    if bar.low < bar.high:
        axes.plot([bar.low, bar.high], [position] * 2, color="black", marker="|", lw=1)
    placing: dict[str, Any] = {"xytext": (5, 0), "textcoords": "offset points", "va": "center"}
    axes.annotate(number(bar.median), (bar.high, position), **placing)


def _bars(summaries: list[PointSummary], metric: Metric) -> Figure | None:
    bars = {id(summary): bar for summary in summaries if (bar := metric.of(summary))}
    shown = [summary for summary in summaries if id(summary) in bars]
    if not 0 < len(shown) <= _MAX_BARS:
        return None
    groups, looks = _by_workload(shown), _looks(summaries)
    height = 1.2 + 0.27 * (len(shown) + len(groups)) + 0.06 * len(looks)
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    axes = figure.subplots()
    start, centres = 0.0, []
    for group in groups:
        for offset, summary in enumerate(group):
            _draw_bar(axes, start + offset, bars[id(summary)], looks[summary.family])
        centres.append(start + (len(group) - 1) / 2)
        start += len(group) + 0.8
    axes.set_yticks(centres, [literal(textwrap.fill(group[0].workload, 40)) for group in groups])
    axes.invert_yaxis()
    axes.set_xlabel(metric.label)
    if metric.ideal:
        axes.axvline(metric.ideal, color="black", linestyle=":", lw=1, zorder=0.8)
    axes.margins(x=0.08)
    _tidy(axes)
    _legend(figure, shown, lambda name: Patch(**_fill(looks[name])))
    return figure


def _tail_curve(summary: PointSummary) -> list[tuple[float, float]]:
    """Each latency in µs with the percentage of requests that took longer."""
    if not summary.ls:
        return []
    latency = summary.ls.latency
    total = latency.samples
    so_far = itertools.accumulate(count for _, _, count in latency.buckets)
    return [
        (high / 1000, 100 * (total - seen) / total)
        for (_, high, _), seen in zip(latency.buckets, so_far, strict=True)
        if total - seen >= SAMPLES_BEYOND
    ]


def _tails(summaries: list[PointSummary]) -> Figure | None:
    shown = [summary for summary in summaries if len(_tail_curve(summary)) > 1]
    groups, looks = _by_workload(shown), _looks(summaries)
    if not 0 < len(groups) <= _MAX_TAIL_PANELS:
        return None
    columns = min(len(groups), 2)
    rows = math.ceil(len(groups) / columns)
    figure = Figure(figsize=(_WIDTH, 0.6 + 3 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    for axes, group in itertools.zip_longest(panels.flat, groups):
        if group is None:
            axes.set_visible(False)
            continue
        for summary in group:
            axes.loglog(*zip(*_tail_curve(summary), strict=True), **_stroke(looks[summary.family]))
        axes.set(title=literal(group[0].workload), xlabel="LS latency (µs)")
        axes.tick_params(labelbottom=True)
        _tidy(axes)
        axes.grid(axis="y", color=style.GRID)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}%"))
    for axes in panels[:, 0]:
        axes.set_ylabel("Requests that took longer")
    _legend(figure, shown, lambda name: Line2D([], [], **_stroke(looks[name])))
    return figure


def plots(summaries: list[PointSummary]) -> list[Plot]:
    """Those with a bar or a curve for each point, as far as the run has data for them."""

    def bars(name: str, title: str, metric: Metric) -> tuple[str, str, Figure | None, str]:
        return title, metric.caption, _bars(summaries, metric), name

    ends = f"Pooled over repeats. Each curve ends where {SAMPLES_BEYOND} samples are left."
    candidates = [
        bars("throughput", "Throughput of the TC tenants together", METRICS["tc_iops"]),
        bars("latency-p99", "99th percentile latency of the LS tenants", METRICS["ls_p99"]),
        ("Latency distribution of the LS tenants", ends, _tails(summaries), "latency-tail"),
        bars("latency-interference", "Latency interference", METRICS["ls_interference"]),
        bars("throughput-sustained", "Throughput sustained", METRICS["tc_sustained"]),
        bars("target-met", "How often the p99 target was met", METRICS["target_met"]),
        bars("completions", "Completions for each TC I/O", METRICS["tc_completions"]),
    ]
    return [Plot(title, text, figure, name) for title, text, figure, name in candidates if figure]


def _usual_charts(summaries: list[PointSummary]) -> dict[str, Chart]:
    """Along the key with most values, with a panel for each value of the next."""
    places = [place for summary in summaries for place in summary.point.places]
    counts = {key: len({label_text(place[key]) for place in places}) for key in places[0]}
    keys = sorted(counts.keys() - {"stack"}, key=lambda key: (-counts[key], key))
    if not keys or counts[keys[0]] < _LONG_SWEEP:
        return {}
    columns = next((key for key in keys[1:] if 1 < counts[key] < _LONG_SWEEP), None)
    wanted: dict[str, MetricName] = {"throughput-sweep": "tc_iops", "latency-sweep": "ls_tail"}
    wanted |= {"interference-sweep": "ls_interference", "sustained-sweep": "tc_sustained"}
    return {
        name: Chart(x=keys[0], y=metric, columns=columns)
        for name, metric in wanted.items()
        if any(map(metric_for(metric, summaries).of, summaries))
    }


def all_plots(run: Run, summaries: list[PointSummary]) -> list[Plot]:
    """The experiment's own figures first."""
    asked = without_baselines(summaries)
    scans = scan_map(asked)
    unscanned = [one for one in asked if not any(each.scan for each in one.measurements)]
    charts = run.record.figures or (_usual_charts(unscanned) if unscanned else {})
    found = [plot for item in charts.items() if (plot := draw_chart(*item, summaries))]
    others = []
    if scans:
        caption = "The windows took turns within each measurement. The frame marks auto's choice."
        others.append(Plot("Throughput by window", caption, scans, "window-scan"))
    fairness = METRICS["f_util"]
    if not any(chart.y == "f_util" for chart in charts.values()) and (
        bars := _bars(by_group(list(filter(is_contended, asked))), fairness)
    ):
        others.append(Plot("Fairness", fairness.caption, bars, "f-util"))
    others += timeline_plots(_by_workload(asked))
    if len(unscanned) <= (_MAX_BARS_BESIDE_CHARTS if found else _MAX_BARS):
        others += plots(unscanned)
    found += [plot for plot in others if plot.name not in charts]
    for plot in found:
        style.add_conditions(plot.figure, run, summaries)
    return found
