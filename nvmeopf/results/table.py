"""results.csv: one row for each point, repeat and tenant."""

import itertools
import json
from collections.abc import Callable
from typing import Any

import pandas as pd

from nvmeopf.results.records import Measurement, PointRecord, Run, TenantRecord, TenantResult

_PERCENTILES = {"p50_us": 50, "p99_us": 99, "p999_us": 99.9, "p9999_us": 99.99}
_COLUMNS = [
    *("point", "repeat", "stack", "node", "group", "tenant", "class", "pattern", "io_size"),
    *("depth", "window", "iops", "bytes_per_s", "mean_us", *_PERCENTILES, "samples"),
    *("completions", "errors", "valid", "invalid_reason"),
    *("window_policy", "target_cpu_us_per_io", "host_cpu_us_per_io"),
]
# After the swept keys, which so keep their places.
_LAST_COLUMNS = ["pair", "target", "start_skew_us", "alone", "rate"]
_FLOATS = ["iops", "bytes_per_s", *(name for name in _COLUMNS + _LAST_COLUMNS if "_us" in name)]
_COUNTS = ["window", "samples", "completions", "errors", "rate"]


def label_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _cell(value: Any) -> str | None:
    """A swept value, as text that no spreadsheet takes for a formula."""
    if value is None:
        return None
    text = label_text(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)


def _figures(measurement: Measurement, result: TenantResult) -> dict[str, float | None]:
    latency = result.latency
    times = {name: latency.percentile_us(at, beyond=1) for name, at in _PERCENTILES.items()}
    times["mean_us"] = latency.mean_us
    times["target_cpu_us_per_io"] = measurement.cpu_us_per_io("target")
    times["host_cpu_us_per_io"] = measurement.cpu_us_per_io("hosts")
    return {
        "iops": result.iops,
        "bytes_per_s": round(result.bytes_per_s),
        "samples": latency.samples,
        "completions": result.completions,
        **{name: _rounded(time) for name, time in times.items()},
    }


def _row(
    point: PointRecord, measurement: Measurement, tenant: TenantRecord, result: TenantResult | None
) -> dict[str, Any]:
    reason = measurement.invalid_reason
    has_window = tenant.window is not None and tenant.window_policy != "scan"
    skew, rate = measurement.start_skew, point.setup["tenants"][tenant.group].get("rate")
    return {
        "point": measurement.point,
        "repeat": measurement.repeat,
        "stack": point.stack,
        "node": tenant.node,
        "group": tenant.group,
        "tenant": tenant.name,
        "class": tenant.tenant_class,
        "pattern": tenant.pattern,
        "io_size": tenant.io_size,
        "depth": tenant.depth,
        "window": result.window if result and has_window else None,
        "window_policy": tenant.window_policy,
        **(_figures(measurement, result) if result and not reason else {}),
        **({} if point.has_fabric else {"completions": None}),
        "errors": result.errors if result else None,
        "valid": not reason,
        "invalid_reason": reason,
        "pair": tenant.pair,
        "target": point.targets[tenant.pair].name if point.targets else None,
        "start_skew_us": None if skew is None else round(skew * 1e6),
        "alone": point.alone,
        "rate": rate if isinstance(rate, int) else measurement.rates.get(tenant.group),
    }


def _table(run: Run, label: Callable[[Any], Any]) -> pd.DataFrame:
    rows = []
    for measurement in run.measurements:
        point = run.record.points[measurement.point]
        labels = {key: label(value) for key, value in point.labels.items()}
        for tenant, result in itertools.zip_longest(point.tenants, measurement.tenants):
            rows.append(labels | _row(point, measurement, tenant, result))
    columns = list(dict.fromkeys([*_COLUMNS, *run.record.swept_keys, *_LAST_COLUMNS]))
    return pd.DataFrame(rows, columns=columns, dtype=object)


def plain_label(value: Any) -> Any:
    """One that pandas can group by."""
    return label_text(value) if isinstance(value, dict | list) else value


def to_frame(run: Run) -> pd.DataFrame:
    """The CSV's rows, with numbers as numbers and `valid` as a truth value."""
    frame = _table(run, plain_label).infer_objects()
    return frame.astype(dict.fromkeys(_FLOATS, float) | dict.fromkeys(_COUNTS, "Int64"))


def to_csv(run: Run) -> str:
    frame = _table(run, _cell)
    frame["valid"] = ["true" if is_valid else "false" for is_valid in frame["valid"]]
    return frame.to_csv(index=False)
