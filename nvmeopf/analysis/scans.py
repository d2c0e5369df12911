"""What `window: scan` measured: each window's throughput, as a share of the best one's."""

import statistics
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from nvmeopf.analysis.style import literal
from nvmeopf.analysis.summary import PointSummary

_MAX_ROWS = 200


def shares(summary: PointSummary) -> dict[int, float]:
    """Each repeat is first set against its own mean, since the machine's speed wanders."""
    scans = [found.scan for found in summary.measurements if found.scan]
    means = {
        window: statistics.fmean(scan[window] / statistics.fmean(scan.values()) for scan in scans)
        for window in (scans[0] if scans else ())
    }
    return {window: mean / max(means.values()) for window, mean in means.items()}


def scan_map(summaries: list[PointSummary]) -> Figure | None:
    rows = [(one, curve) for one in summaries if (curve := shares(one))]
    if not 0 < len(rows) <= _MAX_ROWS:
        return None
    windows = sorted({window for _, curve in rows for window in curve})
    cells = np.array([[100 * curve.get(window, np.nan) for window in windows] for _, curve in rows])
    figure = Figure(figsize=(10, 1.2 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(cells, cmap="cividis", vmin=70, vmax=100, aspect="auto")
    for row, (one, curve) in enumerate(rows):
        chosen = next(
            tenant.window for tenant in one.point.tenants if tenant.window_policy == "scan"
        )
        for window, share in curve.items():
            colour = "black" if share > 0.86 else "white"
            box = {"fill": False, "color": colour, "pad": 1.5} if window == chosen else None
            place: dict[str, Any] = {"ha": "center", "va": "center", "color": colour, "bbox": box}
            axes.text(windows.index(window), row, f"{100 * share:.0f}", fontsize=8, **place)
    axes.set_yticks(range(len(rows)), [literal(one.workload) for one, _ in rows], fontsize=8)
    axes.set_xticks(range(len(windows)), map(str, windows))
    axes.set_xlabel("Window (requests)")
    axes.set_title("Throughput (% of the best window's)", fontsize=10)
    return figure
