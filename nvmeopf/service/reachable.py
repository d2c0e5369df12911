"""Refuses a p99 target that a device cannot keep."""

import errno
import math

from nvmeopf.control.measuring import probe, probe_in_place
from nvmeopf.errors import ConflictError, NoSpaceError, RpcError
from nvmeopf.histogram import Histogram
from nvmeopf.service.devices import require_scheduler
from nvmeopf.service.placement import why_not_kept
from nvmeopf.service.site import Site
from nvmeopf.store.tables import DeviceRow
from nvmeopf.units import format_duration, parse_duration

# The device may be busy, and only the fastest reads then show what it does when it is idle.
_FASTEST_PERCENT = 5


def _probe(site: Site, device: DeviceRow, subnqn: str | None) -> Histogram:
    site.context.refuse_if_calibrating(device.full_name)
    try:
        return probe(site.rig(), device.name)
    except RpcError as error:
        if error.code != -errno.ENOSPC:
            raise
        if not subnqn:
            raise NoSpaceError(
                f"{device.full_name}: {str(error).partition(': ')[2]}", "size"
            ) from error
    return probe_in_place(site.rig(), subnqn)


def check_p99_target(site: Site, device: DeviceRow, wanted: str, subnqn: str | None = None) -> None:
    """`subnqn` is that of a tenant that exists. Hold the cluster's lock and the target's."""
    if problem := why_not_kept(device, wanted):
        raise ConflictError(problem, "p99_target")
    if device.idle_p99_us and not site.is_served():
        return
    require_scheduler(site, "p99_target")
    if device.idle_p99_us:
        return
    found = _probe(site, device, subnqn)
    fastest, p99 = (
        math.ceil(found.percentile_us(percent, beyond=0) or 0) for percent in (_FASTEST_PERCENT, 99)
    )
    if parse_duration(wanted) < fastest:
        raise ConflictError(
            f"{device.full_name} cannot reach {wanted}: its fastest reads take "
            f"{format_duration(fastest)}, and its p99 is now {format_duration(p99)}",
            "p99_target",
        )
