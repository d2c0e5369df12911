"""Where each tenant's mean latency was spent, from our target's counts around a measurement."""

from collections.abc import Iterable
from dataclasses import dataclass

from nvmeopf.experiment.stacks.base import Server
from nvmeopf.experiment.stacks.spdk import SpdkServer
from nvmeopf.results.records import TenantResult
from nvmeopf.spdk.live import counts


@dataclass(frozen=True)
class Totals:
    ios: int
    device_ns: int
    other_ns: int


def totals(servers: Iterable[Server]) -> dict[str, Totals]:
    """By tenant. Other stacks keep none."""
    found = {}
    for server in {id(each): each for each in servers}.values():
        if not isinstance(server, SpdkServer) or server.target.config.stack != "opf":
            continue
        names = {tenant.subnqn: tenant.name for tenant in server.tenants}
        for each in counts(server.target.endpoint, None, 0):
            whole = each["ls_latency"]["sum_ns"] + each["tc_latency"]["sum_ns"]
            if each["subnqn"] in names and "device_ns" in each:
                other = whole - each["device_ns"] - each["transfer_ns"]
                found[names[each["subnqn"]]] = Totals(each["ios"], each["device_ns"], other)
    return found


def with_split(
    result: TenantResult, before: dict[str, Totals], after: dict[str, Totals]
) -> TenantResult:
    old, new = before.get(result.name), after.get(result.name)
    if not old or not new or new.ios == old.ios or not result.latency.samples:
        return result
    scale = 1000 * (new.ios - old.ios)
    device, other = new.device_ns - old.device_ns, max(new.other_ns - old.other_ns, 0)
    return result.model_copy(update={"device_us": device / scale, "other_us": other / scale})
