"""Each stack's transport settings. docs/measurements/benchmarks.md has how stock's were chosen."""

from typing import Any

from nvmeopf.control.models import TargetSpec
from nvmeopf.control.rpc import Call
from nvmeopf.node.spdk import PINNED
from nvmeopf.units import KIB, MIB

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
# Hosts offer larger ones too, whose arithmetic would hold up a core's tenants for long.
_DH_GROUPS = ["ffdhe2048"]


def transport_name(spec: TargetSpec) -> str:
    return "OPF" if spec.stack == "opf" else "TCP"


def listen_address(spec: TargetSpec, port: int) -> dict[str, str]:
    return {
        "trtype": transport_name(spec),
        "adrfam": "IPv6" if ":" in spec.address else "IPv4",
        "traddr": spec.address,
        "trsvcid": str(port),
    }


def _stock_options(spec: TargetSpec) -> dict[str, Any]:
    io_size = 1 << (max(spec.max_io_size, 8 * KIB) - 1).bit_length()
    unit = min(io_size, 128 * KIB)
    # A real device wants enough that no request waits for one, within a gibibyte. A memory
    # device gets so few that they stay in the CPU's cache.
    enough = min(spec.max_hosts * spec.max_depth * io_size, 1024 * MIB) // unit + 64
    buffers = _STOCK_FEW_BUFFERS * len(spec.cores) if spec.device_memory else max(enough, 512)
    in_capsule = spec.transport.in_capsule_size or min(spec.max_io_size, 16 * KIB)
    return {
        "max_queue_depth": max(spec.max_depth + 1, 128),
        "max_io_size": max(io_size, 128 * KIB),
        "io_unit_size": unit,
        "in_capsule_data_size": in_capsule,
        "num_shared_buffers": spec.transport.shared_buffers or buffers,
        "buf_cache_size": 0,
        "c2h_success": spec.transport.c2h_success is not False,
    }


def _buffer_counts(spec: TargetSpec) -> tuple[int, int]:
    """Small and large, for an installed SPDK's stock transport, within `memory_needed()`."""
    options = _stock_options(spec)
    count, unit = options["num_shared_buffers"], options["io_unit_size"]
    return count, 0 if unit <= _SMALL else max(min(count, 512), count * unit // _LARGE)


def _set_pools(spec: TargetSpec) -> Call:
    (small, large), threads = _buffer_counts(spec), len(spec.cores) + 1
    return "iobuf_set_options", {
        "small_pool_count": small + threads * _SMALL_KEPT,
        "large_pool_count": large + threads * _LARGE_KEPT,
    }


def _stock_options_of(spec: TargetSpec, spdk: str) -> dict[str, Any]:
    """Since 20.07 each core takes its share of the pools, and uses the last one freed first."""
    options = _stock_options(spec)
    if spdk == PINNED:
        return options
    small, large = (count // len(spec.cores) for count in _buffer_counts(spec))
    if spdk == "26.01":
        unit = 128 * KIB if large else _SMALL
        return options | {"io_unit_size": unit, "buf_cache_size": large or small}
    for key in ("io_unit_size", "num_shared_buffers", "buf_cache_size"):
        del options[key]
    return options | {"iobuf_small_cache_size": small, "iobuf_large_cache_size": large}


def startup_calls(spec: TargetSpec, spdk: str = PINNED) -> list[Call]:
    """What to call before the subsystems of that release of SPDK start."""
    # The discovery subsystem takes one place.
    calls: list[Call] = [
        ("nvmf_set_max_subsystems", {"max_subsystems": max(spec.max_hosts + 1, 1024)})
    ]
    if spec.transport.bypass is not None:
        calls.append(("opf_set_bypass", {"enabled": spec.transport.bypass}))
    if spdk != PINNED:
        calls.append(("nvmf_set_config", {"dhchap_dhgroups": _DH_GROUPS}))
    if spec.stack == "stock":
        calls += [] if spdk == PINNED else [_set_pools(spec)]
        pipe = {"impl_name": "posix", "enable_recv_pipe": spec.transport.recv_pipe is not False}
        return [*calls, ("sock_impl_set_options", pipe)]
    if spdk == PINNED:
        # At its 10 ms, hundreds of hosts that connect one after another would take many seconds.
        calls.append(("nvmf_set_config", {"acceptor_poll_rate": 1000}))
    options = {"execute": spec.execute, "batch_size": spec.transport.batch_size}
    options["chunk_size"] = spec.transport.chunk_size
    return [*calls, ("opf_set_options", options)]


def creation_call(spec: TargetSpec, spdk: str = PINNED) -> Call:
    own = {"in_capsule_data_size": spec.transport.in_capsule_size}
    options = _stock_options_of(spec, spdk) if spec.stack == "stock" else own
    return "nvmf_create_transport", {"trtype": transport_name(spec), **options}


def memory_needed(spec: TargetSpec) -> int:
    """Address space for SPDK. Only what it touches takes memory."""
    per_core = _CORE_MEMORY + (_OPF_CORE_BUFFERS if spec.stack == "opf" else 0)
    needed = _BASE_MEMORY + len(spec.more_cores) * per_core + spec.device_memory
    if spec.stack == "stock":
        options = _stock_options(spec)
        needed += options["num_shared_buffers"] * (options["io_unit_size"] + 8 * KIB)
        per_queue = options["max_queue_depth"] * (options["in_capsule_data_size"] + 4 * KIB)
        needed += spec.queues_per_host * spec.max_hosts * per_queue
    return needed
