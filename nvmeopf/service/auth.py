"""Makes and keeps the keys of the tenants whose hosts must prove their NQN."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from nvmeopf.control.keys import key_id, new_key
from nvmeopf.control.release import Release, release_of
from nvmeopf.errors import ConflictError, InputError, TargetError
from nvmeopf.schema.tenants import HostKey
from nvmeopf.service.records import Settings
from nvmeopf.service.site import Site


@dataclass(frozen=True, repr=False)
class Keyed:
    """Settings in which each host that needs a key has one."""

    settings: Settings
    # By ID.
    keys: dict[str, str]
    new: list[HostKey]


def with_keys(settings: Settings, known: Mapping[str, str], renew: Collection[str] = ()) -> Keyed:
    """`known` has the keys so far, by ID. The hosts in `renew` get another."""
    hosts = [host.hostnqn for host in settings.hosts]
    for index, hostnqn in enumerate(renew):
        if settings.auth == "none":
            raise InputError("the tenant has no keys: set auth to dhchap", "renew_keys")
        if hostnqn not in hosts:
            raise InputError(f"the tenant has no host {hostnqn}", f"renew_keys.{index}")
    hosts = [] if settings.auth == "none" else hosts
    made = {nqn: new_key() for nqn in hosts if nqn in renew or nqn not in settings.key_ids}
    ids = {nqn: key_id(made[nqn]) if nqn in made else settings.key_ids[nqn] for nqn in hosts}
    keys = {name: key for name, key in known.items() if name in ids.values()}
    return Keyed(
        settings.model_copy(update={"key_ids": ids}),
        keys | {key_id(key): key for key in made.values()},
        [HostKey(hostnqn=nqn, key=key) for nqn, key in made.items()],
    )


def why_no_auth(site: Site) -> str | None:
    """For a target that is running."""
    reason = release_of(site.daemon.endpoint).why_no_dhchap
    return reason and f"the target {site.target.name} cannot authenticate hosts: {reason}"


def why_not_hosts(site: Site, hostnqns: Collection[str]) -> str | None:
    """For a target that is running."""
    release = release_of(site.daemon.endpoint) if hostnqns else Release()
    reason = next(filter(None, map(release.why_not_host, hostnqns)), None)
    return reason and f"the target {site.target.name}: {reason}"


def require_auth(site: Site) -> None:
    if not site.is_served():
        raise TargetError(site.why_not_served)
    if problem := why_no_auth(site):
        raise ConflictError(problem, "auth")
