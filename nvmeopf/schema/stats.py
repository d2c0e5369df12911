"""Live counts. They start from zero when a target does."""

from pydantic import Field

from nvmeopf.control.models import TenantClass
from nvmeopf.histogram import Histogram
from nvmeopf.schema.base import Output


class TenantStats(Output):
    name: str
    tenant_class: TenantClass = Field(alias="class")
    target: str
    time: float
    """When the target was asked, in seconds since 1970."""
    connections: int
    """Open I/O queues."""
    ios: int
    errors: int
    bytes_read: int
    bytes_written: int
    completions: int
    ls_ios: int
    demoted: int
    """Asked to be latency-sensitive past the tenant's budget."""
    throttled: int
    """Had to wait for a cap."""
    ls_latency: Histogram
    """From a command's arrival at the target to the write of its completion."""
    tc_latency: Histogram


class Stats(Output):
    tenants: list[TenantStats]
    targets: dict[str, bool]
    """Whether each target answered. The tenants of one that did not are left out."""
