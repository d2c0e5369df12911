"""`stack: kernel` and `stack: local`: the Linux target, and the same devices with no fabric."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.errors import InputError, RunError
from nvmeopf.experiment import scratch
from nvmeopf.experiment.devices import NAME, file_folder, least_volume, volume_size
from nvmeopf.experiment.options import FioOptions
from nvmeopf.experiment.stacks.base import Disk, Order
from nvmeopf.spdk.desired import DesiredTenant, Policy
from nvmeopf.system import commands
from nvmeopf.system.linux import blocks, kernel, nvmet, slices
from nvmeopf.units import format_size


@dataclass(frozen=True)
class LinuxServer:
    order: Order
    tenants: list[DesiredTenant]
    # On its own node, by tenant.
    disks: dict[str, Disk]

    @property
    def address(self) -> str:
        return self.order.address

    @property
    def port(self) -> int:
        return self.order.port

    def provision(self) -> None:
        """It has its tenants already."""

    def check_alive(self, patience: float = 0) -> None:
        """It lives as long as its node."""
        self.order.station.node.call(commands.exists, Path("/"))

    def cpu_time(self) -> None:
        """The kernel's workers do not say whom they worked for."""

    def log(self) -> str:
        return "It has none but the kernel's: see dmesg.\n"


def _file_disks(held: ExitStack, order: Order) -> list[Disk]:
    setup, node = order.setup, order.station.node
    shape = setup.tenant_count, volume_size(setup)
    if order.pair.scratch:
        path = scratch.made_file(order.station, order.pair.scratch)
        holding = node.hold(slices.of_scratch_file, path, *shape)
    else:
        holding = node.hold(slices.of_new_file, file_folder(setup, order.folder), *shape)
    made = held.enter_context(holding).call(slices.Slices.describe)
    if setup.stack == "local":
        return [Disk(made.path, made.size, offset) for offset in made.offsets]
    looped = held.enter_context(node.hold(blocks.looped, made.path, made.offsets, made.size))
    return [Disk(path, made.size) for path in looped.call(blocks.Blocks.describe).paths]


def _block_disks(held: ExitStack, order: Order) -> list[Disk]:
    setup, pci = order.setup, order.pair.scratch.spec.pci if order.pair.scratch else None
    if pci and setup.stack == "local" and setup.options_as(FioOptions).poll:
        held.enter_context(order.station.node.hold(kernel.drive_poll_queues))
    holding = order.station.node.hold(
        blocks.scratch, setup.tenant_count, volume_size(setup), pci=pci, or_less=True
    )
    made = held.enter_context(holding).call(blocks.Blocks.describe)
    return [Disk(path, made.size) for path in made.paths]


@contextmanager
def no_fabric(order: Order) -> Iterator[LinuxServer]:
    setup, members = order.setup, order.pair.members
    with ExitStack() as held:
        name = f"the device on {order.station.node.name}"
        try:
            disks = (_file_disks if setup.device.kind == "file" else _block_disks)(held, order)
        except InputError as error:
            raise RunError(str(error)) from error
        except OSError as error:
            raise RunError(f"cannot make {name}: {error.strerror or error}") from error
        if (size := disks[0].size) < least_volume(setup):
            raise RunError(f"{name} has {format_size(size)} for each tenant: too little for these")
        policies = {one.name: Policy(tenant_class=one.group.tenant_class) for one in members}
        tenants = [
            DesiredTenant(name=n, device=NAME, size=size, policy=p) for n, p in policies.items()
        ]
        yield LinuxServer(order, tenants, dict(zip(policies, disks, strict=True)))


@contextmanager
def kernel_target(order: Order) -> Iterator[LinuxServer]:
    knobs = order.setup.knobs
    with no_fabric(order) as server:
        subsystems = [
            {
                "subnqn": tenant.subnqn,
                "device": server.disks[tenant.name].path,
                "hostnqn": tenant.hosts[0].hostnqn,
                "uuid": str(tenant.uuid),
            }
            for tenant in server.tenants
        ]
        with order.station.node.hold(
            nvmet.exported,
            order.address,
            order.port,
            subsystems,
            idle_poll_period_usecs=knobs.idle_poll_us,
            so_priority=knobs.socket_priority,
        ):
            yield server
