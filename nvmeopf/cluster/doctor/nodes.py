"""Whether a node is ready for what the cluster puts on it, and can reach the targets."""

import ipaddress
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.cluster.doctor.findings import About
from nvmeopf.errors import BuildError
from nvmeopf.nodes.base import BaseNode
from nvmeopf.reconciler.target import StoredTarget, launch_config
from nvmeopf.schema.status import Finding
from nvmeopf.spdk.build import source_digest
from nvmeopf.spdk.config import memory_needed
from nvmeopf.system.hardware import Hardware
from nvmeopf.system.health import Health, try_connect
from nvmeopf.system.installed import STATE, installed_spdk
from nvmeopf.units import round_size

DEPLOY = "nvmeopf deploy CLUSTER.yaml"


@dataclass(frozen=True)
class ExaminedNode:
    """A node that answers, with its facts and the targets that the cluster puts on it."""

    node: BaseNode
    hardware: Hardware
    health: Health
    targets: list[StoredTarget]
    is_initiator: bool

    @property
    def about(self) -> About:
        return About(f"node {self.node.name}")

    @property
    def spdk_prefix(self) -> str | None:
        return self.targets[0].row.node.spdk_prefix if self.targets else None


def _deployment(examined: ExaminedNode) -> Iterator[Finding]:
    about, health = examined.about, examined.health
    if not health.is_root:
        grade = about.error if examined.targets and not health.may_keep_state else about.warning
        problem = f"the login is not root and has no sudo, which deploying and {STATE} need"
        yield grade(problem, "log in as root, or give the user sudo without a password")
    if not health.build:
        yield about.error("it has no data path", DEPLOY)
    elif health.build.sources != source_digest():
        yield about.warning("its data path is of another version of nvmeopf", DEPLOY)
    elif examined.targets and (other := health.build.why_not_for(examined.spdk_prefix)):
        yield about.error(f"it has {other}", DEPLOY)
    if examined.targets and not (health.has_systemd and health.has_unit):
        fix = DEPLOY if health.has_systemd else "keep nvmeopf serve running, as it has no systemd"
        yield about.warning("nothing on it starts its targets at boot or after a crash", fix)


def _spdk(examined: ExaminedNode) -> Iterator[Finding]:
    try:
        if examined.spdk_prefix:
            examined.node.call(installed_spdk, Path(examined.spdk_prefix))
    except BuildError as error:
        yield examined.about.error(str(error), "install SPDK there, or change its spdk_prefix")


def _hugepages(examined: ExaminedNode) -> Iterator[Finding]:
    specs = (launch_config(target) for target in examined.targets if not target.daemon.pid)
    needed = sum(memory_needed(spec) for spec in specs if spec.drives)
    if needed > (free := examined.health.free_hugepages):
        problem = (
            f"its drives need {round_size(needed)} of hugepages, and {round_size(free)} is free"
        )
        yield examined.about.error(problem, DEPLOY)


def _cores(examined: ExaminedNode) -> Iterator[Finding]:
    about, cores = examined.about, examined.hardware.cores
    named = Counter(core for target in examined.targets for core in target.row.cores)
    if shared := sorted(core for core, count in named.items() if count > 1):
        problem = f"several targets poll on core {shared[0]}, and wait for each other's time slices"
        yield about.warning(problem, "give each target its own `cores`")
    wanted = sum(len(target.row.cores) or 1 for target in examined.targets) + examined.is_initiator
    if wanted > len(cores):
        problem = f"its targets and tenants want {wanted} cores, and it has {len(cores)}"
        yield about.warning(problem, "use fewer targets or cores on it, or set `initiator: false`")
    if slow := {core.governor for core in cores} - {None, "performance"}:
        problem = f"the CPU governor is {min(map(str, slow))}, which makes latency uneven"
        yield about.warning(problem, "sudo cpupower frequency-set --governor performance")


def _kernel_host(examined: ExaminedNode) -> Iterator[Finding]:
    purpose = "which tenant connect and fio need"
    if not examined.health.has_nvme_tcp:
        fix = "boot a standard kernel, and on Ubuntu install its linux-modules-extra"
        yield examined.about.note(f"its kernel has no nvme-tcp, {purpose}", fix)
    if not examined.health.has_nvme_cli:
        yield examined.about.note(f"it has no nvme-cli, {purpose}", "sudo apt-get install nvme-cli")


def node_findings(examined: ExaminedNode) -> Iterator[Finding]:
    if not examined.node.is_local:
        yield from _deployment(examined)
    yield from _spdk(examined)
    yield from _cores(examined)
    if examined.is_initiator:
        yield from _kernel_host(examined)
    yield from _hugepages(examined)


_CONNECT_SECONDS = 3


def _mtus(initiator: ExaminedNode, server: ExaminedNode, address: str) -> Iterator[Finding]:
    for far in (each for each in server.hardware.addresses if each.ip == address):
        for near in initiator.hardware.addresses:
            if near.network == far.network and near.mtu != far.mtu:
                yield initiator.about.warning(
                    f"its MTU is {near.mtu}, and {server.node.name}'s is {far.mtu}",
                    "set nvmeopf_mtu for nvmeopf deploy, to what the switch allows",
                )


def loopback_findings(target: StoredTarget) -> Iterator[Finding]:
    node = target.row.node
    if ipaddress.ip_address(node.address).is_loopback:
        yield About(f"target {target.name}").warning(
            f"it listens on {node.address}, where no other node can reach it",
            f"set nodes.{node.name}.address",
        )


def path_findings(
    initiator: ExaminedNode, server: ExaminedNode, target: StoredTarget
) -> Iterator[Finding]:
    """Whether the initiator reaches the target. A stopped target's refusal counts as reached."""
    address, port = target.row.node.address, target.row.port
    if initiator is server or ipaddress.ip_address(address).is_loopback:
        return
    answer = initiator.node.call(try_connect, address, port, timeout=_CONNECT_SECONDS)
    if answer != "open" and (answer != "refused" or target.daemon.pid):
        yield initiator.about.error(
            f"it cannot reach the target {target.name} at {address} port {port}: {answer}",
            f"check the route and any firewall, or change nodes.{server.node.name}.address",
        )
    yield from _mtus(initiator, server, address)
