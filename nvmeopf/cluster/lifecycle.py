"""Starts and stops targets, and stores which should run. Hold the cluster's lock."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from sqlalchemy import select, update

from nvmeopf.cluster import backup, connections, layout
from nvmeopf.cluster.status import status
from nvmeopf.errors import InputError, NodeError, StoreError, TargetError, UnreachableError
from nvmeopf.nodes.fleet import in_parallel
from nvmeopf.reconciler.reconcile import reconcile
from nvmeopf.reconciler.target import NOT_STOPPED, OUT_OF_REACH, StoredTarget
from nvmeopf.schema.hosts import Connection
from nvmeopf.schema.status import Status, Target, TargetState
from nvmeopf.store.context import Context
from nvmeopf.store.queries import record_target
from nvmeopf.store.tables import NodeRow, TargetRow

CutOff = list[Connection] | None


def store_pending_down(context: Context) -> None:
    """Store a `down` that could not be stored at the time. Do this before any change."""
    if context.down_marker.exists():
        with context.database.transaction() as session:
            session.execute(update(TargetRow).values(should_run=False))
        context.down_marker.unlink()


def start(context: Context, names: Collection[str], *, adopt: bool = False) -> None:
    """Start these targets, except those that were stopped by name."""
    wanted = update(TargetRow).where(TargetRow.name.in_(names), ~TargetRow.stopped_by_name)
    with context.database.transaction() as session:
        session.execute(wanted.values(should_run=True))
    in_parallel(partial(reconcile, context, adopt=adopt), names)


def start_by_name(site: StoredTarget) -> None:
    record_target(site.context, site.target.name, stopped_by_name=False, should_run=True)
    reconcile(site.context, site.target.name)


def end(site: StoredTarget) -> CutOff:
    """End a target's process. If its node is out of reach, the reconciler does that later."""
    context, name = site.context, site.target.name
    try:
        daemon, cut_off = site.daemon, connections.if_known(site)
        # Whoever waits for a hung target holds its lock.
        if daemon.pid and not daemon.answers():
            daemon.stop()
        with context.lock_target(name):
            daemon.stop()
            record_target(context, name, problem=None)
    except UnreachableError:
        if site.is_known_stopped:
            return []
        record_target(context, name, problem=OUT_OF_REACH)
        return None
    return cut_off


def stop_by_name(site: StoredTarget) -> CutOff:
    context, name = site.context, site.target.name
    if not site.is_known_stopped:
        record_target(context, name, stopped_by_name=True, should_run=False, problem=NOT_STOPPED)
    return end(site)


def _unstored_sites(context: Context, stored: list[TargetRow]) -> list[StoredTarget]:
    """The targets that only the home's copy of the cluster has, or only a folder in the home."""
    names = {row.name for row in stored}
    rows: list[TargetRow] = []
    with suppress(InputError):
        copied = layout.rows_for(context, backup.saved_copy(context))[1]
        rows = [row for row in copied if row.name not in names]
    names |= {row.name for row in rows}
    folders = sorted({folder.name for folder in (context.home / "targets").glob("*")} - names)
    local = NodeRow(name="local", address="127.0.0.1")
    rows += [TargetRow(name=name, node=local, port=0, cores=[]) for name in folders]
    return [StoredTarget(context, row) for row in rows]


def _stored_targets(context: Context) -> list[TargetRow]:
    with context.database.transaction() as session:
        return list(session.scalars(select(TargetRow).order_by(TargetRow.name)))


def _end_unstored(site: StoredTarget) -> Target:
    """End a target without the store, and without its lock if that cannot be had."""
    target = site.target
    state: TargetState = "stopped"
    problem, cut_off = None, None
    try:
        daemon, cut_off = site.daemon, connections.if_known(site)
        daemon.stop()
        # Whoever held the lock may have been starting it.
        with suppress(OSError), site.context.lock_target(target.name):
            daemon.stop()
    except (TargetError, OSError) as error:
        state = "unreachable" if isinstance(error, NodeError) else "unresponsive"
        problem = str(error)
    return Target(
        name=target.name,
        node=target.node.name,
        state=state,
        problem=problem,
        pid=None,
        rpc_socket=None,
        log=str(site.log),
        address=target.node.address,
        port=target.port,
        cores=target.cores,
        tenants={},
        devices=[],
        disconnected=cut_off,
    )


def _end_all_unstored(sites: list[StoredTarget]) -> list[Target]:
    """One that is only a folder is reported if that matters, as a removed target leaves one."""
    ended = in_parallel(_end_unstored, sites)
    return [each for each in ended if each.port or each.problem or each.disconnected]


def _with_problems(targets: list[Target], *more: str) -> list[str]:
    return [*more, *(f"target {each.name}: {each.problem}" for each in targets if each.problem)]


def stop_all(context: Context) -> Status:
    """Stop every target of this home, whether the store knows it or not."""
    with context.database.transaction() as session:
        session.execute(update(TargetRow).values(should_run=False))
    stored = _stored_targets(context)
    cut_off = in_parallel(end, [StoredTarget(context, row) for row in stored])
    others = _end_all_unstored(_unstored_sites(context, stored))
    found, by_name = status(context), dict(zip((row.name for row in stored), cut_off, strict=True))
    own = [each.model_copy(update={"disconnected": by_name[each.name]}) for each in found.targets]
    problems = _with_problems(others, *found.problems)
    return Status(targets=own + others, problems=problems, warnings=found.warnings)


def stop_all_without_store(context: Context, why: str) -> Status:
    """Stop every target, without the cluster's lock, which may be unusable too."""
    stored: list[TargetRow] = []
    with suppress(StoreError, ValueError):
        stored = _stored_targets(context)
    warnings = []
    try:
        context.down_marker.touch()
    except OSError:
        warnings.append("the stop could not be noted, so nvmeopf serve may start the targets again")
    sites = [StoredTarget(context, row) for row in stored] + _unstored_sites(context, stored)
    targets = _end_all_unstored(sites)
    return Status(targets=targets, problems=_with_problems(targets, why), warnings=warnings)
