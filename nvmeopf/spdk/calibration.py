"""Measures an idle device, and works out what its scheduler is told.

docs/guides/calibration.md has the method.
"""

import errno
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

from nvmeopf.errors import ConflictError, NoSpaceError, RpcError, TargetError
from nvmeopf.histogram import Histogram
from nvmeopf.schema.calibration import DEFAULT_SECONDS, Calibration, CalibrationPoint
from nvmeopf.schema.fields import (
    MAX_COMMAND_COST,
    MAX_LATENCY_US,
    MAX_WRITE_COST,
    SUBNQN_PREFIX,
    tenant_name,
)
from nvmeopf.spdk import calls
from nvmeopf.spdk.desired import DesiredTenant
from nvmeopf.spdk.live import Live, counts, observe
from nvmeopf.spdk.probe import ProbeHost, Prober
from nvmeopf.units import KIB, MIB

SMALL, LARGE = 4 * KIB, 128 * KIB

# The share of its peak at which a device counts as full.
_KNEE = 0.9
# One large read alone must not look like congestion. The scheduler counts a third of its latency.
_LARGE_READ_MARGIN = 1.25 / 3
_MAX_OVER_MIN = 4


def _reads(points: Sequence[CalibrationPoint], io_size: int) -> list[CalibrationPoint]:
    own = (each for each in points if each.pattern.endswith("read") and each.io_size == io_size)
    return sorted(own, key=lambda each: each.depth)


def _latency_at(curve: Sequence[CalibrationPoint], iops: float) -> float:
    """The mean latency at which the curve first reaches `iops`."""
    if curve[0].iops >= iops:
        return curve[0].mean_us
    low, high = next(pair for pair in pairwise(curve) if pair[1].iops >= iops)
    return low.mean_us + (high.mean_us - low.mean_us) * (iops - low.iops) / (high.iops - low.iops)


def calibration_from(points: Sequence[CalibrationPoint]) -> Calibration:
    """Needs writes, and reads of both sizes from depth 1 up. See docs/guides/calibration.md."""
    small, large = _reads(points, SMALL), _reads(points, LARGE)
    small_peak, large_peak = (max(each.iops for each in curve) for curve in (small, large))
    gap = small_peak - large_peak
    solved = (large_peak * LARGE - small_peak * SMALL) / gap if gap > 0 else MAX_COMMAND_COST
    command_cost = min(max(round(solved), 0), MAX_COMMAND_COST)
    # The two differ only if the cost was clamped.
    capacity = max(small_peak * (command_cost + SMALL), large_peak * (command_cost + LARGE))
    writing = min(each.bytes_per_s for each in points if each.pattern.endswith("write"))
    floor = max(_LARGE_READ_MARGIN * large[0].mean_us, _latency_at(small, _KNEE * small_peak))
    min_latency = min(math.ceil(floor), MAX_LATENCY_US // _MAX_OVER_MIN)
    return Calibration(
        min_latency_us=min_latency,
        max_latency_us=_MAX_OVER_MIN * min_latency,
        command_cost=command_cost,
        worst_write_cost=round(min(max(capacity / writing, 1.0), MAX_WRITE_COST), 2),
        capacity_bytes_per_s=math.ceil(capacity),
        idle_p99_us=min(math.ceil(small[0].p99_us), MAX_LATENCY_US),
    )


_FIRST_SIZE = 4 * MIB
# Shares of the time. Writes get what is left.
_FILL, _REST, _READ = 0.15, 0.05, 0.025
_MAX_READ_SECONDS = 2
_QUIET_SECONDS = 0.3

# Those that matter least are first, while the device may still be digesting the fill.
_READS = [(SMALL, 2**n) for n in range(1, 8)] + [(LARGE, 2**n) for n in range(5)]
_LONE_READS = {"class": "latency", "pattern": "randread", "io-size": SMALL, "depth": 1}
_PROBING = {**_LONE_READS, "seconds": 0.25}
_FILLING = {"fill": True, "io-size": LARGE, "depth": 8, "seconds": 0.001}
# A p99 needs more samples than a mean.
_LONE_READ_TURNS = 4
_WRITES = [
    {"pattern": "randwrite", "io-size": SMALL, "depth": 64},
    {"pattern": "write", "io-size": LARGE, "depth": 8},
]


def _disturbance_check(prober: Prober, device: str, live: Live) -> Callable[[], None]:
    """Returns what raises ConflictError if the device's tenants have done I/O since now."""
    names = {SUBNQN_PREFIX + name: tenant_name(name) for on, name in live.volumes if on == device}

    def done() -> dict[str, int]:
        entries = counts(prober.target.endpoint, None, 0) if names else ()
        return {each["subnqn"]: each["ios"] for each in entries if each["subnqn"] in names}

    before = done()

    def check() -> None:
        if busy := sorted(names[nqn] for nqn, ios in done().items() if ios > before.get(nqn, 0)):
            listed = ", ".join(busy[:3]) + ", ..." * (len(busy) > 3)
            raise ConflictError(
                f"the device {device} is serving I/O ({listed}), which would skew the measurement "
                "and be slowed by it. Stop that I/O, and try again"
            )

    if names:
        time.sleep(_QUIET_SECONDS)
        check()
    return check


@contextmanager
def _unscheduled(prober: Prober, device: str, live: Live) -> Iterator[None]:
    try:
        prober.call(*calls.set_scheduler(device, "none", None, live))
        yield
    finally:
        with suppress(TargetError):
            prober.call(*calls.restore_scheduler(device, live))


def _fill(host: ProbeHost, volume: DesiredTenant, most: int, seconds: float) -> None:
    """Doubles the volume while there is time to write all of it again: holes read instantly."""
    deadline, size = time.monotonic() + seconds, volume.size
    while True:
        began = time.monotonic()
        host.run(_FILLING)
        now, size = time.monotonic(), 2 * size
        if size > most or now + 2 * (now - began) > deadline:
            return
        grown = {"bdev": volume.device, "name": volume.volume, "size": size}
        try:
            host.prober.call(("opf_volume_update", grown))
        except RpcError as error:
            if error.code == -errno.ENOSPC:
                return
            raise


def _point(host: ProbeHost, workload: dict[str, Any]) -> CalibrationPoint:
    iops, latency = host.run(workload)
    if not iops:
        raise TargetError(f"no I/O ended in {workload['seconds']:.2g} s: measure for longer")
    return CalibrationPoint(
        pattern=workload["pattern"],
        io_size=workload["io-size"],
        depth=workload["depth"],
        iops=iops,
        mean_us=latency.mean_us,
        p99_us=latency.percentile_us(99, beyond=0),
    )


def _workloads(seconds: float) -> Iterator[dict[str, Any]]:
    turn = min(_READ * seconds, _MAX_READ_SECONDS)
    for io_size, depth in _READS:
        yield {"pattern": "randread", "io-size": io_size, "depth": depth, "seconds": turn}
    yield {**_LONE_READS, "seconds": _LONE_READ_TURNS * turn}
    left = (1 - _FILL - _REST) * seconds - (len(_READS) + _LONE_READ_TURNS) * turn
    # The first half of each only fills the device's buffer and wakes its garbage collection.
    half = left / len(_WRITES) / 2
    for workload in _WRITES:
        yield {**workload, "warmup": half, "seconds": half}


def measure(
    prober: Prober, device: str, seconds: float = DEFAULT_SECONDS
) -> list[CalibrationPoint]:
    """For calibration_from(). It uses a temporary volume, and leaves the device as it found it.

    Raises ConflictError if the device serves other I/O, before or meanwhile.
    """
    live = observe(prober.target.endpoint)
    if not (label := live.devices.get(device)):
        raise TargetError(f"the target has no device {device!r}")
    if not label["free"]:
        raise NoSpaceError(f"the device {device} has no free space to be measured in")
    check_quiet, points = _disturbance_check(prober, device, live), []
    with (
        _unscheduled(prober, device, live),
        prober.temporary_volume(device, min(_FIRST_SIZE, label["free"])) as volume,
        prober.host(volume.subnqn) as host,
    ):
        _fill(host, volume, label["free"], _FILL * seconds)
        time.sleep(_REST * seconds)
        for workload in _workloads(seconds):
            points.append(_point(host, workload))
            check_quiet()
    return sorted(points, key=lambda each: ("write" in each.pattern, each.io_size, each.depth))


def probe(prober: Prober, device: str) -> Histogram:
    """Lone 4 KiB reads of a temporary volume, beside whatever else the device is doing."""
    with prober.temporary_volume(device, MIB) as volume, prober.host(volume.subnqn) as host:
        host.run(_FILLING)
        return host.run(_PROBING)[1]


def probe_in_place(prober: Prober, subnqn: str) -> Histogram:
    """The same for a device that is full. It only reads that subsystem's volume."""
    with prober.host(subnqn) as host:
        return host.run(_PROBING)[1]
