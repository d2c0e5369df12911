"""Makes one target match the store: its process, its devices and its tenants."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from nvmeopf.errors import BuildError, InputError, RpcError, TargetError, UnreachableError
from nvmeopf.reconciler import copies, records, saved_calls
from nvmeopf.reconciler.adoption import adopt_volumes
from nvmeopf.reconciler.devices import (
    KEEP_ONE,
    StoredDevice,
    check_device,
    take_label,
    unknown_volumes_problem,
    volume_count,
    why_overlapping,
)
from nvmeopf.reconciler.marks import restore_marks
from nvmeopf.reconciler.target import OUT_OF_REACH, StoredTarget, ensure_running
from nvmeopf.reconciler.tenants import WIPE_WAIT_SECONDS, converge, wipe_all
from nvmeopf.reconciler.windows import WindowPicker, repick
from nvmeopf.schema.fields import SUBNQN_PREFIX
from nvmeopf.spdk.apply import apply, try_apply
from nvmeopf.spdk.copies import OVER
from nvmeopf.spdk.desired import Desired
from nvmeopf.spdk.live import Live, Record, observe
from nvmeopf.spdk.live import copies as listed_copies
from nvmeopf.spdk.probe import is_temporary, remove_temporary
from nvmeopf.store.context import Context
from nvmeopf.store.queries import UNFINISHED, save
from nvmeopf.store.tables import CopyRow, DeviceRow, TenantRow
from nvmeopf.system import block_devices, commands, drives


def device_problem(device: StoredDevice, label: Record) -> str | None:
    """What is wrong with a device that is open, if anything."""
    medium, path = device.medium, device.path
    if medium and not device.row.uuid.int:
        return f"{medium} is back; to take its tenants: nvmeopf up --adopt"
    if medium and label["uuid"] != str(device.row.uuid):
        return (
            f"{medium} has the label of another device; if it is the right one: nvmeopf up --adopt"
        )
    if not path or device.target.node.call(commands.exists, path):
        return None
    if device.block_path:
        restart = f"nvmeopf target restart {device.row.target_name}"
        return f"{path} has gone while open. If the disk was detached, attach it and run {restart}"
    return f"{path} was moved or deleted while open. If deleted, its data ends with the target"


def _why_another_disk(device: StoredDevice) -> str | None:
    """Why a block device's path no longer leads to the stored device. Opening another disk, even
    for a moment, could write to its label, or keep its own target from opening it.
    """
    path, node = device.block_path, device.target.node
    if not path or not device.row.uuid.int:
        return None
    try:
        uuids = node.call(block_devices.label_uuids, path)
    except OSError:
        # Opening it names the cause.
        return None
    if str(device.row.uuid) in uuids:
        return None
    found = "the label of another device" if uuids else "no label"
    if data := node.call(block_devices.foreign_data, path):
        found += f", and holds {data}"
    return (
        f"{path} has {found}. If the disk has another name now, write that in the cluster file, "
        "and run nvmeopf up FILE"
    )


def _open_pending(device: StoredDevice) -> str | None:
    """Make or open a device as `up` would have, had its node been in reach."""
    try:
        # Only the home's owner can have stored it so, whoever starts its target now.
        context = replace(device.stored_target.context, device_folders=None)
        check_device(replace(device.stored_target, context=context), device.row, may_be_away=False)
        with ExitStack() as undo:
            device.create_file(undo)
            label = device.label() or device.open(format_blank=True)
            undo.pop_all()
    except (InputError, RpcError, OSError) as error:
        return error.problem if isinstance(error, InputError) else str(error)
    if count := volume_count(label):
        device.close()
        return unknown_volumes_problem(device.row, count)
    take_label(device.row, label)
    return None


def _open_device(device: StoredDevice, live: Live) -> str | None:
    """Open a device, and return what is wrong with it. One that is serving is never closed."""
    row, target = device.row, device.stored_target
    # A stored device with another label may only have a stale path, and is refused for that.
    cluster = StoredTarget.all(target.context)
    if problem := why_overlapping(target, row, cluster, only_twins=not row.pending):
        return f"{problem}. {KEEP_ONE.capitalize()}"
    if row.pending:
        return _open_pending(device)
    if row.name in live.devices:
        return device_problem(device, live.devices[row.name])
    if row.pci and (problem := device.target.node.call(drives.why_not_usable, row.pci)):
        return problem
    if problem := _why_another_disk(device):
        return problem
    try:
        problem = device_problem(device, device.open())
    except RpcError as error:
        return str(error)
    if problem:
        device.close()
    return problem


def unknown_volumes(
    device: DeviceRow, rows: Sequence[TenantRow | CopyRow], live: Live
) -> dict[str, int]:
    known = {row.volume for row in rows if row.device_name == device.name}
    return {
        name: volume["size"]
        for (on, name), volume in live.volumes.items()
        if on == device.name
        and name not in known
        and not (volume["wiping"] or is_temporary(volume))
    }


def temporary_volumes(device: DeviceRow, live: Live) -> list[str]:
    own = ((name, volume) for (on, name), volume in live.volumes.items() if on == device.name)
    return [name for name, volume in own if is_temporary(volume)]


def restore_sharing(target: StoredTarget, device: DeviceRow, live: Live) -> None:
    """Set a device's scheduler, and remove the volume of a calibration that was killed."""
    for name in temporary_volumes(device, live):
        with suppress(RpcError):
            remove_temporary(target.daemon.endpoint, device.name, name, live)
    if device.name in live.devices:
        apply(target.daemon, Desired(devices=[StoredDevice(target, device).desired]), live)
        saved_calls.save_device(target, device)


def strays(rows: list[TenantRow], live: Live) -> set[str]:
    """Our own subsystems with nothing behind them. A volume that the store lacks stays served."""
    kept = {row.subnqn for row in rows} | {SUBNQN_PREFIX + name for _, name in live.volumes}
    found = {nqn for nqn in (*live.subsystems, *live.policies) if nqn.startswith(SUBNQN_PREFIX)}
    return found - kept


def _restore_devices(target: StoredTarget) -> Live:
    """Open the target's devices and set their schedulers. Returns what it then has."""
    devices, endpoint = target.row.served_devices, target.daemon.endpoint
    live = observe(endpoint)
    for device in devices:
        device.problem = _open_device(StoredDevice(target, device), live)
    grown = [StoredDevice(target, device).grow(live) for device in devices]
    if any(grown) or any(device.name not in live.devices for device in devices):
        live = observe(endpoint)
    for device in devices:
        if not target.context.is_calibrating(device.full_name):
            restore_sharing(target, device, live)
    return live


def _serve(target: StoredTarget, rows: list[TenantRow], live: Live) -> None:
    """A target that we have just started does not use its saved calls, and has hosts waiting."""
    if target.is_restored(target.daemon.process):
        saved_calls.save_all(target, rows, live.release)
        converge(target, rows, live)
    else:
        converge(target, rows, live)
        saved_calls.save_all(target, rows, live.release)


def _restore(target: StoredTarget, adopt: bool) -> None:
    """Start the target, give it its devices and tenants, and record which process has them."""
    daemon = target.daemon
    if adopt:
        daemon.take_over()
    ensure_running(target)
    process, live = daemon.process, _restore_devices(target)
    restore_marks(target)
    if adopt:
        adopt_volumes(target, live)
    rows = target.tenants()
    copies.settle_all(target, rows, live)
    volumes: list[TenantRow | CopyRow] = [*rows, *target.copies()]
    with target.context.database.transaction() as session:
        for device in target.row.served_devices:
            device.unknown_volumes = unknown_volumes(device, volumes, live)
            session.add(device)
        for row in rows:
            if newer := records.newer_in_label(row, live):
                save(session, row, newer)
    repick(target, rows)
    for row in rows:
        copies.give_up_filling(target, row, live)
    _serve(target, rows, live)
    if nqns := strays(rows, live):
        try_apply(daemon, Desired(withdrawn=sorted(nqns)), live)
    pid, instance = (process.pid, process.instance) if process else (None, None)
    if (target.row.restored_instance, target.row.problem) != (instance, None):
        target.record(restored_pid=pid, restored_instance=instance, problem=None)


def refresh_windows(context: Context, name: str) -> None:
    """After the target's tenants have changed. Hold no lock of it.

    That change stands whatever happens here, and reconciling does what this could not.
    """
    target = StoredTarget.find(context, name)
    if not target or not WindowPicker(target).is_outdated:
        return
    with context.lock_target(name), suppress(TargetError):
        if (changed := repick(target, target.tenants())) and target.is_served():
            live = observe(target.daemon.endpoint)
            for row in changed:
                copies.follow(target, row, live)
            saved_calls.save_tenants(target, changed, live.release)
            converge(target, changed, live)


def reconcile(context: Context, name: str, *, adopt: bool = False) -> None:
    """Safe at any time. What cannot be done is recorded as a problem of its target, device or
    tenant. To adopt, hold the cluster's lock.
    """
    with context.lock_target(name):
        if not (target := StoredTarget.find(context, name)):
            return
        try:
            if target.should_run:
                _restore(target, adopt)
            elif target.is_away or (target.row.stopped_by_name and target.row.problem):
                target.daemon.stop()
                target.record(problem=None)
        except UnreachableError:
            target.record(problem=OUT_OF_REACH)
        except (TargetError, BuildError, OSError) as error:
            target.record(problem=str(error))


def _unattended_copies(target: StoredTarget) -> set[str]:
    """The IDs of the copies that no command waits for."""
    rows = target.copies(CopyRow.state.in_(UNFINISHED))
    owners = {str(row.uuid): row.tenant_uuid for row in rows}
    owners |= {str(it.filling): it.uuid for it in target.tenants(TenantRow.filling.is_not(None))}
    return {copy for copy, tenant in owners.items() if not target.context.is_copying(tenant)}


def finish_work(target: StoredTarget) -> None:
    """After reconciling, wait a while for the target's copies and wipes. Hold no lock."""
    deadline = time.monotonic() + WIPE_WAIT_SECONDS
    if ids := _unattended_copies(target):
        with suppress(TargetError):
            while time.monotonic() < deadline and any(
                each["state"] not in OVER and copy in ids
                for copy, each in listed_copies(target.daemon.endpoint).items()
            ):
                time.sleep(0.05)
            reconcile(target.context, target.name)
    wipe_all(target)
