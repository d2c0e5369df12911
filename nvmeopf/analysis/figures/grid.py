"""The values that a chart shows, by panel, series and x."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nvmeopf.analysis.metrics import metric_for
from nvmeopf.analysis.naming import canonical, describe_rest, describe_value
from nvmeopf.analysis.sharing import TenantFUtil, tenant_f_utils
from nvmeopf.analysis.summary import PointSummary, Spread, by_group, without_baselines
from nvmeopf.results.records import GROUP, Chart, MetricName, PointRecord
from nvmeopf.results.table import label_text
from nvmeopf.units import parse_size


@dataclass(frozen=True)
class Cell(Spread):
    """A point's value."""

    summary: PointSummary = field(repr=False)


# Each series's value at each x. None stands for a point that has none to show.
Panel = dict[str, dict[str, Cell | None]]


@dataclass
class Grid:
    """By row and column."""

    panels: dict[tuple[str, str], Panel] = field(default_factory=dict)
    # Each x, in order, with its number if it has one.
    xs: dict[str, float | None] = field(default_factory=dict)
    stacks: dict[str, str] = field(default_factory=dict)
    is_of_groups: bool = False
    # By the name that each series is shown by, its own.
    owners: dict[str, str] = field(default_factory=dict)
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


def is_by_tenant(chart: Chart) -> bool:
    """The tenants of a mix all differ, so their median would hide the one that fell short."""
    return chart.x == "mix" and chart.y in ("f_util", "f_util_max_min") and not chart.against


def _renamed(series: str, chart: Chart, owners: dict[str, str]) -> str:
    """`owners` has the series that each name went to. Two series must never merge under one."""
    name = chart.names.get(series, series)
    if owners.setdefault(name, series) != series:
        owners[name := f"{name} ({series})"] = series
    return name


def gather(chart: Chart, name: MetricName, summaries: list[PointSummary]) -> Grid:
    grid, metric = Grid(is_of_groups=chart.x == GROUP), metric_for(name, summaries)
    for summary in summaries:
        point, spread = summary.point, metric.of(summary)
        value = Cell(**vars(spread), summary=summary) if spread else None
        if not value and (chart.y == "tc_speedup" and point.is_plain_stock):
            continue
        for place in (place for place in point.places if _is_shown(chart, point, place)):
            row, column = (
                describe_value(point, key, place[key], list(place)) if key else ""
                for key in (chart.rows, chart.columns)
            )
            at = place[chart.x] if chart.x else None
            x = "default" if at is None else label_text(at)
            series = describe_rest(point, place, [*chart.keys.values(), *chart.only])
            series = _renamed(series, chart, grid.owners)
            grid.panels.setdefault((row, column), {}).setdefault(series, {})[x] = value
            grid.xs[x] = _as_number(chart.x or "", at)
            grid.stacks[series] = point.stack
            if is_by_tenant(chart):
                tenants = tenant_f_utils(summary, max_min=name == "f_util_max_min")
                grid.tenants.setdefault((row, column), {})[series, x] = tenants
    return grid


def shown(chart: Chart, summaries: list[PointSummary]) -> list[PointSummary]:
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
