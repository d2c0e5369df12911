"""A run as tables, with the columns that are derived: f-Util, and the share of a p99 target met.

results.csv has a row for each point, repeat and tenant, and timeline.csv has one for each interval
of those.
"""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from nvmeopf.histogram import Histogram
from nvmeopf.results.fairness import FairShares, TenantShare
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.offered import offered, rate_of
from nvmeopf.results.records import Measurement, PointRecord, Run, TenantRecord, TenantResult
from nvmeopf.system.files import write_whole


def share_met(result: TenantResult, target_us: int) -> float | None:
    """Of its intervals, each by its length. One in which no I/O ended is missed."""
    p99s = ((each, each.latency.percentile_us(99, beyond=0)) for each in result.timeline)
    met = sum(each.seconds for each, p99 in p99s if p99 is not None and p99 <= target_us)
    return met / sum(each.seconds for each in result.timeline) if result.timeline else None


_PERCENTILES = {"p50_us": 50, "p99_us": 99, "p999_us": 99.9, "p9999_us": 99.99}
_SPLIT = ("device_us", "transit_us", "other_us")
_COLUMNS = [
    *("point", "repeat", "stack", "node", "group", "tenant", "class", "pattern", "io_size"),
    *("depth", "window", "iops", "bytes_per_s", "mean_us", *_PERCENTILES, "samples"),
    *("completions", "errors", "valid", "invalid_reason"),
    *("window_policy", "target_cpu_us_per_io", "host_cpu_us_per_io"),
]
# These come after the swept keys, so that new columns do not move the older ones.
_LAST_COLUMNS = ["pair", "target", "start_skew_us", "alone", "rate"]
_LAST_COLUMNS += ["weight", "connections", "active_share", "limit_bytes_per_s", "p99_target_us"]
_LAST_COLUMNS += ["target_met", "f_util", "modelled_ssd", "channel_used", *_SPLIT]
_LAST_COLUMNS += ["is_neighbour", "second_device", "longest_us", "flushes", "cleared_bytes_per_s"]
_LAST_COLUMNS += ["delete_seconds", "max_bytes_per_s", "knee_us", "f_util_max_min", "depth_limited"]
_LAST_COLUMNS += ["offered_iops", "saturated", "run_seconds", "context_switches"]
_FLAGS = ("saturated", "valid", "is_neighbour", "second_device", "depth_limited")
_FLOATS = [
    "iops",
    "offered_iops",
    "bytes_per_s",
    "active_share",
    "run_seconds",
    "target_met",
    *("f_util", "f_util_max_min", "cleared_bytes_per_s", "delete_seconds", "max_bytes_per_s"),
    *(name for name in _COLUMNS + _LAST_COLUMNS if name.endswith(("_us", "_us_per_io"))),
]
_COUNTS = ["window", "samples", "completions", "errors", "rate", "limit_bytes_per_s", "flushes"]
_COUNTS += ["context_switches"]


def label_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def label_cell(value: Any) -> str | None:
    """A swept value, as text that no spreadsheet takes for a formula."""
    if value is None:
        return None
    text = label_text(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)


def latency_cells(latency: Histogram) -> dict[str, float | None]:
    times = {name: latency.percentile_us(at, beyond=1) for name, at in _PERCENTILES.items()}
    return {name: _rounded(time) for name, time in {"mean_us": latency.mean_us, **times}.items()}


def _figures(measurement: Measurement, result: TenantResult) -> dict[str, float | None]:
    latency = result.latency
    return {
        "iops": result.iops,
        "bytes_per_s": round(result.bytes_per_s),
        "samples": latency.samples,
        "completions": result.completions,
        "active_share": result.active_share,
        **latency_cells(latency),
        "longest_us": result.longest_us or None,
        "flushes": result.flushes,
        "context_switches": result.context_switches,
        "cleared_bytes_per_s": _rounded(result.cleared_bytes_per_s),
        "delete_seconds": _rounded(result.delete_seconds),
        "run_seconds": _rounded(result.run_seconds),
        **{part: _rounded(getattr(result, part)) for part in _SPLIT},
        "target_cpu_us_per_io": _rounded(measurement.cpu_us_per_io("target")),
        "host_cpu_us_per_io": _rounded(measurement.cpu_us_per_io("hosts")),
    }


def _share_cells(share: TenantShare) -> dict[str, float | None]:
    return {
        "max_bytes_per_s": round(share.standalone_maximum),
        "depth_limited": share.depth_limited,
        **{key: _rounded(getattr(share, key)) for key in ("f_util", "f_util_max_min", "knee_us")},
    }


def _identity(point: PointRecord, measurement: Measurement, tenant: TenantRecord) -> dict[str, Any]:
    """The cells that both files have."""
    return {
        "point": measurement.point,
        "repeat": measurement.repeat,
        "stack": point.stack,
        "node": tenant.node,
        "group": tenant.group,
        "tenant": tenant.name,
        "class": tenant.tenant_class,
        "alone": point.alone,
        "modelled_ssd": point.modelled_ssd,
    }


def _row(
    point: PointRecord, measurement: Measurement, tenant: TenantRecord, result: TenantResult | None
) -> dict[str, Any]:
    reason = measurement.invalid_reason
    has_window = tenant.window is not None and tenant.window_policy != "scan"
    skew = measurement.start_skew
    load = offered(point, measurement, tenant, result) if result and not reason else None
    targets = point.p99_targets.get(tenant.group, [])
    target = targets[0] if len(targets) == 1 else None
    met = share_met(result, target) if result and target and not reason else None
    return {
        **_identity(point, measurement, tenant),
        "pattern": tenant.pattern,
        "io_size": tenant.io_size,
        "depth": tenant.depth,
        "window": result.window if result and has_window else None,
        "window_policy": tenant.window_policy,
        **(_figures(measurement, result) if result and not reason else {}),
        **({} if point.has_fabric else {"completions": None}),
        **({"iops": None, "samples": None} if point.stack == "mounted" else {}),
        "errors": result.errors if result else None,
        "valid": not reason,
        "invalid_reason": reason,
        "pair": tenant.pair,
        "target": point.targets[tenant.pair].name if point.targets else None,
        "start_skew_us": None if skew is None else round(skew * 1e6),
        "rate": rate_of(point, measurement, tenant),
        "offered_iops": load and load.iops,
        "saturated": load and load.is_saturated,
        "is_neighbour": tenant.neighbour,
        "second_device": tenant.second_device,
        "weight": tenant.weight,
        "connections": tenant.connections,
        "limit_bytes_per_s": measurement.limits.get(tenant.group),
        "p99_target_us": target,
        "target_met": _rounded(met),
        "channel_used": result.channel if result and point.has_fabric else None,
    }


def _frame(rows: list[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    """A swept key that is a column already, as `stack` is, stands once."""
    return pd.DataFrame(rows, columns=list(dict.fromkeys(columns)), dtype=object)


def _table(run: Run, label: Callable[[Any], Any]) -> pd.DataFrame:
    rows, shares = [], FairShares(run)
    for measurement in run.measurements:
        point = run.record.points[measurement.point]
        labels = {key: label(value) for key, value in point.labels.items()}
        each = point.tenants, measurement.tenants, shares.of(point, measurement)
        for tenant, result, share in itertools.zip_longest(*each):
            row = _row(point, measurement, tenant, result)
            rows.append(labels | row | (_share_cells(share) if share else {}))
    return _frame(rows, [*_COLUMNS, *run.record.swept_keys, *_LAST_COLUMNS])


def plain_label(value: Any) -> Any:
    """A swept value in a form that pandas can group by."""
    return label_text(value) if isinstance(value, dict | list) else value


def to_frame(run: Run) -> pd.DataFrame:
    """The CSV's rows, with numbers as numbers and `valid` as a truth value."""
    frame = _table(run, plain_label).infer_objects()
    return frame.astype(dict.fromkeys(_FLOATS, float) | dict.fromkeys(_COUNTS, "Int64"))


def to_csv(run: Run) -> str:
    frame = _table(run, label_cell)
    for flag in _FLAGS:
        frame[flag] = frame[flag].map({True: "true", False: "false"})
    return frame.to_csv(index=False)


# In every row, since the file travels without run.json.
_TIMELINE_VERSION = 1

_LATENCIES = list(latency_cells(Histogram()))
_TIMELINE_COLUMNS = [
    *("point", "repeat", "stack", "node", "group", "tenant", "class", "interval", "time_s"),
    *("seconds", "iops", "bytes_per_s", *_LATENCIES, "samples"),
]
_LAST_TIMELINE_COLUMNS = ["alone", "modelled_ssd", "version"]


def _timeline_rows(point: PointRecord, measurement: Measurement) -> Iterator[dict[str, Any]]:
    for tenant, result in zip(point.tenants, measurement.tenants, strict=True):
        for each in result.timeline:
            yield {
                **_identity(point, measurement, tenant),
                "interval": each.index,
                "time_s": round(each.index * point.setup["interval"], 9),
                "seconds": each.seconds,
                "iops": round(each.iops, 3),
                "bytes_per_s": round(each.iops * result.bytes_per_io),
                **latency_cells(each.latency),
                "samples": each.latency.samples,
                "version": _TIMELINE_VERSION,
            }


def _timeline_column(key: str) -> str:
    """Some keys of an experiment have the name of another column."""
    return f"swept.{key}" if key in ("interval", "seconds", "samples") else key


def _timeline(run: Run, label: Callable[[Any], Any]) -> pd.DataFrame:
    rows = []
    for measurement in (each for each in run.measurements if not each.invalid_reason):
        point = run.record.points[measurement.point]
        labels = {_timeline_column(key): label(value) for key, value in point.labels.items()}
        rows += [labels | row for row in _timeline_rows(point, measurement)]
    swept = map(_timeline_column, run.record.swept_keys)
    return _frame(rows, [*_TIMELINE_COLUMNS, *swept, *_LAST_TIMELINE_COLUMNS])


def has_timeline(run: Run) -> bool:
    return any(point.setup.get("interval") for point in run.record.points)


def timeline_frame(run: Run) -> pd.DataFrame:
    return _timeline(run, plain_label).infer_objects().astype(dict.fromkeys(_LATENCIES, float))


def write_tables(folder: ResultFolder, run: Run) -> None:
    write_whole(folder.csv, to_csv(run))
    if has_timeline(run):
        write_whole(folder.timeline, _timeline(run, label_cell).to_csv(index=False))
