"""Whether initiators can reach the targets."""

import ipaddress
from collections.abc import Iterator

from nvmeopf.node.health import knock
from nvmeopf.schema.doctor import Finding
from nvmeopf.service.doctor.findings import About
from nvmeopf.service.doctor.nodes import Patient
from nvmeopf.service.site import Site

_KNOCK_SECONDS = 3


def _mtus(initiator: Patient, server: Patient, address: str) -> Iterator[Finding]:
    for far in (each for each in server.hardware.addresses if each.ip == address):
        for near in initiator.hardware.addresses:
            if near.network == far.network and near.mtu != far.mtu:
                yield initiator.about.warning(
                    f"its MTU is {near.mtu}, and {server.node.name}'s is {far.mtu}",
                    "set nvmeopf_mtu for nvmeopf deploy, to what the switch allows",
                )


def loopback_findings(site: Site) -> Iterator[Finding]:
    node = site.target.node
    if ipaddress.ip_address(node.address).is_loopback:
        yield About(f"target {site.target.name}").warning(
            f"it listens on {node.address}, where no other node can reach it",
            f"set nodes.{node.name}.address",
        )


def path_findings(initiator: Patient, server: Patient, site: Site) -> Iterator[Finding]:
    """A refusal by a target that is not running shows that packets get there and back."""
    address, port = site.target.node.address, site.target.port
    if initiator is server or ipaddress.ip_address(address).is_loopback:
        return
    answer = initiator.node.call(knock, address, port, timeout=_KNOCK_SECONDS)
    if answer != "open" and (answer != "refused" or site.daemon.pid):
        yield initiator.about.error(
            f"it cannot reach the target {site.target.name} at {address} port {port}: {answer}",
            f"check the route and any firewall, or change nodes.{server.node.name}.address",
        )
    yield from _mtus(initiator, server, address)
