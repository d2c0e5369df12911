"""What a running target says is wrong now. The store is not told, since each can end by itself."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from nvmeopf.control import rpc
from nvmeopf.control.live import Record
from nvmeopf.control.models import SUBNQN_PREFIX
from nvmeopf.errors import RpcError, TargetError
from nvmeopf.service.site import Site


@dataclass(frozen=True)
class LiveProblems:
    target: str | None = None
    devices: dict[str, str] = field(default_factory=dict)
    is_outdated: bool = False


def _tenant_name(volume: str) -> str:
    return volume.rpartition(":")[0] or volume


def _device_problems(device: Record) -> Iterator[str]:
    if "problem" in device:
        yield device["problem"]
    if lost := [_tenant_name(it["name"]) for it in device["volumes"] if it.get("lost_writes")]:
        yield (
            f"a sync has failed, so writes of {', '.join(sorted(lost))} may be lost, and their "
            "flushes fail. Once a host has seen that, disconnect all of the tenant's hosts, "
            "connect them again and check its data"
        )


def _lost_drives(site: Site, devices: list[Record]) -> dict[str, str]:
    """Those that the target has let go of."""
    if site.context.is_changing(site.target.name):
        return {}
    names = {row.name for row in site.target.served_devices if row.pci and not row.problem}
    problem = f"the drive has failed (see {site.daemon.log}). To try it again: nvmeopf up"
    return dict.fromkeys(names - {each["bdev"] for each in devices}, problem)


def _queue_problem(limits: Record) -> str | None:
    def holder(name: str) -> str:
        is_tenant = name.startswith(SUBNQN_PREFIX)
        return _tenant_name(name.removeprefix(SUBNQN_PREFIX)) if is_tenant else name

    if not limits["at_limit"]:
        return None
    most = sorted(limits["at_limit"].items(), key=lambda item: -item[1])[:3]
    listed = ", ".join(f"{holder(name)} ({queues} queues)" for name, queues in most)
    return (
        f"no more hosts can connect to {listed}: each queue takes one of the target's "
        f"{limits['descriptors']} file descriptors, and a tenant gets at most half of those, up "
        "to 4096. Connect with fewer queues, or raise the target's hard limit (ulimit -Hn)"
    )


def live_problems(site: Site) -> LiveProblems:
    calls: list[rpc.Call] = [("opf_device_list", {}), ("opf_queue_limits", {})]
    try:
        devices, limits = rpc.call_all(site.daemon.endpoint, calls, timeout=10)
    except TargetError:
        return LiveProblems()
    if isinstance(devices, RpcError):
        return LiveProblems()
    found = {each["bdev"]: ". Also, ".join(_device_problems(each)) for each in devices}
    return LiveProblems(
        None if isinstance(limits, RpcError) else _queue_problem(limits),
        {name: text for name, text in found.items() if text} | _lost_drives(site, devices),
        rpc.is_unknown_method(limits),
    )
