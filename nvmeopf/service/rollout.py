"""Changes the stored cluster. What is new must work first, or all is left as it was."""

import errno
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from sqlalchemy import delete

from nvmeopf.control.live import Record
from nvmeopf.errors import ConflictError, InputError, RpcError, TargetError
from nvmeopf.node.machine import listening_socket
from nvmeopf.problems import quote
from nvmeopf.schema.cluster import ClusterSpec
from nvmeopf.service import devices, layout
from nvmeopf.service.context import Context
from nvmeopf.service.layout import device_field
from nvmeopf.service.placement import Inventory, inventory
from nvmeopf.service.reconcile import ensure_running, launch_spec
from nvmeopf.store.tables import DeviceRow, NodeRow, TargetRow, TenantRow

_DOWN_FIRST = "cannot change while the target runs: run nvmeopf down first"


@dataclass
class _Rollout:
    context: Context
    old: Inventory
    nodes: list[NodeRow]
    targets: list[TargetRow]
    adopt: bool
    erase: Collection[str]

    @property
    def devices(self) -> dict[tuple[str, str], DeviceRow]:
        return {(row.target_name, row.name): row for each in self.targets for row in each.devices}

    def stored(self, device: DeviceRow) -> DeviceRow | None:
        usage = self.old.usage.get((device.target_name, device.name))
        return usage.device if usage else None

    def tenant_count(self, device: DeviceRow) -> int:
        usage = self.old.usage.get((device.target_name, device.name))
        return usage.classes.total() if usage else 0

    def is_fresh(self, device: DeviceRow) -> bool:
        """Whether it is new, changed or to be erased."""
        stored = self.stored(device)
        if not stored or device.full_name in self.erase:
            return True
        return device.path != stored.path or device.size not in (0, stored.size)

    def is_touched(self, target: TargetRow) -> bool:
        stored = self.old.targets.get(target.name)
        settings = target.node.address, target.port, target.cores
        if not stored or settings != (stored.node.address, stored.port, stored.cores):
            return True
        return any(map(self.is_fresh, target.devices))


def _check_devices(rollout: _Rollout) -> None:
    wanted = rollout.devices
    if unknown := set(rollout.erase) - {device.full_name for device in wanted.values()}:
        problem = f"the cluster has no device {quote(min(unknown))}; write TARGET/DEVICE"
        raise InputError(problem, "erase")
    for key, usage in rollout.old.usage.items():
        new, count = wanted.get(key), usage.classes.total()
        if not count:
            continue
        holds = f"{usage.name} holds {count} tenant{'s' * (count > 1)}"
        if not new:
            raise ConflictError(f"{holds}, and cannot be removed", device_field(usage.device))
        if usage.name in rollout.erase:
            raise ConflictError(f"{holds}; remove them before it is erased", "erase")
        if new.kind != usage.device.kind or new.size not in (0, usage.device.size):
            raise ConflictError(f"{holds}, and keeps its kind and size", device_field(new))
    for device in wanted.values():
        if rollout.is_fresh(device):
            layout.check_device(rollout.context, device)
        elif stored := rollout.stored(device):
            device.size = stored.size


def _check_port(target: TargetRow) -> None:
    address = target.node.address
    try:
        listening_socket(address, target.port).close()
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            problem = f"{address} is not an address of this machine"
            raise InputError(problem, f"nodes.{target.node_name}.address") from error
        state = "already in use" if error.errno == errno.EADDRINUSE else "only for root"
        problem = f"port {target.port} on {address} is {state}"
        raise ConflictError(problem, f"targets.{target.name}.port") from error


def _check_target(context: Context, target: TargetRow) -> None:
    layout.check_cores(target)
    daemon = context.daemon(target.name)
    if not daemon.pid:
        _check_port(target)
        return
    running, wanted = daemon.spec, launch_spec(context, target)
    differences = {
        f"nodes.{target.node_name}.address": wanted.address != running.address,
        f"targets.{target.name}.port": wanted.port != running.port,
        f"targets.{target.name}.cores": target.cores not in ([], [running.core]),
        f"targets.{target.name}.devices": wanted.device_memory > running.device_memory,
    }
    if field := next((field for field, differs in differences.items() if differs), None):
        raise ConflictError(_DOWN_FIRST, field)


def _open(rollout: _Rollout, device: DeviceRow, undo: ExitStack) -> Record:
    daemon, erase = rollout.context.daemon(device.target_name), device.full_name in rollout.erase
    if found := devices.describe(daemon, device):
        if not devices.is_backed_as_stored(daemon, device):
            raise ConflictError(_DOWN_FIRST, device_field(device))
        if not erase:
            return found
    else:
        undo.callback(_quietly_close, rollout.context, device)
    is_empty = not rollout.tenant_count(device)
    try:
        if device.path and is_empty:
            Path(device.path).parent.mkdir(parents=True, exist_ok=True)
            devices.create_file(Path(device.path), device.size, undo)
        return devices.open_device(daemon, device, format_blank=is_empty, erase=erase)
    except OSError as error:
        problem = f"cannot create {device.path}: {error.strerror}"
        raise InputError(problem, device_field(device, "path")) from error
    except RpcError as error:
        hint = f". It holds other data; to destroy that: nvmeopf up --erase {device.full_name}"
        problem = f"{error}{hint if error.code == -errno.ENODATA and is_empty else ''}"
        raise ConflictError(problem, device_field(device, "path" if device.path else "")) from error


def _quietly_close(context: Context, device: DeviceRow) -> None:
    with suppress(TargetError):
        devices.close(context.daemon(device.target_name), device)


def _prepare_device(rollout: _Rollout, device: DeviceRow, undo: ExitStack) -> None:
    label, stored = _open(rollout, device, undo), rollout.stored(device)
    device.uuid, device.problem = UUID(label["uuid"]), None
    device.capacity, device.extent_size = label["size"], label["extent_size"]
    if stored and stored.uuid == device.uuid:
        return
    if rollout.tenant_count(device):
        problem = f"{device.path} is not the device that {device.full_name}'s tenants are on"
        raise ConflictError(problem, device_field(device, "path"))
    count = sum(not volume["wiping"] for volume in label["volumes"])
    if count and not rollout.adopt:
        raise ConflictError(
            f"it has {count} volume{'s' * (count > 1)} that the store does not know. To take them "
            f"back: nvmeopf up --adopt. To destroy them: nvmeopf up --erase {device.full_name}",
            device_field(device),
        )


def _save(rollout: _Rollout) -> None:
    wanted = rollout.devices
    with rollout.context.database.transaction() as session:
        for target, device in rollout.old.usage.keys() - wanted.keys():
            # Only deleted tenants, whose space will now never be handed out.
            session.execute(delete(TenantRow).filter_by(target_name=target, device_name=device))
        for row in (*rollout.nodes, *rollout.targets):
            session.merge(row)
            session.flush()
        for name in rollout.old.targets.keys() - {target.name for target in rollout.targets}:
            session.delete(session.get_one(TargetRow, name))
        session.flush()
        kept = [node.name for node in rollout.nodes]
        session.execute(delete(NodeRow).where(NodeRow.name.not_in(kept)))
    layout.save_copy(rollout.context)


def _retire(rollout: _Rollout) -> None:
    """Files stay, with whatever they hold."""
    for name in rollout.old.targets.keys() - {target.name for target in rollout.targets}:
        rollout.context.daemon(name).stop()
    for key in rollout.old.usage.keys() - rollout.devices.keys():
        _quietly_close(rollout.context, rollout.old.usage[key].device)


def roll_out(
    context: Context, spec: ClusterSpec, *, adopt: bool = False, erase: Collection[str] = ()
) -> list[str]:
    """Returns the targets that changed, which are then running. Hold the cluster's lock."""
    rollout = _Rollout(context, inventory(context), *layout.rows_for(context, spec), adopt, erase)
    with ExitStack() as locks, ExitStack() as undo:
        _check_devices(rollout)
        touched = [target for target in rollout.targets if rollout.is_touched(target)]
        shrunk = {target for target, _ in rollout.old.usage.keys() - rollout.devices.keys()}
        gone = rollout.old.targets.keys() - spec.targets.keys()
        for name in sorted({target.name for target in touched} | shrunk | gone):
            locks.enter_context(context.lock_target(name))
        for target in touched:
            _check_target(context, target)
        for target in touched:
            if not context.daemon(target.name).pid:
                undo.callback(context.daemon(target.name).stop)
            ensure_running(context, target)
            target.should_run = True
        fresh = filter(rollout.is_fresh, rollout.devices.values())
        # Erasing cannot be undone, so it waits until all else has worked.
        for device in sorted(fresh, key=lambda device: device.full_name in erase):
            _prepare_device(rollout, device, undo)
        _save(rollout)
        undo.pop_all()
        _retire(rollout)
    return [target.name for target in touched]
