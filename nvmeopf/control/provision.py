"""Puts devices and tenants on a running target, of either stack."""

from contextlib import ExitStack, suppress
from typing import Any

from nvmeopf.control.models import BLOCK_SIZE, FileDevice, MemoryDevice, Policy, Tenant
from nvmeopf.control.target import Target
from nvmeopf.control.transports import transport_name
from nvmeopf.errors import RpcError, TargetError
from nvmeopf.units import MIB

# What a device's label takes, and the least extent: see docs/volumes.md.
LABEL_SIZE = 8 * MIB
MIN_EXTENT = MIB


def add_device(target: Target, device: MemoryDevice | FileDevice, *, erase: bool = False) -> None:
    """Open a device with its volumes. A file must have a label, unless it is to be erased."""
    if isinstance(device, MemoryDevice):
        blocks = device.size // BLOCK_SIZE
        target.call(
            "bdev_malloc_create", name=device.name, num_blocks=blocks, block_size=BLOCK_SIZE
        )
    else:
        target.call("opf_file_open", name=device.name, path=str(device.path.absolute()))
    is_new = erase or isinstance(device, MemoryDevice)
    target.call("opf_device_format" if is_new else "opf_device_open", bdev=device.name)
    if target.spec.transport.tc_limit:
        target.call("opf_set_tc_limit", bdev=device.name, tc_limit=target.spec.transport.tc_limit)


def describe_device(target: Target, name: str) -> dict[str, Any]:
    devices: list[dict[str, Any]] = target.call("opf_device_list")
    for device in devices:
        if device["bdev"] == name:
            return device
    raise TargetError(f"the target has no device {name!r}")


def set_policy(target: Target, tenant: Tenant, policy: Policy) -> None:
    """Takes effect at once, on connected hosts too. The stock stack has no policies."""
    if target.spec.stack == "opf":
        settings = {"class": policy.tenant_class, **policy.model_dump(exclude={"tenant_class"})}
        target.call("opf_tenant_set", subnqn=tenant.subnqn, **settings)


def listen(target: Target, subnqn: str) -> None:
    address = {
        "trtype": transport_name(target.spec),
        "adrfam": "IPv6" if ":" in target.spec.address else "IPv4",
        "traddr": target.spec.address,
        "trsvcid": str(target.port),
    }
    known = len(target.logged_errors())
    try:
        target.call("nvmf_subsystem_add_listener", nqn=subnqn, listen_address=address)
    except RpcError as error:
        reasons = "; ".join(target.logged_errors()[known:]) or str(error)
        raise RpcError(f"cannot listen on port {target.port}: {reasons}", error.code) from error


def _undo(target: Target, method: str, **params: str) -> None:
    with suppress(TargetError):
        target.call(method, **params)


def export_tenant(target: Target, tenant: Tenant) -> None:
    """Offer a tenant's existing volume to its hosts. If that fails, nothing of it is left."""
    # Linux rejects a namespace whose identity changes, and SPDK would make up a new one each time.
    namespace = {"bdev_name": tenant.volume, "uuid": str(tenant.uuid), "nguid": tenant.uuid.hex}
    with ExitStack() as undo:
        target.call(
            "nvmf_create_subsystem",
            nqn=tenant.subnqn,
            serial_number=tenant.serial,
            model_number="nvmeopf",
            max_namespaces=1,
        )
        undo.callback(_undo, target, "nvmf_delete_subsystem", nqn=tenant.subnqn)
        undo.callback(_undo, target, "opf_tenant_delete", subnqn=tenant.subnqn)
        set_policy(target, tenant, tenant.policy)
        target.call("nvmf_subsystem_add_ns", nqn=tenant.subnqn, namespace=namespace)
        for host in tenant.hosts:
            target.call("nvmf_subsystem_add_host", nqn=tenant.subnqn, host=host.hostnqn)
        listen(target, tenant.subnqn)
        undo.pop_all()


def add_tenant(target: Target, tenant: Tenant) -> None:
    """Create a tenant's volume and export it. If that fails, nothing of it is left."""
    volume = {"bdev": tenant.device, "name": tenant.volume}
    target.call("opf_volume_create", **volume, size=tenant.size, uuid=str(tenant.uuid))
    try:
        export_tenant(target, tenant)
    except RpcError:
        _undo(target, "opf_volume_delete", **volume)
        raise


def remove_tenant(target: Target, tenant: Tenant) -> None:
    """Disconnect a tenant's hosts and destroy its data."""
    target.call("nvmf_delete_subsystem", nqn=tenant.subnqn)
    if target.spec.stack == "opf":
        target.call("opf_tenant_delete", subnqn=tenant.subnqn)
    target.call("opf_volume_delete", bdev=tenant.device, name=tenant.volume)


def tenant_counts(target: Target, tenant: Tenant) -> dict[str, Any]:
    """A tenant's policy and counts as docs/rpc.md lists them. Only the opf stack keeps any."""
    entries: list[dict[str, Any]] = target.call("opf_tenant_list", subnqn=tenant.subnqn)
    if not entries:
        raise TargetError(f"the target has no tenant {tenant.name!r}")
    return entries[0]
