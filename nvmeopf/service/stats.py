"""Asks the targets for their tenants' counts."""

import time

from sqlalchemy import select

from nvmeopf.control.live import counts
from nvmeopf.errors import TargetError
from nvmeopf.schema.stats import Stats, TenantStats
from nvmeopf.service import records
from nvmeopf.service.context import Context
from nvmeopf.store.tables import TargetRow, TenantRow

# Eight buckets to a power of two.
_PRECISION = 3


def _ask(context: Context, target: str, rows: list[TenantRow]) -> list[TenantStats]:
    names = {row.subnqn: row.name for row in rows}
    only = rows[0].subnqn if len(rows) == 1 else None
    return [
        TenantStats(**entry, name=names[entry["subnqn"]], target=target, time=time.time())
        for entry in counts(context.daemon(target).rpc_socket, only, _PRECISION)
        if entry["subnqn"] in names
    ]


def tenant_stats(context: Context, name: str) -> TenantStats:
    row = records.require(context, name)
    for found in _ask(context, row.target_name, [row]):
        return found
    raise TargetError(f"the target {row.target_name} is not serving {name}")


def all_stats(context: Context) -> Stats:
    with context.database.transaction() as session:
        rows = session.scalars(records.visible(context)).all()
        everyone = [] if context.only_tenant else session.scalars(select(TargetRow.name)).all()
    tenants, answered = [], {}
    for target in sorted({*everyone, *(row.target_name for row in rows)}):
        try:
            tenants += _ask(context, target, [row for row in rows if row.target_name == target])
            answered[target] = True
        except TargetError:
            answered[target] = False
    return Stats(tenants=sorted(tenants, key=lambda tenant: tenant.name), targets=answered)
