"""A machine's cores, network interfaces and drives."""

import ipaddress
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nvmeopf.errors import NodeError
from nvmeopf.system.commands import run, text_if_any
from nvmeopf.system.drives import Drive, drives
from nvmeopf.system.machine import siblings, target_cores


@dataclass(frozen=True)
class Core:
    number: int
    numa_node: int | None
    # The threads of one physical core have the same text here.
    siblings: str
    governor: str | None


@dataclass(frozen=True)
class Address:
    # As in 192.0.2.10/24.
    cidr: str
    interface: str
    mtu: int
    # In bits a second.
    speed: int | None
    numa_node: int | None
    has_default_route: bool

    @property
    def ip(self) -> str:
        return str(ipaddress.ip_interface(self.cidr).ip)

    @property
    def network(self) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
        return ipaddress.ip_interface(self.cidr).network


@dataclass(frozen=True)
class Hardware:
    hostname: str
    # The cores that a target can run on, best first.
    cores: list[Core]
    # The addresses by which another machine could reach it.
    addresses: list[Address]
    drives: list[Drive]


def _number(path: Path) -> int | None:
    """The kernel says -1 for what it does not know."""
    number = int(text_if_any(path) or -1)
    return number if number >= 0 else None


def _core(number: int) -> Core:
    folder = Path(f"/sys/devices/system/cpu/cpu{number}")
    return Core(
        number=number,
        numa_node=next((int(each.name[4:]) for each in folder.glob("node[0-9]*")), None),
        siblings=siblings(number),
        governor=text_if_any(folder / "cpufreq/scaling_governor") or None,
    )


def ip(*words: str) -> list[dict[str, Any]]:
    if (done := run(["ip", "-json", *words])).status:
        raise NodeError(f"cannot list the addresses, which takes iproute2: {done.stderr.strip()}")
    return list(json.loads(done.stdout or "[]"))


def _addresses() -> list[Address]:
    routed = {route.get("dev") for route in ip("route", "show", "default")}
    found = []
    for link in ip("address", "show", "up"):
        name = link.get("ifname", "")
        folder = Path("/sys/class/net", name)
        found += [
            Address(
                cidr=f"{each['local']}/{each['prefixlen']}",
                interface=name,
                mtu=link["mtu"],
                speed=(_number(folder / "speed") or 0) * 10**6 or None,
                numa_node=_number(folder / "device/numa_node"),
                has_default_route=name in routed,
            )
            for each in link.get("addr_info", ())
            if each.get("scope") == "global" and not each.get("temporary")
            if "NO-CARRIER" not in link["flags"]
        ]
    return found


def hardware() -> Hardware:
    return Hardware(os.uname().nodename, list(map(_core, target_cores())), _addresses(), drives())
