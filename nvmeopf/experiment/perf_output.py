"""Reads what SPDK's perf prints: spdk-perf and opf-perf, v20.07's own, and `spdk_nvme_perf`."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from nvmeopf.errors import RunError
from nvmeopf.histogram import Histogram
from nvmeopf.units import MIB

_DECIMAL = r"\d+\.\d+"
_FIGURES = rf"(?P<iops>{_DECIMAL}) +(?P<mib>{_DECIMAL}) +(?P<mean>{_DECIMAL})(?: +{_DECIMAL}){{2}}"
_WHERE = r"(?P<device>\S.*?) +from core +(?P<core>\d+):"

_WORKER = re.compile(r"^Associating (?P<device>.+) with lcore (?P<core>\d+)$", re.M)
_ROW = re.compile(rf"^{_WHERE} +{_FIGURES}$", re.M)
_TOTAL = re.compile(rf"^Total *: +{_FIGURES}\n\n", re.M)
_SUMMARY = re.compile(
    rf"^Summary latency data for {_WHERE}\n=+\n(?: *{_DECIMAL}% : +{_DECIMAL}us\n)*\n", re.M
)
_BUCKET = re.compile(rf" *({_DECIMAL}) - +({_DECIMAL}): +{_DECIMAL}% +\( *(\d+)\)\n")
_HISTOGRAM = re.compile(
    rf"^Latency histogram for {_WHERE}\n=+\n +Range in us.*\n(?P<buckets>(?:{_BUCKET.pattern})*)\n",
    re.M,
)
_SUBNQN = re.compile(r"subnqn:(\S+)\)")

# Only our binaries print these. The first comes before any result, so no cut can hide whose it is.
_OURS = re.compile(r"^Measuring for \S+ s after a warm-up of ", re.M)
_COUNTS = re.compile(
    rf"^Counts for {_WHERE} ios=(?P<ios>\d+) bytes=(?P<bytes>\d+) seconds=(?P<seconds>{_DECIMAL})"
    r"(?: opf=(?P<opf>yes|no) window=(?P<window>\d+) completions=(?P<completions>\d+))?"
    r"(?: channel=(?P<channel>shm))?"
    r" errors=(?P<errors>\d+)(?: first_error=(?P<first_error>.+))?$",
    re.M,
)
_END = "\nEnd of results\n"

_SKIPPED = "Some requested NVMe devices were skipped"
# The most telling first. SPDK also logs harmless things as *ERROR*.
_FAILURES = (
    r"^error: ",
    r"completed with error \(",
    r"starting I/O failed",
    r"^DI[FX] error detected",
    r"CQ (transport )?error|process completion error|in failed state",
    r"^ERROR: |spdk_nvme_probe\(\) failed|zmalloc.* failed",
    r"^(Unable to (initialize|spawn)|No valid |No active namespaces|missing -|Invalid transport)",
    r": errors occurr?ed$",
)


@dataclass(frozen=True)
class PerfRow:
    """One namespace on one core. What the output does not say is None."""

    device: str
    subnqn: str | None
    core: int
    iops: float
    bytes_per_s: float
    mean_us: float | None
    latency: Histogram | None = None
    ios: int | None = None
    errors: int = 0
    first_error: str | None = None
    opf: bool | None = None
    window: int | None = None
    completions: int | None = None
    channel: str = "tcp"


def _cut_short(what: str) -> RunError:
    return RunError(f"perf's output is cut short or damaged: {what}")


def _refuse_failure(text: str) -> None:
    for pattern in _FAILURES:
        if found := re.search(pattern, text, re.M):
            line = text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
            raise RunError(f"perf failed: {line.removeprefix('error: ')}")


def _place(found: re.Match[str]) -> tuple[str, int]:
    return found["device"], int(found["core"])


def _row(found: re.Match[str], iops: float, bytes_per_s: float, mean_us: float | None) -> PerfRow:
    device, core = _place(found)
    subnqn = _SUBNQN.search(device)
    return PerfRow(device, subnqn[1] if subnqn else None, core, iops, bytes_per_s, mean_us)


def _counted_rows(text: str) -> list[PerfRow]:
    """Our binaries' rows. The table leaves out a namespace with no I/O, and rounds the rates."""
    if _END not in text:
        raise _cut_short("it has no 'End of results'")
    table, rows = _ROW.finditer(text), []
    for found in _COUNTS.finditer(text):
        ios, seconds = int(found["ios"]), float(found["seconds"])
        row = _row(found, 0.0, 0.0, None)
        if ios:
            printed = next(table, None)
            if printed is None or _place(printed) != _place(found) or not seconds:
                raise _cut_short(f"the table has no row for {row.device}")
            row = _row(found, ios / seconds, int(found["bytes"]) / seconds, float(printed["mean"]))
        row = replace(row, ios=ios, errors=int(found["errors"]), first_error=found["first_error"])
        row = replace(row, channel=found["channel"] or "tcp")
        if found["opf"]:
            window, completions = int(found["window"]), int(found["completions"])
            row = replace(row, opf=found["opf"] == "yes", window=window, completions=completions)
        rows.append(row)
    return rows


def _table_rows(text: str) -> list[PerfRow]:
    total = _TOTAL.search(text)
    if not total:
        raise _cut_short("it has no whole 'Total' row, as also when no I/O completes")
    rows = [
        _row(found, float(found["iops"]), float(found["mib"]) * MIB, float(found["mean"]))
        for found in _ROW.finditer(text)
    ]
    if abs(sum(row.iops for row in rows) - float(total["iops"])) > 0.01 * (len(rows) + 1):
        raise _cut_short("its rows do not add up to its 'Total'")
    for row in rows:
        if not row.iops or not row.bytes_per_s:
            raise RunError(f"perf rounded the rate of {row.device} to 0")
    return rows


def _require_every_worker(text: str, rows: list[PerfRow]) -> None:
    missing = Counter(map(_place, _WORKER.finditer(text)))
    missing -= Counter((row.device, row.core) for row in rows)
    for device, core in missing:
        raise RunError(f"perf has no result for {device} on core {core}")
    if not rows:
        raise _cut_short("it has no rows")


def _require_whole_sections(text: str, rows: list[PerfRow]) -> None:
    """-L and -LL each print a section for every row, or none."""
    for title, section in (("Summary latency data", _SUMMARY), ("Latency histogram", _HISTOGRAM)):
        if title in text and len(section.findall(text)) != len(rows):
            raise _cut_short(f"a '{title}' is missing or incomplete")


def _with_histogram(row: PerfRow, found: re.Match[str]) -> PerfRow:
    # SPDK's own perf cuts the label to 43 characters, so only the order tells sections apart.
    label, core = _place(found)
    if core != row.core or not row.device.startswith(label):
        raise _cut_short(f"the histogram of {row.device} is not in its place")
    buckets = [
        (round(float(low) * 1000), round(float(high) * 1000), int(count))
        for low, high, count in _BUCKET.findall(found["buckets"])
    ]
    samples = sum(count for _, _, count in buckets)
    if row.ios not in (None, samples) or (row.iops and not samples):
        raise _cut_short(f"the histogram of {row.device} has the wrong number of I/Os")
    sum_ns = round((row.mean_us or 0) * 1000 * samples)
    return replace(row, ios=samples, latency=Histogram(sum_ns=sum_ns, buckets=buckets))


def parse_perf(text: str, *, histograms: bool = False) -> list[PerfRow]:
    """One row for each namespace and core, in the order printed.

    `text` is perf's standard output and standard error together: SPDK's own perf tells of failed
    I/O only on the second. Raises RunError if it is cut short, or shows a failure that no row
    counts. SPDK's own perf marks no end, so a cut just before its -L or -LL sections looks like a
    run without them. After a run with -LL, pass `histograms` to refuse that too.
    """
    text = re.sub(r"\r\n?", "\n", text)
    ours = _OURS.search(text) is not None
    if _SKIPPED in text:
        raise RunError("perf skipped a namespace: it is inactive, or the I/O size does not suit it")
    if not ours or _END not in text:
        _refuse_failure(text)
    if not text.endswith("\n"):
        raise _cut_short("its last line is incomplete" if text else "it is empty")
    rows = _counted_rows(text) if ours else _table_rows(text)
    if ours and not any(row.errors for row in rows):
        _refuse_failure(text)
    _require_every_worker(text, rows)
    _require_whole_sections(text, rows)
    if sections := list(_HISTOGRAM.finditer(text)):
        return [_with_histogram(row, found) for row, found in zip(rows, sections, strict=True)]
    # With no I/O at all, perf prints none.
    if histograms and any(row.iops for row in rows):
        raise _cut_short("it has no histograms")
    return rows
