"""Puts devices and tenants on a running target, of either stack."""

import errno
from contextlib import suppress
from typing import Any

from nvmeopf.errors import RpcError, TargetError
from nvmeopf.schema.calibration import Calibration
from nvmeopf.schema.fields import DEFAULT_SCHEDULERS, SECTOR_SIZE, VOLATILE_KINDS, Scheduler
from nvmeopf.spdk import steps
from nvmeopf.spdk.config import listen_address
from nvmeopf.spdk.desired import (
    DesiredTenant,
    DriveDevice,
    FileDevice,
    MemoryDevice,
    ModelDevice,
    Policy,
)
from nvmeopf.spdk.live import Live, Release, observe, release_of, schedulers
from nvmeopf.spdk.rpc import Call
from nvmeopf.spdk.target import TemporaryTarget
from nvmeopf.units import MIB

# What a device's label takes, and the least extent: see docs/reference/volumes.md.
LABEL_SIZE = 8 * MIB
MIN_EXTENT = MIB
_MAX_EXTENTS = 2**18

_DRIVE_KEYS = {"name", "pci", "write_zeroes", "timeout_seconds"}

AnyDevice = MemoryDevice | ModelDevice | FileDevice | DriveDevice


def attach_device(target: TemporaryTarget, device: AnyDevice) -> None:
    """Take the memory, the file's lock or the drive. Nothing is written."""
    if isinstance(device, MemoryDevice):
        blocks = {"num_blocks": device.size // SECTOR_SIZE, "block_size": SECTOR_SIZE}
        target.call("bdev_malloc_create", name=device.name, **blocks)
    elif isinstance(device, ModelDevice):
        shape = device.model_dump(include={"name", "size", "profile", "slowdown"})
        target.call("opf_model_create", **shape)
    elif isinstance(device, DriveDevice):
        target.call("opf_nvme_open", **device.model_dump(include=_DRIVE_KEYS))
    else:
        target.call("opf_file_open", name=device.name, path=str(device.path.absolute()))


def _extent_size(target: TemporaryTarget, name: str) -> int:
    """That a format will give the bdev."""
    (bdev,) = target.call("bdev_get_bdevs", name=name)
    space, extent = bdev["num_blocks"] * bdev["block_size"] - LABEL_SIZE, MIN_EXTENT
    while space // extent > _MAX_EXTENTS:
        extent *= 2
    return extent


def add_device(
    target: TemporaryTarget,
    device: AnyDevice,
    *,
    erase: bool = False,
    room: int | None = None,
    volumes: int = 0,
) -> None:
    """Open a device with its volumes. It must have a label, unless it is to be erased. With
    `room`, erasing stops once that much is free, and an extent for each of `volumes`.
    """
    attach_device(target, device)
    if room:
        room = max(room, volumes * _extent_size(target, device.name))
    if erase or device.kind in VOLATILE_KINDS:
        target.call("opf_device_format", bdev=device.name, size=room)
    else:
        target.call("opf_device_open", bdev=device.name)
    if target.spec.transport.tc_limit:
        target.call("opf_set_tc_limit", bdev=device.name, tc_limit=target.spec.transport.tc_limit)
    scheduler = device.scheduler or DEFAULT_SCHEDULERS[device.kind]
    if device.scheduler or schedulers(target.rpc_socket) is not None:
        set_scheduler(target, device.name, scheduler, device.calibration)


def set_scheduler(
    target: TemporaryTarget,
    device: str,
    scheduler: Scheduler,
    calibration: Calibration | None = None,
) -> None:
    """Takes effect at once, under I/O too. The stock stack has no scheduler."""
    if target.spec.stack != "opf":
        return
    live = Live(schedulers=schedulers(target.rpc_socket))
    if live.schedulers is None and scheduler != "none":
        raise TargetError(f"{target.title} is older than the fair scheduler: run nvmeopf deploy")
    _run(target, steps.set_scheduler(device, scheduler, calibration, live))


def describe_device(target: TemporaryTarget, name: str) -> dict[str, Any]:
    devices: list[dict[str, Any]] = target.call("opf_device_list")
    for device in devices:
        if device["bdev"] == name:
            return device
    raise TargetError(f"the target has no device {name!r}")


def _run(target: TemporaryTarget, calls: list[Call]) -> None:
    for method, params in calls:
        known = len(target.logged_errors())
        try:
            target.call(method, **params)
        except RpcError as error:
            reasons = [str(error), *target.logged_errors()[known:]]
            raise RpcError("; ".join(reasons), error.code) from error


def set_policy(target: TemporaryTarget, tenant: DesiredTenant, policy: Policy) -> None:
    """Takes effect at once, on connected hosts too. The stock stack has no policies."""
    if target.spec.stack == "opf":
        _run(target, steps.set_policy(tenant.subnqn, policy, Live()))


def listen(target: TemporaryTarget, subnqn: str) -> None:
    _run(target, [steps.listen(subnqn, listen_address(target.spec, target.port))])


def _withdraw(target: TemporaryTarget, tenant: DesiredTenant) -> None:
    _run(target, steps.withdraw(tenant.subnqn, observe(target.rpc_socket, tenant)))


def _release_for(target: TemporaryTarget, tenant: DesiredTenant) -> Release:
    """It is asked only if that matters."""
    if tenant.auth == "none":
        return Release()
    if reason := (release := release_of(target.rpc_socket)).why_no_dhchap:
        raise RpcError(f"{target.title} cannot authenticate hosts: {reason}", -errno.ENOTSUP)
    return release


def export_tenant(target: TemporaryTarget, tenant: DesiredTenant) -> None:
    """Offer a tenant's existing volume to its hosts. If that fails, nothing of it is left."""
    live = Live(release=_release_for(target, tenant))
    try:
        _run(target, steps.export(tenant, listen_address(target.spec, target.port), live))
    except RpcError:
        with suppress(TargetError):
            _withdraw(target, tenant)
        raise


def add_tenant(target: TemporaryTarget, tenant: DesiredTenant) -> None:
    """Create a tenant's volume and export it. If that fails, nothing of it is left."""
    _run(target, [steps.create_volume(tenant)])
    try:
        export_tenant(target, tenant)
    except RpcError:
        with suppress(TargetError):
            _run(target, [steps.delete_volume(tenant)])
        raise


def remove_tenant(target: TemporaryTarget, tenant: DesiredTenant) -> None:
    """Disconnect a tenant's hosts and destroy its data."""
    _withdraw(target, tenant)
    _run(target, [steps.delete_volume(tenant)])


def tenant_counts(target: TemporaryTarget, tenant: DesiredTenant) -> dict[str, Any]:
    """A tenant's policy and counts, from `opf_tenant_list`. Only the opf stack keeps any."""
    entries: list[dict[str, Any]] = target.call("opf_tenant_list", subnqn=tenant.subnqn)
    if not entries:
        raise TargetError(f"the target has no tenant {tenant.name!r}")
    return entries[0]
