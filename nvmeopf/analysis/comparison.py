"""The comparison in words and as a table, for the terminal, the report and --json."""

from dataclasses import asdict
from typing import Any

from nvmeopf.analysis.summary import ClassSummary, PointSummary, Spread
from nvmeopf.results.records import Run

UNKNOWN = "-"
TEXT_COLUMNS = 2


def _number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _kiops(side: ClassSummary | None) -> str:
    if not side or not side.iops:
        return UNKNOWN
    median, low, high = (_number(value / 1000) for value in asdict(side.iops).values())
    return median if len(side.iops_by_repeat) == 1 else f"{median} ({low}-{high})"


def _times(ratio: Spread | float | None) -> str:
    if ratio is None:
        return UNKNOWN
    return f"{ratio.median if isinstance(ratio, Spread) else ratio:.2f}x"


def _cells(summary: PointSummary) -> dict[str, str]:
    ls, tc = summary.ls, summary.tc
    return {
        "Workload": summary.workload,
        "Stack": summary.series + (" (invalid)" if summary.invalid_reason else ""),
        "TC KIOPS": _kiops(tc),
        "TC vs stock": _times(summary.throughput_ratio),
        "LS p50 µs": _number(ls.percentile(50) if ls else None),
        "LS p99 µs": _number(ls.percentile(99) if ls else None),
        "p99 vs stock": _times(summary.p99_ratio),
        "Compl. per TC I/O": _number(tc.completions_per_io if tc else None),
    }


def table(summaries: list[PointSummary]) -> tuple[list[str], list[list[str]]]:
    """Headings and rows. Columns with nothing to show are left out."""
    rows = [_cells(summary) for summary in summaries]
    headings = [
        heading
        for index, heading in enumerate(rows[0])
        if index < TEXT_COLUMNS or any(row[heading] != UNKNOWN for row in rows)
    ]
    return headings, [[row[heading] for heading in headings] for row in rows]


def findings(summaries: list[PointSummary]) -> list[str]:
    """One sentence for each point that has a baseline, whether it won or lost."""
    sentences = []
    for summary in summaries:
        parts = []
        if ratio := summary.throughput_ratio:
            spread = f" ({ratio.low:.2f} to {ratio.high:.2f})" if ratio.low < ratio.high else ""
            parts.append(f"{ratio.median:.2f} times stock's TC throughput{spread}")
        if summary.p99_ratio:
            parts.append(f"{summary.p99_ratio:.2f} times stock's LS p99")
        if parts:
            workload = "" if summary.workload == "all" else f"{summary.workload}; "
            sentences.append(f"{workload}{summary.series}: {' and '.join(parts)}.")
    return sentences


def warnings(run: Run, summaries: list[PointSummary]) -> list[str]:
    found = [
        f"Point {one.index} ({one.workload}; {one.series}) is invalid: {one.invalid_reason}"
        for one in summaries
        if one.invalid_reason
    ]
    if run.missing:
        found.append(f"The run is incomplete: {run.missing} measurements are missing.")
    if run.record.target_core == run.record.load_core:
        found.append(
            "The cores are oversubscribed: the target and the load generator shared one, "
            "so these figures measure the operating system's scheduler."
        )
    return found


def _class_json(side: ClassSummary | None) -> dict[str, Any] | None:
    if not side or not side.iops or not side.bytes_per_s:
        return None
    return {
        "iops": asdict(side.iops),
        "bytes_per_s": asdict(side.bytes_per_s),
        "p50_us": side.percentile(50),
        "p99_us": side.percentile(99),
        "p999_us": side.percentile(99.9),
        "samples": side.latency.samples,
        "completions_per_io": side.completions_per_io,
    }


def as_json(summary: PointSummary) -> dict[str, Any]:
    ratio = summary.throughput_ratio
    return {
        "point": summary.index,
        "stack": summary.point.stack,
        "labels": summary.point.labels,
        "invalid_reason": summary.invalid_reason,
        "latency": _class_json(summary.ls),
        "throughput": _class_json(summary.tc),
        "baseline": summary.baseline.index if summary.baseline else None,
        "throughput_ratio": asdict(ratio) if ratio else None,
        "p99_ratio": summary.p99_ratio,
    }
