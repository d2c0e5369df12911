"""What the devices have room for, and which one a new tenant goes on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import func, select

from nvmeopf.errors import InputError, NoSpaceError, TargetError
from nvmeopf.schema.tenants import NewTenant
from nvmeopf.service.context import Context
from nvmeopf.store.tables import DeviceRow, TargetRow, TenantRow
from nvmeopf.units import format_size

MAX_TENANTS = 4096


@dataclass
class Usage:
    """Of one device."""

    device: DeviceRow
    reserved: int = 0
    wiping: int = 0
    classes: Counter[str] = field(default_factory=Counter)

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
    with context.database.transaction() as session:
        groups = session.execute(select(*kind, func.count()).group_by(*kind)).all()
        targets = session.scalars(select(TargetRow).order_by(TargetRow.name)).all()
    usages = {(row.target_name, row.name): Usage(row) for each in targets for row in each.devices}
    for target, device, tenant_class, state, size, count in groups:
        if not (usage := usages.get((target, device))):
            continue
        if state == "wiping":
            usage.wiping += count * usage.device.reserved_for(size)
        else:
            usage.reserved += count * usage.device.reserved_for(size)
            usage.classes[tenant_class] += count
    return Inventory({target.name: target for target in targets}, usages)


def is_served(context: Context, target: TargetRow) -> bool:
    """Whether it is running, and has been given its devices and tenants."""
    pid = context.daemon(target.name).pid
    return pid is not None and pid == target.restored_pid


def _named(found: Inventory, new: NewTenant) -> list[Usage]:
    if new.target and new.target not in found.targets:
        known = ", ".join(found.targets) or "none"
        raise InputError(f"there is no target {new.target} (there are: {known})", "target")
    devices = found.devices(new.target) if new.target else list(found.usage.values())
    if not new.device:
        # Memory keeps nothing, so it is never a silent substitute for a file.
        return [usage for usage in devices if usage.device.kind != "memory"] or devices
    if named := [usage for usage in devices if usage.device.name == new.device]:
        return named
    known = ", ".join(usage.name for usage in devices) or "none"
    raise InputError(f"there is no device {new.device} (there are: {known})", "device")


def _unavailable(context: Context, target: TargetRow, usage: Usage) -> str | None:
    if not is_served(context, target):
        return f"the target {target.name} is not running: run nvmeopf up"
    if target.problem:
        return f"target {target.name}: {target.problem}"
    return usage.device.problem and f"device {usage.name}: {usage.device.problem}"


def _no_space(wanted: str, devices: Sequence[Usage]) -> NoSpaceError:
    best = max(devices, key=lambda usage: usage.free)
    free = format_size(best.free)
    return NoSpaceError(f"no space for {wanted}: the device {best.name} has {free} free", "size")


def place(context: Context, new: NewTenant) -> tuple[TargetRow, DeviceRow]:
    """The fewest tenants of its class on the target, then on the device, then the most space."""
    found = inventory(context)
    named = _named(found, new)
    reasons = [_unavailable(context, found.targets[u.device.target_name], u) for u in named]
    usable = [usage for usage, reason in zip(named, reasons, strict=True) if not reason]
    if not usable:
        raise TargetError(next(filter(None, reasons), "there is no device yet: run nvmeopf up"))
    classes = {name: found.classes(name) for name in found.targets}
    usable = [usage for usage in usable if classes[usage.device.target_name].total() < MAX_TENANTS]
    if not usable:
        raise NoSpaceError(f"a target holds at most {MAX_TENANTS} tenants", "target")
    roomy = [usage for usage in usable if usage.device.reserved_for(new.size) <= usage.free]
    if not roomy:
        raise _no_space(format_size(new.size), usable)

    def crowding(usage: Usage) -> tuple[int, int, int]:
        on_target = classes[usage.device.target_name][new.tenant_class]
        return on_target, usage.classes[new.tenant_class], -usage.free

    device = min(roomy, key=crowding).device
    return found.targets[device.target_name], device


def check_growth(context: Context, row: TenantRow, size: int) -> None:
    if size < row.size:
        raise InputError(f"a volume cannot shrink from {format_size(row.size)}", "size")
    usage = inventory(context).usage[row.target_name, row.device_name]
    if usage.device.reserved_for(size) - usage.device.reserved_for(row.size) > usage.free:
        raise _no_space(f"{format_size(size - row.size)} more", [usage])
