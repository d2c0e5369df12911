"""Multi-tenant NVMe over TCP with priorities. The names listed here are the Python API."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from nvmeopf.errors import (
    AuthenticationError,
    BuildError,
    ConflictError,
    ForbiddenError,
    InputError,
    NodeError,
    NoSpaceError,
    NotFoundError,
    NvmeopfError,
    RpcError,
    RunError,
    ServerError,
    StoreError,
    TargetError,
    TooLargeError,
    UnreachableError,
)
from nvmeopf.schema.access import AuditEntry, IssuedToken, NewToken, Token
from nvmeopf.schema.base import Page, every
from nvmeopf.schema.calibration import Calibrate, Calibrated, Calibration
from nvmeopf.schema.cluster import ClusterSpec, NewDevice, NewNode, NewTarget, Up
from nvmeopf.schema.hosts import Connection, NewHost
from nvmeopf.schema.runs import NewRun, RunFigure, RunProgress, SubmittedRun
from nvmeopf.schema.stats import DeviceStats, Sharing, Stats, TenantStats
from nvmeopf.schema.status import (
    Change,
    Device,
    Diagnosis,
    Difference,
    Finding,
    Node,
    Status,
    Target,
    UpResult,
)
from nvmeopf.schema.tenants import Disconnection, NewTenant, Tenant, TenantChange
from nvmeopf.schema.workload import WindowCheck, WindowChoice, Workload
from nvmeopf.spdk.build import Build, build
from nvmeopf.window.policies import add_window_policy
from nvmeopf.window.stored import choose_window

if TYPE_CHECKING:
    from nvmeopf.analysis.frames import (
        compare,
        figures,
        interference,
        load,
        plot,
        summary,
        timeline,
    )
    from nvmeopf.analysis.tuning import check_windows, tune
    from nvmeopf.client import Client
    from nvmeopf.cluster.draft import Draft, draft_cluster
    from nvmeopf.experiment.sweep import Estimate, RunResult, dry_run, run
    from nvmeopf.files.execute import execute
    from nvmeopf.files.reports import ExecResult
    from nvmeopf.files.settings import Tuning
    from nvmeopf.files.volume import FileListing, VolumeFile, VolumeFiles
    from nvmeopf.service import Service
else:

    def __getattr__(name: str) -> object:
        """These take long to import, and no command needs them all."""
        modules = {
            "analysis.frames": (
                "compare",
                "figures",
                "interference",
                "load",
                "plot",
                "summary",
                "timeline",
            ),
            "analysis.tuning": ("check_windows", "tune"),
            "client": ("Client",),
            "cluster.draft": ("Draft", "draft_cluster"),
            "experiment.sweep": ("Estimate", "RunResult", "dry_run", "run"),
            "files.execute": ("execute",),
            "files.reports": ("ExecResult",),
            "files.settings": ("Tuning",),
            "files.volume": ("FileListing", "VolumeFile", "VolumeFiles"),
            "service": ("Service",),
        }
        for module, names in modules.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__version__ = version("nvmeopf")

__all__ = [
    "AuditEntry",
    "AuthenticationError",
    "Build",
    "BuildError",
    "Calibrate",
    "Calibrated",
    "Calibration",
    "Change",
    "Client",
    "ClusterSpec",
    "ConflictError",
    "Connection",
    "Device",
    "DeviceStats",
    "Diagnosis",
    "Difference",
    "Disconnection",
    "Draft",
    "Estimate",
    "ExecResult",
    "FileListing",
    "Finding",
    "ForbiddenError",
    "InputError",
    "IssuedToken",
    "NewDevice",
    "NewHost",
    "NewNode",
    "NewRun",
    "NewTarget",
    "NewTenant",
    "NewToken",
    "NoSpaceError",
    "Node",
    "NodeError",
    "NotFoundError",
    "NvmeopfError",
    "Page",
    "RpcError",
    "RunError",
    "RunFigure",
    "RunProgress",
    "RunResult",
    "ServerError",
    "Service",
    "Sharing",
    "Stats",
    "Status",
    "StoreError",
    "SubmittedRun",
    "Target",
    "TargetError",
    "Tenant",
    "TenantChange",
    "TenantStats",
    "Token",
    "TooLargeError",
    "Tuning",
    "UnreachableError",
    "Up",
    "UpResult",
    "VolumeFile",
    "VolumeFiles",
    "WindowCheck",
    "WindowChoice",
    "Workload",
    "__version__",
    "add_window_policy",
    "build",
    "check_windows",
    "choose_window",
    "compare",
    "draft_cluster",
    "dry_run",
    "every",
    "execute",
    "figures",
    "interference",
    "load",
    "plot",
    "run",
    "summary",
    "timeline",
    "tune",
]
