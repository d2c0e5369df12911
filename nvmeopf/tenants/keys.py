"""Which of a tenant's hosts need which keys, and new keys for them."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from nvmeopf.errors import InputError
from nvmeopf.reconciler.records import TenantSettings
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.hosts import NewHost
from nvmeopf.schema.keys import DHCHAP, TLS, HostKey, ctrl_key_name, key_id
from nvmeopf.spdk.live import Release, release_of


def named(hosts: Iterable[NewHost]) -> set[str]:
    """The NQNs that the user has chosen. Unlike one that we make up, they are no secret."""
    return {host.resolve().hostnqn for host in hosts if host.hostnqn or host.hostid}


@dataclass(frozen=True, repr=False)
class Keyed:
    """A tenant's settings in which each host that needs a key has one, and those keys."""

    settings: TenantSettings
    # By ID.
    keys: dict[str, str]
    new: list[HostKey]


def _check_renewal(settings: TenantSettings, renew: Collection[str]) -> None:
    for index, hostnqn in enumerate(renew):
        if settings.auth == "none" and not settings.tls and not settings.key_ids:
            raise InputError("the tenant has no keys: set auth to dhchap", "renew_keys")
        if all(host.hostnqn != hostnqn for host in settings.hosts):
            raise InputError(f"the tenant has no host {hostnqn}", f"renew_keys.{index}")
        if settings.auth == "none" and not settings.tls and hostnqn not in settings.key_ids:
            raise InputError(f"{hostnqn} has no key: set auth to dhchap", f"renew_keys.{index}")


def with_keys(
    settings: TenantSettings,
    known: Mapping[str, str],
    renew: Collection[str] = (),
    guessable: Collection[str] = (),
) -> Keyed:
    """Give each host the keys that it needs. `known` has the keys so far, by ID.

    Hosts in `renew` get other keys. Those in `guessable` get a key even with `auth: none`.
    """
    _check_renewal(settings, renew)
    hosts = [host.hostnqn for host in settings.hosts]
    made: dict[str, dict[str, str]] = {nqn: {} for nqn in hosts}
    keys = dict(known)

    def new_dhchap_key(nqn: str) -> str:
        key, ctrl_key = DHCHAP.new_key(), DHCHAP.new_key()
        made[nqn] |= {"key": key, "ctrl_key": ctrl_key}
        keys.update({key_id(key): key, ctrl_key_name(key_id(key)): ctrl_key})
        return key_id(key)

    def new_tls_key(nqn: str) -> str:
        key = made[nqn]["tls_key"] = TLS.new_key()
        keys[key_id(key)] = key
        return key_id(key)

    def ids(needing: list[str], old: dict[str, str], make: Callable[[str], str]) -> dict[str, str]:
        return {nqn: make(nqn) if nqn in renew or nqn not in old else old[nqn] for nqn in needing}

    keyed = set(hosts) if settings.auth == "dhchap" else {*settings.key_ids, *guessable}
    key_ids = ids([nqn for nqn in hosts if nqn in keyed], settings.key_ids, new_dhchap_key)
    tls_key_ids = ids(hosts if settings.tls else [], settings.tls_key_ids, new_tls_key)
    used = {*key_ids.values(), *map(ctrl_key_name, key_ids.values()), *tls_key_ids.values()}
    return Keyed(
        settings.model_copy(update={"key_ids": key_ids, "tls_key_ids": tls_key_ids}),
        {name: key for name, key in keys.items() if name in used},
        [HostKey(hostnqn=nqn, **own) for nqn, own in made.items() if own],
    )


def why_no_keys(target: StoredTarget) -> str | None:
    """Why a running target cannot check hosts' keys, if it cannot."""
    reason = release_of(target.daemon.endpoint).why_no_keys
    return reason and f"the target {target.name} {reason} {target.name}"


def why_not_hosts(target: StoredTarget, hostnqns: Collection[str]) -> str | None:
    """Why a running target's SPDK refuses one of these host NQNs, if it does."""
    release = release_of(target.daemon.endpoint) if hostnqns else Release()
    reason = next(filter(None, map(release.why_not_host, hostnqns)), None)
    return reason and f"the target {target.name}: {reason}"
