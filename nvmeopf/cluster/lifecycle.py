"""Starts and stops targets, and stores which should run. Needs the cluster's lock."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from sqlalchemy import update

from nvmeopf.cluster import backup, layout, stats
from nvmeopf.cluster.status import status
from nvmeopf.errors import InputError, NodeError, StoreError, TargetError, UnreachableError
from nvmeopf.nodes.fleet import in_parallel
from nvmeopf.reconciler.reconcile import reconcile
from nvmeopf.reconciler.target import NOT_STOPPED, OUT_OF_REACH, StoredTarget
from nvmeopf.schema.hosts import Connection
from nvmeopf.schema.status import Status, Target, TargetState
from nvmeopf.store.context import Context
from nvmeopf.store.tables import NodeRow, TargetRow

CutOff = list[Connection] | None


def store_pending_down(context: Context) -> None:
    """Store a `down` that could not be stored at the time. Do this before any change."""
    if context.down_marker.exists():
        context.database.write(update(TargetRow).values(should_run=False))
        context.down_marker.unlink()


def start(context: Context, names: Collection[str], *, adopt: bool = False) -> None:
    """Start these targets, except those that were stopped by name."""
    wanted = update(TargetRow).where(TargetRow.name.in_(names), ~TargetRow.stopped_by_name)
    context.database.write(wanted.values(should_run=True))
    in_parallel(partial(reconcile, context, adopt=adopt), names)


def start_by_name(target: StoredTarget) -> None:
    target.record(stopped_by_name=False, should_run=True)
    reconcile(target.context, target.name)


def end(target: StoredTarget) -> CutOff:
    """End a target's process. If its node is out of reach, the reconciler does that later."""
    try:
        daemon, cut_off = target.daemon, stats.if_known(target)
        # Whoever waits for a hung target holds its lock.
        if daemon.pid and not daemon.answers():
            daemon.stop()
        with target.context.lock_target(target.name):
            daemon.stop()
            target.record(problem=None)
    except UnreachableError:
        if target.is_known_stopped:
            return []
        target.record(problem=OUT_OF_REACH)
        return None
    return cut_off


def stop_by_name(target: StoredTarget) -> CutOff:
    if not target.is_known_stopped:
        target.record(stopped_by_name=True, should_run=False, problem=NOT_STOPPED)
    return end(target)


def _unstored_targets(context: Context, stored: list[StoredTarget]) -> list[StoredTarget]:
    """The targets that only the home's copy of the cluster has, or only a folder in the home."""
    names = {target.name for target in stored}
    found: list[StoredTarget] = []
    with suppress(InputError):
        copied = layout.rows_for(context, backup.saved_copy(context))[1]
        found = [target for target in copied if target.name not in names]
    names |= {target.name for target in found}
    local = NodeRow(name="local", address="127.0.0.1")
    for name in sorted({folder.name for folder in (context.home / "targets").glob("*")} - names):
        found.append(StoredTarget(context, TargetRow(name=name, node=local, port=0, cores=[])))
    return found


def _end_unstored(target: StoredTarget) -> Target:
    """End a target without the store, and without its lock if that cannot be had."""
    state: TargetState = "stopped"
    problem, cut_off = None, None
    try:
        daemon, cut_off = target.daemon, stats.if_known(target)
        daemon.stop()
        # Whoever held the lock may have been starting it.
        with suppress(OSError), target.context.lock_target(target.name):
            daemon.stop()
    except (TargetError, OSError) as error:
        state = "unreachable" if isinstance(error, NodeError) else "unresponsive"
        problem = str(error)
    return Target(
        name=target.name,
        node=target.row.node.name,
        state=state,
        problem=problem,
        pid=None,
        rpc_socket=None,
        log=str(target.log),
        address=target.row.node.address,
        port=target.row.port,
        cores=target.row.cores,
        tenants={},
        devices=[],
        disconnected=cut_off,
    )


def _end_all_unstored(targets: list[StoredTarget]) -> list[Target]:
    """One that is only a folder is reported if that matters, as a removed target leaves one."""
    ended = in_parallel(_end_unstored, targets)
    return [each for each in ended if each.port or each.problem or each.disconnected]


def _with_problems(targets: list[Target], *more: str) -> list[str]:
    return [*more, *(f"target {each.name}: {each.problem}" for each in targets if each.problem)]


def stop_all(context: Context) -> Status:
    """Stop every target of this home, whether the store knows it or not."""
    context.database.write(update(TargetRow).values(should_run=False))
    stored = StoredTarget.all(context)
    cut_off = dict(zip((each.name for each in stored), in_parallel(end, stored), strict=True))
    others = _end_all_unstored(_unstored_targets(context, stored))
    found = status(context)
    own = [each.model_copy(update={"disconnected": cut_off[each.name]}) for each in found.targets]
    problems = _with_problems(others, *found.problems)
    return Status(targets=own + others, problems=problems, warnings=found.warnings)


def stop_all_without_store(context: Context, why: str) -> Status:
    """Stop every target, without the cluster's lock, which may be unusable too."""
    stored: list[StoredTarget] = []
    with suppress(StoreError, ValueError):
        stored = StoredTarget.all(context)
    warnings = []
    try:
        context.down_marker.touch()
    except OSError:
        warnings.append("the stop could not be noted, so nvmeopf serve may start the targets again")
    targets = _end_all_unstored(stored + _unstored_targets(context, stored))
    return Status(targets=targets, problems=_with_problems(targets, why), warnings=warnings)
