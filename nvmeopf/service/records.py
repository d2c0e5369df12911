"""A stored tenant as a target needs it, as its device's label notes it, and as users see it."""

import json
import shlex
import time
from collections.abc import Iterable
from typing import Any, Literal
from uuid import UUID

from pydantic import Field, ValidationError
from sqlalchemy import Select, Text, cast, select

from nvmeopf.control import models
from nvmeopf.control.live import Live, Record
from nvmeopf.control.models import BLOCK_SIZE, DEFAULT_BUDGETS, Host, Name, Policy, is_name
from nvmeopf.errors import InputError, NotFoundError
from nvmeopf.node.fabrics import FOR_EVER, RECONNECT_SECONDS
from nvmeopf.problems import quote
from nvmeopf.schema.tenants import Connect, Tenant, Terms
from nvmeopf.service.context import Context
from nvmeopf.store.tables import TargetRow, TenantRow
from nvmeopf.units import parse_duration

# Until one has been picked.
_DEFAULT_WINDOWS = {"latency": 1, "throughput": 32}


class Settings(Terms):
    """All that an operator chose for a tenant but its place and size."""

    hosts: list[Host] = Field(default=[])
    key_ids: dict[str, str] = Field(default={})

    @classmethod
    def of(cls, row: TenantRow) -> "Settings":
        return cls.model_validate({name: getattr(row, name) for name in cls.model_fields})

    def columns(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=False, include=set(Settings.model_fields))

    def policy(self, auto_window: int | None = None) -> Policy:
        budget = self.latency_budget
        return Policy(
            tenant_class=self.tenant_class,
            window=self.window or auto_window or _DEFAULT_WINDOWS[self.tenant_class],
            latency_budget=DEFAULT_BUDGETS[self.tenant_class] if budget is None else budget,
            weight=self.weight,
            max_iops=self.max_iops or 0,
            max_bytes_per_s=self.max_bytes_per_s or 0,
            allow=tuple(self.allow),
            p99_target_us=parse_duration(self.p99_target) if self.p99_target else 0,
            channel=self.channel,
        )


class _Note(Settings):
    """See docs/reference/volumes.md."""

    version: Literal[1, 2, 3]
    name: Name
    revision: int = 0


def next_revision(last: int = 0) -> int:
    """From the clock, so that it also passes what an old copy of the store has not seen."""
    return max(last + 1, time.time_ns() // 1000)


def desired(row: TenantRow) -> models.Tenant:
    settings = Settings.of(row)
    unused = {"channel"} if settings.channel == "auto" else set()
    version = 2 if settings.p99_target or not unused else 1
    # A reader that knows no `auth` must not take the tenant for one without it.
    if settings.auth == "none":
        unused |= {"auth", "key_ids"}
    else:
        version = 3
    note = _Note(version=version, name=row.name, revision=row.revision, **dict(settings))
    return models.Tenant(
        name=row.name,
        uuid=row.uuid,
        device=row.device_name,
        size=row.size,
        block_size=row.block_size,
        policy=settings.policy(row.auto_window),
        hosts=tuple(settings.hosts),
        note=note.model_dump_json(exclude=unused, exclude_none=True),
        auth=settings.auth,
        key_ids=settings.key_ids,
        keys=row.keys,
    )


def from_label(target: str, device: str, volume: Record) -> TenantRow | None:
    """The tenant that a volume's note describes, if it has one that we can read."""
    try:
        note = _Note.model_validate_json(volume["note"])
    except ValidationError:
        return None
    uuid = UUID(volume["uuid"])
    if models.volume_name(note.name, uuid) != volume["name"]:
        return None
    place = {"target_name": target, "device_name": device, "size": volume["size"]}
    place["block_size"] = volume.get("block_size", BLOCK_SIZE)
    identity = {"uuid": uuid, "name": note.name, "revision": note.revision}
    return TenantRow(state="active", keys={}, **identity, **place, **note.columns())


def newer_in_label(row: TenantRow, live: Live) -> dict[str, Any]:
    """The columns that the label has later values for, as when the store is an old backup."""
    volume = live.volumes.get((row.device_name, row.volume))
    if not volume:
        return {}
    newer = {"size": volume["size"]} if volume["size"] > row.size else {}
    noted = from_label(row.target_name, row.device_name, volume)
    if noted and noted.revision > row.revision:
        newer |= {"revision": noted.revision, **Settings.of(noted).columns()}
    return newer


def check_target_filter(context: Context, target: str) -> None:
    """A mistyped name must not look like a target with nothing on it."""
    query = select(TargetRow.name).order_by(TargetRow.name)
    if context.only_tenant:
        own = select(TenantRow.target_name).where(TenantRow.uuid == context.only_tenant)
        query = query.where(TargetRow.name.in_(own))
    with context.database.transaction() as session:
        names = session.scalars(query).all()
    if target not in names:
        known = ", ".join(names) or "none"
        raise InputError(f"there is no target {quote(target)} (there are: {known})", "target")


def visible(context: Context, target: str | None = None) -> Select[TenantRow]:
    """The tenants that the caller may see, on `target` or on any."""
    query = select(TenantRow).where(TenantRow.state != "wiping")
    if target is not None:
        check_target_filter(context, target)
        query = query.where(TenantRow.target_name == target)
    return query.where(TenantRow.uuid == context.only_tenant) if context.only_tenant else query


def find(context: Context, name: str) -> TenantRow | None:
    if not is_name(name):
        return None
    with context.database.transaction() as session:
        return session.scalar(visible(context).where(TenantRow.name == name))


def require(context: Context, name: str) -> TenantRow:
    if row := find(context, name):
        return row
    raise NotFoundError(f"there is no tenant {quote(name)}")


def host_ids(context: Context, hostnqns: Iterable[str]) -> dict[str, UUID]:
    """The IDs that these hosts have at any tenant. Linux refuses one host NQN with two."""
    found: dict[str, UUID] = {}
    for nqn in hostnqns:
        has_it = cast(TenantRow.hosts, Text).contains(json.dumps(nqn), autoescape=True)
        with context.database.transaction() as session:
            lists = session.scalars(select(TenantRow.hosts).where(has_it)).all()
        found |= {host["hostnqn"]: UUID(host["hostid"]) for hosts in lists for host in hosts}
    return found


def _connect(tenant: models.Tenant, target: TargetRow) -> Connect:
    where = {"address": target.node.address, "port": target.port, "subnqn": tenant.subnqn}
    if not tenant.hosts:
        return Connect(**where, hostnqn=None, hostid=None, command=None)
    host = tenant.hosts[0]
    command = [
        *("nvme", "connect", "-t", "tcp", "-a", target.node.address, "-s", str(target.port)),
        *(f"--reconnect-delay={RECONNECT_SECONDS}", f"--ctrl-loss-tmo={FOR_EVER}"),
        *("-n", tenant.subnqn, "-q", host.hostnqn, "-I", str(host.hostid)),
    ]
    line = shlex.join(command) + ' -S "$(cat "$OPF_DHCHAP_KEY_FILE")"' * (tenant.auth == "dhchap")
    return Connect(**where, hostnqn=host.hostnqn, hostid=host.hostid, command=line)


def view(row: TenantRow, target: TargetRow, *, is_served: bool) -> Tenant:
    tenant = desired(row)
    state = "offline" if not is_served else "failed" if row.problem else row.state
    return Tenant(
        name=row.name,
        tenant_class=row.tenant_class,
        state="deleting" if row.state == "deleting" else state,
        problem=row.problem,
        uuid=row.uuid,
        serial=tenant.serial,
        target=row.target_name,
        device=row.device_name,
        size_bytes=row.size,
        block_size=row.block_size,
        weight=row.weight,
        window=tenant.policy.window,
        window_is_auto=row.window is None,
        latency_budget=tenant.policy.latency_budget,
        max_iops=row.max_iops,
        max_bytes_per_s=row.max_bytes_per_s,
        hosts=tenant.hosts,
        allow=row.allow,
        connect=_connect(tenant, target),
        created=row.created,
        pattern=row.pattern,
        io_size=row.io_size,
        depth=row.depth,
        p99_target_us=tenant.policy.p99_target_us or None,
        channel=row.channel,
        auth=row.auth,
    )
