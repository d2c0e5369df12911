"""Restarts the targets that run an older data path, one at a time. Needs the cluster's lock."""

import time
from collections import Counter
from collections.abc import Iterable

from nvmeopf.cluster import lifecycle, stats, status
from nvmeopf.errors import NodeError, TargetError
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.hosts import Connection
from nvmeopf.schema.status import Upgrade
from nvmeopf.spdk.copies import OVER
from nvmeopf.spdk.live import observe
from nvmeopf.store.context import Context
from nvmeopf.store.inventory import inventory

# Linux tries every second with our settings, and every 10 s with its own.
_RECONNECT_SECONDS = 30


def _problems(target: StoredTarget) -> dict[str, str]:
    """By what has them."""
    view = status.target_view(target.context, inventory(target.context), target.name)
    found = {f"device {target.name}/{each.name}": each.problem for each in view.devices}
    found |= {f"tenant {row.name}": row.problem for row in target.tenants()}
    found[f"target {target.name}"] = view.problem or (None if view.pid else "it has stopped")
    return {subject: problem for subject, problem in found.items() if problem}


def _why_not_now(target: StoredTarget) -> str | None:
    devices = inventory(target.context).devices(target.name)
    if any(each.reserved and each.device.is_volatile for each in devices):
        return "a restart would empty its memory or model devices"
    if any(each["state"] not in OVER for each in observe(target.daemon.endpoint).copies.values()):
        return "it is copying a volume"
    return None


def _hosts(connections: Iterable[Connection] | None) -> Counter[tuple[str, str]]:
    return Counter((each.tenant, each.hostnqn) for each in connections or () if each.io_queues)


def _await_hosts(target: StoredTarget, before: Iterable[Connection] | None) -> None:
    """A host that mirrors over two targets must have this one back before the next one goes."""
    wanted, deadline = _hosts(before), time.monotonic() + _RECONNECT_SECONDS
    while missing := wanted - _hosts(stats.connected(target)):
        if time.monotonic() > deadline:
            names = ", ".join(sorted({tenant for tenant, _ in missing}))
            raise TargetError(
                f"hosts of {names} have not connected again in {_RECONNECT_SECONDS} s"
            )
        time.sleep(0.1)


def _restart(target: StoredTarget, *, is_last: bool) -> None:
    # A build that fails must not cost the hosts their target.
    target.build()
    earlier, hosts = _problems(target), lifecycle.end(target)
    lifecycle.start_by_name(target)
    target = StoredTarget.named(target.context, target.name)
    for subject, problem in _problems(target).items():
        if subject not in earlier or subject == f"target {target.name}":
            raise TargetError(f"{subject}: {problem}")
    if not is_last:
        _await_hosts(target, hosts)


def restart_outdated(context: Context) -> Upgrade:
    due, skipped = [], {}
    for target in StoredTarget.all(context):
        try:
            if target.should_run and (pid := target.daemon.pid) and target.is_outdated(pid):
                due.append(target)
        except NodeError as error:
            skipped[target.name] = str(error)
    restarted: list[str] = []
    for target in due:
        try:
            if reason := _why_not_now(target):
                skipped[target.name] = reason
                continue
            context.notify(f"Restarting {target.name}")
            _restart(target, is_last=target is due[-1])
        except TargetError as error:
            rest = [each.name for each in due[due.index(target) + 1 :]]
            problem = f"{target.name} did not come back whole: {error}"
            return Upgrade(restarted=restarted, skipped=skipped, problem=problem, left=rest)
        restarted.append(target.name)
    return Upgrade(restarted=restarted, skipped=skipped)
