"""A tenant's ivshmem device, as QEMU's options, as libvirt's XML, or plugged in over QMP."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from qemu.qmp import ExecuteError, QMPClient, QMPError

from nvmeopf.errors import ConflictError, InputError, NodeError, TargetError
from nvmeopf.schema.fields import SUBNQN_PREFIX
from nvmeopf.schema.tenants import Tenant
from nvmeopf.units import MIB

# Unlike ivshmem-plain, it gets its memory from a server, so no file is left behind.
_MODEL = "ivshmem-doorbell"
_MAX_SOCKET_PATH = 107
_QMP_SECONDS = 10
# A port has no more than this until the guest's firmware has run.
_SMALLEST_WINDOW = MIB


@dataclass(frozen=True)
class Ivshmem:
    """`id` names the device in QEMU, and `socket` is where its target hands out the memory."""

    id: str
    socket: str
    size: int

    @classmethod
    def of(cls, tenant: Tenant) -> "Ivshmem":
        if not (socket := tenant.ivshmem_socket) or not tenant.ivshmem:
            raise TargetError(
                f"the target {tenant.target} serves no ivshmem for {tenant.name}; "
                "see nvmeopf status, and the target's log"
            )
        if len(os.fsencode(socket)) > _MAX_SOCKET_PATH:
            raise InputError(f"{socket} is too long for QEMU; use a home with a shorter path")
        volume = tenant.connect.subnqn.removeprefix(SUBNQN_PREFIX)
        return cls(f"nvmeopf-{volume.replace(':', '-')}", socket, tenant.ivshmem)

    def qemu_options(self) -> list[str]:
        chardev = f"socket,id={self.id},path={self.socket.replace(',', ',,')}"
        return ["-chardev", chardev, "-device", f"{_MODEL},id={self.id},chardev={self.id}"]

    def libvirt_xml(self) -> str:
        shmem = ElementTree.Element("shmem", name=self.id)
        ElementTree.SubElement(shmem, "model", type=_MODEL)
        ElementTree.SubElement(shmem, "server", path=self.socket)
        ElementTree.indent(shmem)
        return ElementTree.tostring(shmem, encoding="unicode")

    def hot_plug(self, qmp_socket: Path) -> bool:
        """Add it to a running VM. Returns False if that has it already."""
        try:
            return asyncio.run(asyncio.wait_for(self._hot_plug(qmp_socket), _QMP_SECONDS))
        except asyncio.TimeoutError:
            problem = "it does not answer, and may have another client"
            raise NodeError(f"cannot speak QMP on {qmp_socket}: {problem}") from None
        except QMPError as error:
            raise NodeError(f"cannot speak QMP on {qmp_socket}: {error}") from error

    async def _hot_plug(self, qmp_socket: Path) -> bool:
        qmp = QMPClient()
        await qmp.connect(str(qmp_socket))
        try:
            named: Any = await qmp.execute("qom-list", {"path": "/machine/peripheral"})
            if any(each["name"] == self.id for each in named):
                return False
            buses: Any = await qmp.execute("query-pci")
            devices = (each for bus in buses for each in _with_children(bus))
            await self._add(qmp, max(filter(_is_free_port, devices), key=_window, default=None))
            return True
        finally:
            await qmp.disconnect()

    async def _add(self, qmp: QMPClient, port: dict[str, Any] | None) -> None:
        """Without a port it goes on the root bus, which on PCI Express takes no hot-plug."""
        advice = (
            "A q35 machine needs a free pcie-root-port that has an id "
            f"and pref64-reserve={self.size // MIB}M"
        )
        # QEMU would take the device, and the guest would find no addresses for it.
        if port and _SMALLEST_WINDOW < _window(port) < self.size:
            raise ConflictError(f"the VM's free ports are too small for the device. {advice}")
        await self._connect(qmp)
        device = {"driver": _MODEL, "id": self.id, "chardev": self.id}
        try:
            await qmp.execute("device_add", device | ({"bus": port["qdev_id"]} if port else {}))
        except ExecuteError as error:
            await self._disconnect(qmp)
            raise ConflictError(f"QEMU has no place for the device: {error}. {advice}") from error

    async def _disconnect(self, qmp: QMPClient) -> None:
        with suppress(ExecuteError):
            await qmp.execute("chardev-remove", {"id": self.id})

    async def _connect(self, qmp: QMPClient) -> None:
        # A device that was unplugged has left its connection.
        await self._disconnect(qmp)
        address = {"type": "unix", "data": {"path": self.socket}}
        backend = {"type": "socket", "data": {"addr": address, "server": False}}
        try:
            await qmp.execute("chardev-add", {"id": self.id, "backend": backend})
        except ExecuteError as error:
            raise NodeError(
                f"QEMU cannot reach the target: {error}. The VM must run on the target's node"
            ) from error


def _with_children(bus: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for device in bus.get("devices", ()):
        yield device
        yield from _with_children(device.get("pci_bridge", {}))


def _is_free_port(device: dict[str, Any]) -> bool:
    is_port = "pci_bridge" in device and bool(device["qdev_id"])
    return is_port and not device["pci_bridge"].get("devices")


def _window(port: dict[str, Any]) -> int:
    """The addresses that the guest has set aside for a device's memory there."""
    window = port["pci_bridge"]["bus"]["prefetchable_range"]
    return int(window["limit"] - window["base"] + 1)
