"""The report's plots."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from nvmeopf.analysis.summary import SAMPLES_BEYOND, PointSummary, Spread

# Okabe and Ito's colours, which colour-blind readers can tell apart. Stock is grey.
_OPF_COLOURS = ("#56B4E9", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#D55E00", "#F0E442")
_STOCK_COLOURS = ("#8C8C8C", "#4D4D4D", "#BFBFBF")
_MAX_TAIL_PANELS = 12
_WIDTH = 9

Bar = tuple[float, Spread | None]


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    figure: Figure


def _literal(text: str) -> str:
    """Matplotlib reads text between dollar signs as mathematics."""
    return text.replace("$", r"\$")


def _colours(summaries: list[PointSummary]) -> dict[str, str]:
    palettes = {"stock": itertools.cycle(_STOCK_COLOURS), "opf": itertools.cycle(_OPF_COLOURS)}
    stacks = {summary.series: summary.point.stack for summary in summaries}
    return {series: next(palettes[stack]) for series, stack in stacks.items()}


def _by_workload(summaries: list[PointSummary]) -> list[list[PointSummary]]:
    groups = itertools.groupby(summaries, key=lambda summary: summary.point.workload)
    return [list(group) for _, group in groups]


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.grid(axis="x", color="#E5E5E5")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))


def _legend(figure: Figure, shown: list[PointSummary], colours: dict[str, str]) -> None:
    names = dict.fromkeys(summary.series for summary in shown)
    handles = [Patch(color=colours[name], label=_literal(name)) for name in names]
    columns = 4 if max(map(len, names)) < 24 else 2
    figure.legend(handles=handles, loc="outside upper center", ncols=columns, frameon=False)


def _draw_bar(axes: Axes, position: float, bar: Bar, colour: str) -> None:
    value, spread = bar
    axes.barh(position, value, height=0.85, color=colour)
    if spread and spread.low < spread.high:
        axes.plot([spread.low, spread.high], [position] * 2, color="black", marker="|", lw=1)
    text = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    end = (max(value, spread.high if spread else 0), position)
    axes.annotate(text, end, xytext=(5, 0), textcoords="offset points", va="center")


def _bars(
    summaries: list[PointSummary], bar_of: Callable[[PointSummary], Bar | None], label: str
) -> Figure | None:
    bars = {summary.index: bar for summary in summaries if (bar := bar_of(summary))}
    shown = [summary for summary in summaries if summary.index in bars]
    if not shown:
        return None
    groups, colours = _by_workload(shown), _colours(summaries)
    height = 1.2 + 0.27 * (len(shown) + len(groups)) + 0.06 * len(colours)
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    axes = figure.subplots()
    start, centres = 0.0, []
    for group in groups:
        for offset, summary in enumerate(group):
            _draw_bar(axes, start + offset, bars[summary.index], colours[summary.series])
        centres.append(start + (len(group) - 1) / 2)
        start += len(group) + 0.8
    axes.set_yticks(centres, [_literal(group[0].workload) for group in groups])
    axes.invert_yaxis()
    axes.set_xlabel(label)
    axes.margins(x=0.08)
    _tidy(axes)
    _legend(figure, shown, colours)
    return figure


def _throughput(summary: PointSummary) -> Bar | None:
    if not summary.tc or not (iops := summary.tc.iops):
        return None
    return iops.median / 1000, Spread(iops.median / 1000, iops.low / 1000, iops.high / 1000)


def _p99(summary: PointSummary) -> Bar | None:
    if not summary.ls or not (p99 := summary.ls.percentile(99)):
        return None
    return p99, summary.ls.percentile_spread(99)


def _completions(summary: PointSummary) -> Bar | None:
    per_io = summary.tc.completions_per_io if summary.tc else None
    return None if per_io is None else (per_io, None)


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
    groups, colours = _by_workload(shown), _colours(summaries)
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
            axes.loglog(*zip(*_tail_curve(summary), strict=True), color=colours[summary.series])
        axes.set(title=_literal(group[0].workload), xlabel="LS latency (µs)")
        axes.tick_params(labelbottom=True)
        _tidy(axes)
        axes.grid(axis="y", color="#E5E5E5")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}%"))
    for axes in panels[:, 0]:
        axes.set_ylabel("Requests that took longer")
    _legend(figure, shown, colours)
    return figure


def plots(summaries: list[PointSummary]) -> list[Plot]:
    """The plots that this run has data for."""
    candidates = [
        (
            "Throughput of the TC tenants",
            "All TC tenants together. Bars are medians of the repeats, lines their range.",
            _bars(summaries, _throughput, "Thousand I/Os a second (more is better)"),
        ),
        (
            "99th percentile latency of the LS tenants",
            "Bars come from all repeats' samples pooled. Lines are the range of single repeats, "
            "where each has enough samples.",
            _bars(summaries, _p99, "Microseconds (less is better)"),
        ),
        (
            "Latency distribution of the LS tenants",
            f"Pooled over repeats. Each curve ends where {SAMPLES_BEYOND} samples are left.",
            _tails(summaries),
        ),
        (
            "Completions for each TC I/O",
            "PDUs that completed requests: responses, and read data that stands for one.",
            _bars(summaries, _completions, "Completion PDUs per I/O"),
        ),
    ]
    return [Plot(title, caption, figure) for title, caption, figure in candidates if figure]
