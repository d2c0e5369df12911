"""DH-HMAC-CHAP keys, for the tenants whose hosts must prove their NQN."""

import base64
import hashlib
import re
import secrets
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from nvmeopf.errors import InputError
from nvmeopf.reconciler.records import TenantSettings
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.schema.tenants import HostKey
from nvmeopf.spdk.live import Release, release_of

_SECRET_SIZE = 32


def _text(secret: bytes, transform: str = "00") -> str:
    checked = secret + zlib.crc32(secret).to_bytes(4, "little")
    return f"DHHC-1:{transform}:{base64.b64encode(checked).decode()}:"


def new_key() -> str:
    return _text(secrets.token_bytes(_SECRET_SIZE))


def is_key(text: str) -> bool:
    """Whether the text is a whole key, by its checksum."""
    with suppress(ValueError):
        if found := re.fullmatch(r"DHHC-1:(0[0-3]):([^:]+):", text):
            secret = base64.b64decode(found[2], validate=True)[:-4]
            return len(secret) in (32, 48, 64) and _text(secret, found[1]) == text
    return False


def key_id(key: str) -> str:
    """What a key goes by wherever it may not be shown. It gives nothing away."""
    return hashlib.sha256(key.encode()).hexdigest()[:16]


@dataclass(frozen=True, repr=False)
class Keyed:
    """A tenant's settings in which each host that needs a key has one, and those keys."""

    settings: TenantSettings
    # By ID.
    keys: dict[str, str]
    new: list[HostKey]


def with_keys(
    settings: TenantSettings, known: Mapping[str, str], renew: Collection[str] = ()
) -> Keyed:
    """Give each host a key. `known` has the keys so far by ID, and hosts in `renew` get another."""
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


def why_no_auth(target: StoredTarget) -> str | None:
    """Why a running target cannot authenticate hosts, if it cannot."""
    reason = release_of(target.daemon.endpoint).why_no_dhchap
    return reason and f"the target {target.name} cannot authenticate hosts: {reason}"


def why_not_hosts(target: StoredTarget, hostnqns: Collection[str]) -> str | None:
    """Why a running target's SPDK refuses one of these host NQNs, if it does."""
    release = release_of(target.daemon.endpoint) if hostnqns else Release()
    reason = next(filter(None, map(release.why_not_host, hostnqns)), None)
    return reason and f"the target {target.name}: {reason}"
