"""Chooses the device for a new volume, and refuses what a device cannot give one."""

import errno
import math
from collections.abc import Collection, Sequence
from functools import cache
from typing import TypeGuard

from nvmeopf.errors import (
    ConflictError,
    InputError,
    NodeError,
    NoSpaceError,
    NotFoundError,
    NvmeopfError,
    RpcError,
    TargetError,
)
from nvmeopf.histogram import Histogram
from nvmeopf.nodes.fleet import in_parallel
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.tenants import NewTenant
from nvmeopf.spdk.calibration import probe, probe_in_place
from nvmeopf.spdk.live import observe
from nvmeopf.store.context import Context
from nvmeopf.store.inventory import MAX_TENANTS, Inventory, Usage, inventory
from nvmeopf.store.queries import going_on
from nvmeopf.store.tables import CopyRow, DeviceRow, TargetRow, TenantRow
from nvmeopf.tenants.changes import needs_keys
from nvmeopf.tenants.keys import why_no_keys, why_not_hosts
from nvmeopf.units import format_duration, format_size, parse_duration
from nvmeopf.validation import quote

_FULL = (-errno.ENOSPC, -errno.EMFILE, -errno.E2BIG, -errno.EDQUOT)


def _named(found: Inventory, new: NewTenant) -> list[Usage]:
    if new.target and new.target not in found.targets:
        known = ", ".join(found.targets) or "none"
        raise InputError(f"there is no target {new.target} (there are: {known})", "target")
    devices = found.devices(new.target) if new.target else list(found.usage.values())
    if not new.device:
        devices = [usage for usage in devices if not usage.device.scratch] or devices
        # Memory and models keep nothing, so they are never a silent substitute for a file.
        return [usage for usage in devices if not usage.device.is_volatile] or devices
    if named := [usage for usage in devices if usage.device.name == new.device]:
        return named
    known = ", ".join(usage.name for usage in devices) or "none"
    raise InputError(f"there is no device {new.device} (there are: {known})", "device")


def why_not_kept(device: DeviceRow, p99_target: str) -> str | None:
    """Why the device cannot keep that p99 target, as far as the store can tell."""
    if device.idle_p99_us and parse_duration(p99_target) < device.idle_p99_us:
        best = format_duration(device.idle_p99_us)
        return f"{device.full_name} cannot reach {p99_target}: its p99 is {best} when it is idle"
    return None


def _keeping(devices: list[Usage], p99_target: str | None) -> list[Usage]:
    """The devices that may keep the p99 target. If none can, the closest one says why."""
    if not p99_target or not devices:
        return devices
    if able := [usage for usage in devices if not why_not_kept(usage.device, p99_target)]:
        return able
    rows = (usage.device for usage in devices)
    best = min(rows, key=lambda row: row.idle_p99_us or 0)
    raise ConflictError(str(why_not_kept(best, p99_target)), "p99_target")


def _stored_problem(target: TargetRow, usage: Usage) -> str | None:
    if usage.device.scratch:
        return f"the device {usage.name} is scratch, for experiments alone"
    if usage.device.draining:
        fix = f"nvmeopf device undrain {usage.name}"
        return f"the device {usage.name} is drained, and takes nothing new until: {fix}"
    if target.problem:
        return f"target {target.name}: {target.problem}"
    return usage.device.problem and f"device {usage.name}: {usage.device.problem}"


def _live_problem(target: StoredTarget) -> str | None:
    try:
        is_served = target.is_restored(target.daemon.process)
    except NodeError as error:
        return f"target {target.name}: {error}"
    return None if is_served else target.why_not_served


def _refusal(target: StoredTarget, new: NewTenant) -> ConflictError | None:
    """Why a running target's SPDK cannot serve it."""
    has_keys = new.auth != "none" or new.tls or needs_keys(new, target.row.node.address)
    if reason := has_keys and why_no_keys(target):
        return ConflictError(reason, "auth")
    reason = why_not_hosts(target, [host.hostnqn for host in new.hosts if host.hostnqn])
    return ConflictError(reason, "hosts") if reason else None


def _no_space(wanted: str, devices: Sequence[Usage]) -> NoSpaceError:
    best = max(devices, key=lambda usage: usage.free)
    free = format_size(best.free)
    return NoSpaceError(f"no space for {wanted}: the device {best.name} has {free} free", "size")


def _none_usable(devices: Sequence[Usage], reasons: Sequence[str | None]) -> NvmeopfError:
    reason = next(filter(None, reasons), "there is no device yet: run nvmeopf up")
    is_by_choice = devices and all(usage.device.draining for usage in devices)
    return ConflictError(reason, "device") if is_by_choice else TargetError(reason)


def place(
    context: Context, new: NewTenant, passed_over: Collection[str] = ()
) -> tuple[StoredTarget, DeviceRow]:
    """The fewest tenants of its class on the target, then on the device, then the most space.

    Nodes are asked in that order, and only until one will do.
    """
    found = inventory(context)
    classes = {name: found.classes(name) for name in found.targets}
    targets = {name: StoredTarget(context, row) for name, row in found.targets.items()}
    live_problem = cache(lambda name: _live_problem(targets[name]))
    refusal_by = cache(lambda name: _refusal(targets[name], new))

    def refused(usage: Usage) -> ConflictError | None:
        """For one without a problem."""
        return refusal_by(usage.device.target_name)

    def crowding(usage: Usage) -> tuple[int, int, int]:
        on_target = classes[usage.device.target_name][new.tenant_class]
        return on_target, usage.classes[new.tenant_class], -usage.free

    def problem(usage: Usage) -> str | None:
        name = usage.device.target_name
        if context.is_calibrating(usage.name):
            return f"the device {usage.name} is being calibrated"
        return _stored_problem(found.targets[name], usage) or live_problem(name)

    named = _keeping(_named(found, new), new.p99_target)
    named = [usage for usage in named if usage.name not in passed_over]
    open_to_more = [
        each for each in named if classes[each.device.target_name].total() < MAX_TENANTS
    ]
    for usage in sorted(open_to_more, key=crowding):
        fits = usage.device.reserved_for(new.size) <= usage.free
        if fits and not problem(usage) and not refused(usage):
            return targets[usage.device.target_name], usage.device
    reasons = in_parallel(problem, named)
    usable = [usage for usage, reason in zip(named, reasons, strict=True) if not reason]
    if not usable:
        raise _none_usable(named, reasons)
    if all(map(refused, usable)) and (error := refused(usable[0])):
        raise error
    if not (usable := [usage for usage in usable if usage in open_to_more and not refused(usage)]):
        raise NoSpaceError(f"a target holds at most {MAX_TENANTS} tenants", "target")
    raise _no_space(format_size(new.size), usable)


def existing_device(found: Inventory, target: str, device: str) -> Usage:
    if usage := found.usage.get((target, device)):
        return usage
    known = ", ".join(each.name for each in found.usage.values()) or "none"
    raise NotFoundError(f"there is no device {quote(f'{target}/{device}')} (there are: {known})")


def named_device(found: Inventory, name: str, own_target: str) -> Usage:
    """`name` is TARGET/DEVICE, or a device of `own_target`."""
    target, _, device = name.rpartition("/")
    try:
        return existing_device(found, target or own_target, device)
    except NotFoundError as error:
        raise InputError(error.problem, "device") from None


def check_room(target: StoredTarget, usage: Usage, size: int) -> None:
    """Refuse a device that cannot take a copy of that size now. Needs the cluster's lock."""
    target.context.refuse_if_calibrating(usage.name)
    if problem := _stored_problem(target.row, usage):
        raise ConflictError(problem, "device")
    if usage.device.reserved_for(size) > usage.free:
        raise NoSpaceError(_no_space(format_size(size), [usage]).problem, "device")


def check_arrival(found: Inventory, target: StoredTarget, usage: Usage, row: TenantRow) -> None:
    """Refuse a device that cannot serve the tenant as its own does."""
    if row.p99_target and (problem := why_not_kept(usage.device, row.p99_target)):
        raise ConflictError(problem, "device")
    if target.name == row.target_name:
        return
    if found.classes(target.name).total() >= MAX_TENANTS:
        raise NoSpaceError(f"a target holds at most {MAX_TENANTS} tenants", "device")
    if problem := why_not_hosts(target, [host["hostnqn"] for host in row.hosts]):
        raise ConflictError(problem, "device")


def require_readable(target: StoredTarget, row: TenantRow | CopyRow) -> None:
    if not observe(target.daemon.endpoint).device_of(row.volume):
        place = f"{row.target_name}/{row.device_name}"
        raise TargetError(f"the volume on {place} cannot be read now: see nvmeopf status")


def is_full(error: TargetError) -> TypeGuard[RpcError]:
    return isinstance(error, RpcError) and error.code in _FULL


def refusal(error: TargetError, device: str) -> ConflictError | None:
    """The error for the caller if the device refused a volume, so that another may take it."""
    if is_full(error):
        return NoSpaceError(f"{device}: {error.reason}", "size")
    if isinstance(error, RpcError) and error.code == -errno.ENOTSUP:
        return ConflictError(f"{device}: {error.reason}", "block_size")
    return None


def _actual_size(target: StoredTarget, row: TenantRow) -> int:
    """It is less than the stored one if a growth was cut short, and has then found no room."""
    if not row.problem or not target.is_served():
        return row.size
    volume = observe(target.daemon.endpoint).volumes.get((row.device_name, row.volume))
    return int(volume["size"]) if volume else row.size


def check_growth(target: StoredTarget, row: TenantRow, size: int) -> None:
    """Refuse a new size that is smaller, or for which the device has no room."""
    if size < row.size and size < (actual := _actual_size(target, row)):
        raise InputError(f"a volume cannot shrink from {format_size(actual)}", "size")
    if target.context.is_copying(row.uuid) or going_on(target.context, row.uuid):
        raise ConflictError("a volume cannot grow while it is being copied", "size")
    usage = inventory(target.context).usage[row.target_name, row.device_name]
    if usage.device.reserved_for(size) - usage.device.reserved_for(row.size) > usage.free:
        raise _no_space(f"{format_size(size - row.size)} more", [usage])
    if usage.device.kind == "file" and not target.is_served():
        raise TargetError(f"{row.name}'s blocks cannot be allocated now: {target.why_not_served}")


# The device may be busy, and only the fastest reads then show what it does when it is idle.
_FASTEST_PERCENT = 5


def _probe(target: StoredTarget, device: DeviceRow, subnqn: str | None) -> Histogram:
    target.context.refuse_if_calibrating(device.full_name)
    try:
        return probe(target.prober(), device.name)
    except RpcError as error:
        if error.code != -errno.ENOSPC:
            raise
        if not subnqn:
            raise NoSpaceError(f"{device.full_name}: {error.reason}", "size") from error
    return probe_in_place(target.prober(), subnqn)


def check_p99_target(
    target: StoredTarget, device: DeviceRow, wanted: str, subnqn: str | None = None
) -> None:
    """Refuse a p99 target that the device cannot keep, measuring it if need be.

    `subnqn` is that of a tenant that exists. Needs the cluster's lock and the target's.
    """
    if problem := why_not_kept(device, wanted):
        raise ConflictError(problem, "p99_target")
    if device.idle_p99_us:
        return
    target.require_served()
    found = _probe(target, device, subnqn)
    fastest, p99 = (
        math.ceil(found.percentile_us(percent, beyond=0) or 0) for percent in (_FASTEST_PERCENT, 99)
    )
    if parse_duration(wanted) < fastest:
        raise ConflictError(
            f"{device.full_name} cannot reach {wanted}: its fastest reads take "
            f"{format_duration(fastest)}, and its p99 is now {format_duration(p99)}",
            "p99_target",
        )
