"""Keeps each tenant's automatic window right for the tenants that it shares its target with.

The window is stored with its tenant, so that a target is only ever told what the store says.
"""

from collections import Counter
from contextlib import suppress
from typing import Any

from sqlalchemy import func, select

from nvmeopf.errors import NodeError, StoreError
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.workload import Workload, ratio_text
from nvmeopf.store.queries import LEAVING, save
from nvmeopf.store.tables import TenantRow
from nvmeopf.system.machine import link_speed
from nvmeopf.window import choose, read_calibration

HINTS = ("pattern", "io_size", "depth")
_KIND = (TenantRow.tenant_class, TenantRow.pattern, TenantRow.io_size, TenantRow.depth)


class WindowPicker:
    """Picks windows for one target's stored tenants, leaving out the tenant `without`."""

    def __init__(self, target: StoredTarget, without: str | None = None) -> None:
        kind = (*_KIND, TenantRow.window, TenantRow.auto_window)
        query = select(*kind, func.count().label("tenants")).group_by(*kind)
        query = query.where(TenantRow.target_name == target.name, TenantRow.state.not_in(LEAVING))
        with target.context.database.transaction() as session:
            self._kinds = session.execute(query.where(TenantRow.name != (without or ""))).all()
        self._classes: Counter[str] = Counter()
        for each in self._kinds:
            self._classes[each.tenant_class] += each.tenants
        self._calibration = None
        # A damaged calibration must not keep tenants from being served. `status` warns of it.
        with suppress(StoreError):
            self._calibration = read_calibration(target.context.home)
        self._link = None
        with suppress(NodeError):
            if not target.is_away:
                self._link = target.node.call(link_speed, target.row.node.address)

    def window(self, tenant: Any, *, joining: bool = False) -> int:
        """`tenant` has a `tenant_class` and the HINTS, as its terms and its row do."""
        if tenant.tenant_class == "latency":
            return 1
        hints = {name: value for name in HINTS if (value := getattr(tenant, name))}
        ratio = ratio_text(self._classes["latency"], max(self._classes["throughput"] + joining, 1))
        return choose(Workload(**hints, ratio=ratio, link=self._link), self._calibration).window

    @property
    def is_outdated(self) -> bool:
        return any(
            each.window is None and each.auto_window != self.window(each) for each in self._kinds
        )


def repick(target: StoredTarget, rows: list[TenantRow]) -> list[TenantRow]:
    """Store the windows that have changed, and return their rows. Needs the target's lock alone."""
    picker, changed = WindowPicker(target), []
    if not picker.is_outdated:
        return []
    with target.context.database.transaction(sync=False) as session:
        for row in rows:
            is_auto = row.window is None and row.state not in LEAVING
            if is_auto and (window := picker.window(row)) != row.auto_window:
                save(session, row, {"auto_window": window})
                changed.append(row)
    return changed
