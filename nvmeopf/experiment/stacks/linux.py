"""`stack: kernel` and `stack: local`: the Linux target, and the same devices with no fabric."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from nvmeopf.errors import InputError, RunError
from nvmeopf.experiment.spec.options import FioOptions
from nvmeopf.experiment.spec.setup import least_volume, volume_size
from nvmeopf.experiment.stacks import devices
from nvmeopf.experiment.stacks.base import Disk, Server, ServerSpec
from nvmeopf.experiment.stacks.devices import DEVICE_NAME, file_folder
from nvmeopf.spdk.desired import DesiredTenant, Policy
from nvmeopf.system.linux import blocks, kernel, nvmet, slices
from nvmeopf.units import format_size


def _file_disks(held: ExitStack, spec: ServerSpec) -> list[Disk]:
    setup, node = spec.setup, spec.node_info.node
    shape = setup.tenant_count, volume_size(setup)
    if spec.pair.scratch:
        path = devices.scratch_path(spec.node_info, spec.pair.scratch)
        holding = node.hold(slices.of_scratch_file, path, *shape)
    else:
        holding = node.hold(slices.of_new_file, file_folder(setup, spec.folder), *shape)
    made = held.enter_context(holding).call(slices.Slices.describe)
    if setup.stack == "local":
        return [Disk(made.path, made.size, offset) for offset in made.offsets]
    looped = held.enter_context(node.hold(blocks.looped, made.path, made.offsets, made.size))
    return [Disk(path, made.size) for path in looped.call(blocks.Blocks.describe).paths]


def _block_disks(held: ExitStack, spec: ServerSpec) -> list[Disk]:
    setup, pci = spec.setup, spec.pair.scratch.spec.pci if spec.pair.scratch else None
    if pci and setup.stack == "local" and setup.options_as(FioOptions).poll:
        held.enter_context(spec.node_info.node.hold(kernel.drive_poll_queues))
    holding = spec.node_info.node.hold(
        blocks.scratch, setup.tenant_count, volume_size(setup), pci=pci, or_less=True
    )
    made = held.enter_context(holding).call(blocks.Blocks.describe)
    return [Disk(path, made.size) for path in made.paths]


@contextmanager
def no_fabric(spec: ServerSpec) -> Iterator[Server]:
    setup, members = spec.setup, spec.pair.members
    with ExitStack() as held:
        name = f"the device on {spec.node_info.node.name}"
        try:
            has_path = setup.device.kind in ("file", "block")
            disks = (_file_disks if has_path else _block_disks)(held, spec)
        except InputError as error:
            raise RunError(str(error)) from error
        except OSError as error:
            raise RunError(f"cannot make {name}: {error.strerror or error}") from error
        if (size := disks[0].size) < least_volume(setup):
            raise RunError(f"{name} has {format_size(size)} for each tenant: too little for these")
        policies = {one.name: Policy(tenant_class=one.group.tenant_class) for one in members}
        tenants = [
            DesiredTenant(name=n, device=DEVICE_NAME, size=size, policy=p)
            for n, p in policies.items()
        ]
        yield Server(spec, tenants, dict(zip(policies, disks, strict=True)))


@contextmanager
def kernel_target(spec: ServerSpec) -> Iterator[Server]:
    knobs = spec.setup.knobs
    with no_fabric(spec) as server:
        subsystems = [
            {
                "subnqn": tenant.subnqn,
                "device": server.disks[tenant.name].path,
                "hostnqn": tenant.hosts[0].hostnqn,
                "uuid": str(tenant.uuid),
            }
            for tenant in server.tenants
        ]
        with spec.node_info.node.hold(
            nvmet.exported,
            spec.address,
            spec.port,
            subsystems,
            transport=spec.setup.fabric,
            idle_poll_period_usecs=knobs.idle_poll_us,
            so_priority=knobs.socket_priority,
        ):
            yield server
