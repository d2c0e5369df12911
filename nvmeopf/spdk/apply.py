"""Makes a running target match a desired state. The reconciler and experiments both call this."""

from nvmeopf.errors import RpcError, TargetError
from nvmeopf.schema.fields import DEFAULT_SCHEDULERS
from nvmeopf.spdk import calls, rpc
from nvmeopf.spdk.desired import Desired, DesiredTenant
from nvmeopf.spdk.live import Live, observe
from nvmeopf.spdk.target import BaseTarget

# For each device by its name, and for each subsystem by its NQN.
Plan = dict[str, list[rpc.Call]]
Failures = dict[str, TargetError]


def _tenant_calls(tenant: DesiredTenant, address: dict[str, str], live: Live) -> list[rpc.Call]:
    volume = live.volumes.get((tenant.device, tenant.volume))
    if tenant.is_incomplete:
        serving = calls.withdraw(tenant.subnqn, live)
    else:
        serving = calls.export(tenant, address, live)
    if volume and volume.get("standby"):
        raise TargetError("its move was cut short, and needs both of its devices to be settled")
    if volume and not volume["wiping"]:
        # Growth is last, because it alone cannot be undone.
        return serving + calls.update_volume(tenant, volume)
    if volume or tenant.has_data:
        raise TargetError(f"its volume is gone from the device {tenant.device}")
    return [calls.create_volume(tenant), *serving]


def plan(desired: Desired, address: dict[str, str], live: Live) -> tuple[Plan, Failures]:
    """The calls that take a target from `live` to `desired`, and what no call could mend."""
    found = {nqn: calls.withdraw(nqn, live) for nqn in desired.withdrawn}
    failures: Failures = {}
    # The stock stack has no scheduler.
    for device in desired.devices if address["trtype"] == "OPF" else ():
        scheduler = device.scheduler or DEFAULT_SCHEDULERS[device.kind]
        found[device.name] = calls.set_scheduler(device.name, scheduler, device.calibration, live)
    for tenant in desired.tenants:
        try:
            found[tenant.subnqn] = _tenant_calls(tenant, address, live)
        except TargetError as error:
            failures[tenant.subnqn] = error
    return {key: each for key, each in found.items() if each}, failures


def _with_reason(target: BaseTarget, error: RpcError) -> RpcError:
    """SPDK answers many calls with "Invalid parameters", and gives the reason only in its log."""
    if not str(error).endswith("Invalid parameters"):
        return error
    return RpcError("; ".join([str(error), *target.logged_errors()[-1:]]), error.code)


def try_apply(target: BaseTarget, desired: Desired, live: Live) -> Failures:
    """Make the calls. Returns an error for each device or subsystem that failed; the rest go on."""
    endpoint = target.endpoint
    sequences, failures = plan(desired, target.listen_address, live)
    for key, error in rpc.call_in_step(endpoint, sequences).items():
        failures[key] = _with_reason(target, error)
    # Always evict, because an earlier process may have removed a host and died before it did so.
    if live.subsystems:
        named = [*desired.withdrawn, *(tenant.subnqn for tenant in desired.tenants)]
        rpc.call(endpoint, *calls.evict(named[0] if len(named) == 1 else None))
    return failures


def apply(target: BaseTarget, desired: Desired, live: Live | None = None) -> None:
    """Make the calls, and raise the first failure. Without `live`, it asks what the target has."""
    for error in try_apply(target, desired, live or observe(target.endpoint)).values():
        raise error
