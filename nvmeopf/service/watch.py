"""Keeps reconciling, for as long as a server runs."""

import logging
import threading
import time
from dataclasses import replace
from uuid import UUID

from sqlalchemy import select

from nvmeopf.errors import NvmeopfError
from nvmeopf.service.audit import audited
from nvmeopf.service.context import Context
from nvmeopf.service.converge import wipe_all
from nvmeopf.service.placement import is_served
from nvmeopf.service.reconcile import reconcile, record_target
from nvmeopf.store.tables import TargetRow, TenantRow

_TICK_SECONDS = 1
_FULL_PASS_SECONDS = 30

_log = logging.getLogger("nvmeopf")


class _TargetWatch:
    """A full pass costs the target's I/O a moment, so between two it looks only for signs."""

    def __init__(self, context: Context, name: str) -> None:
        self._context, self._name = context, name
        self._last_pass = -float("inf")
        # Doubles while passes do not help.
        self._pause = 0
        self._pid: int | None = None
        self._unfinished: set[tuple[UUID, str]] = set()
        self.thread: threading.Thread | None = None

    def _needs_care(self, target: TargetRow) -> bool:
        query = select(TenantRow.uuid, TenantRow.state).where(
            TenantRow.target_name == self._name, TenantRow.state != "active"
        )
        with self._context.database.transaction() as session:
            unfinished = {(uuid, state) for uuid, state in session.execute(query)}
        # A change that is seen only once is simply under way.
        stuck, self._unfinished = unfinished & self._unfinished, unfinished
        broken = target.problem or any(device.problem for device in target.devices)
        return bool(stuck or broken) or not is_served(self._context, target)

    def _pass(self, has_died: bool) -> None:
        if has_died:
            _log.warning("The target %s is not running. Starting it", self._name)
            with audited(self._context, "target.restart", self._name):
                reconcile(self._context, self._name)
        else:
            reconcile(self._context, self._name)
        wipe_all(self._context, self._name)

    def _tend(self, target: TargetRow) -> None:
        daemon = self._context.daemon(self._name)
        pid, last_pid = daemon.pid, self._pid
        self._pid = pid
        if pid and pid == target.restored_pid and not daemon.answers() and daemon.pid == pid:
            # A pass would only hang, with the target's lock. This steers new tenants elsewhere.
            record_target(self._context, self._name, problem=f"it does not answer (pid {pid})")
            return
        needs_care = self._needs_care(target)
        has_died = not pid and bool(last_pid or not target.problem)
        self._pause = self._pause if needs_care and not has_died else 0
        wait = self._pause if needs_care else _FULL_PASS_SECONDS
        if time.monotonic() >= self._last_pass + wait:
            self._pass(has_died)
            self._last_pass = time.monotonic()
            self._pause = min(2 * self._pause or _TICK_SECONDS, _FULL_PASS_SECONDS)

    def tick(self, target: TargetRow) -> None:
        try:
            self._tend(target)
        except NvmeopfError as error:
            _log.error("Cannot reconcile the target %s: %s", self._name, error)


def watch(context: Context, stop: threading.Event) -> None:
    """Each target has a thread, so that one that hangs does not hold up the others."""
    context = replace(context, actor="reconciler")
    watches: dict[str, _TargetWatch] = {}
    while True:
        try:
            with context.database.transaction() as session:
                targets = session.scalars(select(TargetRow).where(TargetRow.should_run)).all()
        except NvmeopfError as error:
            _log.error("Cannot reconcile: %s", error)
            targets = []
        for target in targets:
            each = watches.setdefault(target.name, _TargetWatch(context, target.name))
            if not each.thread or not each.thread.is_alive():
                each.thread = threading.Thread(target=each.tick, args=[target], daemon=True)
                each.thread.start()
        if stop.wait(_TICK_SECONDS):
            return
