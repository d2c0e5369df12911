"""What a monitor needs besides the counts: states, problems, free space and wear.

Unlike `status`, it asks only the targets that are known to answer, and lists no volumes.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from nvmeopf.cluster.status import live_problems
from nvmeopf.errors import TargetError
from nvmeopf.nodes.fleet import in_parallel
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.tenants import TenantState, shown_state
from nvmeopf.spdk.live import Record
from nvmeopf.store import queries
from nvmeopf.store.context import Context
from nvmeopf.store.inventory import Inventory, Usage, inventory
from nvmeopf.store.tables import TenantRow
from nvmeopf.system.files import Filesystem, filesystem_of


@dataclass
class DeviceHealth:
    usage: Usage
    has_problem: bool
    # That of a file device.
    filesystem: Filesystem | None = None
    # A drive's, as opf_device_list has it.
    smart: Record = field(default_factory=dict)


@dataclass
class TargetHealth:
    name: str
    should_run: bool
    is_served: bool
    has_problem: bool
    devices: list[DeviceHealth]


@dataclass(frozen=True)
class TenantHealth:
    name: str
    tenant_class: str
    target: str
    size: int
    state: TenantState


@dataclass(frozen=True)
class Health:
    """A tenant token sees only its tenant."""

    tenants: list[TenantHealth]
    targets: list[TargetHealth]
    home: Filesystem | None


def _ask(target: StoredTarget, health: TargetHealth) -> None:
    health.is_served = target.is_served()
    if target.context.only_tenant:
        return
    live = live_problems(target, volumes=False)
    health.has_problem |= bool(live.target)
    for each in health.devices:
        row = each.usage.device
        each.has_problem |= row.name in live.devices
        each.smart = live.smart.get(row.name, {})
        with suppress(OSError):
            if row.kind == "file" and (path := target.path_of(row)):
                each.filesystem = target.node.call(filesystem_of, path)


def _target(
    context: Context, found: Inventory, answering: Collection[str], name: str
) -> TargetHealth:
    target = StoredTarget(context, found.targets[name])
    devices = [DeviceHealth(usage, bool(usage.device.problem)) for usage in found.devices(name)]
    health = TargetHealth(name, target.should_run, False, bool(target.row.problem), devices)
    with suppress(TargetError):
        if name in answering:
            _ask(target, health)
    return health


def health(context: Context, answering: Collection[str]) -> Health:
    found = inventory(context)
    targets = in_parallel(partial(_target, context, found, answering), found.targets)
    served = {each.name for each in targets if each.is_served}
    row = TenantRow
    columns = row.name, row.tenant_class, row.target_name, row.size, row.state, row.problem
    with context.database.transaction() as session:
        rows = session.execute(queries.visible(context).with_only_columns(*columns)).all()
    tenants = [
        TenantHealth(name, kind, target, size, shown_state(*stored, is_served=target in served))
        for name, kind, target, size, *stored in rows
    ]
    if context.only_tenant:
        return Health(tenants, [], None)
    return Health(tenants, targets, filesystem_of(context.home))
