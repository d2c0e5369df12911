"""`stack: opf` and `stack: stock`: our SPDK target, with one transport or the other."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from nvmeopf.errors import RunError
from nvmeopf.experiment import scratch
from nvmeopf.experiment.devices import device_size, least_size, scratch_device
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.stacks.base import Order
from nvmeopf.results.records import KeptTarget
from nvmeopf.spdk.apply import apply
from nvmeopf.spdk.config import TargetConfig
from nvmeopf.spdk.desired import Desired, DesiredDevice, DesiredTenant, Policy
from nvmeopf.spdk.devices import LABEL_SIZE, TargetDevice
from nvmeopf.spdk.live import Record
from nvmeopf.spdk.target import TemporaryTarget, temporary_target
from nvmeopf.system import commands
from nvmeopf.system.workspace import cpu_time
from nvmeopf.units import KIB, format_size


def _target_config(order: Order) -> TargetConfig:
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


def _volume_size(target: TemporaryTarget, space: Record, setup: Setup, count: int) -> int:
    """An equal share, in whole extents. Those of a large drive may be more than was asked for."""
    extent = space["extent_size"]
    wanted = max(device_size(setup) - LABEL_SIZE, count * extent)
    size: int = min(space["free"], wanted) // extent // count * extent
    if size * count < least_size(setup) - LABEL_SIZE:
        has = f"{format_size(space['free'])} in extents of {format_size(extent)}"
        raise RunError(f"the device of {target.title} has {has}: too little for these tenants")
    return size


@dataclass(frozen=True)
class SpdkServer:
    target: TemporaryTarget
    order: Order
    device: DesiredDevice
    tenants: list[DesiredTenant] = field(default_factory=list)

    @property
    def address(self) -> str:
        return self.target.config.address

    @property
    def port(self) -> int:
        return self.target.port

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

    def send_signal(self, name: str) -> None:
        pid = str(self.target.process.pid)
        self.target.node.run(["sh", "-c", 'kill -s "$0" "$1"', name, pid])

    def own_memory(self) -> int:
        """The most bytes that the target has held so far, less its memory device."""
        file = Path(f"/proc/{self.target.process.pid}/status")
        peak = re.search(r"VmHWM:\s*(\d+)", self.target.node.call(commands.text_if_any, file) or "")
        return max(int(peak[1]) * KIB - self.target.config.device_memory, 0) if peak else 0

    def provision(self) -> None:
        target, setup, pair = self.target, self.order.setup, self.order.pair
        device, count = TargetDevice(target, self.device), len(pair.members)
        target.await_launch()
        if pair.scratch:
            scratch.check_no_tenants(device, pair.scratch)
        # To erase all of a drive for each measurement could take hours.
        label = device.erase_part(device_size(setup), count)
        if setup.transport.tc_limit:
            target.call("opf_set_tc_limit", bdev=device.name, tc_limit=setup.transport.tc_limit)
        for member in pair.members:
            policy = Policy(
                tenant_class=member.group.tenant_class,
                window=member.group.window and member.group.chosen_window,
                latency_budget=member.group.latency_budget,
                weight=member.group.weight,
                p99_target_us=member.group.p99_target_us if setup.scheduler == "fair" else None,
            )
            volume = {"device": device.name, "size": _volume_size(target, label, setup, count)}
            self.tenants.append(
                DesiredTenant(name=member.name, policy=policy, note=scratch.NOTE, **volume)
            )
        apply(target, Desired(devices=[self.device], tenants=self.tenants))


@contextmanager
def spdk_target(order: Order) -> Iterator[SpdkServer]:
    setup, station, config = order.setup, order.station, _target_config(order)
    with ExitStack() as held:
        if order.pair.scratch:
            device = scratch.cluster_device(station, setup, order.pair.scratch)
        else:
            device = held.enter_context(scratch_device(setup, order.folder))
        known = order.calibration or (order.pair.scratch and order.pair.scratch.spec.calibration)
        device = device.model_copy(update={"scheduler": setup.scheduler, "calibration": known})
        with temporary_target(station.build, config, order.enter, station.node) as target:
            yield SpdkServer(target, order, device)
