"""Makes one target match the store: its process, its devices and its tenants."""

from contextlib import suppress

from sqlalchemy import select, update

from nvmeopf.builder.cache import build
from nvmeopf.control import rpc, steps
from nvmeopf.control.daemon import Daemon
from nvmeopf.control.live import Live, Record, observe
from nvmeopf.control.models import SUBNQN_PREFIX, TargetSpec
from nvmeopf.errors import BuildError, RpcError, TargetError
from nvmeopf.node.machine import target_cores
from nvmeopf.service import records
from nvmeopf.service.context import Context
from nvmeopf.service.converge import converge, save
from nvmeopf.service.devices import LiveDevice
from nvmeopf.service.placement import MAX_TENANTS, is_served
from nvmeopf.service.windows import Picker, repick
from nvmeopf.store.tables import DeviceRow, TargetRow, TenantRow


def launch_spec(context: Context, target: TargetRow) -> TargetSpec:
    """Unless its core is named, it gets the one with the fewest running targets."""
    others = (Daemon(folder) for folder in (context.home / "targets").glob("*"))
    taken = [other.spec.core for other in others if other.pid]
    return TargetSpec(
        address=target.node.address,
        port=target.port,
        core=min(target.cores or target_cores(), key=taken.count),
        device_memory=sum(device.size for device in target.devices if device.kind == "memory"),
        max_hosts=MAX_TENANTS,
    )


def ensure_running(context: Context, target: TargetRow) -> None:
    daemon = context.daemon(target.name)
    try:
        daemon.await_start()
    except TargetError:
        if daemon.pid:
            raise
        daemon.start(build(context.notify), launch_spec(context, target))


def device_problem(context: Context, device: DeviceRow, label: Record) -> str | None:
    """What is wrong with one that is open."""
    file = context.file_of(device)
    if file and label["uuid"] != str(device.uuid):
        return f"{file} has the label of another device; if it is the right one: nvmeopf up --adopt"
    if file and not file.exists():
        return f"{file} was moved or deleted while open. If deleted, its data ends with the target"
    return None


def _open_device(context: Context, row: DeviceRow, live: Live) -> str | None:
    """Returns what is wrong with it. One that is already serving is never closed."""
    if row.name in live.devices:
        return device_problem(context, row, live.devices[row.name])
    device = LiveDevice(context, row)
    try:
        problem = device_problem(context, row, device.open())
    except RpcError as error:
        return str(error)
    if problem:
        device.close()
    return problem


def tenants_of(context: Context, target: str) -> list[TenantRow]:
    with context.database.transaction() as session:
        return list(session.scalars(select(TenantRow).where(TenantRow.target_name == target)))


def _adopt(context: Context, target: TargetRow, live: Live) -> None:
    stored = {device.name for device in target.devices}
    with context.database.transaction() as session:
        uuids = set(session.scalars(select(TenantRow.uuid)))
        names = set(session.scalars(select(TenantRow.name).where(TenantRow.state != "wiping")))
        for (device, _), volume in live.volumes.items():
            if device in stored and not volume["wiping"]:
                row = records.from_label(target.name, device, volume)
                if row and row.uuid not in uuids and row.name not in names:
                    session.add(row)
                    names.add(row.name)


def unknown_volumes(device: DeviceRow, rows: list[TenantRow], live: Live) -> dict[str, int]:
    known = {row.volume for row in rows if row.device_name == device.name}
    return {
        name: volume["size"]
        for (on, name), volume in live.volumes.items()
        if on == device.name and name not in known and not volume["wiping"]
    }


def strays(rows: list[TenantRow], live: Live) -> set[str]:
    """Our own subsystems with nothing behind them. A volume that the store lacks stays served."""
    kept = {row.subnqn for row in rows} | {SUBNQN_PREFIX + name for _, name in live.volumes}
    found = {nqn for nqn in (*live.subsystems, *live.policies) if nqn.startswith(SUBNQN_PREFIX)}
    return found - kept


def _restore(context: Context, target: TargetRow, adopt: bool) -> int | None:
    daemon = context.daemon(target.name)
    ensure_running(context, target)
    pid, live = daemon.pid, observe(daemon.rpc_socket)
    for device in target.devices:
        device.problem = _open_device(context, device, live)
    if any(device.name not in live.devices for device in target.devices):
        live = observe(daemon.rpc_socket)
    if adopt:
        _adopt(context, target, live)
    rows = tenants_of(context, target.name)
    with context.database.transaction() as session:
        for device in target.devices:
            device.unknown_volumes = unknown_volumes(device, rows, live)
            session.add(device)
        for row in rows:
            if newer := records.newer_in_label(row, live):
                save(session, row, newer)
    repick(context, target, rows)
    converge(context, target, rows, live)
    rpc.call_in_step(
        daemon.rpc_socket, {nqn: steps.withdraw(nqn, live) for nqn in strays(rows, live)}
    )
    return pid


def refresh_windows(context: Context, name: str) -> None:
    """After the target's tenants have changed. Hold no lock of it.

    That change stands whatever happens here, and reconciling does what this could not.
    """
    with context.database.transaction() as session:
        target = session.get(TargetRow, name)
    if not target or not Picker(context, target).is_outdated:
        return
    with context.lock_target(name), suppress(TargetError):
        changed = repick(context, target, tenants_of(context, name))
        if changed and is_served(context, target):
            converge(context, target, changed, observe(context.daemon(name).rpc_socket))


def record_target(context: Context, name: str, **values: object) -> None:
    with context.database.transaction() as session:
        session.execute(update(TargetRow).where(TargetRow.name == name).values(values))


def reconcile(context: Context, name: str, *, adopt: bool = False) -> None:
    """Safe at any time. What cannot be done is recorded as a problem of its target, device or
    tenant. To adopt, hold the cluster's lock.
    """
    with context.lock_target(name):
        with context.database.transaction() as session:
            target = session.get(TargetRow, name)
        if not target or not target.should_run:
            return
        try:
            pid = _restore(context, target, adopt)
        except (TargetError, BuildError, OSError) as error:
            record_target(context, name, problem=str(error))
        else:
            if (target.restored_pid, target.problem) != (pid, None):
                record_target(context, name, restored_pid=pid, problem=None)
