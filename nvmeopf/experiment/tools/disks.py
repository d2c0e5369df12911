"""Gives fio its tenants' volumes: by the kernel's NVMe/TCP host, or as they are on their node."""

from contextlib import ExitStack
from dataclasses import replace

from nvmeopf.errors import RunError
from nvmeopf.experiment.spec.group import Group
from nvmeopf.experiment.stacks.base import Disk
from nvmeopf.experiment.tools.base import Job
from nvmeopf.experiment.tools.fio import polls
from nvmeopf.schema.fields import MAX_DEPTH
from nvmeopf.spdk.desired import DesiredTenant
from nvmeopf.system.linux import blocks, fabrics, kernel
from nvmeopf.units import format_size

_USUAL_QUEUE_SIZE = 128


class UnpollableError(RunError):
    """Only a device that exists tells its limits, so the sweep goes on without the point."""


def _connect(held: ExitStack, job: Job, tenant: DesiredTenant, group: Group) -> Disk:
    node, knobs, options = job.node_info.node, job.setup.knobs, job.setup.options
    io_queues, poll_queues = knobs.queues(job.node_info.survey.online_cores)
    holding = node.hold(
        fabrics.connected,
        address=job.server.spec.address,
        port=job.server.spec.port,
        subnqn=tenant.subnqn,
        hostnqn=tenant.hosts[0].hostnqn,
        hostid=str(tenant.hosts[0].hostid),
        io_queues=io_queues,
        poll_queues=poll_queues or None,
        # One entry always stays free.
        queue_size=min(max(group.queue_depth + 1, _USUAL_QUEUE_SIZE), MAX_DEPTH),
        tos=knobs.tos,
        so_priority=knobs.socket_priority,
        header_digest=options.header_digest,
        data_digest=options.data_digest,
    )
    found = held.enter_context(holding).call(fabrics.Attachment.describe)
    wanted = io_queues + poll_queues
    if (knobs.io_queues or poll_queues) and found.queues != wanted:
        raise RunError(
            f"{tenant.name} on {node.name} got {found.queues} queues from its target, and not "
            f"{wanted}: lower knobs.io_queues or knobs.poll_queues"
        )
    node.call(fabrics.unschedule, tenant.subnqn)
    return Disk(found.device, tenant.size)


def _check_polling(job: Job) -> None:
    """Linux 6.1 retries a polled request for ever if it would have to split it."""
    node = job.node_info.node
    for tenant, group in job.tenants if polls(job.setup) else ():
        path = job.disks[tenant.name].path
        if not node.call(kernel.can_poll, path):
            raise UnpollableError(
                f"the device of {tenant.name} cannot be polled: turn options.poll off"
            )
        most = node.call(blocks.largest_request, path)
        if most and group.io_size > most:
            raise UnpollableError(
                f"the device of {tenant.name} can be polled for at most {format_size(most)} at "
                "once: lower io_size, or turn options.poll off"
            )


def connect(held: ExitStack, job: Job) -> Job:
    """The job with the kernel's connections, if it needs them. They last as long as `held`."""
    if job.setup.has_kernel_host:
        disks = {tenant.name: _connect(held, job, tenant, group) for tenant, group in job.tenants}
        job = replace(job, disks=disks)
    _check_polling(job)
    return job
