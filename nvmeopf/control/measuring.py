"""Measures a device of a running oPF target. docs/guides/calibration.md has the method."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from nvmeopf.control import steps
from nvmeopf.control.calibration import DEFAULT_SECONDS, LARGE, SMALL, Point
from nvmeopf.control.live import Live, counts, observe
from nvmeopf.control.models import SUBNQN_PREFIX, Tenant
from nvmeopf.control.rig import Guest, Rig
from nvmeopf.errors import ConflictError, NoSpaceError, RpcError, TargetError
from nvmeopf.histogram import Histogram
from nvmeopf.units import MIB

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


def _disturbance_check(rig: Rig, device: str, live: Live) -> Callable[[], None]:
    """Returns what raises ConflictError if the device's tenants have done I/O since now."""
    names = {
        SUBNQN_PREFIX + name: name.partition(":")[0] for on, name in live.volumes if on == device
    }

    def done() -> dict[str, int]:
        entries = counts(rig.endpoint, None, 0) if names else ()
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
def _unscheduled(rig: Rig, device: str, live: Live) -> Iterator[None]:
    try:
        rig.call(*steps.set_scheduler(device, "none", None, live))
        yield
    finally:
        with suppress(TargetError):
            rig.call(*steps.restore_scheduler(device, live))


def _fill(guest: Guest, volume: Tenant, most: int, seconds: float) -> None:
    """Doubles the volume while there is time to write all of it again: holes read instantly."""
    deadline, size = time.monotonic() + seconds, volume.size
    while True:
        began = time.monotonic()
        guest.run(_FILLING)
        now, size = time.monotonic(), 2 * size
        if size > most or now + 2 * (now - began) > deadline:
            return
        grown = {"bdev": volume.device, "name": volume.volume, "size": size}
        try:
            guest.rig.call(("opf_volume_update", grown))
        except RpcError as error:
            if error.code == -errno.ENOSPC:
                return
            raise


def _point(guest: Guest, workload: dict[str, Any]) -> Point:
    iops, latency = guest.run(workload)
    if not iops:
        raise TargetError(f"no I/O ended in {workload['seconds']:.2g} s: measure for longer")
    return Point(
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


def measure(rig: Rig, device: str, seconds: float = DEFAULT_SECONDS) -> list[Point]:
    """For calibration_from(). It uses a temporary volume, and leaves the device as it found it.

    Raises ConflictError if the device serves other I/O, before or meanwhile.
    """
    live = observe(rig.endpoint)
    if not (label := live.devices.get(device)):
        raise TargetError(f"the target has no device {device!r}")
    if not label["free"]:
        raise NoSpaceError(f"the device {device} has no free space to be measured in")
    check_quiet, points = _disturbance_check(rig, device, live), []
    with (
        _unscheduled(rig, device, live),
        rig.temporary_volume(device, min(_FIRST_SIZE, label["free"])) as volume,
        rig.guest(volume.subnqn) as guest,
    ):
        _fill(guest, volume, label["free"], _FILL * seconds)
        time.sleep(_REST * seconds)
        for workload in _workloads(seconds):
            points.append(_point(guest, workload))
            check_quiet()
    return sorted(points, key=lambda each: ("write" in each.pattern, each.io_size, each.depth))


def probe(rig: Rig, device: str) -> Histogram:
    """Lone 4 KiB reads of a temporary volume, beside whatever else the device is doing."""
    with rig.temporary_volume(device, MIB) as volume, rig.guest(volume.subnqn) as guest:
        guest.run(_FILLING)
        return guest.run(_PROBING)[1]


def probe_in_place(rig: Rig, subnqn: str) -> Histogram:
    """The same for a device that is full. It only reads that subsystem's volume."""
    with rig.guest(subnqn) as guest:
        return guest.run(_PROBING)[1]
