"""nvmeopf tenant ivshmem"""

import logging
import shlex
from dataclasses import asdict
from pathlib import Path

import click

from nvmeopf.cli.options import backend, common_options
from nvmeopf.cli.output import notify, show
from nvmeopf.errors import ConflictError, InputError
from nvmeopf.schema.tenants import Tenant, TenantChange
from nvmeopf.tenants.ivshmem import Ivshmem
from nvmeopf.validation import parse

# It fits where QEMU's machine `pc` maps hot-plugged devices.
_DEFAULT_SIZE = "1GiB"


def _with_ivshmem(name: str) -> Tenant:
    tenants = backend().tenants
    tenant = tenants.get(name)
    if tenant.channel == "tcp":
        raise ConflictError(f"{name} has channel tcp; run nvmeopf tenant set {name} --channel auto")
    if tenant.ivshmem:
        return tenant
    tenants.update(name, parse(TenantChange, {"ivshmem": _DEFAULT_SIZE}))
    notify(f"{name} now has ivshmem {_DEFAULT_SIZE}")
    return tenants.get(name)


@click.command()
@click.argument("name")
@click.option(
    "--qmp",
    metavar="SOCKET",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Plug the device into the running VM that has this QMP socket.",
)
@click.option("--libvirt", is_flag=True, help="Print the device as libvirt's XML.")
@common_options
def ivshmem_command(name: str, qmp: Path | None, libvirt: bool) -> None:
    """Give a VM on the target's node a device through which it shares memory with the tenant NAME.

    By default it prints options for QEMU. A tenant without the setting --ivshmem gets 1GiB.
    """
    if qmp and libvirt:
        raise InputError("give --qmp or --libvirt, not both")
    # This names the cause if its target is down.
    backend().tenant_stats(name)
    device = Ivshmem.of(_with_ivshmem(name))
    if not qmp:
        options, xml = device.qemu_options(), device.libvirt_xml()
        facts = asdict(device) | {"qemu_options": options, "libvirt_xml": xml}
        return show(facts, xml if libvirt else shlex.join(options))
    # It would log each failure that it also raises.
    logging.getLogger("qemu.qmp").setLevel(logging.CRITICAL)
    is_new = device.hot_plug(qmp)
    had = f"The VM has {device.id} already. It keeps its size until it is unplugged."
    plain = f"Plugged in {device.id}." if is_new else had
    return show(asdict(device) | {"was_plugged": not is_new}, plain)
