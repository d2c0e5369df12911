"""Rules that span several keys of a point, and the timeline that some keys call for."""

from nvmeopf.document import KeyPath
from nvmeopf.experiment.spec.group import LARGEST_FROM_SOURCE, SOURCES, TIMES, Group
from nvmeopf.experiment.spec.options import MAX_QUEUES, ParticleOptions
from nvmeopf.experiment.spec.setup import Setup, device_size, least_size, second_device_size
from nvmeopf.schema.fields import BLOCK_SIZE, VOLATILE_KINDS
from nvmeopf.system.machine import available_memory
from nvmeopf.units import MIB, format_size

# The key at fault, and what is wrong with it.
KeyProblem = tuple[KeyPath, str]

_USUAL_INTERVAL = 1.0
# Each row of a timeline has a histogram in the measurement's file.
_MAX_ROWS = 100_000
# libopf's admin queue has one more place, for the keep-alive.
_MAX_ADMIN_DEPTH = 30
_MAX_ZEROES = 65536 * BLOCK_SIZE
# It comes out of the memory that every target has to spare.
_MAX_SECOND_DEVICE = 128 * MIB


def _commands_problem(setup: Setup, group: Group) -> tuple[str, str] | None:
    writes = not group.pattern.endswith("read")
    of_io = group.first_in_use("fua", "flush_every", "trim_percent", "zeroes_percent")
    if not group.does_io and (key := "pattern" if writes else of_io):
        return key, f"has no place beside `{group.first_in_use('delete', 'operation')}`"
    if not writes and (key := group.first_in_use("fua", "flush_every")):
        return key, "needs a pattern that writes"
    if group.trim_percent + group.zeroes_percent > 100:
        return "zeroes_percent", "with trim_percent, must come to at most 100"
    if group.zeroes_percent and group.clear_size > _MAX_ZEROES:
        return "clear_size", f"must be at most {format_size(_MAX_ZEROES)} for Write Zeroes"
    if group.operation == "admin" and group.queue_depth > _MAX_ADMIN_DEPTH:
        return "depth", f"must be at most {_MAX_ADMIN_DEPTH} for admin commands"
    key = group.first_in_use("trim_percent", "zeroes_percent", "operation", "prepare")
    return (key, "cannot go with `verify`") if key and setup.options.verify else None


_OF_A_PATTERN = (
    *("pattern", "rate", "arrivals", "addresses", "fua", "flush_every", "trim_percent"),
    *("zeroes_percent", "operation", "delete"),
)
_TOOLS_OF_SOURCE = {"job_file": ["fio"], "command": ["command"], "workload": ["ycsb", "db_bench"]}


def _source_problem(setup: Setup, group: Group) -> tuple[str, str] | None:
    is_mix = isinstance(group.io_size, str)
    if not (source := group.source):
        return (
            ("io_size", "cannot be a mix with `verify`")
            if is_mix and setup.options.verify
            else None
        )
    if setup.tool not in (tools := _TOOLS_OF_SOURCE.get(source, [setup.tool])):
        return source, f"needs tool: {' or '.join(tools)}"
    foreign = [*(key for key in SOURCES if key != source), *_OF_A_PATTERN]
    foreign += [*TIMES, "connections", "p99_target"] * (source == "command")
    foreign += [*TIMES, "prepare"] * (source == "workload")
    if source == "workload" and group.io_size != LARGEST_FROM_SOURCE:
        return "io_size", "has no place beside `workload`: see options.value_size"
    if key := "io_size" if is_mix else group.first_in_use(*foreign):
        return key, f"{'cannot be a mix' if is_mix else 'has no place'} beside `{source}`"
    if source == "trace" and setup.options.verify:
        return source, "cannot go with `verify`"
    if setup.baseline == "peak" or setup.limits == "fair":
        return source, "cannot go with `baseline: peak` or `limits`, which need one kind of I/O"
    return None


def _place_problem(setup: Setup, group: Group) -> tuple[str, str] | None:
    if (key := group.first_in_use("delete", "second_device")) and not setup.has_spdk_target:
        return key, "needs the stack opf or stock"
    key = group.first_in_use("delete", "second_device", "operation")
    if key and (setup.baseline or setup.limits == "fair"):
        return (
            key,
            "cannot go with `baseline` or `limits`, which are about sharing one device's I/O",
        )
    if group.second_device and not setup.sharing_count:
        return "second_device", "leaves no tenant on the first device"
    if group.second_device and second_device_size(setup) > _MAX_SECOND_DEVICE:
        return "second_device", f"has room for at most {format_size(_MAX_SECOND_DEVICE)}"
    if group.delete is None:
        return None
    if group.delete >= setup.seconds:
        return "delete", f"must be within the {setup.seconds:g} s that are measured"
    if key := group.first_in_use("operation", "rate", "p99_target"):
        return key, "has no place beside `delete`"
    if all(each.delete is not None for each in setup.tenants.values()):
        return "delete", "leaves no tenant to measure"
    return None


def is_open_ended(setup: Setup) -> bool:
    """Whether its measured time can be other than `seconds`."""
    scans = any(group.window_policy == "scan" for group in setup.tenants.values())
    return bool(setup.samples) or setup.deletes or setup.runs_programs or scans


def _times_problem(setup: Setup, group: Group) -> tuple[str, str] | None:
    if group.stop is not None and group.stop <= (group.start or 0):
        return "stop", f"must be after its start, at {group.start or 0:g} s"
    for key, index in (("start", 0), ("stagger", group.count - 1)):
        if (start := group.of_tenant(index).start or 0) >= setup.seconds:
            return key, f"a tenant would start at {start:g} s, and {setup.seconds:g} s are measured"
    if group.comes_or_goes and is_open_ended(setup):
        key = next(key for key in TIMES if getattr(group, key))
        others = "`samples`, `delete`, `command` and `window: scan`"
        return key, f"needs a fixed length, which {others} do not have"
    return None


def groups_problem(setup: Setup) -> KeyProblem | None:
    for name, group in setup.tenants.items():
        for check in (_source_problem, _commands_problem, _place_problem, _times_problem):
            if found := check(setup, group):
                return ("tenants", name, found[0]), found[1]
    if setup.interval and setup.interval < (least := _finest(setup)):
        return ("interval",), f"must be at least {least:g} for so many tenants and seconds"
    return None


def _finest(setup: Setup) -> float:
    return setup.seconds * setup.tenant_count / _MAX_ROWS


def with_timelines(setups: list[Setup]) -> list[Setup]:
    """Give every point that can have one a timeline, if any has a p99 target or changing load."""
    groups = (group for setup in setups for group in setup.tenants.values())
    if not any(group.p99_target or group.comes_or_goes for group in groups):
        return setups
    return [
        setup.model_copy(update={"interval": max(_USUAL_INTERVAL, _finest(setup))})
        if setup.uses_generator and not setup.interval
        else setup
        for setup in setups
    ]


def kernel_problem(setup: Setup) -> KeyProblem | None:
    """The key at fault and why, if no node could run this."""
    if setup.stack == "local" and setup.tool != "fio":
        return ("stack",), f"local has no fabric for {setup.tool} to connect to: it needs tool: fio"
    if setup.device.kind == "model" and setup.stack in ("kernel", "local"):
        return ("stack",), "must be opf or stock for a model device, which is a part of our target"
    if setup.options.tls and setup.stack == "kernel":
        return ("options", "tls"), "needs the stack opf or stock"
    if setup.link and (setup.stack == "kernel" or setup.has_kernel_host):
        return ("link",), "the kernel's host and target cannot use a shaped link: use none"
    if setup.knobs.tos and setup.knobs.socket_priority:
        problem = "Linux derives a socket's priority from its type of service: set only one of them"
        return ("knobs", "tos"), problem
    given = setup.knobs.io_queues or 1, setup.knobs.poll_queues or 0
    if sum(count if isinstance(count, int) else 1 for count in given) > MAX_QUEUES:
        return ("knobs", "poll_queues"), f"with io_queues, must come to at most {MAX_QUEUES}"
    return None


def fabric_problem(setup: Setup) -> KeyProblem | None:
    if setup.stack == "mounted" and not isinstance(setup.options, ParticleOptions):
        return ("stack",), "mounted has only files, and so needs tool: hdf5 or h5bench"
    if setup.stack == "mounted" and not setup.mount:
        return ("mount",), "this key is required with stack: mounted"
    if setup.near_targets is not None and not setup.pairs:
        return ("near_targets",), "needs `pairs`"
    if setup.near_targets is not None and (setup.device.scratch or not setup.has_spdk_target):
        return ("near_targets",), "needs the stack opf or stock, and no scratch device"
    if setup.fabric == "tcp":
        return None
    if (setup.stack, setup.tool) != ("kernel", "fio"):
        return ("fabric",), "rdma needs Linux at both ends: stack: kernel, and tool: fio"
    key = next((key for key in ("header_digest", "data_digest") if getattr(setup.options, key)), "")
    return (("options", key), "is only for the fabric tcp") if key else None


def scheduler_problem(setup: Setup) -> KeyProblem | None:
    if setup.plugin and setup.target_cores > 1:
        return ("target_cores",), f"must be 1 for the scheduler {setup.plugin}"
    return None


def baseline_problem(setup: Setup) -> KeyProblem | None:
    for name, group in setup.tenants.items():
        if group.rate_share and setup.baseline != "alone":
            return ("tenants", name, "rate"), "a percentage needs `baseline: alone`"
    return None


def device_problem(setup: Setup, *, on_cluster: bool = False) -> KeyProblem | None:
    """The key at fault and why, if the device cannot be made. A cluster's nodes are asked later."""
    size, least, path = device_size(setup), least_size(setup), setup.device.path
    if size < least:
        return ("device", "size"), f"must be at least {format_size(least)} for these tenants"
    if setup.device.count and not setup.database_count:
        return ("device", "count"), "needs a group with a `workload`, whose pools use the devices"
    total = size * setup.devices_per_target * (setup.pairs or 1)
    if setup.device.kind in VOLATILE_KINDS and not on_cluster and total > available_memory():
        return ("device", "size"), f"{format_size(total)} is more than this machine's free memory"
    if path and not path.is_dir():
        if path.exists() or path.is_symlink():
            problem = f"{path} exists, and would be overwritten; name a folder or a new file"
            return ("device", "path"), problem
        if not path.parent.is_dir():
            return ("device", "path"), f"there is no folder {path.parent}"
    return None
