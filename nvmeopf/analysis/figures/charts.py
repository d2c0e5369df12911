"""A metric against a swept key, in a grid of panels."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from nvmeopf.analysis.figures import style
from nvmeopf.analysis.figures.style import Plot, SeriesStyle, literal
from nvmeopf.analysis.metrics import Metric, metric_for
from nvmeopf.analysis.naming import canonical, describe_rest, describe_value, short_key
from nvmeopf.analysis.sharing import TenantFUtil, tenant_f_utils
from nvmeopf.analysis.summary import PointSummary, Spread, by_group, without_baselines
from nvmeopf.results.records import GROUP, Chart, MetricName, PointRecord
from nvmeopf.results.table import label_text
from nvmeopf.units import parse_size

# Beyond these nothing could be read.
_MAX_PANELS, _MAX_SERIES = 36, 24
_LOG_FROM = 30
_SATURATED = "saturated"
_X_LABELS = {
    "ratio": "Tenants (LS:TC)",
    "pairs": "Pairs of initiator node and target",
    "window": "Window (requests)",
    "io_size": "I/O size",
    "idle_poll_us": "Idle polling (µs)",
    "io_queues": "I/O queues",
    "tos": "Type of service",
}
_TENANTS_CAPTION = (
    "Each dot is one TC tenant, in the median of the repeats. A hollow dot is a depth-limited "
    "tenant, whose own depth cannot fill its share."
)


@dataclass(frozen=True)
class Cell(Spread):
    """A point's value."""

    is_saturated: bool = False


# Each series's value at each x. None stands for a point that has none to show.
Panel = dict[str, dict[str, Cell | None]]

_GAP = Cell(math.nan, math.nan, math.nan)


@dataclass
class _Grid:
    """By row and column."""

    panels: dict[tuple[str, str], Panel] = field(default_factory=dict)
    # Each x, in order, with its number if it has one.
    xs: dict[str, float | None] = field(default_factory=dict)
    stacks: dict[str, str] = field(default_factory=dict)
    is_of_groups: bool = False
    # In a chart with a dot for each tenant: by row and column, and then by series and x.
    tenants: dict[tuple[str, str], dict[tuple[str, str], list[TenantFUtil]]] = field(
        default_factory=dict
    )

    def names(self, axis: int) -> list[str]:
        return list(dict.fromkeys(place[axis] for place in self.panels))

    @property
    def values(self) -> list[float]:
        rows = (row for panel in self.panels.values() for row in panel.values())
        return [cell.median for row in rows for cell in row.values() if cell]


def _as_number(key: str, value: Any) -> float | None:
    if isinstance(value, int | float) and not isinstance(value, bool) and key != "link":
        return value
    with suppress(ValueError):
        if isinstance(value, str) and value.endswith("%"):
            return float(value[:-1])
        return parse_size(value) if key.endswith("size") else None
    return None


def _was_cut(point: PointRecord, place: dict[str, Any]) -> bool:
    """Whether it asked for a window past the depth, and another place has the one that ran."""
    windows = [key for key in place if key.endswith(".window") and point.labels[key] is not None]

    def ran(at: dict[str, Any]) -> bool:
        return all(at[key] == point.labels[key] for key in windows)

    return not ran(place) and any(map(ran, point.places))


def _is_shown(chart: Chart, point: PointRecord, place: dict[str, Any]) -> bool:
    wanted = (canonical(key, place[key]) == canonical(key, at) for key, at in chart.only.items())
    return all(wanted) and not _was_cut(point, place)


def _is_by_tenant(chart: Chart) -> bool:
    """The tenants of a mix all differ, so their median would hide the one that fell short."""
    return chart.x == "mix" and chart.y in ("f_util", "f_util_max_min") and not chart.against


def _gather(chart: Chart, name: MetricName, summaries: list[PointSummary]) -> _Grid:
    grid, metric = _Grid(is_of_groups=chart.x == GROUP), metric_for(name, summaries)
    for summary in summaries:
        point, spread = summary.point, metric.of(summary)
        value = Cell(**vars(spread), is_saturated=summary.is_saturated) if spread else None
        if not value and (chart.y == "tc_speedup" and point.is_plain_stock):
            continue
        for place in (place for place in point.places if _is_shown(chart, point, place)):
            row, column = (
                describe_value(point, key, place[key], list(place)) if key else ""
                for key in (chart.rows, chart.columns)
            )
            x = "default" if place[chart.x] is None else label_text(place[chart.x])
            series = describe_rest(point, place, [*chart.keys.values(), *chart.only])
            grid.panels.setdefault((row, column), {}).setdefault(series, {})[x] = value
            grid.xs[x] = _as_number(chart.x, place[chart.x])
            grid.stacks[series] = point.stack
            if _is_by_tenant(chart):
                tenants = tenant_f_utils(summary, max_min=name == "f_util_max_min")
                grid.tenants.setdefault((row, column), {})[series, x] = tenants
    return grid


def _errors(cells: list[Cell]) -> list[list[float]]:
    return [[c.median - c.low for c in cells], [c.high - c.median for c in cells]]


def _mark_missing(axes: Axes, x: float) -> None:
    transform = axes.get_xaxis_transform()
    axes.text(
        x, 0.02, "n/a", transform=transform, rotation=90, ha="center", fontsize=6, color="#555555"
    )


def _mark_saturated(axes: Axes, xs: Iterable[float], cells: Iterable[Cell]) -> None:
    if places := [(x, cell.median) for x, cell in zip(xs, cells, strict=True) if cell.is_saturated]:
        axes.plot(*zip(*places, strict=True), label=_SATURATED, **style.RING)


def _draw_lines(
    axes: Axes, panel: Panel, xs: dict[str, float], styles: dict[str, SeriesStyle]
) -> None:
    for series, row in panel.items():
        order, drawn, name = sorted(row, key=lambda x: xs[x]), styles[series], literal(series)
        at, cells = [xs[x] for x in order], [row[x] or _GAP for x in order]
        medians = [cell.median for cell in cells]
        for x in (x for x in order if not row[x]):
            _mark_missing(axes, xs[x])
        _mark_saturated(axes, at, cells)
        if len(cells) > 1 and all(cell is cells[0] for cell in cells):
            # One measurement, to which x does not apply.
            axes.plot(at, medians, color=drawn.colour, linestyle="--", label=name)
            axes.fill_between(at, cells[0].low, cells[0].high, color=drawn.colour, alpha=0.18, lw=0)
        else:
            axes.errorbar(at, medians, _errors(cells), capsize=2, label=name, **drawn.marks)
    if 0 < 8 * min(xs.values()) <= max(xs.values()) and not any(x.endswith("%") for x in xs):
        axes.set_xscale("log", base=2)
        axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    axes.set_xticks(list(xs.values()), [literal(x) for x in xs])


def _draw_groups(axes: Axes, panel: Panel, xs: list[str], styles: dict[str, SeriesStyle]) -> None:
    """Bars; or marks on a logarithmic axis, where a bar's length would mean nothing."""
    width = 0.84 / len(styles)
    for index, (series, drawn) in enumerate(styles.items()):
        offset = (index + 0.5) * width - 0.42
        row = {xs.index(x) + offset: cell for x, cell in panel.get(series, {}).items()}
        at, cells = [x for x in row if row[x]], [cell for cell in row.values() if cell]
        medians, name = [cell.median for cell in cells], literal(series)
        if cells and axes.get_yscale() == "log":
            axes.errorbar(at, medians, _errors(cells), linestyle="", label=name, **drawn.marks)
        elif cells:
            errors: dict[str, Any] = {"yerr": _errors(cells), "error_kw": {"lw": 0.7}}
            axes.bar(at, medians, width, label=name, lw=0.3, **errors, **drawn.fill)
        _mark_saturated(axes, at, cells)
        for x in (x for x in row if not row[x]):
            _mark_missing(axes, x)
    for between in range(1, len(xs)) if axes.get_yscale() == "log" else ():
        axes.axvline(between - 0.5, color=style.GRID)
    axes.set_xticks(range(len(xs)), [literal(x) for x in xs])
    axes.set_xlim(-0.55, len(xs) - 0.45)
    if sum(map(len, xs)) > 32:
        axes.tick_params(axis="x", labelrotation=45)


def _draw_tenants(axes: Axes, panel: dict[tuple[str, str], list[TenantFUtil]], grid: _Grid) -> None:
    """A dot for each tenant. Those of one point stand side by side, so that none hides another."""
    xs, styles = list(grid.xs), style.series_styles(grid.stacks)
    width = 0.84 / len(styles)
    for (series, x), tenants in panel.items():
        left, drawn = xs.index(x) - 0.42 + list(styles).index(series) * width, styles[series]
        if not tenants:
            _mark_missing(axes, left + width / 2)
        for index, tenant in enumerate(tenants):
            at = left + width * (index + 0.5) / len(tenants)
            face = "white" if tenant.is_depth_limited else drawn.colour
            axes.plot(at, tenant.value, drawn.marker, color=drawn.colour, mfc=face, ms=4)
    for odd in range(1, len(xs), 2):
        axes.axvspan(odd - 0.5, odd + 0.5, color="#F4F4F4", lw=0, zorder=0)
    axes.set_xticks(range(len(xs)), [literal(x) for x in xs])
    axes.set_xlim(-0.5, len(xs) - 0.5)
    axes.margins(y=0.12)
    style.tidy(axes, "y")


def _add_tenants_legend(figure: Figure, grid: _Grid, width: float) -> None:
    handles = {}
    for series, drawn in style.series_styles(grid.stacks).items():
        dot: dict[str, Any] = {"color": drawn.colour, "marker": drawn.marker, "linestyle": ""}
        handles[f"tenant on {literal(series)}"] = Line2D([], [], **dot)
    hollow = Line2D([], [], color="black", marker="o", mfc="white", linestyle="")
    handles["depth-limited tenant"] = hollow
    handles["fair share"] = Line2D([], [], color="black", linestyle=":", lw=1)
    style.legend_above(figure, handles, width)


def _draw_curves(axes: Axes, panel: Panel, across: Panel, styles: dict[str, SeriesStyle]) -> None:
    """Each mark is named by its x, unless that does not apply to its series."""
    for series, row in panel.items():
        cells = {x: (at, cell) for x, cell in row.items() if cell and (at := across[series][x])}
        if not cells:
            continue
        (ats, ups), drawn = map(list, zip(*cells.values(), strict=True)), styles[series]
        places = [at.median for at in ats], [up.median for up in ups]
        axes.errorbar(*places, _errors(ups), _errors(ats), label=literal(series), **drawn.marks)
        _mark_saturated(axes, places[0], ups)
        placing: dict[str, Any] = {"xytext": (-3, 4), "textcoords": "offset points", "ha": "right"}
        is_one_point = all(up is ups[0] for up in ups)
        for x, (at, up) in () if is_one_point else cells.items():
            axes.annotate(
                literal(x), (at.median, up.median), fontsize=7, color=drawn.colour, **placing
            )


def _draw_panel(axes: Axes, panel: Panel, grid: _Grid, across: Panel | None) -> None:
    values, styles = grid.values, style.series_styles(grid.stacks)
    if values and 0 < _LOG_FROM * min(values) <= max(values):
        style.log_y(axes, max(values) > 1000 * min(values))
    numbers = {x: number for x, number in grid.xs.items() if number is not None}
    if across is not None:
        _draw_curves(axes, panel, across, styles)
    elif len(numbers) == len(grid.xs) > 1:
        _draw_lines(axes, panel, numbers, styles)
    else:
        # Workloads differ in their groups.
        xs = [
            x for x in grid.xs if not grid.is_of_groups or any(x in row for row in panel.values())
        ]
        _draw_groups(axes, panel, xs, styles)
    style.tidy(axes, "y")


def _add_legend(figure: Figure, grid: _Grid, width: float) -> None:
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if names := [name for name in map(literal, [*grid.stacks, _SATURATED]) if name in handles]:
        style.legend_above(figure, {name: handles[name] for name in names}, width)


def _shown(chart: Chart, summaries: list[PointSummary]) -> list[PointSummary]:
    found = without_baselines(summaries)
    if chart.is_by_group:
        # A metric of one class says nothing of a group of the other.
        other = "throughput" if chart.y.startswith(("ls_", "target_met")) else "latency"
        other = "" if chart.y == "bandwidth" or chart.y.endswith("_time") else other
        found = [
            one
            for one in by_group(found)
            if one.point.tenants[one.members[0]].tenant_class != other
        ]
    return [one for one in found if any(_is_shown(chart, one.point, at) for at in one.point.places)]


def _caption(chart: Chart, metric: Metric, key: str, summaries: list[PointSummary]) -> str:
    if _is_by_tenant(chart):
        return _TENANTS_CAPTION
    if chart.against:
        return f"{metric.caption} Each mark has its {key}."
    if all(metric.of(one) or one.point.stack == "stock" for one in summaries):
        return metric.caption
    return f"{metric.caption} n/a marks a point that is invalid, or has too few samples."


def draw_chart(name: str, chart: Chart, summaries: list[PointSummary]) -> Plot | None:
    """None if it would have too many panels or series."""
    summaries = _shown(chart, summaries)
    grid, metric = _gather(chart, chart.y, summaries), metric_for(chart.y, summaries)
    across = _gather(chart, chart.against, summaries).panels if chart.against else {}
    rows, columns = grid.names(0), grid.names(1)
    if not 0 < len(rows) * len(columns) <= _MAX_PANELS or len(grid.stacks) > _MAX_SERIES:
        return None
    width = max(9.0 if grid.tenants else 6.0, 0.6 + 3.1 * len(columns))
    legend_rows = math.ceil(len(grid.stacks) / style.legend_columns(list(grid.stacks), width))
    figure = Figure(
        figsize=(width, 0.6 + 0.25 * legend_rows + 2.4 * len(rows)), layout="constrained"
    )
    panels = figure.subplots(len(rows), len(columns), sharey=True, squeeze=False)
    key = short_key(chart.x, list(summaries[0].point.labels))
    for (row, column), panel in grid.panels.items():
        axes = panels[rows.index(row), columns.index(column)]
        if grid.tenants:
            _draw_tenants(axes, grid.tenants[row, column], grid)
        else:
            _draw_panel(axes, panel, grid, across.get((row, column)))
        if metric.ideal:
            axes.axhline(metric.ideal, color="black", linestyle=":", lw=1)
        axes.set_title(literal(", ".join(filter(None, (column, row)))), fontsize=10)
    x_label = _X_LABELS.get(key, key.replace("_", " ").capitalize())
    x_label = metric_for(chart.against, summaries).label if chart.against else literal(x_label)
    for axes in panels[-1]:
        axes.set_xlabel(x_label)
    for axes in panels[:, 0]:
        axes.set_ylabel(metric.label)
    if panels[0, 0].get_yscale() == "linear":
        panels[0, 0].set_ylim(bottom=0)
    (_add_tenants_legend if grid.tenants else _add_legend)(figure, grid, width)
    caption = _caption(chart, metric, key, summaries)
    return Plot(chart.title or f"{metric.name} by {key}", caption, figure, name)
