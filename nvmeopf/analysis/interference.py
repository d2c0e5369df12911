"""What sharing costs each group, against its own baseline. See docs/research/results.md."""

from dataclasses import dataclass

from nvmeopf.analysis.summary import SAMPLES_BEYOND, ClassSummary, PointSummary, Spread


@dataclass(frozen=True)
class Interference:
    group: str
    tenant_class: str
    # Its rate is a share of its baseline, so it is the load and not what suffers it.
    is_background: bool
    # The point at which it ran alone.
    baseline: int
    # Its p99 over that alone, and its throughput over that alone. Both are 1 if it is undisturbed.
    latency_interference: Spread | None
    throughput_sustained: Spread | None


def _p99s(side: ClassSummary) -> dict[int, float | None]:
    each = side.latencies.items()
    return {repeat: one.percentile_us(99, beyond=SAMPLES_BEYOND) for repeat, one in each}


def _latency(shared: ClassSummary, alone: ClassSummary) -> Spread | None:
    """From the pooled samples, with the range of the repeats that have enough by themselves."""
    if not (ours := shared.percentile(99)) or not (theirs := alone.percentile(99)):
        return None
    before = _p99s(alone)
    each = [p99 / base for at, p99 in _p99s(shared).items() if p99 and (base := before.get(at))]
    ratio = ours / theirs
    return Spread(ratio, min([ratio, *each]), max([ratio, *each]))


def _throughput(shared: ClassSummary, alone: ClassSummary) -> Spread | None:
    ours, theirs = shared.iops_by_repeat, alone.iops_by_repeat
    return Spread.of(ours[repeat] / theirs[repeat] for repeat in ours if theirs.get(repeat))


def interference(summary: PointSummary) -> list[Interference]:
    """For each group that has a baseline."""
    classes, found = {one.group: one.tenant_class for one in summary.point.tenants}, []
    for name, baseline in summary.alone.items():
        shared, alone = summary.groups.get(name), baseline.groups.get(name)
        found.append(
            Interference(
                group=name,
                tenant_class=classes[name],
                is_background=summary.point.is_background(name),
                baseline=baseline.index,
                latency_interference=_latency(shared, alone) if shared and alone else None,
                throughput_sustained=_throughput(shared, alone) if shared and alone else None,
            )
        )
    return found


def _worst(values: list[Spread | None], sign: int) -> Spread | None:
    """Unknown if any of them is."""
    known = [value for value in values if value]
    is_whole = known and len(known) == len(values)
    return max(known, key=lambda value: sign * value.median) if is_whole else None


def _foreground(summary: PointSummary, tenant_class: str) -> list[Interference]:
    found = interference(summary)
    return [one for one in found if one.tenant_class == tenant_class and not one.is_background]


def ls_interference(summary: PointSummary) -> Spread | None:
    return _worst([one.latency_interference for one in _foreground(summary, "latency")], 1)


def tc_sustained(summary: PointSummary) -> Spread | None:
    return _worst([one.throughput_sustained for one in _foreground(summary, "throughput")], -1)


def background_load(summary: PointSummary) -> Spread | None:
    """The share of its baseline that the background reached, which may be less than its rate."""
    found = interference(summary)
    return _worst([one.throughput_sustained for one in found if one.is_background], -1)
