"""What a reader must know before trusting a run's figures."""

from nvmeopf.analysis.summary import PointSummary
from nvmeopf.results.records import Measurement, PointRecord, Run, RunRecord
from nvmeopf.units import format_speed

# Headers take about a twentieth of a link, and a closed loop leaves small gaps.
_FULL_LINK = 0.85


def invalid_points(summaries: list[PointSummary]) -> list[str]:
    return [
        f"Point {one.index} ({one.workload}; {one.series}) is invalid: {one.invalid_reason}"
        for one in summaries
        if one.invalid_reason
    ]


def is_oversubscribed(record: RunRecord) -> bool:
    each = ([core for cores in point.tool_cores for core in cores] for point in record.points)
    shared = (len({record.target_core, *cores}) <= len(cores) for cores in each)
    return record.target_core == record.load_core or any(shared)


def _busier_direction(point: PointRecord, measurement: Measurement) -> float:
    """In bits of data a second."""
    pairs = list(zip(point.tenants, measurement.tenants, strict=True))
    read = sum(result.bytes_per_s * (tenant.read_percent or 0) / 100 for tenant, result in pairs)
    return 8 * max(read, sum(result.bytes_per_s for _, result in pairs) - read)


def unreached_links(summaries: list[PointSummary]) -> dict[int, float]:
    """Each speed that no measurement came near, with the most that one moved."""
    peaks: dict[int, float] = {}
    for one in summaries:
        if link := one.point.link:
            for measurement in one.measurements:
                peaks[link] = max(peaks.get(link, 0), _busier_direction(one.point, measurement))
    return {link: peak for link, peak in peaks.items() if peak < _FULL_LINK * link}


def warnings(run: Run, summaries: list[PointSummary]) -> list[str]:
    found = invalid_points(summaries)
    if run.missing:
        found.append(f"The run is incomplete: {run.missing} measurements are missing.")
    if is_oversubscribed(run.record):
        found.append(
            "The cores are oversubscribed: two polling processes shared one, "
            "so these figures measure the operating system's scheduler."
        )
    found += [
        f"The shaped link of {format_speed(link)} was not reached: no measurement moved more than "
        f"{format_speed(peak)} one way. The machine or the workload set the limit there."
        for link, peak in unreached_links(summaries).items()
    ]
    if run.record.scale == "smoke":
        found.append("This is the smoke scale: it shows that the experiment runs, and no more.")
    return found
