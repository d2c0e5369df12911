"""Moves tenants and snapshots to other devices, and drains a device of them.

Within a target, the target makes the move, and its labels record the outcome. Between targets, we
carry the data, and the store records the outcome.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from threading import Event
from uuid import uuid4

from sqlalchemy import update

from nvmeopf.cluster import stats
from nvmeopf.cluster.service import ClusterService
from nvmeopf.errors import ConflictError, InputError, TargetError
from nvmeopf.reconciler import saved_calls
from nvmeopf.reconciler.reconcile import refresh_windows
from nvmeopf.reconciler.records import next_revision
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.reconciler.tenants import WIPE_WAIT_SECONDS
from nvmeopf.schema.copies import Drain, Drained, Move, Moved
from nvmeopf.schema.hosts import Connection
from nvmeopf.schema.status import Device
from nvmeopf.schema.tenants import Tenant
from nvmeopf.spdk.apply import apply
from nvmeopf.spdk.copies import TargetCopy
from nvmeopf.spdk.desired import Desired
from nvmeopf.spdk.live import Record, observe
from nvmeopf.store import queries
from nvmeopf.store.audit import audited
from nvmeopf.store.context import Context
from nvmeopf.store.inventory import Usage, inventory
from nvmeopf.store.tables import CopyRow, DeviceRow, TenantRow, now
from nvmeopf.tenants import placement
from nvmeopf.tenants.copying import (
    copying,
    copying_target,
    current,
    refuse_if_read,
    refuse_if_unfinished,
    require_whole,
    serve_if_whole,
)
from nvmeopf.tenants.views import views

# A tenant's own volume, or a snapshot's.
_Movable = TenantRow | CopyRow
_POLL_SECONDS = 0.1


def _reserve(context: Context, tenant: TenantRow, row: _Movable, place: str) -> CopyRow:
    """Store the room that the volume is to have on the device `place`."""
    with context.lock_cluster():
        found = inventory(context)
        usage = placement.named_device(found, place, row.target_name)
        target = copying_target(context, usage.device.target_name)
        placement.check_room(target, usage, row.size)
        if isinstance(row, TenantRow):
            placement.check_arrival(found, target, usage, row)
        if target.copies(CopyRow.volume == row.volume, CopyRow.state == "wiping"):
            raise ConflictError(f"{target.name} is still wiping an earlier copy of that volume")
        room = CopyRow(uuid=uuid4(), tenant_uuid=tenant.uuid, state="incoming", created=now())
        room.target_name, room.device_name = target.name, usage.device.name
        room.volume, room.size, room.block_size = row.volume, row.size, row.block_size
        with context.database.transaction() as session:
            session.add(room)
    return room


def _await_wipe(target: StoredTarget, device: str) -> None:
    """Until the space that a volume has left is free. A failing device is not waited for."""
    deadline = time.monotonic() + WIPE_WAIT_SECONDS
    while time.monotonic() < deadline:
        listed = target.daemon.call("opf_device_list", name=":moved")
        if not any(it["volumes"] and "problem" not in it for it in listed if it["bdev"] == device):
            return
        time.sleep(_POLL_SECONDS / 10)


@dataclass
class _Transfer:
    """A move between two targets."""

    source: StoredTarget
    destination: StoredTarget
    row: _Movable
    room: CopyRow
    force: bool

    def _volume(self) -> Record:
        volumes = observe(self.source.daemon.endpoint).volumes
        if volume := volumes.get((self.row.device_name, self.row.volume)):
            return volume
        raise TargetError(f"its volume is gone from the device {self.row.device_name}")

    def _hosts(self) -> list[Connection]:
        row = self.row
        return stats.connected(self.source, row.subnqn) if isinstance(row, TenantRow) else []

    def _withdraw(self, locks: ExitStack) -> list[Connection] | None:
        """Stop serving the volume, and keep the locks. None if it has to wait for its hosts."""
        context, row = self.source.context, self.row
        if self._hosts() and not self.force:
            return None
        locks.enter_context(context.lock_tenant(current(context, self.room.tenant_uuid).name))
        for name in sorted((self.source.name, self.destination.name)):
            locks.enter_context(context.lock_target(name, shared=True))
        hosts = self._hosts()
        if isinstance(row, TenantRow):
            # If we go no further, the reconciler serves it here again.
            with context.database.transaction() as session:
                queries.save(session, row, {"state": "updating"})
            saved_calls.forget_tenant(self.source, row)
            apply(self.source.daemon, Desired(withdrawn=[row.subnqn]))
        return hosts

    def _commit(self) -> None:
        """The volume and its reserved room change places, and that room is then to be wiped."""
        row, room, volume = self.row, self.room, self._volume()
        if reservation := volume.get("reservation"):
            where = {"bdev": room.device_name, "name": room.volume}
            self.destination.daemon.call("opf_volume_update", **where, reservation=reservation)
        old = {"target_name": row.target_name, "device_name": row.device_name, "state": "wiping"}
        new: dict[str, object] = {"target_name": room.target_name, "device_name": room.device_name}
        if isinstance(row, TenantRow):
            new["revision"] = next_revision(current(self.source.context, row.uuid).revision)
        with self.source.context.database.transaction() as session:
            session.execute(update(type(row)).filter_by(uuid=row.uuid).values(new))
            session.execute(update(CopyRow).filter_by(uuid=room.uuid).values(old))

    def _make_volume(self) -> None:
        volume = self._volume()
        same = {key: volume[key] for key in ("name", "uuid", "size", "block_size", "note")}
        bdev = self.room.device_name
        self.destination.daemon.call("opf_volume_create", bdev=bdev, incomplete=True, **same)

    def run(self) -> list[Connection]:
        """Returns the hosts that it has cut off."""
        sender = TargetCopy(self.source.daemon, self.room.uuid)
        receiver, stop = TargetCopy(self.destination.daemon, self.room.uuid), Event()
        self._make_volume()
        with ExitStack() as locks:
            with (
                receiver.receiving(self.row.volume) as write,
                sender.sending(self.row.volume, mirror=True) as records,
                ThreadPoolExecutor(1) as pool,
                ExitStack() as ending,
            ):
                ending.callback(stop.set)
                relay = pool.submit(_relay, records, write, stop)
                while sender.state() != "synced" or (hosts := self._withdraw(locks)) is None:
                    if wait([relay], _POLL_SECONDS).done:
                        relay.result()
                sender.finish()
                relay.result()
                sender.wait()
            self._commit()
        return hosts


def _relay(records: Iterator[bytes], write: Callable[[bytes], None], stop: Event) -> None:
    for some in records:
        if stop.is_set():
            return
        write(some)


def _move(
    context: Context, tenant: TenantRow, row: _Movable, room: CopyRow, *, force: bool
) -> list[Connection]:
    source = copying_target(context, row.target_name)
    try:
        if room.target_name != source.name:
            destination = StoredTarget.named(context, room.target_name)
            return _Transfer(source, destination, row, room, force).run()
        copy = TargetCopy(source.daemon, room.uuid)
        if not copy.is_listed:
            copy.start(source=row.volume, bdev=room.device_name)
        copy.wait()
        _await_wipe(source, row.device_name)
    except TargetError as error:
        refusal = placement.refusal(error, f"{room.target_name}/{room.device_name}")
        failure = f"the move has failed, and nvmeopf tenant list shows where the volume is: {error}"
        raise (refusal or TargetError(failure)) from error
    finally:
        if row is tenant:
            with suppress(TargetError):
                serve_if_whole(context, current(context, tenant.uuid))
    return []


def _room_under_way(context: Context, row: TenantRow) -> CopyRow | None:
    """The latest, since a target that is away may still have the room of a move that failed."""
    rooms = (each for each in queries.copies_of(context, row.uuid) if each.state == "incoming")
    own = (each for each in rooms if each.volume == row.volume)
    return max(own, key=lambda each: each.created, default=None)


def _cancel(context: Context, row: TenantRow) -> None:
    """The command that waits for the move, if there is one, then fails."""
    if room := _room_under_way(context, row):
        TargetCopy(copying_target(context, row.target_name).daemon, room.uuid).delete()
        with context.lock_copying(row.uuid):
            pass
        with copying(context, row.name):
            pass


def _move_tenant(context: Context, name: str, move: Move) -> list[Connection]:
    row = queries.require(context, name)
    place = placement.named_device(inventory(context), move.device, row.target_name).name
    if place == f"{row.target_name}/{row.device_name}":
        _cancel(context, row)
        row = queries.require(context, name)
        if place == f"{row.target_name}/{row.device_name}":
            return []
    with copying(context, name) as row:
        require_whole(row)
        if place == f"{row.target_name}/{row.device_name}":
            return []
        room = _room_under_way(context, row)
        if not room or f"{room.target_name}/{room.device_name}" != place:
            refuse_if_unfinished(context, row)
            placement.require_readable(copying_target(context, row.target_name), row)
            room = _reserve(context, row, row, place)
        hosts = _move(context, row, row, room, force=move.force)
    for target in {row.target_name, room.target_name}:
        refresh_windows(context, target)
    return hosts


def _move_snapshot(context: Context, tenant: str, name: str, place: str) -> None:
    with copying(context, tenant) as row:
        snapshot = queries.require_snapshot(context, row, name)
        refuse_if_unfinished(context, row)
        refuse_if_read(context, snapshot)
        _move(context, row, snapshot, _reserve(context, row, snapshot, place), force=False)


def _first_taker(
    context: Context, drained: Usage, preferred: str, move: Callable[[str], list[Connection]]
) -> tuple[str, list[Connection]]:
    """Try the devices of the target `preferred` first, and the emptiest of them."""
    others = (each for each in inventory(context).usage.values() if each.name != drained.name)
    usable = [each for each in others if drained.device.is_volatile or not each.device.is_volatile]
    usable.sort(key=lambda each: (each.device.target_name != preferred, -each.free))
    refusals: list[Exception] = []
    for usage in usable:
        target = StoredTarget.named(context, usage.device.target_name)
        if not usage.device.scratch and not usage.device.draining and target.is_served():
            try:
                return usage.name, move(usage.name)
            except ConflictError as refusal:
                refusals.append(refusal)
    raise refusals[0] if refusals else ConflictError("there is no other device that could take it")


def _contents(context: Context, device: DeviceRow) -> Iterator[tuple[TenantRow, str | None]]:
    """The tenants that are on the device, and then the snapshots, each with its tenant."""
    place = device.target_name, device.name
    for row in context.database.read(queries.visible(context).order_by(TenantRow.name)):
        if (row.target_name, row.device_name) == place and row.state != "deleting":
            yield row, None
    target = StoredTarget.named(context, device.target_name)
    for each in target.copies(CopyRow.device_name == device.name, CopyRow.state == "ready"):
        yield current(context, each.tenant_uuid), each.name


def _drain_one(
    context: Context, drained: Usage, row: TenantRow, snapshot: str | None, force: bool
) -> Moved:
    def move(place: str) -> list[Connection]:
        if not snapshot:
            return _move_tenant(context, row.name, Move(device=place, force=force))
        _move_snapshot(context, row.name, snapshot, place)
        return []

    name = f"{row.name}@{snapshot}" if snapshot else row.name
    place, hosts = _first_taker(context, drained, row.target_name, move)
    return Moved(name=name, device=place, disconnected=hosts)


@dataclass(frozen=True)
class MovesService:
    """Only an admin may use it."""

    _context: Context

    def tenant(self, name: str, move: Move) -> Tenant:
        """Returns once the tenant is served from that device."""
        with audited(self._context, "tenant.move", name, move):
            queries.require(self._context, name)
            self._context.require_admin()
            hosts = _move_tenant(self._context, name, move)
        (moved,) = views(self._context, [queries.require(self._context, name)])
        return moved.model_copy(update={"disconnected": hosts})

    def _set_draining(self, target: str, device: str, *, draining: bool) -> Usage:
        self._context.require_admin()
        with self._context.lock_cluster():
            usage = placement.existing_device(inventory(self._context), target, device)
            row = update(DeviceRow).filter_by(target_name=target, name=device)
            self._context.database.write(row.values(draining=draining))
        return usage

    def drain(self, target: str, device: str, request: Drain | None = None) -> Drained:
        """The device takes nothing new from now on. What cannot move holds up nothing else."""
        context, request = self._context, request or Drain()
        with audited(context, "device.drain", f"{target}/{device}", request):
            usage, moved, left = self._set_draining(target, device, draining=True), [], []
            for row, snapshot in _contents(context, usage.device):
                try:
                    moved.append(_drain_one(context, usage, row, snapshot, request.force))
                except (InputError, TargetError) as error:
                    left.append(f"{row.name}{f'@{snapshot}' if snapshot else ''}: {error}")
            if left:
                raise TargetError("\n".join([f"{usage.name} is not yet empty:", *left]))
        return Drained(device=usage.name, moved=moved)

    def undrain(self, target: str, device: str) -> Device:
        """Let the device take volumes again."""
        with audited(self._context, "device.undrain", f"{target}/{device}"):
            self._set_draining(target, device, draining=False)
        return ClusterService(self._context).device(target, device)
