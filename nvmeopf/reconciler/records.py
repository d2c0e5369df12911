"""A stored tenant as its target needs it, and as its device's label notes it."""

import time
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from pydantic import Field, ValidationError, ValidationInfo, field_serializer, field_validator

from nvmeopf.schema import fields
from nvmeopf.schema.base import model_of
from nvmeopf.schema.fields import BLOCK_SIZE, DEFAULT_BUDGETS, Model, Name
from nvmeopf.schema.hosts import Host
from nvmeopf.schema.tenants import Terms
from nvmeopf.spdk.desired import DesiredTenant, Policy
from nvmeopf.spdk.live import Live, Record
from nvmeopf.store.tables import CopyRow, TenantRow
from nvmeopf.units import parse_duration

# Until one has been picked.
_DEFAULT_WINDOWS = {"latency": 1, "throughput": 32}
# A note leaves these out while they are empty, since all of a device's notes share little room.
_OPTIONAL = "tls", "key_ids", "tls_key_ids", "labels", "max_snapshots"


class TenantSettings(Terms):
    """All that an operator chose for a tenant but its place and size."""

    hosts: list[Host] = Field(default=[])
    # By host NQN. With `auth: none`, a host that is in the first must still prove its key.
    key_ids: dict[str, str] = Field(default={})
    tls_key_ids: dict[str, str] = Field(default={})

    @classmethod
    def of(cls, row: TenantRow) -> "TenantSettings":
        return model_of(cls, row)

    def columns(self) -> dict[str, Any]:
        return self.model_dump(
            mode="json", by_alias=False, include=set(TenantSettings.model_fields)
        )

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
            ivshmem=self.ivshmem or 0,
        )


class _Note(TenantSettings):
    """The note that a volume keeps in its device's label. See docs/reference/volumes.md."""

    version: Literal[1, 2, 3, 4]
    name: Name
    revision: int = 0

    @field_serializer("key_ids", "tls_key_ids", when_used="json")
    def _in_order_of_hosts(self, ids: dict[str, str]) -> list[str | None]:
        """A note has no room for each long NQN three times."""
        return [ids.get(host.hostnqn) for host in self.hosts]

    @field_validator("key_ids", "tls_key_ids", mode="before")
    @classmethod
    def _by_host(cls, ids: Any, info: ValidationInfo) -> Any:
        if not isinstance(ids, list):
            return ids
        pairs = zip(info.data.get("hosts", ()), ids, strict=True)
        return {host.hostnqn: each for host, each in pairs if each}

    def text(self) -> str:
        unused = {key for key in _OPTIONAL if not getattr(self, key)}
        return self.model_dump_json(exclude_none=True, exclude=unused)


def next_revision(last: int = 0) -> int:
    """A higher revision. It follows the clock, so it also passes those that a backup lacks."""
    return max(last + 1, time.time_ns() // 1000)


def desired(row: TenantRow, *, has_data: bool = True) -> DesiredTenant:
    """What a stored tenant's target should have for it."""
    note = model_of(_Note, row, version=4)
    return model_of(
        DesiredTenant,
        row,
        name=row.first_name,
        device=row.device_name,
        policy=note.policy(row.auto_window),
        note=note.text(),
        has_data=has_data,
        is_incomplete=bool(row.filling),
    )


def from_label(target: str, device: str, volume: Record) -> TenantRow | None:
    """The tenant that a volume's note describes, if it has one that we can read."""
    try:
        note = _Note.model_validate_json(volume["note"])
    except ValidationError:
        return None
    uuid, first_name = UUID(volume["uuid"]), fields.tenant_name(volume["name"])
    if fields.volume_name(first_name, uuid) != volume["name"] or not fields.is_name(first_name):
        return None
    place = {"target_name": target, "device_name": device, "size": volume["size"]}
    place["block_size"] = volume.get("block_size", BLOCK_SIZE)
    settings = model_of(TenantSettings, note)
    identity = {
        "uuid": uuid,
        "name": note.name,
        "first_name": first_name,
        "revision": note.revision,
    }
    return TenantRow(state="active", keys={}, **identity, **place, **settings.columns())


class _SnapshotNote(Model):
    """The note of a snapshot's volume."""

    version: Literal[1]
    snapshot: Name
    tenant: UUID
    created: datetime
    by_tenant: bool


def snapshot_note(row: CopyRow) -> str:
    own = {"version": 1, "snapshot": row.name, "tenant": row.tenant_uuid}
    return model_of(_SnapshotNote, row, **own).model_dump_json()


def snapshot_from_label(target: str, device: str, volume: Record) -> CopyRow | None:
    """The snapshot that a volume's note describes. One that is not whole is to be wiped."""
    try:
        note = _SnapshotNote.model_validate_json(volume["note"])
    except ValidationError:
        return None
    row = CopyRow(uuid=UUID(volume["uuid"]), tenant_uuid=note.tenant, name=note.snapshot)
    row.target_name, row.device_name, row.volume = target, device, volume["name"]
    row.size, row.block_size = volume["size"], volume["block_size"]
    row.created, row.by_tenant = note.created, note.by_tenant
    row.state = "wiping" if volume.get("incomplete") else "ready"
    return row


def newer_in_label(row: TenantRow, live: Live) -> dict[str, Any]:
    """The columns that the label has later values for, as when the store is an old backup."""
    volume = live.volumes.get((row.device_name, row.volume))
    if not volume:
        return {}
    newer = {"size": volume["size"]} if volume["size"] > row.size else {}
    noted = from_label(row.target_name, row.device_name, volume)
    if noted and noted.revision > row.revision:
        newer |= {"revision": noted.revision, **TenantSettings.of(noted).columns()}
    return newer
