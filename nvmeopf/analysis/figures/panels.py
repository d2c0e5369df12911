"""What one panel of a chart can hold: lines, bars, curves, distributions, or a dot a tenant."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from nvmeopf.analysis.figures import style
from nvmeopf.analysis.figures.grid import Cell, Grid, Panel
from nvmeopf.analysis.figures.style import SeriesStyle, literal
from nvmeopf.analysis.sharing import TenantFUtil
from nvmeopf.analysis.summary import Spread
from nvmeopf.results.records import Chart

SATURATED = "saturated"
_LOG_FROM = 30
_GAP = Spread(math.nan, math.nan, math.nan)


def _errors(cells: Sequence[Spread]) -> list[list[float]]:
    return [[c.median - c.low for c in cells], [c.high - c.median for c in cells]]


def _mark_missing(axes: Axes, x: float) -> None:
    transform = axes.get_xaxis_transform()
    axes.text(
        x, 0.02, "n/a", transform=transform, rotation=90, ha="center", fontsize=6, color="#555555"
    )


def _mark_saturated(axes: Axes, xs: Sequence[float], cells: Sequence[Cell | None]) -> None:
    pairs = zip(xs, cells, strict=True)
    if places := [(x, cell.median) for x, cell in pairs if cell and cell.summary.is_saturated]:
        axes.plot(*zip(*places, strict=True), label=SATURATED, **style.RING)


def _draw_lines(
    axes: Axes, panel: Panel, xs: dict[str, float], styles: dict[str, SeriesStyle]
) -> None:
    for series, row in panel.items():
        order, drawn, name = sorted(row, key=lambda x: xs[x]), styles[series], literal(series)
        at, cells = [xs[x] for x in order], [row[x] or _GAP for x in order]
        medians = [cell.median for cell in cells]
        for x in (x for x in order if not row[x]):
            _mark_missing(axes, xs[x])
        _mark_saturated(axes, at, [row[x] for x in order])
        if len(cells) > 1 and all(cell is cells[0] for cell in cells):
            # One measurement, to which x does not apply.
            axes.plot(at, medians, color=drawn.colour, linestyle="--", label=name)
            axes.fill_between(at, cells[0].low, cells[0].high, color=drawn.colour, alpha=0.18, lw=0)
        else:
            axes.errorbar(at, medians, _errors(cells), capsize=2, label=name, **drawn.line)
    axes.set_xticks(list(xs.values()), [literal(x) for x in xs])


def _draw_groups(axes: Axes, panel: Panel, xs: list[str], styles: dict[str, SeriesStyle]) -> None:
    """Bars; or marks on a logarithmic axis, where a bar's length would mean nothing."""
    taken = [x for row in panel.values() for x in row]
    # If each value has a series of its own, none needs room beside it.
    stand_alone = len(taken) == len(set(taken)) > 1
    width = 0.84 if stand_alone else 0.84 / len(styles)
    for index, (series, drawn) in enumerate(styles.items()):
        offset = 0 if stand_alone else (index + 0.5) * width - 0.42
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


def draw_tenants(axes: Axes, panel: dict[tuple[str, str], list[TenantFUtil]], grid: Grid) -> None:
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


def _draw_curves(
    axes: Axes, panel: Panel, across: Panel, styles: dict[str, SeriesStyle], *, names: bool
) -> None:
    """With `names`, each mark is named by its x, unless that does not apply to its series."""
    for series, row in panel.items():
        cells = {x: (at, cell) for x, cell in row.items() if cell and (at := across[series][x])}
        if not cells:
            continue
        (ats, ups), drawn = map(list, zip(*cells.values(), strict=True)), styles[series]
        places = [at.median for at in ats], [up.median for up in ups]
        axes.errorbar(*places, _errors(ups), _errors(ats), label=literal(series), **drawn.line)
        _mark_saturated(axes, places[0], ups)
        is_one_point = all(up is ups[0] for up in ups)
        for x, (at, up) in cells.items() if names and not is_one_point else ():
            # labels.separate() finds its place.
            label = axes.annotate(
                literal(x), (at.median, up.median), (0, 0), textcoords="offset points"
            )
            label.set(fontsize=7, color=drawn.colour, in_layout=False)


def _draw_cdfs(axes: Axes, panel: Panel, styles: dict[str, SeriesStyle], of_ls: bool) -> None:
    for series, row in panel.items():
        (cell,) = row.values()
        if not cell or not (side := cell.summary.ls if of_ls else cell.summary.tc):
            continue
        buckets, total = side.latency.buckets, side.latency.samples
        so_far = itertools.accumulate(count for _, _, count in buckets)
        edges = [buckets[0][0] / 1000, *(below / 1000 for _, below, _ in buckets)]
        shares = [0, *(100 * seen / total for seen in so_far)]
        axes.step(edges, shares, where="post", label=literal(series), **styles[series].stroke)
        if cell.summary.is_saturated:
            axes.plot(
                side.latency.percentile_us(50, beyond=0) or 0, 50, label=SATURATED, **style.RING
            )


def _is_wide(values: list[float], ratio: float) -> bool:
    return bool(values) and 0 < ratio * min(values) <= max(values)


def _set_scales(axes: Axes, chart: Chart, grid: Grid, numbers: dict[str, float]) -> None:
    """Unless the chart says, an axis is logarithmic if its values lie far apart."""
    wide_y = _is_wide(grid.values, _LOG_FROM) and not chart.is_cdf
    if chart.y_scale == "log" or (wide_y and not chart.y_scale):
        style.log_axis(axes, "y")
    if chart.is_cdf or chart.against:
        if (chart.x_scale or ("log" if chart.is_cdf else "linear")) == "log":
            style.log_axis(axes, "x")
        return
    wide_x = _is_wide(list(numbers.values()), 8) and not any(x.endswith("%") for x in numbers)
    can_be_log = _is_wide(list(numbers.values()), 1)
    if can_be_log and (chart.x_scale == "log" or (wide_x and not chart.x_scale)):
        axes.set_xscale("log", base=2)
        axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)


def draw_panel(axes: Axes, chart: Chart, panel: Panel, grid: Grid, across: Panel | None) -> None:
    """`across` has the values of the chart's `against`."""
    styles = style.series_styles(grid.stacks)
    numbers = {x: number for x, number in grid.xs.items() if number is not None}
    numbers = numbers if len(numbers) == len(grid.xs) > 1 else {}
    _set_scales(axes, chart, grid, numbers)
    if chart.is_cdf:
        _draw_cdfs(axes, panel, styles, of_ls=chart.y == "ls_cdf")
    elif across is not None:
        _draw_curves(axes, panel, across, styles, names=chart.names_marks)
    elif numbers:
        _draw_lines(axes, panel, numbers, styles)
    else:
        # Workloads differ in their groups.
        xs = [
            x for x in grid.xs if not grid.is_of_groups or any(x in row for row in panel.values())
        ]
        _draw_groups(axes, panel, xs, styles)
    style.tidy(axes, "y")
