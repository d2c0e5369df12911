"""Gives fio its tenants' volumes: by the kernel's NVMe/TCP host, or as they are on their node."""

from contextlib import ExitStack
from dataclasses import replace

from nvmeopf.control.models import MAX_DEPTH, Tenant
from nvmeopf.errors import RunError
from nvmeopf.experiment.knobs import EACH_CORE
from nvmeopf.experiment.setup import Group, Setup
from nvmeopf.experiment.stacks.base import Disk, Server
from nvmeopf.experiment.stacks.linux import LinuxServer
from nvmeopf.experiment.tools.base import Job
from nvmeopf.node import fabrics

_USUAL_QUEUE_SIZE = 128


def _connect(held: ExitStack, job: Job, tenant: Tenant, group: Group) -> Disk:
    node, knobs, options = job.station.node, job.setup.knobs, job.setup.options
    cores = job.station.survey.online_cores
    poll_queues = cores if knobs.poll_queues == EACH_CORE else int(knobs.poll_queues or 0)
    holding = node.hold(
        fabrics.connected,
        address=job.server.address,
        port=job.server.port,
        subnqn=tenant.subnqn,
        hostnqn=tenant.hosts[0].hostnqn,
        hostid=str(tenant.hosts[0].hostid),
        io_queues=knobs.io_queues,
        poll_queues=poll_queues or None,
        # One entry always stays free.
        queue_size=min(max(group.queue_depth + 1, _USUAL_QUEUE_SIZE), MAX_DEPTH),
        tos=knobs.tos,
        so_priority=knobs.socket_priority,
        header_digest=options.header_digest,
        data_digest=options.data_digest,
    )
    found = held.enter_context(holding).call(fabrics.Attachment.describe)
    wanted = (knobs.io_queues or cores) + poll_queues
    if (knobs.io_queues or poll_queues) and found.queues != wanted:
        raise RunError(
            f"{tenant.name} on {node.name} got {found.queues} queues from its target, and not "
            f"{wanted}: lower knobs.io_queues or knobs.poll_queues"
        )
    node.call(fabrics.unschedule, tenant.subnqn)
    return Disk(found.device, tenant.size)


def connect(held: ExitStack, job: Job) -> Job:
    """With the kernel's connections, if it needs them. They last as long as `held`."""
    if not job.setup.has_kernel_host:
        return job
    disks = {tenant.name: _connect(held, job, tenant, group) for tenant, group in job.tenants}
    return replace(job, disks=disks)


def local_disks(setup: Setup, server: Server) -> dict[str, Disk]:
    return server.disks if setup.stack == "local" and isinstance(server, LinuxServer) else {}
