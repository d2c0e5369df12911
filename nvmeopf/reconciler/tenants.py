"""Makes a running target match stored tenants, and records how that went."""

import errno
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import delete, select

from nvmeopf.errors import NodeError, RpcError, TargetError
from nvmeopf.reconciler.records import desired
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.spdk import rpc, steps
from nvmeopf.spdk.live import Live, observe
from nvmeopf.store.context import Context
from nvmeopf.store.queries import LEAVING, save
from nvmeopf.store.tables import DeviceRow, TargetRow, TenantRow


def steps_for(
    row: TenantRow, device: DeviceRow, address: dict[str, str], live: Live
) -> list[rpc.Call]:
    tenant = desired(row)
    if row.state in LEAVING:
        return steps.withdraw(tenant.subnqn, live)
    volume = live.volumes.get((device.name, tenant.volume))
    if device.name not in live.devices or (device.problem and not volume):
        raise TargetError(f"its device {device.name}: {device.problem or 'it is not open'}")
    if volume and not volume["wiping"]:
        # Growth is last, because it alone cannot be undone.
        return steps.export(tenant, address, live) + steps.update_volume(tenant, volume)
    # An empty volume must never stand in for one that held data.
    if volume or (row.state != "creating" and not device.is_volatile):
        raise TargetError(f"its volume is gone from the device {device.name}")
    return [steps.create_volume(tenant), *steps.export(tenant, address, live)]


def _why_hosts_stay_out(row: TenantRow, live: Live) -> str | None:
    if row.state in LEAVING:
        return None
    reasons = (live.release.why_not_host(host["hostnqn"]) for host in row.hosts)
    if (reason := next(filter(None, reasons), None)) or row.auth == "none":
        return reason
    if reason := live.release.why_no_dhchap:
        return f"no host is let in, because its target cannot authenticate them: {reason}"
    admitted = steps.admitted_hosts(tenant := desired(row), live)
    return next(
        (
            f"the store lacks the key of {host.hostnqn}, which is not let in: run nvmeopf tenant "
            f"set {row.name} --renew-key {host.hostnqn}"
            for host in tenant.hosts
            if host.hostnqn not in admitted
        ),
        None,
    )


def scheduler_steps(device: DeviceRow, live: Live) -> list[rpc.Call]:
    if device.name not in live.devices:
        return []
    return steps.set_scheduler(device.name, device.chosen_scheduler, device.calibration, live)


def _record(context: Context, row_errors: dict[TenantRow, TargetError | None], live: Live) -> None:
    # If a power cut loses this, the next pass finds the same.
    with context.database.transaction(sync=False) as session:
        for row, error in row_errors.items():
            done = "wiping" if row.state in LEAVING else "active"
            problem = str(error) if error else _why_hosts_stay_out(row, live)
            values = {"state": row.state if error else done, "problem": problem}
            if any(getattr(row, key) != value for key, value in values.items()):
                save(session, row, values)


def converge(
    context: Context, target: TargetRow, rows: Sequence[TenantRow], live: Live
) -> dict[TenantRow, TargetError]:
    """Returns why it failed for some. The others are not held up. Hold the target's lock."""
    daemon, devices = (
        StoredTarget(context, target).daemon,
        {row.name: row for row in target.devices},
    )
    address, endpoint = daemon.listen_address, daemon.endpoint
    errors: dict[TenantRow, TargetError] = {}
    sequences = {}
    for row in rows:
        try:
            sequences[row] = steps_for(row, devices[row.device_name], address, live)
        except TargetError as error:
            errors[row] = error
    errors.update(rpc.call_in_step(endpoint, sequences))
    # Even if no host was removed now: whoever removed one may have died before this.
    if live.subsystems:
        rpc.call(endpoint, *steps.evict(rows[0].subnqn if len(rows) == 1 else None))
    _record(context, {row: errors.get(row) for row in rows}, live)
    return errors


def converge_one(context: Context, target: TargetRow, row: TenantRow) -> None:
    live = observe(StoredTarget(context, target).daemon.endpoint, desired(row))
    if errors := converge(context, target, [row], live):
        raise errors[row]


def wipe(context: Context, row: TenantRow) -> None:
    """Free a deleted tenant's space if that can be done now. It takes long, so hold no lock."""
    with suppress(TargetError):
        try:
            endpoint = StoredTarget.named(context, row.target_name).daemon.endpoint
            rpc.call(endpoint, *steps.delete_volume(desired(row)))
        except RpcError as error:
            if error.code != -errno.ENOENT:
                raise
        with context.database.transaction(sync=False) as session:
            session.execute(delete(TenantRow).where(TenantRow.uuid == row.uuid))


def wipe_all(context: Context, target: str) -> None:
    query = select(TenantRow).where(TenantRow.target_name == target, TenantRow.state == "wiping")
    with context.database.transaction() as session:
        rows = session.scalars(query).all()
    with suppress(NodeError):
        if rows and StoredTarget.named(context, target).daemon.answers():
            for row in rows:
                wipe(context, row)


def forget_wiped(context: Context) -> None:
    """The deleted tenants whose wipe had failed, and whose target has since finished it."""
    with context.database.transaction() as session:
        rows = session.scalars(select(TenantRow).where(TenantRow.state == "wiping")).all()
    for target in {row.target_name for row in rows}:
        with suppress(TargetError):
            if (site := StoredTarget.named(context, target)).is_served():
                volumes = observe(site.daemon.endpoint).volumes
                for row in rows:
                    if row.target_name == target and (row.device_name, row.volume) not in volumes:
                        wipe(context, row)
