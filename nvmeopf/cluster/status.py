"""How the targets and devices are."""

import ipaddress
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import select

from nvmeopf.cluster.backup import lost_store
from nvmeopf.cluster.stats import channels, sharing
from nvmeopf.errors import NodeError, RpcError, StoreError, TargetError
from nvmeopf.nodes.fleet import in_parallel
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.fields import SUBNQN_PREFIX, tenant_name
from nvmeopf.schema.stats import Sharing
from nvmeopf.schema.status import Device, Status, Target, TargetState
from nvmeopf.spdk import rpc
from nvmeopf.spdk.live import Record, release_of
from nvmeopf.store.context import Context
from nvmeopf.store.faults import disk_fault
from nvmeopf.store.inventory import Inventory, Usage, inventory
from nvmeopf.store.tables import DeviceRow, TenantRow
from nvmeopf.system import device_files
from nvmeopf.system.supervisor import TargetInstance
from nvmeopf.units import round_size
from nvmeopf.window.stored import read_calibration


@dataclass(frozen=True)
class LiveProblems:
    """What a running target says is wrong now. It is not stored, as it can end by itself."""

    target: str | None = None
    devices: dict[str, str] = field(default_factory=dict)


def _device_problems(device: Record) -> Iterator[str]:
    if "problem" in device:
        yield device["problem"]
    if lost := [tenant_name(it["name"]) for it in device["volumes"] if it.get("lost_writes")]:
        yield (
            f"a sync has failed, so writes of {', '.join(sorted(lost))} may be lost, and their "
            "flushes fail. Once a host has seen that, disconnect all of the tenant's hosts, "
            "connect them again and check its data"
        )


def _lost_drives(site: StoredTarget, devices: list[Record]) -> dict[str, str]:
    """The drives that the target has let go of, each with its problem."""
    if site.context.is_changing(site.target.name):
        return {}
    names = {row.name for row in site.target.served_devices if row.pci and not row.problem}
    problem = f"the drive has failed (see {site.daemon.log}). To try it again: nvmeopf up"
    return dict.fromkeys(names - {each["bdev"] for each in devices}, problem)


def _queue_problem(limits: Record) -> str | None:
    def holder(name: str) -> str:
        return tenant_name(name) if name.startswith(SUBNQN_PREFIX) else name

    if not limits["at_limit"]:
        return None
    most = sorted(limits["at_limit"].items(), key=lambda item: -item[1])[:3]
    listed = ", ".join(f"{holder(name)} ({queues} queues)" for name, queues in most)
    return (
        f"no more hosts can connect to {listed}: each queue takes one of the target's "
        f"{limits['descriptors']} file descriptors, and a tenant gets at most half of those, up "
        "to 4096. Connect with fewer queues, or raise the target's hard limit (ulimit -Hn)"
    )


def live_problems(site: StoredTarget) -> LiveProblems:
    calls: list[rpc.Call] = [("opf_device_list", {}), ("opf_queue_limits", {})]
    try:
        devices, limits = rpc.call_all(site.daemon.endpoint, calls, timeout=10)
    except TargetError:
        return LiveProblems()
    if isinstance(devices, RpcError):
        return LiveProblems()
    found = {each["bdev"]: ". Also, ".join(_device_problems(each)) for each in devices}
    return LiveProblems(
        None if isinstance(limits, RpcError) else _queue_problem(limits),
        {name: text for name, text in found.items() if text} | _lost_drives(site, devices),
    )


def _original_of(device: DeviceRow, found: Inventory) -> str | None:
    """The device that has this one's label, and the tenants that go with it."""
    twins = (each for each in found.usage.values() if each.device.uuid == device.uuid)
    return next((each.name for each in twins if each.reserved and each.device is not device), None)


def _warning(site: StoredTarget, usage: Usage, found: Inventory) -> str | None:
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
    if usage.reserved and usage.device.is_volatile:
        what = "a model" if usage.device.kind == "model" else "memory"
        return f"it is {what}: its tenants' data ends with the target"
    with suppress(OSError, NodeError):
        if usage.reserved and (path := site.file_of(usage.device)) and not site.is_away:
            file = site.node.call(device_files.examine, path)
            if (
                file.exists
                and (short := usage.reserved - file.room)
                > usage.classes.total() * usage.device.extent_size
            ):
                return (
                    f"its volumes reserve {round_size(short)} more than its filesystem has room for"
                )
    return None


def _sharing(site: StoredTarget) -> dict[str, Sharing]:
    with suppress(TargetError):
        return sharing(site)
    return {}


def _spdk(site: StoredTarget) -> str | None:
    with suppress(TargetError):
        return release_of(site.daemon.endpoint).spdk
    return None


def _device_views(
    site: StoredTarget, found: Inventory, seen: dict[str, Sharing], live: LiveProblems
) -> list[Device]:
    target = site.target.name
    return [
        Device(
            name=usage.device.name,
            target=target,
            kind=usage.device.kind,
            path=(file := site.file_of(usage.device)) and str(file),
            pci=usage.device.pci,
            scratch=usage.device.scratch,
            capacity_bytes=usage.device.capacity,
            free_bytes=usage.free,
            wiping_bytes=usage.wiping,
            unknown_volumes=sorted(usage.device.unknown_volumes),
            problem=usage.device.problem or live.devices.get(usage.device.name),
            warning=None
            if "no room" in live.devices.get(usage.device.name, "")
            else _warning(site, usage, found),
            profile=usage.device.profile,
            slowdown=usage.device.slowdown,
            scheduler=usage.device.chosen_scheduler,
            calibration=usage.device.calibration,
            calibrated=usage.device.calibrated,
            sharing=seen.get(usage.device.name),
        )
        for usage in found.devices(target)
    ]


def device_views(context: Context, found: Inventory, target: str) -> list[Device]:
    site = StoredTarget(context, found.targets[target])
    if not site.is_served():
        return _device_views(site, found, {}, LiveProblems())
    return _device_views(site, found, _sharing(site), live_problems(site))


def _state(site: StoredTarget, process: TargetInstance | None) -> tuple[TargetState, str | None]:
    target = site.target
    if not process and not site.should_run:
        return "stopped", None
    if not process:
        return "failed", target.problem or "it has died: run nvmeopf up"
    if not site.is_restored(process):
        is_unattended = site.should_run and not site.context.is_changing(target.name)
        alone = "it has started again without its tenants: run nvmeopf up"
        return "starting", target.problem or (alone if is_unattended else None)
    if not site.daemon.answers():
        return "unresponsive", f"it does not answer (pid {process.pid})"
    if not site.should_run:
        command = f"target stop {target.name}" if target.stopped_by_name else "down"
        return "running", f"it was to stop: run nvmeopf {command}"
    return "running", target.problem


def target_view(context: Context, found: Inventory, name: str) -> Target:
    target, classes = found.targets[name], found.classes(name)
    site = StoredTarget(context, target)
    daemon = site.daemon
    warning = None
    try:
        process = daemon.process
        if process and site.is_outdated(process.pid):
            warning = f"it still runs an older data path: run nvmeopf target restart {name}"
        state, problem = _state(site, process)
        cores = daemon.config.cores if process else target.cores
    except NodeError as error:
        process, state, problem, cores = None, "unreachable", str(error), target.cores
        if site.is_known_stopped:
            state, problem = "stopped", None
    live = live_problems(site) if state == "running" else LiveProblems()
    seen = _sharing(site) if state == "running" else {}
    if target.stopped_by_name:
        warning = f"it was stopped by name, and stays so until: nvmeopf target start {name}"
    return Target(
        name=name,
        node=target.node_name,
        state=state,
        problem=problem or live.target,
        pid=process and process.pid,
        rpc_socket=process and str(process.rpc_socket),
        log=str(daemon.log),
        address=target.node.address,
        port=target.port,
        cores=cores,
        tenants={each: classes[each] for each in ("latency", "throughput")},
        devices=_device_views(site, found, seen, live),
        warning=warning,
        stopped_by_name=target.stopped_by_name,
        channels=channels(site) if state == "running" else {},
        shm_folder=str(daemon.shm_folder),
        spdk=_spdk(site) if state == "running" else None,
    )


def _calibration_warnings(context: Context) -> list[str]:
    try:
        read_calibration(context.home)
    except StoreError as error:
        return [f"tenants have uncalibrated windows: {error}"]
    return []


def _store_warnings(context: Context) -> list[str]:
    faults = lost_store(context), disk_fault(context.home)
    return [str(fault) for fault in faults if fault]


def _loopback_warnings(found: Inventory) -> list[str]:
    return [
        f"target {name}: it listens on {target.node.address}, where only hosts on its own node "
        f"can reach it. Set nodes.{target.node_name}.address"
        for name, target in found.targets.items()
        if target.node.ssh and ipaddress.ip_address(target.node.address).is_loopback
    ]


def tenant_problems(context: Context) -> dict[str, str]:
    failed = select(TenantRow).where(TenantRow.problem.is_not(None), TenantRow.state != "wiping")
    with context.database.transaction() as session:
        rows = session.scalars(failed.order_by(TenantRow.name))
        return {row.name: str(row.problem) for row in rows}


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
        ],
        warnings=[
            *(f"target {target.name}: {target.warning}" for target in targets if target.warning),
            *(f"{name}: {device.warning}" for name, device in devices.items() if device.warning),
            *_loopback_warnings(found),
            *_calibration_warnings(context),
            *_store_warnings(context),
        ],
    )
