"""Multi-tenant NVMe over TCP with priorities. The names listed here are the Python API."""

from importlib.metadata import version

from nvmeopf.builder.cache import Build, build
from nvmeopf.errors import (
    BuildError,
    InputError,
    NvmeopfError,
    RpcError,
    RunError,
    TargetError,
)

__version__ = version("nvmeopf")

__all__ = [
    "Build",
    "BuildError",
    "InputError",
    "NvmeopfError",
    "RpcError",
    "RunError",
    "TargetError",
    "__version__",
    "build",
]
