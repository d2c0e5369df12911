"""Asks the targets for their tenants' counts."""

import time
from contextlib import suppress

from sqlalchemy import select

from nvmeopf.control.live import counts
from nvmeopf.errors import TargetError
from nvmeopf.node.fleet import in_parallel
from nvmeopf.schema.stats import Stats, TenantStats
from nvmeopf.service import records
from nvmeopf.service.context import Context
from nvmeopf.service.site import Site
from nvmeopf.store.tables import TargetRow, TenantRow

# Eight buckets to a power of two.
_PRECISION = 3


def _ask(site: Site, rows: list[TenantRow]) -> list[TenantStats]:
    names, target = {row.subnqn: row.name for row in rows}, site.target.name
    only = rows[0].subnqn if len(rows) == 1 else None
    return [
        TenantStats(**entry, name=names[entry["subnqn"]], target=target, time=time.time())
        for entry in counts(site.daemon.endpoint, only, _PRECISION)
        if entry["subnqn"] in names
    ]


def tenant_stats(context: Context, name: str) -> TenantStats:
    row = records.require(context, name)
    for found in _ask(Site.named(context, row.target_name), [row]):
        return found
    raise TargetError(f"the target {row.target_name} is not serving {name}")


def all_stats(context: Context) -> Stats:
    with context.database.transaction() as session:
        rows = session.scalars(records.visible(context)).all()
        targets = session.scalars(select(TargetRow).order_by(TargetRow.name)).all()
    if context.only_tenant:
        targets = [each for each in targets if each.name in {row.target_name for row in rows}]

    def ask(target: TargetRow) -> list[TenantStats] | None:
        with suppress(TargetError):
            if not (site := Site(context, target)).is_away:
                return _ask(site, [row for row in rows if row.target_name == target.name])
        return None

    answers = dict(zip((each.name for each in targets), in_parallel(ask, targets), strict=True))
    tenants = [tenant for answer in answers.values() for tenant in answer or ()]
    return Stats(
        tenants=sorted(tenants, key=lambda tenant: tenant.name),
        targets={name: answer is not None for name, answer in answers.items()},
    )
