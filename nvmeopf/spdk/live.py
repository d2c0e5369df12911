"""What a running target has now, by its own account."""

import errno
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from nvmeopf.errors import RpcError, TargetError
from nvmeopf.schema.fields import UUID_NQN_PREFIX
from nvmeopf.spdk import rpc
from nvmeopf.spdk.desired import DesiredTenant
from nvmeopf.system.installed import PINNED

_LABEL = "[A-Za-z](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_UUID = "[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_DOMAIN_NQN = rf"nqn\.[0-9]{{4}}-[0-9]{{2}}\.{_LABEL}(?:\.{_LABEL})*:.+"


@dataclass(frozen=True)
class Release:
    """The SPDK that a target is built on."""

    spdk: str = PINNED
    # False for a target that has been running since before an upgrade, and lacks those RPCs.
    checks_keys: bool = True
    copies: bool = True

    @classmethod
    def of(cls, info: "Record") -> "Release":
        return cls(info["spdk"], info.get("tls", False), "restoring" in info)

    @property
    def why_no_keys(self) -> str | None:
        """The target's name ends the sentence."""
        older = "runs an older data path, which cannot take keys: run nvmeopf target restart"
        return None if self.checks_keys else older

    def why_not_host(self, hostnqn: str) -> str | None:
        """Why it refuses that NQN: an installed SPDK takes only the specification's two forms."""
        rest = hostnqn.removeprefix(UUID_NQN_PREFIX)
        if self.spdk == PINNED or re.fullmatch(_DOMAIN_NQN if rest == hostnqn else _UUID, rest):
            return None
        return (
            f"SPDK {self.spdk} does not take the host NQN {hostnqn}, which breaks NVMe's rules. "
            "Give that host one from nvme gen-hostnqn"
        )


def release_of(endpoint: rpc.Endpoint) -> Release:
    return Release.of(rpc.call(endpoint, "opf_get_info", {}, timeout=5))


Record = dict[str, Any]

# I/O waits while the target writes an answer, so each is kept short.
_PAGE = 64
_RESTORING_SECONDS = 300


@dataclass(frozen=True)
class Live:
    """Records as docs/reference/rpc.md has them: by name, by device and name, and by NQN."""

    devices: dict[str, Record] = field(default_factory=dict)
    volumes: dict[tuple[str, str], Record] = field(default_factory=dict)
    subsystems: dict[str, Record] = field(default_factory=dict)
    policies: dict[str, Record] = field(default_factory=dict)
    schedulers: dict[str, Record] = field(default_factory=dict)
    release: Release = field(default_factory=Release)
    # By subsystem and then host, the IDs of its DH-HMAC-CHAP key and of its TLS key, or "".
    key_ids: dict[str, dict[str, tuple[str, str]]] = field(default_factory=dict)
    # By ID.
    copies: dict[str, Record] = field(default_factory=dict)

    def device_of(self, volume: str) -> str | None:
        """The device from which the volume of that name is served."""
        for device in self.devices:
            found = self.volumes.get((device, volume))
            if found and not found["wiping"] and not found.get("standby"):
                return device
        return None


def await_restored(endpoint: rpc.Endpoint) -> None:
    """Wait for a target that is restoring itself, whose calls would otherwise undo ours."""
    deadline = time.monotonic() + _RESTORING_SECONDS
    while rpc.call(endpoint, "opf_get_info", {}, timeout=10).get("restoring"):
        if time.monotonic() > deadline:
            raise TargetError("the target is still restoring its devices and tenants")
        time.sleep(0.02)


def copies(endpoint: rpc.Endpoint) -> dict[str, Record]:
    return {each["id"]: each for each in rpc.call(endpoint, "opf_copy_list", {})}


def schedulers(endpoint: rpc.Endpoint) -> dict[str, Record]:
    """Each device's scheduler and what it sees, by the device's name."""
    found = rpc.call(endpoint, "opf_scheduler_list", {}, timeout=3)
    return {each["bdev"]: each for each in found}


def observe(endpoint: rpc.Endpoint, only: DesiredTenant | None = None) -> Live:
    """Ask a target what it has. With `only`, it is asked about no other tenant."""
    subnqn, volume = (only.subnqn, only.volume) if only else (None, None)
    # In this order: what a copy that is over has done is in the labels, and so is all restoring.
    calls: list[rpc.Call] = [
        ("opf_get_info", {}),
        ("opf_copy_list", {}),
        ("opf_device_list", {"name": volume}),
        ("nvmf_get_subsystems", {"nqn": subnqn}),
        ("opf_tenant_list", {"subnqn": subnqn, "histograms": False}),
        ("opf_scheduler_list", {}),
        ("opf_host_list_keys", {"subnqn": subnqn}),
    ]
    info, copying, devices, subsystems, policies, scheduling, keys = rpc.call_all(
        endpoint, calls, timeout=10
    )
    # An installed SPDK takes it for an error if the one that was asked for is not there.
    if isinstance(subsystems, RpcError) and subsystems.code == -errno.ENODEV:
        subsystems = []
    for outcome in (devices, subsystems, policies, scheduling, info):
        if isinstance(outcome, RpcError):
            raise outcome
    if info.get("restoring"):
        await_restored(endpoint)
        return observe(endpoint, only)
    release = Release.of(info)
    key_ids: dict[str, dict[str, tuple[str, str]]] = {}
    for each in keys if release.checks_keys else ():
        ids = each["dhchap_key_id"], each["tls_key_id"]
        key_ids.setdefault(each["subnqn"], {})[each["hostnqn"]] = ids
    return Live(
        {device["bdev"]: device for device in devices},
        {(each["bdev"], volume["name"]): volume for each in devices for volume in each["volumes"]},
        {subsystem["nqn"]: subsystem for subsystem in subsystems},
        {policy["subnqn"]: policy for policy in policies if not policy["hostnqn"]},
        {each["bdev"]: each for each in scheduling},
        release,
        key_ids,
        {each["id"]: each for each in copying} if release.copies else {},
    )


def controllers(endpoint: rpc.Endpoint, subnqn: str | None) -> list[Record]:
    """The controllers that hosts have connected to one subsystem, or to any."""
    found: list[Record] = rpc.call(endpoint, "opf_connection_list", {"subnqn": subnqn}, timeout=3)
    return found


def counts(endpoint: rpc.Endpoint, subnqn: str | None, precision: int | None) -> Iterator[Record]:
    """The counts of one subsystem or of all. Histograms have 2^`precision` buckets to a power of
    two, and with None there are none.
    """
    query = {"subnqn": subnqn, "precision": precision, "limit": _PAGE, "after": 0}
    query["histograms"] = precision is not None
    while True:
        page = rpc.call(endpoint, "opf_tenant_list", query, timeout=3)
        yield from (entry for entry in page if not entry["hostnqn"])
        if len(page) < _PAGE:
            return
        query["after"] = page[-1]["id"]
