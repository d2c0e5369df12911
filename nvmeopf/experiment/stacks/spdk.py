"""`stack: opf` and `stack: stock`: our SPDK target, with one transport or the other."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from nvmeopf.errors import RunError
from nvmeopf.experiment import scratch
from nvmeopf.experiment.devices import device_size, least_size, scratch_device
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.stacks.base import Order
from nvmeopf.results.records import KeptTarget
from nvmeopf.spdk import config, provision
from nvmeopf.spdk.config import TargetConfig
from nvmeopf.spdk.desired import DesiredTenant, Policy
from nvmeopf.spdk.target import TemporaryTarget, configure, started_target
from nvmeopf.system.drives import free_hugepages
from nvmeopf.system.workspace import cpu_time
from nvmeopf.units import MIB, format_size


def _target_spec(order: Order) -> TargetConfig:
    setup, device = order.setup, order.pair.scratch
    groups = setup.tenants.values()
    queues = sum(setup.knobs.queues(order.host_cores)) if setup.has_kernel_host else 1
    return TargetConfig(
        stack="opf" if setup.stack == "opf" else "stock",
        address=order.address,
        port=order.port,
        core=order.core,
        drives=(device.spec.pci,) if device and device.spec.pci else (),
        execute=setup.execute,
        transport=setup.transport,
        device_memory=device_size(setup) if setup.device.kind == "memory" else 0,
        max_hosts=setup.connection_count,
        queues_per_host=1 + queues,
        max_depth=max(group.queue_depth for group in groups),
        max_io_size=max(group.io_size for group in groups),
    )


def _check_hugepages(order: Order, spec: TargetConfig) -> None:
    """DPDK's own words for too few name neither the size nor the cure."""
    node, needed = order.station.node, config.memory_needed(spec)
    if spec.drives and (free := node.call(free_hugepages)) < needed:
        raise RunError(
            f"the {spec.stack} target on {node.name} needs {needed // MIB} MiB of hugepages, and "
            f"{free // MIB} MiB are free: run nvmeopf deploy, or raise its setting `hugepages`"
        )


def _volume_size(target: TemporaryTarget, device: str, setup: Setup, count: int) -> int:
    """An equal share, in whole extents. Those of a large drive may be more than was asked for."""
    space = provision.describe_device(target, device)
    extent = space["extent_size"]
    wanted = max(device_size(setup) - provision.LABEL_SIZE, count * extent)
    size: int = min(space["free"], wanted) // extent // count * extent
    if size * count < least_size(setup) - provision.LABEL_SIZE:
        has = f"{format_size(space['free'])} in extents of {format_size(extent)}"
        raise RunError(f"the device of {target.title} has {has}: too little for these tenants")
    return size


@dataclass(frozen=True)
class SpdkServer:
    target: TemporaryTarget
    tenants: list[DesiredTenant] = field(default_factory=list)

    @property
    def address(self) -> str:
        return self.target.spec.address

    @property
    def port(self) -> int:
        return self.target.port

    def provision(self) -> None:
        """It has its tenants already."""

    def check_alive(self, patience: float = 0) -> None:
        self.target.check_alive(patience)

    def cpu_time(self) -> tuple[float, float]:
        return self.target.node.call(cpu_time, [self.target.process.pid])

    def log(self) -> str:
        return self.target.read_log()

    def kept_targets(self) -> dict[str, KeptTarget]:
        """By the name of each tenant that has a p99 target."""
        names = {tenant.subnqn: tenant.name for tenant in self.tenants}
        return {
            names[each["subnqn"]]: KeptTarget(
                seconds=each["target_seconds"], met=each["target_seconds_met"]
            )
            for each in self.target.call("opf_tenant_list", histograms=False)
            if each["subnqn"] in names and each["p99_target_us"]
        }


@dataclass(frozen=True, kw_only=True)
class _NewServer(SpdkServer):
    order: Order
    device: provision.AnyDevice

    def provision(self) -> None:
        target, device, pair = self.target, self.device, self.order.pair
        configure(target)
        if pair.scratch:
            scratch.check_no_tenants(target, device, pair.scratch)
        # To erase all of a drive for each measurement could take hours.
        room = device_size(self.order.setup)
        provision.add_device(target, device, erase=True, room=room, volumes=len(pair.members))
        if not pair.members:
            return
        size = _volume_size(target, device.name, self.order.setup, len(pair.members))
        is_fair = self.order.setup.scheduler == "fair"
        for member in pair.members:
            policy = Policy(
                tenant_class=member.group.tenant_class,
                window=member.group.window and member.group.chosen_window,
                latency_budget=member.group.latency_budget,
                weight=member.group.weight,
                p99_target_us=member.group.p99_target_us if is_fair else None,
            )
            tenant = DesiredTenant(
                name=member.name, device=device.name, size=size, policy=policy, note=scratch.NOTE
            )
            provision.add_tenant(target, tenant)
            self.tenants.append(tenant)


@contextmanager
def spdk_target(order: Order) -> Iterator[SpdkServer]:
    setup, station, spec = order.setup, order.station, _target_spec(order)
    _check_hugepages(order, spec)
    with ExitStack() as held:
        if order.pair.scratch:
            device = scratch.cluster_device(station, setup, order.pair.scratch)
        else:
            device = held.enter_context(scratch_device(setup, order.folder))
        known = order.calibration or (order.pair.scratch and order.pair.scratch.spec.calibration)
        device = device.model_copy(update={"scheduler": setup.scheduler, "calibration": known})
        with started_target(station.build, spec, order.enter, station.node) as target:
            yield _NewServer(target, order=order, device=device)
