"""The tables. A change here needs a migration, and a new REVISION in database.py."""

import hashlib
from datetime import datetime, timezone
from typing import Any, ClassVar
from uuid import UUID

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
    false,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from nvmeopf.schema.calibration import Calibration
from nvmeopf.schema.fields import (
    DEFAULT_SCHEDULERS,
    SUBNQN_PREFIX,
    VOLATILE_KINDS,
    Scheduler,
    volume_name,
)
from nvmeopf.schema.marks import Marks


class _Utc(TypeDecorator[datetime]):
    """A time that is read back in UTC, since SQLite stores no time zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or timezone.utc).astimezone(timezone.utc)


class _Calibration(TypeDecorator[Calibration]):
    impl = JSON(none_as_null=True)
    cache_ok = True

    def process_bind_param(self, value: Calibration | None, dialect: Dialect) -> Any:
        return value and value.model_dump(exclude_none=True)

    def process_result_value(self, value: Any, dialect: Dialect) -> Calibration | None:
        return None if value is None else Calibration.model_validate(value)


class _Marks(TypeDecorator[Marks]):
    impl = JSON(none_as_null=True)
    cache_ok = True

    def process_bind_param(self, value: Marks | None, dialect: Dialect) -> Any:
        return value and value.model_dump()

    def process_result_value(self, value: Any, dialect: Dialect) -> Marks | None:
        return None if value is None else Marks.model_validate(value)


def now() -> datetime:
    return datetime.now(timezone.utc)


class Row(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar = {str: Text, int: BigInteger, datetime: _Utc}


class NodeRow(Row):
    __tablename__ = "nodes"

    name: Mapped[str] = mapped_column(primary_key=True)
    address: Mapped[str]
    ssh: Mapped[str | None]
    initiator: Mapped[bool | None]
    api: Mapped[bool] = mapped_column(server_default=false())
    spdk_prefix: Mapped[str | None]


class TargetRow(Row):
    __tablename__ = "targets"

    name: Mapped[str] = mapped_column(primary_key=True)
    node_name: Mapped[str] = mapped_column(ForeignKey("nodes.name"))
    port: Mapped[int]
    cores: Mapped[list[int]] = mapped_column(JSON)
    marks: Mapped[Marks | None] = mapped_column(_Marks)
    should_run: Mapped[bool]
    # Set by `target stop`. The target then stays stopped until it is started by name.
    stopped_by_name: Mapped[bool] = mapped_column(server_default=false())
    # The process that the reconciler last gave its devices and tenants.
    restored_pid: Mapped[int | None]
    restored_instance: Mapped[str | None]
    problem: Mapped[str | None]

    node: Mapped[NodeRow] = relationship(lazy="joined")
    devices: Mapped[list["DeviceRow"]] = relationship(
        lazy="selectin", order_by="DeviceRow.name", cascade="all, delete-orphan"
    )

    @property
    def served_devices(self) -> list["DeviceRow"]:
        return [device for device in self.devices if not device.scratch]


class DeviceRow(Row):
    __tablename__ = "devices"

    target_name: Mapped[str] = mapped_column(ForeignKey("targets.name"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]
    # Relative if it is under its node's devices/, so that a home can be moved or copied.
    path: Mapped[str | None]
    pci: Mapped[str | None]
    # 0 for a drive or a block device.
    size: Mapped[int]
    core: Mapped[int | None]
    # Only a drive has these two. Null means the target's default.
    write_zeroes: Mapped[bool | None]
    timeout_seconds: Mapped[int | None]
    # Only a model device has these two.
    profile: Mapped[str | None]
    slowdown: Mapped[int | None]
    # Null follows the default of its kind.
    scheduler: Mapped[Scheduler | None] = mapped_column(Text)
    calibration: Mapped[Calibration | None] = mapped_column(_Calibration)
    # When that was measured. Null if a cluster file stated it.
    calibrated: Mapped[datetime | None]
    scratch: Mapped[bool] = mapped_column(server_default=false())
    # Its node was out of reach when it was added, and it has yet to be made or opened.
    pending: Mapped[bool] = mapped_column(server_default=false())
    # It takes no new volume.
    draining: Mapped[bool] = mapped_column(server_default=false())
    # These three are read from the device's label.
    uuid: Mapped[UUID]
    capacity: Mapped[int]
    extent_size: Mapped[int]
    # The size of each volume that is not a tenant's, by name.
    unknown_volumes: Mapped[dict[str, int]] = mapped_column(JSON, default=dict)
    problem: Mapped[str | None]

    @property
    def full_name(self) -> str:
        return f"{self.target_name}/{self.name}"

    @property
    def medium(self) -> tuple[object, ...]:
        """What tells it from another device of the same name."""
        return self.kind, self.path, self.pci, self.profile, self.slowdown

    @property
    def drive_settings(self) -> dict[str, object]:
        return {"write_zeroes": self.write_zeroes, "timeout_seconds": self.timeout_seconds}

    @property
    def idle_p99_us(self) -> int | None:
        return self.calibration.idle_p99_us if self.calibration else None

    @property
    def is_volatile(self) -> bool:
        return self.kind in VOLATILE_KINDS

    @property
    def chosen_scheduler(self) -> Scheduler:
        return self.scheduler or DEFAULT_SCHEDULERS[self.kind]

    def reserved_for(self, size: int) -> int:
        return -(-size // self.extent_size) * self.extent_size


class TenantRow(Row):
    """A change is stored before it is applied, so that it can be finished after a crash.

    creating  Its volume may not exist yet.
    active    The target had all of it when last asked.
    updating  The target may lack a change.
    deleting  Its hosts may still be connected.
    wiping    It is gone for users and its name is free. Its space is not yet.
    """

    __tablename__ = "tenants"
    __table_args__ = (
        ForeignKeyConstraint(
            ["target_name", "device_name"], ["devices.target_name", "devices.name"]
        ),
        # PostgreSQL's has the same condition. Naming it here would import that dialect every time.
        Index("uq_tenants_name", "name", unique=True, sqlite_where=text("state != 'wiping'")),
    )

    uuid: Mapped[UUID] = mapped_column(primary_key=True)
    name: Mapped[str]
    # The name that it was made with, which its volume and its subsystem keep.
    first_name: Mapped[str] = mapped_column(server_default="")
    state: Mapped[str]
    problem: Mapped[str | None]
    target_name: Mapped[str]
    device_name: Mapped[str]
    size: Mapped[int]
    block_size: Mapped[int] = mapped_column(server_default="4096")
    tenant_class: Mapped[str]
    weight: Mapped[int]
    window: Mapped[int | None]
    latency_budget: Mapped[int | None]
    max_iops: Mapped[int | None]
    max_bytes_per_s: Mapped[int | None]
    hosts: Mapped[list[dict[str, str]]] = mapped_column(JSON)
    allow: Mapped[list[str]] = mapped_column(JSON)
    pattern: Mapped[str | None]
    io_size: Mapped[int | None]
    depth: Mapped[int | None]
    p99_target: Mapped[str | None]
    channel: Mapped[str] = mapped_column(server_default="auto")
    ivshmem: Mapped[int | None]
    auth: Mapped[str] = mapped_column(server_default="none")
    tls: Mapped[bool] = mapped_column(server_default=false())
    # By host NQN, the IDs of the hosts' DH-HMAC-CHAP keys, and of their TLS keys.
    key_ids: Mapped[dict[str, str]] = mapped_column(JSON, server_default="{}")
    tls_key_ids: Mapped[dict[str, str]] = mapped_column(JSON, server_default="{}")
    labels: Mapped[dict[str, str]] = mapped_column(JSON, server_default="{}")
    max_snapshots: Mapped[int] = mapped_column(server_default="0")
    # It rises with each change to the settings above. The device's label has it too.
    revision: Mapped[int]
    # The keys themselves, by ID. A target needs them at each start, and only the store has them.
    keys: Mapped[dict[str, str]] = mapped_column(JSON, server_default="{}")
    # The window in force while `window` is null. It depends on the target's other tenants.
    auto_window: Mapped[int | None]
    # The ID of the copy that is to replace its data, and the snapshot that this comes from, if it
    # is no import. Until that copy has ended, the tenant is not served.
    filling: Mapped[UUID | None]
    filled_from: Mapped[UUID | None]
    # The NQNs of hosts that have lost their access, and that its target may still let in.
    shut_out: Mapped[list[str]] = mapped_column(JSON, server_default="[]")
    # The request that created it, and the hash of its Idempotency-Key, to recognise a retry.
    request: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    request_key: Mapped[str | None]
    created: Mapped[datetime] = mapped_column(default=now)

    @property
    def volume(self) -> str:
        return volume_name(self.first_name, self.uuid)

    @property
    def subnqn(self) -> str:
        return SUBNQN_PREFIX + self.volume

    @property
    def has_keys(self) -> bool:
        return self.auth != "none" or self.tls or bool(self.key_ids)


class CopyRow(Row):
    """A volume of a tenant's besides the one that it is served from.

    creating  A snapshot that may not be whole yet. Its UUID is also its copy's ID.
    ready     A whole snapshot.
    incoming  Room for the volume of that name, which is moving here by the copy with this UUID.
    wiping    It is gone for users. Its space is not yet free.
    """

    __tablename__ = "copies"
    __table_args__ = (
        ForeignKeyConstraint(
            ["target_name", "device_name"], ["devices.target_name", "devices.name"]
        ),
    )

    uuid: Mapped[UUID] = mapped_column(primary_key=True)
    # It is no foreign key, since the tenant's own volume may be wiped first.
    tenant_uuid: Mapped[UUID] = mapped_column(index=True)
    # Only a snapshot has one.
    name: Mapped[str | None]
    state: Mapped[str]
    target_name: Mapped[str]
    device_name: Mapped[str]
    volume: Mapped[str]
    size: Mapped[int]
    block_size: Mapped[int]
    # One of the tenant's own tokens made it.
    by_tenant: Mapped[bool] = mapped_column(default=False)
    created: Mapped[datetime]


class TokenRow(Row):
    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    # By UUID and not by name, since a later tenant may get the same name.
    tenant_uuid: Mapped[UUID | None] = mapped_column(ForeignKey("tenants.uuid", ondelete="CASCADE"))
    sees_keys: Mapped[bool] = mapped_column(server_default=false())
    created: Mapped[datetime] = mapped_column(default=now)
    expires: Mapped[datetime | None]
    last_used: Mapped[datetime | None]

    tenant: Mapped[TenantRow | None] = relationship(lazy="joined")


ENDED = ("done", "failed", "cancelled")


class RunRow(Row):
    """A submitted run. Its experiment file, log and results are in the home's runs/ID/.

    queued    It waits for the runs before it.
    launched  Its worker has started, and is building or waiting for the nodes.
    running   Its worker has begun to measure.
    done, failed, cancelled
    """

    __tablename__ = "runs"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    scale: Mapped[str | None]
    cluster: Mapped[bool]
    state: Mapped[str]
    # Of the runs that have not ended, the one with the lowest position goes first.
    position: Mapped[int]
    # It was cancelled, and its worker may not have stopped yet.
    cancelling: Mapped[bool] = mapped_column(default=False)
    # How many of its workers have died since it was submitted or resumed.
    deaths: Mapped[int] = mapped_column(default=0)
    # Both count measurements.
    done: Mapped[int] = mapped_column(default=0)
    total: Mapped[int]
    estimated_seconds: Mapped[float] = mapped_column(Double)
    note: Mapped[str | None]
    error: Mapped[str | None]
    submitted_by: Mapped[str]
    submitted: Mapped[datetime] = mapped_column(default=now)
    started: Mapped[datetime | None]
    ended: Mapped[datetime | None]
    # The request that submitted it, and the hash of its Idempotency-Key, to recognise a retry.
    request: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    request_key: Mapped[str | None]

    @property
    def needs_worker(self) -> bool:
        return self.state in ("launched", "running")

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    def end(self, state: str, error: str | None = None) -> None:
        self.state, self.error, self.ended = state, error, now()
        self.cancelling, self.note = False, None


class AuditRow(Row):
    __tablename__ = "audit"

    id: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    time: Mapped[datetime] = mapped_column(default=now, index=True)
    actor: Mapped[str]
    source: Mapped[str | None]
    action: Mapped[str]
    subject: Mapped[str]
    request: Mapped[dict[str, Any]] = mapped_column(JSON)
    outcome: Mapped[str]
    error: Mapped[str | None]


def text_digest(text: str) -> str:
    """A fast hash is enough for a token: no dictionary holds 256 random bits."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
