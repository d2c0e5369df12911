"""The stored cluster, and how much of each device its tenants have taken."""

from collections import Counter
from dataclasses import dataclass, field

from sqlalchemy import func, select

from nvmeopf.store.context import Context
from nvmeopf.store.tables import CopyRow, DeviceRow, TargetRow, TenantRow

MAX_TENANTS = 4096


@dataclass
class Usage:
    """How much of one device its tenants have taken."""

    device: DeviceRow
    reserved: int = 0
    wiping: int = 0
    classes: Counter[str] = field(default_factory=Counter)
    # How many of its tenants are being deleted.
    deleting: int = 0
    # How many snapshots it holds, and volumes that are moving to it.
    copies: int = 0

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
        copy = CopyRow.target_name, CopyRow.device_name, CopyRow.state, CopyRow.size
        copies = session.execute(select(*copy)).all()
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
            usage.deleting += count * (state == "deleting")
    for target, device, state, size in copies:
        usage = usages[target, device]
        if state == "wiping":
            usage.wiping += usage.device.reserved_for(size)
        else:
            usage.reserved += usage.device.reserved_for(size)
            usage.copies += 1
    return Inventory({target.name: target for target in targets}, usages)
