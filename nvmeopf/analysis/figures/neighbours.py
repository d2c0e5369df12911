"""What neighbours do to the LS tenants: a row of panels for each device, and a line for each
workload.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from nvmeopf.analysis import neighbours
from nvmeopf.analysis.figures import style
from nvmeopf.analysis.figures.style import Plot, SeriesStyle, literal
from nvmeopf.analysis.metrics import METRICS
from nvmeopf.analysis.naming import belongs_to_stack, describe_device
from nvmeopf.analysis.summary import PointSummary, Spread
from nvmeopf.results.records import PointRecord
from nvmeopf.results.table import label_text

_MAX_LINES = 200
_CAPTION = (
    "The p99 is from all repeats' samples pooled. A hollow mark had too few samples, and the p99 "
    "lies to its right. The longest latency is of all repeats."
)
_TARGET_LINE: dict[str, Any] = {"color": "black", "linestyle": ":", "lw": 1}
_STOCK_LINE: dict[str, Any] = {"color": "#8C8C8C", "linestyle": "--", "lw": 1}


@dataclass(frozen=True)
class _Column:
    label: str
    of: Callable[[PointSummary], Spread | None]
    # Of the unit of `of` to that of the label.
    factor: float = 1
    is_log: bool = True


def _p99(summary: PointSummary) -> Spread | None:
    bound = neighbours.ls_p99(summary)
    return METRICS["ls_p99"].of(summary) or (Spread.around(bound.value) if bound else None)


_P99 = _Column("LS p99 (ms)", _p99, 1e-3)
_RATE = _Column("Neighbour's rate (times stock's)", neighbours.neighbour_speedup)
_COLUMNS = (
    _P99,
    _RATE,
    _Column("Longest on second device (ms)", neighbours.second_device_longest, 1e-3),
    _Column("p99 target met (% of intervals)", METRICS["target_met"].of, is_log=False),
)


def _lines(members: list[PointSummary]) -> dict[str, list[PointSummary]]:
    """One device's points, by the swept values in which its workloads differ."""
    keys = [
        key
        for key in members[0].point.labels
        if not belongs_to_stack(key)
        and len({label_text(one.point.labels[key]) for one in members}) > 1
    ]
    found: dict[str, list[PointSummary]] = {}
    for one in members:
        name = ", ".join(label_text(one.point.labels[key]) for key in keys)
        found.setdefault(name or one.workload, []).append(one)
    return found


def _draw_mark(
    axes: Axes, y: float, column: _Column, one: PointSummary, drawn: SeriesStyle
) -> None:
    if not (value := column.of(one)):
        return
    if column.is_log and not value.median:
        transform = axes.get_yaxis_transform()
        axes.text(0.01, y, "0", transform=transform, va="center", fontsize=8, color=drawn.colour)
        return
    is_bound = column is _P99 and not METRICS["ls_p99"].of(one)
    ends = [(value.low or value.median) * column.factor, value.high * column.factor]
    axes.plot(ends, [y, y], color=drawn.colour, lw=0.8)
    face = "white" if is_bound else drawn.colour
    axes.plot(value.median * column.factor, y, drawn.marker, color=drawn.colour, mfc=face, ms=4.5)


def _draw_panel(
    axes: Axes, column: _Column, lines: list[list[PointSummary]], styles: dict[str, SeriesStyle]
) -> None:
    for y, members in enumerate(lines):
        for at, one in enumerate(members):
            _draw_mark(
                axes, y + 0.7 * ((at + 0.5) / len(members) - 0.5), column, one, styles[one.family]
            )
        if y % 2:
            axes.axhspan(y - 0.5, y + 0.5, color="#F4F4F4", lw=0, zorder=0)
    wanted = (
        each for members in lines for one in members for each in one.point.p99_targets.values()
    )
    targets = {target / 1000 for each in wanted for target in each}
    for x in targets if column is _P99 else ():
        axes.axvline(x, **_TARGET_LINE)
    if column is _RATE:
        axes.axvline(1, **_STOCK_LINE)
    if column.is_log:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_xlim(-5, 105)
    style.tidy(axes, "x")
    axes.tick_params(labelbottom=True, labelsize=9)


def _device_name(point: PointRecord) -> str:
    """Its name in the sweep, if it has one. A model always says that it is one."""
    name = point.labels.get("device")
    return (
        literal(name)
        if isinstance(name, str) and not point.modelled_ssd
        else describe_device(point)
    )


def _key_to_marks(summaries: list[PointSummary], columns: list[_Column]) -> dict[str, Line2D]:
    """Legend entries for those kinds of line and mark that the figure has."""
    found = {}
    if _P99 in columns and any(one.point.p99_targets for one in summaries):
        found["p99 target"] = Line2D([], [], **_TARGET_LINE)
    if _RATE in columns:
        found["rate on stock"] = Line2D([], [], **_STOCK_LINE)
    if any(len(one.measurements) > 1 for one in summaries):
        found["range of the repeats"] = Line2D([], [], color="black", lw=0.8)
    if any(_p99(one) and not METRICS["ls_p99"].of(one) for one in summaries):
        found["lower bound"] = Line2D([], [], color="black", marker="o", mfc="white", linestyle="")
    return found


def neighbours_plot(summaries: list[PointSummary]) -> Plot | None:
    devices: dict[str, list[PointSummary]] = {}
    for one in summaries:
        device = {key: at for key, at in one.point.setup["device"].items() if key != "size"}
        devices.setdefault(json.dumps(device), []).append(one)
    rows = [_lines(members) for members in devices.values()]
    columns = [column for column in _COLUMNS if any(map(column.of, summaries))]
    if not neighbours.has_neighbours(summaries) or not columns or sum(map(len, rows)) > _MAX_LINES:
        return None
    styles = style.series_styles({one.family: one.point.stack for one in summaries})
    width, heights = max(7, 1.6 + 2.6 * len(columns)), [0.7 + 0.27 * len(row) for row in rows]
    figure = Figure(figsize=(width, 1 + sum(heights)), layout="constrained")
    panels = figure.subplots(
        len(rows), len(columns), sharex="col", sharey="row", squeeze=False, height_ratios=heights
    )
    for own, row, members in zip(panels, rows, devices.values(), strict=True):
        for axes, column in zip(own, columns, strict=True):
            _draw_panel(axes, column, list(row.values()), styles)
            axes.set_xlabel(column.label, fontsize=9)
        own[0].set_yticks(range(len(row)), map(literal, row))
        own[0].set_ylim(len(row) - 0.5, -0.5)
        own[0].set_title(_device_name(members[0].point), loc="left", fontsize=11, weight="bold")
    for axes in (axes for axes in panels[-1] if axes.get_xscale() == "log"):
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
    handles = {
        literal(name): Line2D([], [], color=drawn.colour, marker=drawn.marker, linestyle="")
        for name, drawn in styles.items()
    }
    style.legend_above(figure, handles | _key_to_marks(summaries, columns))
    return Plot("The LS tenants beside each neighbour", _CAPTION, figure, "neighbours")
