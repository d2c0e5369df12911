"""Which hosts are connected to a target, and which of them a change cuts off."""

from collections import Counter
from contextlib import suppress
from ipaddress import ip_address, ip_network

from nvmeopf.errors import TargetError
from nvmeopf.reconciler.records import TenantSettings
from nvmeopf.reconciler.target import OUT_OF_REACH, StoredTarget
from nvmeopf.schema.fields import SUBNQN_PREFIX, tenant_name
from nvmeopf.schema.hosts import Connection
from nvmeopf.spdk.live import controllers


def connected(target: StoredTarget, subnqn: str | None = None) -> list[Connection]:
    """To one tenant or to all. The store is not asked, since a subsystem's NQN names its tenant."""
    if target.is_away:
        raise TargetError(f"target {target.name}: {OUT_OF_REACH}")
    if not target.daemon.pid:
        return []
    queues: Counter[tuple[str, str, str]] = Counter()
    for each in controllers(target.daemon.endpoint, subnqn):
        if each["subnqn"].startswith(SUBNQN_PREFIX):
            tenant = tenant_name(each["subnqn"])
            queues[tenant, each["hostnqn"], each["address"]] += each["io_queues"]
    return [
        Connection(tenant=tenant, hostnqn=hostnqn, address=address, io_queues=count)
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
    if (old.hosts, old.allow, old.key_ids) == (new.hosts, new.allow, new.key_ids):
        return []
    hosts, networks = {host.hostnqn for host in new.hosts}, list(map(ip_network, new.allow))

    def stays(each: Connection) -> bool:
        is_allowed = not networks or any(ip_address(each.address) in net for net in networks)
        has_its_key = old.key_ids.get(each.hostnqn) == new.key_ids.get(each.hostnqn)
        return each.hostnqn in hosts and is_allowed and has_its_key

    found = if_known(target, subnqn)
    return found and [each for each in found if not stays(each)]
