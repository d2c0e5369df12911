"""results.csv: one row for each point, repeat and tenant."""

import json
from typing import Any

import pandas as pd

from nvmeopf.results.records import Measurement, PointRecord, Run, TenantRecord, TenantResult

_PERCENTILES = {"p50_us": 50, "p99_us": 99, "p999_us": 99.9, "p9999_us": 99.99}
_COLUMNS = [
    *("point", "repeat", "stack", "node", "group", "tenant", "class", "pattern", "io_size"),
    *("depth", "window", "iops", "bytes_per_s", "mean_us", *_PERCENTILES, "samples"),
    *("completions", "errors", "valid", "invalid_reason"),
]


def label_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _cell(value: Any) -> str | None:
    """A swept value, as text that no spreadsheet takes for a formula."""
    if value is None:
        return None
    text = label_text(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _figures(result: TenantResult) -> dict[str, float | None]:
    latency = result.latency
    times = {name: latency.percentile_us(at, beyond=1) for name, at in _PERCENTILES.items()}
    times["mean_us"] = latency.mean_us
    return {
        "iops": result.iops,
        "bytes_per_s": round(result.bytes_per_s),
        "samples": latency.samples,
        "completions": result.completions,
        **{name: None if time is None else round(time, 3) for name, time in times.items()},
    }


def _row(
    point: PointRecord, measurement: Measurement, tenant: TenantRecord, result: TenantResult
) -> dict[str, Any]:
    reason = measurement.invalid_reason
    return {
        **{key: _cell(value) for key, value in point.labels.items()},
        "point": measurement.point,
        "repeat": measurement.repeat,
        "stack": point.stack,
        "node": "local",
        "group": tenant.group,
        "tenant": tenant.name,
        "class": tenant.tenant_class,
        "pattern": tenant.pattern,
        "io_size": tenant.io_size,
        "depth": tenant.depth,
        "window": None if tenant.window is None else result.window,
        **({} if reason else _figures(result)),
        "errors": result.errors,
        "valid": "false" if reason else "true",
        "invalid_reason": reason,
    }


def to_csv(run: Run) -> str:
    rows = []
    for measurement in run.measurements:
        point = run.record.points[measurement.point]
        for tenant, result in zip(point.tenants, measurement.tenants, strict=True):
            rows.append(_row(point, measurement, tenant, result))
    columns = list(dict.fromkeys([*_COLUMNS, *run.record.swept_keys]))
    return pd.DataFrame(rows, columns=columns, dtype=object).to_csv(index=False)
