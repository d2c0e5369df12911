"""Starts a stored target's process."""

from nvmeopf.control.models import TargetSpec
from nvmeopf.errors import NodeError, TargetError
from nvmeopf.node.machine import target_cores
from nvmeopf.node.standing import busy_cores
from nvmeopf.service.placement import MAX_TENANTS
from nvmeopf.service.site import Site
from nvmeopf.store.reserve import make_room


def launch_spec(site: Site) -> TargetSpec:
    """Unless its cores are named, it gets the one with the fewest running targets."""
    target, cores = site.target, site.target.cores
    if not cores:
        taken = site.node.call(busy_cores, site.daemon.folder.parent)
        cores = [min(site.node.call(target_cores), key=taken.count)]
    devices = target.served_devices
    return TargetSpec(
        address=target.node.address,
        port=target.port,
        core=cores[0],
        more_cores=tuple(cores[1:]),
        drives=tuple(device.pci for device in devices if device.pci),
        device_memory=sum(device.size for device in devices if device.kind == "memory"),
        max_hosts=MAX_TENANTS,
    )


def ensure_running(site: Site) -> None:
    daemon = site.daemon
    try:
        daemon.await_start()
    except NodeError:
        raise
    except TargetError:
        if daemon.pid:
            raise
        build = site.build()
        make_room(site.context.home)
        with site.context.lock_cores(site.target.node.ssh):
            daemon.launch(build, launch_spec(site))
        daemon.await_launch()
