"""The command line and environment of a target."""

import math
from pathlib import Path

from nvmeopf.builder.cache import Build
from nvmeopf.control import transports
from nvmeopf.control.models import TargetSpec
from nvmeopf.units import MIB


def _drive_options(spec: TargetSpec) -> list[str]:
    """Physical addresses suit both vfio-pci and UIO, and DPDK looks at no other PCI device."""
    if not spec.drives:
        return []
    allowed = [word for pci in spec.drives for word in ("--pci-whitelist", pci)]
    return ["--iova-mode", "pa", "--single-file-segments", *allowed]


def target_command(build: Build, spec: TargetSpec, rpc_socket: Path) -> list[str]:
    memory = math.ceil(transports.memory_needed(spec) / (2 * MIB)) * 2
    return [
        *(str(build.target), "--rpc-socket", str(rpc_socket)),
        *("--cpumask", hex(sum(1 << core for core in spec.cores)), "--mem-size", str(memory)),
        *_drive_options(spec),
    ]


def target_env(spec: TargetSpec, shm_folder: Path | None = None) -> dict[str, str]:
    """Only a drive needs hugepages."""
    env = {} if spec.drives else {"SPDK_NO_HUGE": "1"}
    return env | ({"OPF_SHM_FOLDER": str(shm_folder)} if shm_folder else {})
