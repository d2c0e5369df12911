"""timeline.csv: one row for each point, repeat, tenant and interval in which that was active."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from nvmeopf.histogram import Histogram
from nvmeopf.results.records import Measurement, PointRecord, Run
from nvmeopf.results.table import label_cell, latency_cells, plain_label

# In every row, since the file travels without run.json.
VERSION = 1

_LATENCIES = list(latency_cells(Histogram()))
_COLUMNS = [
    *("point", "repeat", "stack", "node", "group", "tenant", "class", "interval", "time_s"),
    *("seconds", "iops", "bytes_per_s", *_LATENCIES, "samples"),
]
_LAST_COLUMNS = ["alone", "modelled_ssd", "version"]


def _rows(point: PointRecord, measurement: Measurement) -> Iterator[dict[str, Any]]:
    for tenant, result in zip(point.tenants, measurement.tenants, strict=True):
        for each in result.timeline:
            yield {
                "point": measurement.point,
                "repeat": measurement.repeat,
                "stack": point.stack,
                "node": tenant.node,
                "group": tenant.group,
                "tenant": tenant.name,
                "class": tenant.tenant_class,
                "interval": each.index,
                "time_s": round(each.index * point.setup["interval"], 9),
                "seconds": each.seconds,
                "iops": round(each.iops, 3),
                "bytes_per_s": round(each.iops * tenant.io_size),
                **latency_cells(each.latency),
                "samples": each.latency.samples,
                "alone": point.alone,
                "modelled_ssd": point.modelled_ssd,
                "version": VERSION,
            }


def _column(key: str) -> str:
    """Some keys of an experiment have the name of another column."""
    return f"swept.{key}" if key in ("interval", "seconds", "samples") else key


def _table(run: Run, label: Callable[[Any], Any]) -> pd.DataFrame:
    rows = []
    for measurement in (each for each in run.measurements if not each.invalid_reason):
        point = run.record.points[measurement.point]
        labels = {_column(key): label(value) for key, value in point.labels.items()}
        rows += [labels | row for row in _rows(point, measurement)]
    columns = list(dict.fromkeys([*_COLUMNS, *map(_column, run.record.swept_keys), *_LAST_COLUMNS]))
    return pd.DataFrame(rows, columns=columns, dtype=object)


def has_timeline(run: Run) -> bool:
    return any(point.setup.get("interval") for point in run.record.points)


def timeline_frame(run: Run) -> pd.DataFrame:
    return _table(run, plain_label).infer_objects().astype(dict.fromkeys(_LATENCIES, float))


def timeline_csv(run: Run) -> str:
    return _table(run, label_cell).to_csv(index=False)
