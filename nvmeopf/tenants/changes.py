"""Works out a tenant's settings from a request, and refuses what may not be."""

import math
from collections.abc import Sequence

from nvmeopf.errors import ConflictError, ForbiddenError, InputError
from nvmeopf.reconciler.records import TenantSettings
from nvmeopf.schema.base import model_of
from nvmeopf.schema.hosts import MAX_HOSTS, Host, NewHost
from nvmeopf.schema.tenants import MAX_LABELS, NewTenant, TenantChange, Terms
from nvmeopf.store.context import Context
from nvmeopf.store.queries import host_ids
from nvmeopf.store.tables import TenantRow
from nvmeopf.tenants.keys import Keyed, named, with_keys
from nvmeopf.units import parse_duration


def _with_hosts(
    context: Context,
    hosts: Sequence[Host],
    new: Sequence[NewHost],
    field: str,
    known: Sequence[Host] = (),
) -> list[Host]:
    """A host that is named without an ID keeps the one that it has, here or elsewhere."""
    ids = host_ids(context, (each.hostnqn for each in new if each.hostnqn and not each.hostid))
    ids |= {host.hostnqn: host.hostid for host in (*known, *hosts)}
    result = {host.hostnqn: host for host in hosts}
    for index, asked in enumerate(new):
        hostid = asked.hostid or ids.get(asked.hostnqn or "")
        host = asked.model_copy(update={"hostid": hostid}).resolve()
        if result.setdefault(host.hostnqn, host) != host:
            raise ConflictError(f"{host.hostnqn} already has another ID", f"{field}.{index}.hostid")
    if len(result) > MAX_HOSTS:
        raise ConflictError(f"a tenant may have at most {MAX_HOSTS} hosts", field)
    return list(result.values())


def _checked(settings: TenantSettings) -> TenantSettings:
    """Refuse a p99 target for a tenant whose requests are not served as latency-sensitive."""
    if settings.p99_target and settings.tenant_class != "latency":
        problem = "only a latency tenant can have one; set it to none, or the class to latency"
        raise InputError(problem, "p99_target")
    if settings.p99_target and settings.latency_budget == 0:
        raise InputError("cannot be kept with a latency budget of 0", "p99_target")
    return settings


def initial(context: Context, new: NewTenant) -> TenantSettings:
    """The settings of a new tenant."""
    hosts = _with_hosts(context, [], new.hosts, "hosts")
    return _checked(model_of(TenantSettings, new, hosts=hosts))


def changed(context: Context, old: TenantSettings, change: TenantChange) -> TenantSettings:
    """A tenant's settings after `change`."""
    hosts, given = old.hosts, change.model_fields_set
    if "hosts" in given:
        hosts = _with_hosts(context, [], change.hosts, "hosts", known=hosts)
    for index, hostnqn in enumerate(change.remove_hosts or ()):
        if all(host.hostnqn != hostnqn for host in hosts):
            raise InputError(f"the tenant has no host {hostnqn}", f"remove_hosts.{index}")
        hosts = [host for host in hosts if host.hostnqn != hostnqn]
    hosts = _with_hosts(context, hosts, change.add_hosts or (), "add_hosts")
    terms = {key: value for key, value in change if key in given and key in Terms.model_fields}
    if change.labels is not None:
        labels = (old.labels | change.labels).items()
        terms["labels"] = {key: value for key, value in labels if value is not None}
        if len(terms["labels"]) > MAX_LABELS:
            raise ConflictError(f"a tenant may have at most {MAX_LABELS} labels", "labels")
    # Beside new hosts, `none` is meant for those. The others keep their keys.
    is_turned_off = change.auth == "none" and not change.add_hosts
    keyless: dict[str, object] = {"key_ids": {}} if is_turned_off else {}
    return _checked(old.model_copy(update={**terms, **keyless, "hosts": hosts}))


def needs_keys(new: NewTenant, address: str) -> bool:
    """Whether a new tenant on a target at `address` gets `auth: dhchap` without having asked."""
    is_open = "auth" not in new.model_fields_set and new.is_open_to_strangers(address)
    return is_open and bool(named(new.hosts))


def keyed_change(context: Context, row: TenantRow, change: TenantChange, address: str) -> Keyed:
    """A tenant's settings and keys after `change`, on a target at `address`."""
    old = TenantSettings.of(row)
    new = changed(context, old, change)
    guessable: set[str] = set()
    if not change.auth and new.is_open_to_strangers(address):
        guessable = named([*(change.hosts or ()), *(change.add_hosts or ())])
        guessable -= {host.hostnqn for host in old.hosts}
    return with_keys(new, row.keys, change.renew_keys or (), guessable)


def shut_out(old: TenantSettings, new: TenantSettings) -> set[str]:
    """The hosts that may lose the access which they had."""
    kept = {host.hostnqn for host in new.hosts} if new.allow in ([], old.allow) else set()
    keys = [(old.key_ids, new.key_ids), (old.tls_key_ids, new.tls_key_ids)]
    return {
        nqn
        for nqn in (host.hostnqn for host in old.hosts)
        if nqn not in kept or any(now.get(nqn) not in (None, was.get(nqn)) for was, now in keys)
    }


def tightens_p99(old: TenantSettings, new: TenantSettings) -> bool:
    before, after = (
        parse_duration(each.p99_target) if each.p99_target else math.inf for each in (old, new)
    )
    return after < before


def _budget(settings: TenantSettings, tenant_class: str) -> int:
    return settings.model_copy(update={"tenant_class": tenant_class}).policy().latency_budget or 0


def refuse_gains(
    old: TenantSettings, new: TenantSettings, *, grows: bool, renews: bool = False
) -> None:
    """A tenant may change its window and give things up, but only an admin can give it more."""
    # Also as a throughput tenant, or it could pin its budget against a later demotion.
    classes = {new.tenant_class, "throughput"}
    lose_keys = (old.key_ids.keys() - new.key_ids.keys()) & {host.hostnqn for host in new.hosts}
    gains = {
        "class": (old.tenant_class, new.tenant_class) == ("throughput", "latency"),
        "size": grows,
        "weight": new.weight > old.weight,
        "latency_budget": any(_budget(new, each) > _budget(old, each) for each in classes),
        "max_iops": (new.max_iops or math.inf) > (old.max_iops or math.inf),
        "max_bytes_per_s": (new.max_bytes_per_s or math.inf) > (old.max_bytes_per_s or math.inf),
        "p99_target": tightens_p99(old, new),
        "channel": old.channel not in ("auto", new.channel),
        "ivshmem": (new.ivshmem or 0) > (old.ivshmem or 0),
        "allow": new.allow != old.allow,
        "auth": old.auth not in ("none", new.auth) or bool(lose_keys),
        "tls": old.tls and not new.tls,
        "renew_keys": renews,
        "max_snapshots": new.max_snapshots > old.max_snapshots,
        "labels": new.labels != old.labels,
        "hosts": not set(new.hosts) <= set(old.hosts),
    }
    if field := next((field for field, is_gain in gains.items() if is_gain), None):
        raise ForbiddenError("only an admin can grant this", field)
