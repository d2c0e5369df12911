"""What a reader must know before trusting a run's figures."""

from collections import Counter
from collections.abc import Iterable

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


def _saturation(summaries: list[PointSummary]) -> list[str]:
    """One warning, with the point that fell furthest behind."""
    behind = [
        (side.iops.median, side.offered_iops.median, name, one)
        for one in summaries
        if one.is_saturated
        for name, side in one.groups.items()
        if side.is_saturated and side.iops and side.offered_iops
    ]
    if not behind:
        return []
    done, offered, group, worst = min(behind, key=lambda each: each[0] / each[1])
    count = len({one.index for *_, one in behind})
    return [
        f"{'1 point is' if count == 1 else f'{count} points are'} saturated. At point "
        f"{worst.index} ({worst.name}), {group} offered {offered:,.0f} IOPS and completed "
        f"{done:,.0f}. The latency of a saturated open loop grows for as long as it runs."
    ]


def crowded_machines(record: RunRecord) -> list[str]:
    """The machines on which two of a point's processes share a core."""
    found = []
    for point in record.points:
        processes = (*point.targets, *point.tools)
        uses = Counter((record.machine_of(p.node), core) for p in processes for core in p.cores)
        found += [machine for (machine, _), count in uses.items() if count > 1]
    return sorted(set(found))


def is_oversubscribed(record: RunRecord) -> bool:
    if record.nodes:
        return bool(crowded_machines(record))
    # Before version 3 the format had no processes, and all points had the same target core.
    older = (point for point in record.points if not point.targets)
    each = ([core for cores in point.tool_cores for core in cores] for point in older)
    shared = (len({record.target_core, *cores}) <= len(cores) for cores in each)
    return record.target_core == record.load_core or any(shared) or bool(crowded_machines(record))


def shared_machines(record: RunRecord) -> list[list[str]]:
    """The nodes of each machine that is more than one."""
    nodes: dict[str, list[str]] = {}
    for name, node in record.nodes.items():
        nodes.setdefault(node.machine, []).append(name)
    return [names for names in nodes.values() if len(names) > 1]


def has_local_pairs(record: RunRecord) -> bool:
    return not record.nodes and any(len(point.targets) > 1 for point in record.points)


def modelled_ssds(record: RunRecord) -> list[str]:
    """The profiles of the modelled SSD that the run used."""
    return sorted({point.modelled_ssd for point in record.points if point.modelled_ssd})


def shared_cores(run: Run) -> dict[str, list[int]]:
    """By node, the cores that some measurement shared with one of the cluster's own targets."""
    found: dict[str, set[int]] = {}
    for measurement in run.measurements:
        for node, cores in measurement.shared_cores.items():
            found.setdefault(node, set()).update(cores)
    return {node: sorted(found[node]) for node in sorted(found)}


def _about_nodes(run: Run) -> list[str]:
    record, found = run.record, []
    if is_oversubscribed(record):
        crowded = crowded_machines(record)
        nodes = [name for name, node in record.nodes.items() if node.machine in crowded]
        found.append(
            f"The cores are oversubscribed{f' on {_listed(nodes)}' if nodes else ''}: two busy "
            "processes shared one, so these figures measure the operating system's scheduler."
        )
    found += [
        f"The nodes {_listed(names)} are one machine: they share its cores and memory, and no real "
        "network lies between them."
        for names in shared_machines(record)
    ]
    if has_local_pairs(record):
        found.append("All pairs ran on this one machine. For nodes of their own, use --cluster.")
    if shared := shared_cores(run):
        places = [f"core {_listed(cores)} of {node}" for node, cores in shared.items()]
        found.append(
            f"The run shared cores with one of the cluster's own targets ({'; '.join(places)}). "
            "Each may have slowed the other."
        )
    return found


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _busier_direction(point: PointRecord, measurement: Measurement) -> float:
    """The bits of data a second in the busier direction of one pair's link."""
    pairs = list(zip(point.tenants, measurement.tenants, strict=True))
    read = sum(
        result.overall_bytes_per_s * (tenant.read_percent or 0) / 100 for tenant, result in pairs
    )
    written = sum(result.overall_bytes_per_s for _, result in pairs) - read
    return 8 * max(read, written) / max(len(point.targets), 1)


def unreached_links(summaries: list[PointSummary]) -> dict[int, float]:
    """Each speed that no measurement came near, with the most that one moved."""
    peaks: dict[int, float] = {}
    for one in summaries:
        if link := one.point.link:
            for measurement in one.measurements:
                peaks[link] = max(peaks.get(link, 0), _busier_direction(one.point, measurement))
    return {link: peak for link, peak in peaks.items() if peak < _FULL_LINK * link}


def _without_knee(summaries: list[PointSummary]) -> list[str]:
    """The kinds of I/O whose ramp stayed short of the standalone maximum."""
    kinds = (
        summaries[one.point.maxima[one.point.tenants[at].group]].workload
        for one in summaries
        for at, share in one.shares.items()
        if one.point.maxima and share.knee_us is None
    )
    return list(dict.fromkeys(kinds))


def _about_idle_tenants(summaries: list[PointSummary]) -> list[str]:
    """Commands that were cut short, and tenants for which there is nothing to show."""
    stopped, idle = {}, {}
    for one in summaries:
        for measurement in one.measurements:
            for tenant, result in zip(one.point.tenants, measurement.tenants, strict=True):
                if tenant.pattern == "command" and result.run_seconds is None:
                    stopped[f"{tenant.group} ({one.name})"] = True
                elif not any(
                    (result.iops, result.bytes_per_s, result.run_seconds, result.delete_seconds)
                ):
                    idle[f"{tenant.group} ({one.name})"] = True
    sentences = {
        "A command had not ended after `seconds`, and was stopped": stopped,
        "A tenant completed no I/O in the measured time": idle,
    }
    return [
        f"{sentence}: {'; '.join(list(groups)[:3])}{'; and more' * (len(groups) > 3)}."
        for sentence, groups in sentences.items()
        if groups
    ]


def warnings(run: Run, summaries: list[PointSummary]) -> list[str]:
    found = invalid_points(summaries) + _saturation(summaries) + _about_idle_tenants(summaries)
    if run.missing:
        missing = "1 measurement is" if run.missing == 1 else f"{run.missing} measurements are"
        found.append(f"The run is incomplete: {missing} missing.")
    if models := modelled_ssds(run.record):
        found.append(
            f"Figures from the modelled SSD ({_listed(models)}) are not those of a real drive."
        )
    if any(point.has_databases and len(point.targets) == 1 for point in run.record.points):
        found.append("Both copies of each database were on devices of one target process.")
    if kinds := _without_knee(summaries):
        found.append(
            f"Some ramps did not come near the standalone maximum ({'; '.join(kinds)}), so no "
            "tenant of those kinds counts as depth-limited. The machine may have been busy."
        )
    found += _about_nodes(run)
    found += [
        f"The shaped link of {format_speed(link)} was not reached: no measurement moved more than "
        f"{format_speed(peak)} one way. The machine or the workload set the limit there."
        for link, peak in unreached_links(summaries).items()
    ]
    if run.record.scale == "smoke":
        found.append("This is the smoke scale: it shows that the experiment runs, and no more.")
    return found
