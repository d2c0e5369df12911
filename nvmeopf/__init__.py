"""Multi-tenant NVMe over TCP with priorities. The names listed here are the Python API."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from nvmeopf.builder.cache import Build, build
from nvmeopf.errors import (
    AuthenticationError,
    BuildError,
    ConflictError,
    ForbiddenError,
    InputError,
    NoSpaceError,
    NotFoundError,
    NvmeopfError,
    RpcError,
    RunError,
    ServerError,
    StoreError,
    TargetError,
    TooLargeError,
)
from nvmeopf.schema.access import AuditEntry, IssuedToken, NewToken, Token
from nvmeopf.schema.base import Page, every
from nvmeopf.schema.cluster import (
    ClusterSpec,
    Device,
    NewDevice,
    NewNode,
    NewTarget,
    Node,
    Status,
    Target,
    Up,
)
from nvmeopf.schema.hosts import NewHost
from nvmeopf.schema.stats import Stats, TenantStats
from nvmeopf.schema.tenants import NewTenant, Tenant, TenantChange

if TYPE_CHECKING:
    from nvmeopf.client import Client
    from nvmeopf.service.service import Service
else:

    def __getattr__(name: str) -> object:
        """These two take long to import, and no command needs both."""
        modules = {"Client": "nvmeopf.client", "Service": "nvmeopf.service.service"}
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(modules[name]), name)


__version__ = version("nvmeopf")

__all__ = [
    "AuditEntry",
    "AuthenticationError",
    "Build",
    "BuildError",
    "Client",
    "ClusterSpec",
    "ConflictError",
    "Device",
    "ForbiddenError",
    "InputError",
    "IssuedToken",
    "NewDevice",
    "NewHost",
    "NewNode",
    "NewTarget",
    "NewTenant",
    "NewToken",
    "NoSpaceError",
    "Node",
    "NotFoundError",
    "NvmeopfError",
    "Page",
    "RpcError",
    "RunError",
    "ServerError",
    "Service",
    "Stats",
    "Status",
    "StoreError",
    "Target",
    "TargetError",
    "Tenant",
    "TenantChange",
    "TenantStats",
    "Token",
    "TooLargeError",
    "Up",
    "__version__",
    "build",
    "every",
]
