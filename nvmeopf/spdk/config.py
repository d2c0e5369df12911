"""What a target is started with: its command line, its memory and its transport's settings.

docs/measurements/benchmarks.md says how stock SPDK's settings were chosen.
"""

import json
import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from nvmeopf.schema.fields import DISCOVERY_NQN, MAX_IO_SIZE, Execute, Model, Number, Size, Stack
from nvmeopf.spdk.calls import listen
from nvmeopf.spdk.rpc import Call, given
from nvmeopf.system.installed import PINNED
from nvmeopf.units import KIB, MIB


class TransportOptions(Model):
    """Tuning of a target's transport. What is left out gets the best value that we know."""

    in_capsule_size: Annotated[Size, Field(ge=4096, le=131072, multiple_of=4096)] | None = None
    bypass: bool | None = None
    # Only for the opf stack.
    batch_size: Annotated[Size, Field(ge=4096, le=MAX_IO_SIZE)] | None = None
    tc_limit: Annotated[int, Number, Field(ge=1, le=4096)] | None = None
    chunk_size: Annotated[Size, Field(ge=4096, le=MAX_IO_SIZE)] | None = None
    zero_copy: bool | None = None
    # Only for the stock stack.
    shared_buffers: Annotated[int, Number, Field(ge=16, le=65536)] | None = None
    recv_pipe: bool | None = None
    c2h_success: bool | None = None


class TargetConfig(Model):
    """What a target's process is started with. Only a restart changes it."""

    stack: Stack = "opf"
    address: str = "127.0.0.1"
    port: int | None = None
    core: int
    more_cores: tuple[int, ...] = ()
    # The PCI addresses of the drives that it may open.
    drives: tuple[str, ...] = ()
    execute: Execute = "on_arrival"
    transport: TransportOptions = TransportOptions()
    # What it must have room for.
    device_memory: int = 0
    max_hosts: int = 16
    # With the admin queue.
    queues_per_host: int = 2
    max_depth: int = 128
    max_io_size: int = 128 * 1024

    @property
    def cores(self) -> list[int]:
        return [self.core, *self.more_cores]


# SPDK's own pools, and with room to spare, one core's buffers for the opf transport.
_BASE_MEMORY = 768 * MIB
# SPDK's rings for a core and its threads.
_CORE_MEMORY = 8 * MIB
# A core's pool holds 256 MiB, and a 4 KiB buffer takes twice its size once it is aligned.
_OPF_CORE_BUFFERS = 512 * MIB
_STOCK_FEW_BUFFERS = 64
# Of an installed SPDK's two pools: a buffer's size, and how many each thread keeps for other uses.
_SMALL, _SMALL_KEPT = 8 * KIB, 256
_LARGE, _LARGE_KEPT = 132 * KIB, 32
# By default they have 4 KiB with TLS, at which large reads all but stop.
_SET_TLS_BUFFERS: Call = (
    "sock_impl_set_options",
    {"impl_name": "ssl", "send_buf_size": 2 * MIB, "recv_buf_size": 2 * MIB},
)


def _transport_name(target: TargetConfig) -> str:
    return "OPF" if target.stack == "opf" else "TCP"


def listen_address(target: TargetConfig) -> dict[str, str]:
    return {
        "trtype": _transport_name(target),
        "adrfam": "IPv6" if ":" in target.address else "IPv4",
        "traddr": target.address,
        "trsvcid": str(target.port),
    }


def _stock_options(target: TargetConfig) -> dict[str, Any]:
    io_size = 1 << (max(target.max_io_size, 8 * KIB) - 1).bit_length()
    unit = min(io_size, 128 * KIB)
    # A real device wants enough that no request waits for one, within a gibibyte. A memory
    # device gets so few that they stay in the CPU's cache.
    enough = min(target.max_hosts * target.max_depth * io_size, 1024 * MIB) // unit + 64
    buffers = _STOCK_FEW_BUFFERS * len(target.cores) if target.device_memory else max(enough, 512)
    in_capsule = target.transport.in_capsule_size or min(target.max_io_size, 16 * KIB)
    return {
        "max_queue_depth": max(target.max_depth + 1, 128),
        "max_io_size": max(io_size, 128 * KIB),
        "io_unit_size": unit,
        "in_capsule_data_size": in_capsule,
        "num_shared_buffers": target.transport.shared_buffers or buffers,
        "buf_cache_size": 0,
        "c2h_success": target.transport.c2h_success is not False,
    }


def _buffer_counts(target: TargetConfig) -> tuple[int, int]:
    """How many small and large buffers an installed SPDK's stock transport gets."""
    options = _stock_options(target)
    count, unit = options["num_shared_buffers"], options["io_unit_size"]
    return count, 0 if unit <= _SMALL else max(min(count, 512), count * unit // _LARGE)


def _set_pools(target: TargetConfig) -> Call:
    (small, large), threads = _buffer_counts(target), len(target.cores) + 1
    return "iobuf_set_options", {
        "small_pool_count": small + threads * _SMALL_KEPT,
        "large_pool_count": large + threads * _LARGE_KEPT,
    }


def _stock_options_of(target: TargetConfig, spdk: str) -> dict[str, Any]:
    """Since 20.07 each core takes its share of the pools, and uses the last one freed first."""
    options = _stock_options(target)
    if spdk == PINNED:
        return options
    small, large = (count // len(target.cores) for count in _buffer_counts(target))
    if spdk == "26.01":
        unit = 128 * KIB if large else _SMALL
        return options | {"io_unit_size": unit, "buf_cache_size": large or small}
    for key in ("io_unit_size", "num_shared_buffers", "buf_cache_size"):
        del options[key]
    return options | {"iobuf_small_cache_size": small, "iobuf_large_cache_size": large}


def _startup_calls(target: TargetConfig, spdk: str) -> list[Call]:
    """What to call before the subsystems of that release of SPDK start."""
    # The discovery subsystem takes one place.
    calls: list[Call] = [
        ("nvmf_set_max_subsystems", {"max_subsystems": max(target.max_hosts + 1, 1024)})
    ]
    if target.transport.bypass is not None:
        calls.append(("opf_set_bypass", {"enabled": target.transport.bypass}))
    if target.stack == "stock":
        calls += [] if spdk == PINNED else [_set_pools(target), _SET_TLS_BUFFERS]
        pipe = {"impl_name": "posix", "enable_recv_pipe": target.transport.recv_pipe is not False}
        return [*calls, ("sock_impl_set_options", pipe)]
    if spdk == PINNED:
        # At its 10 ms, hundreds of hosts that connect one after another would take many seconds.
        calls.append(("nvmf_set_config", {"acceptor_poll_rate": 1000}))
    options = {"execute": target.execute, "batch_size": target.transport.batch_size}
    options["chunk_size"] = target.transport.chunk_size
    options["zero_copy"] = target.transport.zero_copy
    return [*calls, ("opf_set_options", options)]


def _creation_call(target: TargetConfig, spdk: str) -> Call:
    own = {"in_capsule_data_size": target.transport.in_capsule_size}
    options = _stock_options_of(target, spdk) if target.stack == "stock" else own
    return "nvmf_create_transport", {"trtype": _transport_name(target), **options}


def memory_needed(target: TargetConfig) -> int:
    """The address space that SPDK is given. Only what it touches takes memory."""
    per_core = _CORE_MEMORY + (_OPF_CORE_BUFFERS if target.stack == "opf" else 0)
    needed = _BASE_MEMORY + len(target.more_cores) * per_core + target.device_memory
    if target.stack == "stock":
        options = _stock_options(target)
        needed += options["num_shared_buffers"] * (options["io_unit_size"] + 8 * KIB)
        per_queue = options["max_queue_depth"] * (options["in_capsule_data_size"] + 4 * KIB)
        needed += target.queues_per_host * target.max_hosts * per_queue
    return needed


def _drive_options(target: TargetConfig) -> list[str]:
    """Physical addresses suit both vfio-pci and UIO, and DPDK looks at no other PCI device."""
    if not target.drives:
        return []
    allowed = [word for pci in target.drives for word in ("--pci-whitelist", pci)]
    return ["--iova-mode", "pa", "--single-file-segments", *allowed]


def json_config(target: TargetConfig, spdk: str) -> str:
    """The target applies this before it opens its RPC socket, so it is never seen half set up."""
    calls = [
        *_startup_calls(target, spdk),
        _creation_call(target, spdk),
        listen(DISCOVERY_NQN, listen_address(target)),
    ]
    config = [{"method": method, "params": given(params)} for method, params in calls]
    return json.dumps({"subsystems": [{"subsystem": "nvmf", "config": config}]}, indent=2)


def target_command(program: Path, target: TargetConfig) -> list[str]:
    """It runs in the target's folder, whose own path may be too long for a socket."""
    memory = math.ceil(memory_needed(target) / (2 * MIB)) * 2
    return [
        *(str(program), "--rpc-socket", "/proc/self/cwd/rpc.sock", "--json", "config.json"),
        *("--cpumask", hex(sum(1 << core for core in target.cores)), "--mem-size", str(memory)),
        *_drive_options(target),
    ]


def target_env(target: TargetConfig, shm_folder: Path) -> dict[str, str]:
    """Only a drive needs hugepages."""
    return {"OPF_SHM_FOLDER": str(shm_folder)} | ({} if target.drives else {"SPDK_NO_HUGE": "1"})
