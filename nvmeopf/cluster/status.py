"""How the targets and devices are."""

import ipaddress
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import select

from nvmeopf.cluster.backup import lost_store
from nvmeopf.cluster.stats import channels, sharing, tenant_names
from nvmeopf.errors import NodeError, RpcError, StoreError, TargetError
from nvmeopf.nodes.fleet import in_parallel
from nvmeopf.reconciler.marks import GET_MARKS, marks_problem
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.base import model_of
from nvmeopf.schema.calibration import DeviceProfile
from nvmeopf.schema.fields import SUBNQN_PREFIX
from nvmeopf.schema.stats import Sharing
from nvmeopf.schema.status import Device, Status, Target, TargetState
from nvmeopf.spdk import rpc
from nvmeopf.spdk.live import Record, release_of
from nvmeopf.store.context import Context
from nvmeopf.store.faults import disk_fault
from nvmeopf.store.inventory import Inventory, Usage, inventory
from nvmeopf.store.tables import DeviceRow, TenantRow
from nvmeopf.system import files
from nvmeopf.system.supervisor import TargetInstance
from nvmeopf.units import round_size
from nvmeopf.window import read_calibration


@dataclass(frozen=True)
class LiveProblems:
    """What a running target says is wrong now. It is not stored, as it can end by itself."""

    target: str | None = None
    devices: dict[str, str] = field(default_factory=dict)
    # By drive, what its SMART log says.
    smart: dict[str, Record] = field(default_factory=dict)


def _device_problems(target: StoredTarget, device: Record) -> Iterator[str]:
    if "problem" in device:
        yield device["problem"]
    lost = [it["name"] for it in device["volumes"] if it.get("lost_writes")]
    lost = list(map(tenant_names(target), lost)) if lost else []
    if lost or device.get("lost_writes"):
        yield (
            f"a sync has failed, so writes of {', '.join(sorted(lost))} may be lost, and their "
            "flushes fail. Once a host has seen that, disconnect all of the tenant's hosts, "
            "connect them again and check its data"
        )


def _lost_drives(target: StoredTarget, devices: list[Record]) -> dict[str, str]:
    """The drives that the target has let go of, each with its problem."""
    if target.context.is_changing(target.name):
        return {}
    names = {row.name for row in target.row.served_devices if row.pci and not row.problem}
    problem = f"the drive has failed (see {target.daemon.log}). To try it again: nvmeopf up"
    return dict.fromkeys(names - {each["bdev"] for each in devices}, problem)


def _queue_problem(target: StoredTarget, limits: Record) -> str | None:
    def holder(name: str) -> str:
        return tenant_names(target)(name) if name.startswith(SUBNQN_PREFIX) else name

    if not limits["at_limit"]:
        return None
    most = sorted(limits["at_limit"].items(), key=lambda item: -item[1])[:3]
    listed = ", ".join(f"{holder(name)} ({queues} queues)" for name, queues in most)
    return (
        f"no more hosts can connect to {listed}: each queue takes one of the target's "
        f"{limits['descriptors']} file descriptors, and a tenant gets at most half of those, up "
        "to 4096. Connect with fewer queues, or raise the target's hard limit (ulimit -Hn)"
    )


def live_problems(target: StoredTarget, *, volumes: bool = True) -> LiveProblems:
    """Without `volumes` no problem names a tenant, and the target has far less to write."""
    listing: rpc.Call = ("opf_device_list", {} if volumes else {"name": ""})
    calls: list[rpc.Call] = [listing, ("opf_queue_limits", {}), GET_MARKS]
    try:
        devices, limits, marks = rpc.call_all(target.daemon.endpoint, calls, timeout=10)
    except TargetError:
        return LiveProblems()
    if isinstance(devices, RpcError):
        return LiveProblems()
    found = {each["bdev"]: ". Also, ".join(_device_problems(target, each)) for each in devices}
    queue_problem = None if isinstance(limits, RpcError) else _queue_problem(target, limits)
    return LiveProblems(
        queue_problem or marks_problem(target, marks),
        {name: text for name, text in found.items() if text} | _lost_drives(target, devices),
        {each["bdev"]: each["smart"] for each in devices if "smart" in each},
    )


def _original_of(device: DeviceRow, found: Inventory) -> str | None:
    """The device that has this one's label, and the tenants that go with it."""
    twins = (each for each in found.usage.values() if each.device.uuid == device.uuid)
    return next((each.name for each in twins if each.reserved and each.device is not device), None)


def _warning(target: StoredTarget, usage: Usage, found: Inventory) -> str | None:
    if names := sorted(usage.device.unknown_volumes):
        if original := _original_of(usage.device, found):
            return (
                f"it is a copy of {original}, which has its tenants. To serve them from here "
                f"instead, stop that target, take {original} out of the cluster file, and run "
                "nvmeopf up FILE --adopt"
            )
        listed = ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
        return (
            f"it has volumes that the store does not know ({listed}). nvmeopf up --adopt takes "
            "back each one whose name no tenant has"
        )
    if usage.device.draining:
        again = "It still has volumes: drain it again" if usage.reserved else "It is empty"
        until = f"nvmeopf device undrain {usage.name}"
        return f"it is drained. {again}. It takes nothing new until: {until}"
    if usage.reserved and usage.device.is_volatile:
        what = "a model" if usage.device.kind == "model" else "memory"
        return f"it is {what}: its tenants' data ends with the target"
    path = target.path_of(usage.device) if usage.device.kind == "file" else None
    with suppress(OSError, NodeError):
        if usage.reserved and path and not target.is_away:
            file = target.node.call(files.examine, path)
            short = usage.reserved - file.room
            if file.exists and short > usage.classes.total() * usage.device.extent_size:
                return (
                    f"its volumes reserve {round_size(short)} more than its filesystem has room for"
                )
    return None


def _sharing(target: StoredTarget) -> dict[str, Sharing]:
    with suppress(TargetError):
        return sharing(target)
    return {}


def _profiles(target: StoredTarget) -> dict[str, DeviceProfile]:
    with suppress(TargetError):
        # No volume has an empty name, so none is listed.
        devices = rpc.call(target.daemon.endpoint, "opf_device_list", {"name": ""}, timeout=3)
        return {it["bdev"]: DeviceProfile(**it["profile"]) for it in devices if "profile" in it}
    return {}


def _spdk(target: StoredTarget) -> str | None:
    with suppress(TargetError):
        return release_of(target.daemon.endpoint).spdk
    return None


def _device_views(
    target: StoredTarget, found: Inventory, live: LiveProblems | None
) -> Iterator[Device]:
    """`live` is None unless the target is running."""
    seen = _sharing(target) if live else {}
    profiles = _profiles(target) if live else {}
    for usage in found.devices(target.name):
        row, path = usage.device, target.path_of(usage.device)
        problem = live.devices.get(row.name) if live else None
        yield model_of(
            Device,
            row,
            target=target.name,
            path=path and str(path),
            capacity_bytes=row.capacity,
            free_bytes=usage.free,
            wiping_bytes=usage.wiping,
            unknown_volumes=sorted(row.unknown_volumes),
            problem=row.problem or problem,
            warning=None if "no room" in (problem or "") else _warning(target, usage, found),
            scheduler=row.chosen_scheduler,
            measured=profiles.get(row.name),
            sharing=seen.get(row.name),
        )


def device_views(context: Context, found: Inventory, name: str) -> list[Device]:
    target = StoredTarget(context, found.targets[name])
    return list(_device_views(target, found, live_problems(target) if target.is_served() else None))


def _state(target: StoredTarget, process: TargetInstance | None) -> tuple[TargetState, str | None]:
    if not process and not target.should_run:
        return "stopped", None
    if not process:
        return "failed", target.row.problem or "it has died: run nvmeopf up"
    if not target.is_restored(process):
        is_unattended = target.should_run and not target.context.is_changing(target.name)
        alone = "it has started again, and has not restored all its tenants: run nvmeopf up"
        return "starting", target.row.problem or (alone if is_unattended else None)
    if not target.daemon.answers():
        return "unresponsive", f"it does not answer (pid {process.pid})"
    if not target.should_run:
        command = f"target stop {target.name}" if target.row.stopped_by_name else "down"
        return "running", f"it was to stop: run nvmeopf {command}"
    return "running", target.row.problem


def target_view(context: Context, found: Inventory, name: str) -> Target:
    row, classes = found.targets[name], found.classes(name)
    target = StoredTarget(context, row)
    daemon = target.daemon
    warning = None
    try:
        process = daemon.process
        if process and target.is_outdated(process.pid):
            warning = f"it still runs an older data path: run nvmeopf target restart {name}"
        state, problem = _state(target, process)
        cores = daemon.config.cores if process else row.cores
    except NodeError as error:
        process, state, problem, cores = None, "unreachable", str(error), row.cores
        if target.is_known_stopped:
            state, problem = "stopped", None
    live = live_problems(target) if state == "running" else None
    if row.stopped_by_name:
        warning = f"it was stopped by name, and stays so until: nvmeopf target start {name}"
    return Target(
        name=name,
        node=row.node_name,
        state=state,
        problem=problem or (live.target if live else None),
        pid=process and process.pid,
        rpc_socket=process and str(process.rpc_socket),
        log=str(daemon.log),
        address=row.node.address,
        port=row.port,
        cores=cores,
        marks=row.marks,
        tenants={each: classes[each] for each in ("latency", "throughput")},
        devices=list(_device_views(target, found, live)),
        warning=warning,
        stopped_by_name=row.stopped_by_name,
        channels=channels(target) if state == "running" else {},
        shm_folder=str(daemon.shm_folder),
        spdk=_spdk(target) if state == "running" else None,
    )


def _calibration_warnings(context: Context) -> list[str]:
    try:
        read_calibration(context.home)
    except StoreError as error:
        return [f"tenants have uncalibrated windows: {error}"]
    return []


def _loopback_warnings(found: Inventory) -> list[str]:
    return [
        f"target {name}: it listens on {target.node.address}, where only hosts on its own node "
        f"can reach it. Set nodes.{target.node_name}.address"
        for name, target in found.targets.items()
        if target.node.ssh and ipaddress.ip_address(target.node.address).is_loopback
    ]


def tenant_problems(context: Context) -> dict[str, str]:
    failed = select(TenantRow).where(TenantRow.problem.is_not(None), TenantRow.state != "wiping")
    rows = context.database.read(failed.order_by(TenantRow.name))
    return {row.name: context.shown(str(row.problem)) for row in rows}


def _open_to_removed_hosts(context: Context, targets: list[Target]) -> Iterator[str]:
    """A target that has missed a change goes on as it was, even through a reboot."""
    missing = {
        each.name
        for each in targets
        if each.state != "stopped"
        and (each.state != "running" or not context.is_changing(each.name))
    }
    unfinished = select(TenantRow).where(TenantRow.state.in_(("updating", "deleting")))
    for row in context.database.read(unfinished.order_by(TenantRow.name)):
        hosts = [each["hostnqn"] for each in row.hosts] if row.state == "deleting" else row.shut_out
        if hosts and row.target_name in missing:
            yield context.shown(
                f"tenant {row.name}: the target {row.target_name} may still let in the removed "
                f"host {' and '.join(hosts)} as before, until nvmeopf up or serve reaches it"
            )


def status(context: Context) -> Status:
    found = inventory(context)
    targets = in_parallel(partial(target_view, context, found), found.targets)
    devices = {f"device {d.target}/{d.name}": d for target in targets for d in target.devices}
    return Status(
        targets=targets,
        problems=[
            *(f"target {target.name}: {target.problem}" for target in targets if target.problem),
            *(f"{name}: {device.problem}" for name, device in devices.items() if device.problem),
            *(f"tenant {name}: {problem}" for name, problem in tenant_problems(context).items()),
            *_open_to_removed_hosts(context, targets),
        ],
        warnings=[
            *(f"target {target.name}: {target.warning}" for target in targets if target.warning),
            *(f"{name}: {device.warning}" for name, device in devices.items() if device.warning),
            *_loopback_warnings(found),
            *_calibration_warnings(context),
            *(str(fault) for fault in (lost_store(context), disk_fault(context.home)) if fault),
        ],
    )
