"""What the devices have room for, and which one a new tenant goes on."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache

from sqlalchemy import func, select

from nvmeopf.control.live import observe
from nvmeopf.errors import ConflictError, InputError, NodeError, NoSpaceError, TargetError
from nvmeopf.node.fleet import in_parallel
from nvmeopf.schema.tenants import NewTenant
from nvmeopf.service.auth import why_no_auth, why_not_hosts
from nvmeopf.service.context import Context
from nvmeopf.service.site import Site
from nvmeopf.store.tables import DeviceRow, TargetRow, TenantRow
from nvmeopf.units import format_duration, format_size, parse_duration

MAX_TENANTS = 4096


@dataclass
class Usage:
    """Of one device."""

    device: DeviceRow
    reserved: int = 0
    wiping: int = 0
    classes: Counter[str] = field(default_factory=Counter)
    # How many of its tenants are being deleted.
    deleting: int = 0
    with_p99_target: int = 0

    @property
    def name(self) -> str:
        return self.device.full_name

    @property
    def free(self) -> int:
        unknown = sum(map(self.device.reserved_for, self.device.unknown_volumes.values()))
        return max(self.device.capacity - self.reserved - self.wiping - unknown, 0)


@dataclass
class Inventory:
    """The stored cluster, and how much of it is taken."""

    targets: dict[str, TargetRow]
    usage: dict[tuple[str, str], Usage]

    def devices(self, target: str) -> list[Usage]:
        return [usage for key, usage in self.usage.items() if key[0] == target]

    def classes(self, target: str) -> Counter[str]:
        return sum((usage.classes for usage in self.devices(target)), Counter())


def inventory(context: Context) -> Inventory:
    tenant = TenantRow
    kind = tenant.target_name, tenant.device_name, tenant.tenant_class, tenant.state, tenant.size
    totals = func.count(), func.count(tenant.p99_target)
    with context.database.transaction() as session:
        groups = session.execute(select(*kind, *totals).group_by(*kind)).all()
        targets = session.scalars(select(TargetRow).order_by(TargetRow.name)).all()
    usages = {(row.target_name, row.name): Usage(row) for each in targets for row in each.devices}
    for target, device, tenant_class, state, size, count, with_p99_target in groups:
        if not (usage := usages.get((target, device))):
            continue
        if state == "wiping":
            usage.wiping += count * usage.device.reserved_for(size)
        else:
            usage.reserved += count * usage.device.reserved_for(size)
            usage.classes[tenant_class] += count
            usage.deleting += count * (state == "deleting")
            usage.with_p99_target += with_p99_target
    return Inventory({target.name: target for target in targets}, usages)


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
    """As far as the store can tell."""
    if device.chosen_scheduler == "none":
        return f"{device.full_name} has scheduler: none, and only the fair one keeps a p99 target"
    if device.idle_p99_us and parse_duration(p99_target) < device.idle_p99_us:
        best = format_duration(device.idle_p99_us)
        return f"{device.full_name} cannot reach {p99_target}: its p99 is {best} when it is idle"
    return None


def _keeping(devices: list[Usage], p99_target: str | None) -> list[Usage]:
    """Those that may keep it. If none can, the one that comes closest says why."""
    if not p99_target or not devices:
        return devices
    if able := [usage for usage in devices if not why_not_kept(usage.device, p99_target)]:
        return able
    rows = (usage.device for usage in devices)
    best = min(rows, key=lambda row: (row.chosen_scheduler == "none", row.idle_p99_us or 0))
    raise ConflictError(str(why_not_kept(best, p99_target)), "p99_target")


def _stored_problem(target: TargetRow, usage: Usage) -> str | None:
    if usage.device.scratch:
        return f"the device {usage.name} is scratch, for experiments alone"
    if target.problem:
        return f"target {target.name}: {target.problem}"
    return usage.device.problem and f"device {usage.name}: {usage.device.problem}"


def _live_problem(site: Site) -> str | None:
    try:
        is_served = site.is_restored(site.daemon.process)
    except NodeError as error:
        return f"target {site.target.name}: {error}"
    return None if is_served else site.why_not_served


def _refusal(site: Site, new: NewTenant) -> ConflictError | None:
    """Why a running target's SPDK cannot serve it."""
    if reason := new.auth != "none" and why_no_auth(site):
        return ConflictError(reason, "auth")
    reason = why_not_hosts(site, [host.hostnqn for host in new.hosts if host.hostnqn])
    return ConflictError(reason, "hosts") if reason else None


def _no_space(wanted: str, devices: Sequence[Usage]) -> NoSpaceError:
    best = max(devices, key=lambda usage: usage.free)
    free = format_size(best.free)
    return NoSpaceError(f"no space for {wanted}: the device {best.name} has {free} free", "size")


def place(
    context: Context, new: NewTenant, passed_over: Collection[str] = ()
) -> tuple[TargetRow, DeviceRow]:
    """The fewest tenants of its class on the target, then on the device, then the most space.

    Nodes are asked in that order, and only until one will do.
    """
    found = inventory(context)
    classes = {name: found.classes(name) for name in found.targets}
    live_problem = cache(lambda name: _live_problem(Site(context, found.targets[name])))
    refusal_by = cache(lambda name: _refusal(Site(context, found.targets[name]), new))

    def refusal(usage: Usage) -> ConflictError | None:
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
        if fits and not problem(usage) and not refusal(usage):
            return found.targets[usage.device.target_name], usage.device
    reasons = in_parallel(problem, named)
    usable = [usage for usage, reason in zip(named, reasons, strict=True) if not reason]
    if not usable:
        raise TargetError(next(filter(None, reasons), "there is no device yet: run nvmeopf up"))
    if all(map(refusal, usable)) and (error := refusal(usable[0])):
        raise error
    if not (usable := [usage for usage in usable if usage in open_to_more and not refusal(usage)]):
        raise NoSpaceError(f"a target holds at most {MAX_TENANTS} tenants", "target")
    raise _no_space(format_size(new.size), usable)


def _actual_size(site: Site, row: TenantRow) -> int:
    """It is less than the stored one if a growth was cut short, and has then found no room."""
    if not row.problem or not site.is_served():
        return row.size
    volume = observe(site.daemon.endpoint).volumes.get((row.device_name, row.volume))
    return int(volume["size"]) if volume else row.size


def check_growth(context: Context, row: TenantRow, size: int) -> None:
    site = Site.named(context, row.target_name)
    if size < row.size and size < _actual_size(site, row):
        raise InputError(
            f"a volume cannot shrink from {format_size(_actual_size(site, row))}", "size"
        )
    usage = inventory(context).usage[row.target_name, row.device_name]
    if usage.device.reserved_for(size) - usage.device.reserved_for(row.size) > usage.free:
        raise _no_space(f"{format_size(size - row.size)} more", [usage])
    if usage.device.kind == "file" and not site.is_served():
        raise TargetError(f"{row.name}'s blocks cannot be allocated now: {site.why_not_served}")
