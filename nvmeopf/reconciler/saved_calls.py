"""Saves on a target's node the calls with which the target restores itself.

There is a file for each device and for each tenant. See docs/reference/rpc.md.
"""

import json
from collections.abc import Iterable, Sequence

from nvmeopf.reconciler.devices import StoredDevice
from nvmeopf.reconciler.marks import every_mark
from nvmeopf.reconciler.records import desired
from nvmeopf.reconciler.target import StoredTarget
from nvmeopf.spdk import calls
from nvmeopf.spdk.config import TargetConfig, listen_address
from nvmeopf.spdk.live import Live, Release
from nvmeopf.spdk.rpc import Call, given
from nvmeopf.store.queries import LEAVING
from nvmeopf.store.tables import DeviceRow, TenantRow
from nvmeopf.system import supervisor

# None removes a file.
_Files = dict[str, str | None]


def _text(sequence: Iterable[Call], on_failure: Iterable[Call] = ()) -> str:
    def lines(some: Iterable[Call]) -> Iterable[str]:
        return (json.dumps({"method": method, "params": given(params)}) for method, params in some)

    return "\n".join(['{"version": 1}', *lines(sequence), "", *lines(on_failure), ""])


def _device_file(name: str) -> str:
    return f"1-device-{name}"


def _device_text(target: StoredTarget, row: DeviceRow) -> str | None:
    if row.problem or row.pending or not row.uuid.int:
        return None
    device = StoredDevice(target, row)
    scheduler = calls.set_scheduler(row.name, row.chosen_scheduler, row.calibration, Live())
    return _text([*device.reopening_calls(row.uuid), *scheduler], [device.closing_call])


def _tenant_files(target: StoredTarget, rows: Sequence[TenantRow], release: Release) -> _Files:
    config = TargetConfig(address=target.row.node.address, port=target.row.port, core=0)
    address, nothing = listen_address(config), Live(release=release)
    volatile = {device.name for device in target.row.devices if device.is_volatile}

    def text(row: TenantRow) -> str | None:
        if row.state in LEAVING or row.filling:
            return None
        tenant = desired(row)
        creation = [calls.create_volume(tenant)] if row.device_name in volatile else []
        return _text(creation + calls.export(tenant, address, nothing))

    return {f"2-tenant-{row.volume}": text(row) for row in rows}


def _save(target: StoredTarget, files: _Files, *, is_all: bool = False) -> None:
    target.node.call(supervisor.save_calls, target.daemon.folder, files, is_all=is_all)


def save_tenants(target: StoredTarget, rows: Sequence[TenantRow], release: Release) -> None:
    """Do it before the target is told, so that no crash brings a removed host back."""
    _save(target, _tenant_files(target, rows, release))


def forget_tenant(target: StoredTarget, row: TenantRow) -> None:
    _save(target, {f"2-tenant-{row.volume}": None})


def save_device(target: StoredTarget, row: DeviceRow) -> None:
    _save(target, {_device_file(row.name): _device_text(target, row)})


def forget_device(target: StoredTarget, name: str) -> None:
    _save(target, {_device_file(name): None})


def save_all(target: StoredTarget, rows: Sequence[TenantRow], release: Release) -> None:
    """From then on the target uses them, until we next start it ourselves."""
    devices = {_device_file(it.name): _device_text(target, it) for it in target.row.served_devices}
    files = {"1-marks": _text(every_mark(target))} | devices
    _save(target, files | _tenant_files(target, rows, release), is_all=True)
