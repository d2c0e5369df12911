"""How the targets and devices are."""

import shutil
from contextlib import suppress

from sqlalchemy import select

from nvmeopf.errors import StoreError
from nvmeopf.schema.cluster import Device, Status, Target, TargetState
from nvmeopf.service.context import Context
from nvmeopf.service.placement import Inventory, Usage, inventory
from nvmeopf.store.tables import TargetRow, TenantRow
from nvmeopf.units import round_size
from nvmeopf.window.stored import read_calibration


def _warning(context: Context, usage: Usage) -> str | None:
    if names := sorted(usage.device.unknown_volumes):
        listed = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
        return (
            f"it has volumes that the store does not know ({listed}). nvmeopf up --adopt takes "
            "back each one whose name no tenant has"
        )
    if not (path := context.file_of(usage.device)):
        return "it is memory: its tenants' data ends with the target" if usage.reserved else None
    with suppress(OSError):
        short = usage.reserved - path.stat().st_blocks * 512 - shutil.disk_usage(path).free
        if short > 0:
            return f"its volumes reserve {round_size(short)} more than its filesystem has room for"
    return None


def device_view(context: Context, usage: Usage) -> Device:
    device = usage.device
    return Device(
        name=device.name,
        target=device.target_name,
        kind=device.kind,
        path=(file := context.file_of(device)) and str(file),
        capacity_bytes=device.capacity,
        free_bytes=usage.free,
        wiping_bytes=usage.wiping,
        unknown_volumes=sorted(device.unknown_volumes),
        problem=device.problem,
        warning=_warning(context, usage),
    )


def _state(context: Context, target: TargetRow, pid: int | None) -> tuple[TargetState, str | None]:
    if not pid and not target.should_run:
        return "stopped", None
    if not pid:
        return "failed", target.problem or "it has died: run nvmeopf up"
    if pid != target.restored_pid:
        return "starting", target.problem
    if not context.daemon(target.name).answers():
        return "unresponsive", f"it does not answer (pid {pid})"
    return "running", target.problem


def target_view(context: Context, found: Inventory, name: str) -> Target:
    target, daemon = found.targets[name], context.daemon(name)
    pid, classes = daemon.pid, found.classes(name)
    state, problem = _state(context, target, pid)
    return Target(
        name=name,
        node=target.node_name,
        state=state,
        problem=problem,
        pid=pid,
        rpc_socket=str(daemon.rpc_socket) if pid else None,
        log=str(daemon.log),
        address=target.node.address,
        port=target.port,
        cores=[daemon.spec.core] if pid else target.cores,
        tenants={each: classes[each] for each in ("latency", "throughput")},
        devices=[device_view(context, usage) for usage in found.devices(name)],
    )


def _calibration_warnings(context: Context) -> list[str]:
    try:
        read_calibration(context.home)
    except StoreError as error:
        return [f"tenants have uncalibrated windows: {error}"]
    return []


def status(context: Context) -> Status:
    found = inventory(context)
    targets = [target_view(context, found, name) for name in found.targets]
    failed = select(TenantRow).where(TenantRow.problem.is_not(None), TenantRow.state != "wiping")
    with context.database.transaction() as session:
        tenants = session.scalars(failed.order_by(TenantRow.name)).all()
    devices = {f"device {d.target}/{d.name}": d for target in targets for d in target.devices}
    return Status(
        targets=targets,
        problems=[
            *(f"target {target.name}: {target.problem}" for target in targets if target.problem),
            *(f"{name}: {device.problem}" for name, device in devices.items() if device.problem),
            *(f"tenant {row.name}: {row.problem}" for row in tenants),
        ],
        warnings=[
            *(f"{name}: {device.warning}" for name, device in devices.items() if device.warning),
            *_calibration_warnings(context),
        ],
    )
