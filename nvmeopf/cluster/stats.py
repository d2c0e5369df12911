"""Asks the targets for their tenants' counts, their hosts, their schedulers and their stalls."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from ipaddress import ip_address, ip_network
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple
from uuid import UUID

from nvmeopf.errors import RpcError, StoreError, TargetError
from nvmeopf.nodes.fleet import in_parallel
from nvmeopf.reconciler.records import TenantSettings
from nvmeopf.reconciler.target import OUT_OF_REACH, StoredTarget
from nvmeopf.schema.fields import SUBNQN_PREFIX, tenant_name, volume_name
from nvmeopf.schema.hosts import Connection
from nvmeopf.schema.stats import Channels, CoreStats, DeviceStats, Sharing, Stats, TenantStats
from nvmeopf.spdk import rpc
from nvmeopf.spdk.live import Record, controllers, counts, schedulers
from nvmeopf.store import queries
from nvmeopf.store.context import HIDDEN, Context
from nvmeopf.store.tables import TenantRow

# Eight buckets to a power of two.
_PRECISION = 3
_OF_ACCESS = "hosts", "allow", "key_ids", "tls_key_ids"


class _Placed(NamedTuple):
    """The little that is needed of a tenant's row, of which there may be thousands."""

    name: str
    first_name: str
    uuid: UUID
    target: str
    device: str


def _placed(context: Context, target: str | None) -> list[_Placed]:
    row = TenantRow
    columns = row.name, row.first_name, row.uuid, row.target_name, row.device_name
    with context.database.transaction() as session:
        rows = session.execute(queries.visible(context, target).with_only_columns(*columns))
        return list(map(_Placed._make, rows))


def _verdict(entry: Record) -> dict[str, Any]:
    if not entry["p99_target_us"]:
        return {}
    return {f"p99_{key}": entry[f"target_{key}"] for key in ("met", "seconds", "seconds_met")}


def _facts(entry: Record) -> dict[str, Any]:
    return _verdict(entry) | {"ivshmem_socket": entry.get("ivshmem_socket")}


def live_facts(target: StoredTarget, rows: Sequence[TenantRow]) -> dict[str, dict[str, Any]]:
    """By name, the keys of Tenant that the target fills in. Nothing if it does not answer."""
    names = {row.subnqn: row.name for row in rows if row.p99_target or row.ivshmem}
    calls = [("opf_tenant_list", {"subnqn": subnqn, "histograms": False}) for subnqn in names]
    with suppress(TargetError):
        answers = rpc.call_all(target.daemon.endpoint, calls, timeout=3) if calls else []
        entries = (entry for each in answers if isinstance(each, list) for entry in each)
        return {names[each["subnqn"]]: _facts(each) for each in entries if not each["hostnqn"]}
    return {}


def channels(target: StoredTarget) -> dict[str, Channels]:
    """The open queues of each tenant that is connected. Nothing if the target does not answer."""
    own = queries.visible(target.context).where(TenantRow.target_name == target.name)
    names = {row.subnqn: row.name for row in target.context.database.read(own)}
    found = {}
    with suppress(TargetError):
        for entry in counts(target.daemon.endpoint, None, None) if names else ():
            if entry["connections"] and entry["subnqn"] in names:
                shm = entry["shm_connections"]
                found[names[entry["subnqn"]]] = Channels(shm=shm, tcp=entry["connections"] - shm)
    return dict(sorted(found.items()))


def _sharing(seen: Record) -> Sharing:
    """The target writes what it does not know as 0."""
    has_capacity = seen["state"] != "idle" or seen["read_headroom_bytes_per_s"]
    return Sharing(
        state=seen["state"],
        rate_bytes_per_s=seen["rate_bytes_per_s"] or None,
        write_cost=seen["write_cost_percent"] / 100,
        read_latency_us=seen["read_latency_ns"] / 1000 or None,
        write_latency_us=seen["write_latency_ns"] / 1000 or None,
        read_headroom_bytes_per_s=seen["read_headroom_bytes_per_s"] if has_capacity else None,
        write_headroom_bytes_per_s=seen["write_headroom_bytes_per_s"] if has_capacity else None,
        held_for_target=seen["held_for_target"],
    )


def sharing(target: StoredTarget) -> dict[str, Sharing]:
    """What the fair scheduler sees of each device that has it."""
    found = schedulers(target.daemon.endpoint)
    return {name: _sharing(each) for name, each in found.items() if each["scheduler"] == "fair"}


def _device_stats(target: StoredTarget, tenants: Sequence[_Placed]) -> list[DeviceStats]:
    own = {each.device for each in tenants}
    return [
        DeviceStats(name=name, target=target.name, **dict(each))
        for name, each in sorted(sharing(target).items())
        if name in own or not target.context.only_tenant
    ]


def _core_stats(target: StoredTarget) -> list[CoreStats]:
    if target.context.only_tenant:
        return []
    try:
        cores = rpc.call(target.daemon.endpoint, "opf_core_list", {}, timeout=3)
    except RpcError:
        # A target that has run since before an upgrade lacks the method, and is still up.
        return []
    return [
        CoreStats(
            core=each["core"],
            target=target.name,
            longest_stall_us=each["longest_stall_ns"] / 1000,
            longest_stall_since_start_us=each["longest_stall_since_start_ns"] / 1000,
        )
        for each in cores
    ]


def _ask(
    target: StoredTarget, tenants: Sequence[_Placed | TenantRow], precision: int = _PRECISION
) -> list[TenantStats]:
    names = {SUBNQN_PREFIX + volume_name(it.first_name, it.uuid): it.name for it in tenants}
    only = next(iter(names)) if len(names) == 1 else None
    return [
        TenantStats(
            **entry | _verdict(entry) | {"p99_target_us": entry["p99_target_us"] or None},
            name=names[entry["subnqn"]],
            target=target.name,
            time=time.time(),
        )
        for entry in counts(target.daemon.endpoint, only, precision)
        if entry["subnqn"] in names
    ]


def tenant_stats(context: Context, name: str) -> TenantStats:
    row = queries.require(context, name)
    target = StoredTarget.named(context, row.target_name)
    try:
        for found in _ask(target, [row]):
            return found
    except TargetError:
        target.require_served()
        raise
    raise TargetError(f"the target {row.target_name} is not serving {name}")


def _answers_within(target: StoredTarget, timeout: float) -> bool:
    """Whether the target answers in time. A slower login goes on, for the next caller."""
    answer: SimpleQueue[bool] = SimpleQueue()

    def ask() -> None:
        try:
            answer.put(target.daemon.answers())
        except TargetError:
            answer.put(False)

    threading.Thread(target=ask, daemon=True).start()
    with suppress(Empty):
        return answer.get(timeout=timeout)
    return False


def all_stats(
    context: Context, only_target: str | None, timeout: float | None, precision: int = _PRECISION
) -> Stats:
    rows = _placed(context, only_target)
    targets = [each for each in StoredTarget.all(context) if only_target in (None, each.name)]
    if context.only_tenant:
        targets = [each for each in targets if each.name in {row.target for row in rows}]

    def ask(target: StoredTarget) -> Stats | None:
        if target.is_away:
            return None
        with suppress(TargetError):
            if timeout is None or _answers_within(target, timeout):
                own = [row for row in rows if row.target == target.name]
                return Stats(
                    tenants=_ask(target, own, precision),
                    devices=_device_stats(target, own),
                    cores=_core_stats(target),
                    targets={},
                )
        return None

    answers = dict(zip((each.name for each in targets), in_parallel(ask, targets), strict=True))
    tenants = [tenant for answer in answers.values() if answer for tenant in answer.tenants]
    return Stats(
        tenants=sorted(tenants, key=lambda tenant: tenant.name),
        targets={name: answer is not None for name, answer in answers.items()},
        devices=[device for answer in answers.values() if answer for device in answer.devices],
        cores=[core for answer in answers.values() if answer for core in answer.cores],
    )


def tenant_names(target: StoredTarget) -> Callable[[str], str]:
    """Names the tenant of a volume or a subsystem. Only a renamed one needs the store for that."""
    renamed = {}
    with suppress(StoreError, ValueError):
        rows = target.tenants(TenantRow.name != TenantRow.first_name)
        renamed = {row.volume: row.name for row in rows}
    return lambda volume: renamed.get(volume.removeprefix(SUBNQN_PREFIX)) or tenant_name(volume)


def connected(target: StoredTarget, subnqn: str | None = None) -> list[Connection]:
    """To one tenant or to all."""
    if target.is_away:
        raise TargetError(f"target {target.name}: {OUT_OF_REACH}")
    if not target.daemon.pid:
        return []
    hidden = HIDDEN if target.context.role == "viewer" else None
    queues: Counter[tuple[str, str, str]] = Counter()
    names = tenant_names(target)
    for each in controllers(target.daemon.endpoint, subnqn):
        if each["subnqn"].startswith(SUBNQN_PREFIX):
            tenant = names(each["subnqn"])
            queues[tenant, each["hostnqn"], each["address"]] += each["io_queues"]
    return [
        Connection(tenant=tenant, hostnqn=hidden or hostnqn, address=address, io_queues=count)
        for (tenant, hostnqn, address), count in sorted(queues.items())
    ]


def if_known(target: StoredTarget, subnqn: str | None = None) -> list[Connection] | None:
    """None if the target cannot say, which must not keep anyone from stopping or changing it."""
    with suppress(TargetError):
        return connected(target, subnqn)
    return None


def cut_off_by(
    target: StoredTarget, subnqn: str, old: TenantSettings, new: TenantSettings
) -> list[Connection] | None:
    """The connections that the tenant's `new` settings shut out, or ask for another key."""
    if all(getattr(old, key) == getattr(new, key) for key in _OF_ACCESS):
        return []
    hosts, networks = {host.hostnqn for host in new.hosts}, list(map(ip_network, new.allow))

    def stays(each: Connection) -> bool:
        is_allowed = not networks or any(ip_address(each.address) in net for net in networks)
        keys = {
            (it.key_ids.get(each.hostnqn), it.tls_key_ids.get(each.hostnqn)) for it in (old, new)
        }
        return each.hostnqn in hosts and is_allowed and len(keys) == 1

    found = if_known(target, subnqn)
    return found and [each for each in found if not stays(each)]
