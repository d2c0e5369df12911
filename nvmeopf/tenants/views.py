"""A stored tenant as users see it."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

from sqlalchemy import select

from nvmeopf.cluster.stats import connected, live_facts
from nvmeopf.errors import TargetError
from nvmeopf.nodes.fleet import in_parallel
from nvmeopf.reconciler.records import desired
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.base import model_of
from nvmeopf.schema.copies import CopyProgress
from nvmeopf.schema.tenants import Connect, Tenant, shown_state
from nvmeopf.spdk.copies import OVER
from nvmeopf.spdk.desired import DesiredTenant
from nvmeopf.spdk.live import copies
from nvmeopf.store.context import Context
from nvmeopf.store.queries import UNFINISHED
from nvmeopf.store.tables import CopyRow, TargetRow, TenantRow
from nvmeopf.system.linux.fabrics import FOR_EVER, RECONNECT_SECONDS


def _tos(tenant: DesiredTenant, target: TargetRow) -> int | None:
    """Linux's host puts it only in IPv4 headers."""
    if not target.marks or ":" in target.node.address:
        return None
    return target.marks.of(tenant.policy.tenant_class).dscp << 2 or None


def _connect(tenant: DesiredTenant, target: TargetRow) -> Connect:
    where = {"address": target.node.address, "port": target.port, "subnqn": tenant.subnqn}
    tos = _tos(tenant, target)
    if not tenant.hosts:
        return Connect(**where, hostnqn=None, hostid=None, command=None, tos=tos)
    host = tenant.hosts[0]
    command = [
        *("nvme", "connect", "-t", "tcp", "-a", target.node.address, "-s", str(target.port)),
        *(f"--reconnect-delay={RECONNECT_SECONDS}", f"--ctrl-loss-tmo={FOR_EVER}"),
        *([f"--tos={tos}"] if tos else []),
        *("-n", tenant.subnqn, "-q", host.hostnqn, "-I", str(host.hostid)),
    ]
    line = shlex.join(command)
    line += ' -S "$(cat "$OPF_DHCHAP_KEY_FILE")"' * (host.hostnqn in tenant.key_ids)
    line += ' --tls --tls-key "$(cat "$OPF_TLS_KEY_FILE")"' * tenant.tls
    return Connect(**where, hostnqn=host.hostnqn, hostid=host.hostid, command=line, tos=tos)


def _state(row: TenantRow) -> str:
    return "restoring" if row.filling and row.state == "updating" else row.state


def _progress(target: StoredTarget, rows: Sequence[TenantRow]) -> dict[UUID, CopyProgress]:
    """By the UUID of each tenant that has a copy under way."""
    unfinished = select(CopyRow).where(CopyRow.state.in_(UNFINISHED))
    others = {str(each.uuid): each for each in target.context.database.read(unfinished)}
    actions = {
        copy: (each.tenant_uuid, "snapshot" if each.name else "move")
        for copy, each in others.items()
    } | {
        str(row.filling): (row.uuid, "restore" if row.filled_from else "import")
        for row in rows
        if row.filling
    }
    found = {}
    with suppress(TargetError):
        for copy, each in copies(target.daemon.endpoint).items() if actions else ():
            if copy in actions and each["state"] not in OVER:
                leaves = each["state"] == "synced" and others[copy].target_name != target.name
                own = (row.subnqn for row in rows if leaves and row.uuid == actions[copy][0])
                found[actions[copy][0]] = CopyProgress(
                    action=actions[copy][1],
                    copied_bytes=each["copied"],
                    size_bytes=each["size"],
                    waits_for_hosts=any(connected(target, subnqn) for subnqn in own),
                )
    return found


def view(row: TenantRow, target: StoredTarget, *, is_served: bool) -> Tenant:
    """A tenant's row as the API shows it."""
    tenant, hides_hosts = desired(row), target.context.role == "viewer"
    if hides_hosts:
        tenant = tenant.model_copy(update={"hosts": (), "key_ids": {}})
    return model_of(
        Tenant,
        row,
        state=shown_state(_state(row), row.problem, is_served=is_served),
        problem=row.problem and target.context.shown(row.problem),
        hosts=list(tenant.hosts),
        hosts_hidden=hides_hosts,
        auth="partial" if row.auth == "none" and row.key_ids else row.auth,
        keyed_hosts=list(tenant.key_ids),
        key_ids=[*row.key_ids.values(), *row.tls_key_ids.values()],
        serial=tenant.serial,
        target=row.target_name,
        device=row.device_name,
        size_bytes=row.size,
        window=tenant.policy.window,
        window_is_auto=row.window is None,
        latency_budget=tenant.policy.latency_budget,
        connect=_connect(tenant, target.row),
        p99_target_us=tenant.policy.p99_target_us or None,
    )


def views(context: Context, rows: Sequence[TenantRow]) -> list[Tenant]:
    """The same for many, with what their targets say of them and of their copies."""

    def on(target: StoredTarget) -> list[Tenant]:
        own, is_served = [row for row in rows if row.target_name == target.name], target.is_served()
        facts = live_facts(target, own) if is_served else {}
        progress = _progress(target, own) if is_served else {}
        return [
            view(row, target, is_served=is_served).model_copy(
                update={**facts.get(row.name, {}), "copying": progress.get(row.uuid)}
            )
            for row in own
        ]

    targets = StoredTarget.all(context, TargetRow.name.in_({row.target_name for row in rows}))
    found = {tenant.uuid: tenant for each in in_parallel(on, targets) for tenant in each}
    return [found[row.uuid] for row in rows if row.uuid in found]
