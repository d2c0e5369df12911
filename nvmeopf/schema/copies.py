"""Snapshots and moves."""

from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import AfterValidator, Field, StrictBool, WithJsonSchema

from nvmeopf.schema.base import Input, Output
from nvmeopf.schema.fields import Name, is_name
from nvmeopf.schema.hosts import Disconnected
from nvmeopf.validation import quote


def _two_names(separator: str, form: str, *, may_be_one: bool = False) -> Any:
    def check(text: str) -> str:
        parts = text.split(separator)
        if not all(map(is_name, parts)) or len(parts) not in (2, 2 - may_be_one):
            raise ValueError(f"must be written as {form}, not {quote(text)}")
        return text

    return AfterValidator(check)


_TEXT = WithJsonSchema({"type": "string"})
DeviceName = Annotated[str, _two_names("/", "TARGET/DEVICE", may_be_one=True), _TEXT]
SnapshotName = Annotated[str, _two_names("@", "TENANT@SNAPSHOT"), _TEXT]


class NewSnapshot(Input):
    name: Name = Field(examples=["nightly"])
    device: DeviceName | None = None
    """One of the tenant's target. Left out: the tenant's own if that has room, or else another."""


class Snapshot(Output):
    """A tenant's volume as it was at one instant."""

    name: str
    tenant: str
    state: Literal["creating", "ready"]
    uuid: UUID
    target: str
    device: str
    size_bytes: int
    created: datetime
    by_tenant: bool
    """Whether one of the tenant's own tokens made it."""


class Move(Input):
    device: DeviceName
    """TARGET/DEVICE, or a device of its own target. Its own device cancels a move."""
    force: StrictBool = False
    """For a move to another target: cut its hosts off, and do not wait until they have gone."""


class Rename(Input):
    name: Name


class Drain(Input):
    force: StrictBool = False
    """As in a move."""


class Moved(Output):
    name: str
    """A tenant's, or TENANT@SNAPSHOT."""
    device: str
    """TARGET/DEVICE, where it is now."""
    disconnected: Disconnected = Field(default=[])


class Drained(Output):
    device: str
    moved: list[Moved]


class CopyProgress(Output):
    """How far a copy of a tenant's volume, or into it, has come."""

    action: Literal["snapshot", "move", "restore", "import"]
    copied_bytes: int
    size_bytes: int
    waits_for_hosts: bool = False
    """A move to another target has copied all, and ends once the tenant's hosts have gone."""
