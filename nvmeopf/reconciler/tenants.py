"""Makes a running target match stored tenants, and records how that went."""

import errno
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import delete, select

from nvmeopf.errors import NodeError, RpcError, TargetError
from nvmeopf.reconciler import copies
from nvmeopf.reconciler.records import desired
from nvmeopf.reconciler.saved_calls import save_tenants
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.spdk import calls, rpc
from nvmeopf.spdk.apply import Failures, try_apply
from nvmeopf.spdk.copies import TargetCopy
from nvmeopf.spdk.desired import Desired
from nvmeopf.spdk.live import Live, Release, observe
from nvmeopf.store.context import Context
from nvmeopf.store.queries import LEAVING, has_volume, save
from nvmeopf.store.tables import CopyRow, TargetRow, TenantRow

# After so long, a wipe goes on in the target with nobody waiting. The REST client waits longer.
WIPE_WAIT_SECONDS = 60


def desired_state(
    target: TargetRow, rows: Sequence[TenantRow], live: Live
) -> tuple[Desired, Failures]:
    """The desired state of these tenants, and an error for each whose device is unavailable."""
    problems = {device.name: device.problem for device in target.devices}
    volatile = {device.name for device in target.devices if device.is_volatile}
    tenants, withdrawn = [], []
    failures: Failures = {}
    for row in rows:
        name, problem = row.device_name, problems.get(row.device_name)
        if row.state in LEAVING:
            withdrawn.append(row.subnqn)
        elif name not in live.devices or (problem and (name, row.volume) not in live.volumes):
            failures[row.subnqn] = TargetError(f"its device {name}: {problem or 'it is not open'}")
        elif live.volumes.get((name, row.volume), {}).get("incomplete") and not row.filling:
            failures[row.subnqn] = TargetError(copies.cut_short(row))
        elif row.has_keys and (reason := live.release.why_no_keys):
            failures[row.subnqn] = TargetError(f"its target {reason} {target.name}")
        else:
            tenants.append(desired(row, has_data=row.state != "creating" and name not in volatile))
    return Desired(tenants=tenants, withdrawn=withdrawn), failures


def _why_hosts_stay_out(row: TenantRow, live: Live) -> str | None:
    if row.state in LEAVING:
        return None
    reasons = (live.release.why_not_host(host["hostnqn"]) for host in row.hosts)
    if (reason := next(filter(None, reasons), None)) or not row.has_keys:
        return reason
    admitted = calls.admitted_hosts(desired(row), live)
    for hostnqn in (host["hostnqn"] for host in row.hosts):
        if hostnqn not in admitted:
            fix = f"nvmeopf tenant set {row.name} --renew-key {hostnqn}"
            return f"the store lacks the key of {hostnqn}, which is not let in: run {fix}"
    return None


def _outcome(
    target: StoredTarget, row: TenantRow, live: Live, error: TargetError | None
) -> dict[str, Any]:
    if error:
        return {"problem": str(error)}
    if row.state in LEAVING:
        return {"state": "wiping", "problem": None}
    if row.filling:
        return {"problem": copies.resume_filling(target, row, live), "shut_out": []}
    return {"state": "active", "problem": _why_hosts_stay_out(row, live), "shut_out": []}


def converge(target: StoredTarget, rows: Sequence[TenantRow], live: Live) -> Failures:
    """Apply these tenants, and store each one's outcome. The caller holds the target's lock, and
    has saved their calls.
    """
    wanted, failures = desired_state(target.row, rows, live)
    failures |= try_apply(target.daemon, wanted, live)
    outcomes = [(row, _outcome(target, row, live, failures.get(row.subnqn))) for row in rows]
    # If a power cut loses this, the next pass finds the same.
    with target.context.database.transaction(sync=False) as session:
        for row, values in outcomes:
            if any(getattr(row, key) != value for key, value in values.items()):
                save(session, row, values)
    return failures


def converge_one(target: StoredTarget, row: TenantRow) -> None:
    """Apply one tenant to its target, and raise if that fails."""
    try:
        live = observe(target.daemon.endpoint, desired(row))
    except TargetError as error:
        # It may start again by itself.
        if not isinstance(error, NodeError):
            save_tenants(target, [row], Release())
        raise
    copies.follow(target, row, live)
    save_tenants(target, [row], live.release)
    if errors := converge(target, [row], live):
        raise errors[row.subnqn]


def _delete_volume(target: StoredTarget, row: TenantRow | CopyRow) -> None:
    where = {"bdev": row.device_name, "name": row.volume}
    try:
        rpc.call(target.daemon.endpoint, "opf_volume_delete", where, WIPE_WAIT_SECONDS)
    except RpcError as error:
        if error.code != -errno.ENOENT:
            raise


def wipe(target: StoredTarget, row: TenantRow) -> None:
    """Free a deleted tenant's space if that can be done now. It takes long, so hold no lock."""
    with suppress(TargetError):
        if row.filling:
            TargetCopy(target.daemon, row.filling).delete()
        _delete_volume(target, row)
        target.context.database.write(delete(TenantRow).filter_by(uuid=row.uuid), sync=False)


def wipe_copy(target: StoredTarget, row: CopyRow) -> None:
    """The same. If its volume has become a tenant's, as by adoption, only the row goes."""
    with suppress(TargetError):
        if not has_volume(target.context, target.name, row.volume, row.device_name):
            _delete_volume(target, row)
        copies.forget(target, row)


def wipe_all(target: StoredTarget) -> None:
    """Free the space of all the target's deleted tenants and snapshots."""
    rows = target.tenants(TenantRow.state == "wiping")
    others = target.copies(CopyRow.state == "wiping")
    with suppress(NodeError):
        if (rows or others) and target.daemon.answers():
            for other in others:
                wipe_copy(target, other)
            for row in rows:
                wipe(target, row)


def forget_wiped(context: Context) -> None:
    """Remove the rows of deleted volumes whose target has since finished their wipe."""
    rows: list[TenantRow | CopyRow] = [
        *context.database.read(select(TenantRow).where(TenantRow.state == "wiping")),
        *context.database.read(select(CopyRow).where(CopyRow.state == "wiping")),
    ]
    for name in {row.target_name for row in rows}:
        with suppress(TargetError):
            if (target := StoredTarget.named(context, name)).is_served():
                volumes = observe(target.daemon.endpoint).volumes
                for row in rows:
                    if row.target_name == name and (row.device_name, row.volume) not in volumes:
                        wipe(target, row) if isinstance(row, TenantRow) else wipe_copy(target, row)
