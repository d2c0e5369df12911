"""Keeps reconciling, for as long as a server runs."""

import logging
import threading
import time
from contextlib import ExitStack, suppress
from uuid import UUID

from nvmeopf.errors import NvmeopfError, StoreError, UnreachableError
from nvmeopf.reconciler.devices import StoredDevice
from nvmeopf.reconciler.marks import calls_to_mark
from nvmeopf.reconciler.reconcile import (
    device_problem,
    reconcile,
    strays,
    temporary_volumes,
    unknown_volumes,
)
from nvmeopf.reconciler.target import NOT_STOPPED, OUT_OF_REACH, StoredTarget
from nvmeopf.reconciler.tenants import desired_state, wipe_all
from nvmeopf.reconciler.windows import WindowPicker
from nvmeopf.spdk import calls, rpc
from nvmeopf.spdk.apply import plan
from nvmeopf.spdk.desired import Desired
from nvmeopf.spdk.live import observe
from nvmeopf.store.audit import audited
from nvmeopf.store.context import Context
from nvmeopf.store.tables import CopyRow, TargetRow, TenantRow

_TICK_SECONDS = 1
# Between two full comparisons, and at most between two tries at something broken.
_LONG_SECONDS = 30

# One that was out of reach may have missed its order to stop.
_IS_WATCHED = TargetRow.should_run | TargetRow.problem.in_((OUT_OF_REACH, NOT_STOPPED))

_log = logging.getLogger("nvmeopf")


class _TargetWatch:
    """Watches one target. Reconciling holds up tenants' changes, so it waits for a reason."""

    def __init__(self) -> None:
        self._next_comparison = self._next_try = 0.0
        self._pause = _TICK_SECONDS
        self._pid: int | None = None
        self._unfinished: set[tuple[UUID, str]] = set()
        self._drifted: set[str] = set()
        self._complaint: str | None = None
        self.thread: threading.Thread | None = None

    def _is_stuck(self, target: StoredTarget) -> bool:
        """Whether a tenant's change or copy is unfinished on two ticks in a row."""
        unfinished = {(row.uuid, row.state) for row in target.tenants(TenantRow.state != "active")}
        unfinished |= {(row.uuid, row.state) for row in target.copies(CopyRow.state != "ready")}
        stuck, self._unfinished = unfinished & self._unfinished, unfinished
        return bool(stuck)

    def _has_drifted(self, target: StoredTarget) -> bool:
        """Whether the target differs from the store on two ticks in a row."""
        if earlier := self._drifted:
            self._drifted = set()
            return bool(earlier & drift(target))
        if time.monotonic() >= self._next_comparison:
            self._next_comparison = time.monotonic() + _LONG_SECONDS
            self._drifted = drift(target)
        return False

    def _reconcile(self, target: StoredTarget) -> None:
        try:
            reconcile(target.context, target.name)
            wipe_all(target)
        finally:
            self._next_try = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONG_SECONDS)

    def _restart(self, target: StoredTarget) -> None:
        """Start the target again. Hosts are waiting, so a failing audit log does not stop this."""
        _log.warning("The target %s is not running. Starting it", target.name)
        with ExitStack() as entry:
            with suppress(StoreError):
                entry.enter_context(audited(target.context, "target.restart", target.name))
            self._reconcile(target)

    def _tend(self, target: StoredTarget) -> None:
        row, daemon = target.row, target.daemon
        process, last_pid = daemon.process, self._pid
        pid = self._pid = process.pid if process else None
        is_served = target.is_reconciled(process)
        is_broken = row.problem or any(device.problem for device in row.devices)
        if target.is_away:
            _log.warning("The node %s is back", row.node_name)
            with audited(target.context, "node.return", row.node_name):
                self._reconcile(target)
        elif not target.should_run:
            if row.stopped_by_name:
                self._reconcile(target)
        elif not pid and (last_pid or not (row.problem or self._complaint)):
            self._restart(target)
        elif is_served and not daemon.answers():
            # Reconciling would only hang, with the target's lock. This steers new tenants away.
            if daemon.pid == pid:
                target.record(problem=f"it does not answer (pid {pid})")
        elif self._is_stuck(target) or is_broken or not is_served or self._has_drifted(target):
            if time.monotonic() >= self._next_try:
                self._reconcile(target)
        else:
            self._pause, self._next_try = _TICK_SECONDS, 0

    def _tend_or_give_up(self, target: StoredTarget) -> None:
        try:
            self._tend(target)
        except UnreachableError:
            if not target.is_away:
                target.record(problem=OUT_OF_REACH)
            raise

    def tick(self, target: StoredTarget) -> None:
        try:
            self._tend_or_give_up(target)
            if self._pid:
                self._complaint = None
        except NvmeopfError as error:
            if str(error) != self._complaint:
                _log.error("Cannot reconcile the target %s: %s", target.name, error)
            self._complaint = str(error)


def watch(context: Context, stop: threading.Event) -> None:
    """Watch every target until `stop` is set, each in a thread, so that none holds up another."""
    watches: dict[str, _TargetWatch] = {}
    while True:
        try:
            targets = StoredTarget.all(context, _IS_WATCHED)
        except NvmeopfError as error:
            _log.error("Cannot reconcile: %s", error)
            targets = []
        for target in targets:
            each = watches.setdefault(target.name, _TargetWatch())
            if not each.thread or not each.thread.is_alive():
                each.thread = threading.Thread(target=each.tick, args=[target], daemon=True)
                each.thread.start()
        if stop.wait(_TICK_SECONDS):
            return


def drift(target: StoredTarget) -> set[str]:
    """Names of what differs. With no lock held, that includes any change that is under way."""
    daemon = target.daemon
    rows, live = target.tenants(), observe(daemon.endpoint)
    volumes: list[TenantRow | CopyRow] = [*rows, *target.copies()]
    found, address = strays(rows, live), daemon.listen_address
    found |= {"the automatic windows"} if WindowPicker(target).is_outdated else set()
    found |= {"the marks"} if calls_to_mark(target) else set()
    for device in target.row.served_devices:
        found |= unknown_volumes(device, volumes, live).keys() ^ device.unknown_volumes.keys()
        opened, label = StoredDevice(target, device), live.devices.get(device.name)
        if not label or device_problem(opened, label):
            found.add(device.name)
        is_off = label and any(plan(Desired(devices=[opened.desired]), address, live))
        is_left_over = is_off or temporary_volumes(device, live)
        if is_left_over and not target.context.is_calibrating(device.full_name):
            found.add(f"the scheduler of {device.name}")
    for row in rows:
        # Lets requests have the interpreter.
        time.sleep(0.001)
        wanted, failures = desired_state(target.row, [row], live)
        if row.problem or failures or any(plan(wanted, address, live)):
            found.add(row.volume)
    rpc.call(daemon.endpoint, *calls.evict(None))
    return found
