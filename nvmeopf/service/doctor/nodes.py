"""Whether a node is ready for what the cluster puts on it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.builder.cache import source_digest
from nvmeopf.control.transports import memory_needed
from nvmeopf.errors import BuildError
from nvmeopf.node.base import Node
from nvmeopf.node.hardware import Hardware
from nvmeopf.node.health import Health
from nvmeopf.node.installed import STATE
from nvmeopf.node.spdk import installed_spdk
from nvmeopf.schema.doctor import Finding
from nvmeopf.service.doctor.findings import About
from nvmeopf.service.launch import launch_spec
from nvmeopf.service.site import Site
from nvmeopf.units import round_size

DEPLOY = "nvmeopf deploy CLUSTER.yaml"


@dataclass(frozen=True)
class Patient:
    """A node that answers."""

    node: Node
    hardware: Hardware
    health: Health
    sites: list[Site]
    is_initiator: bool

    @property
    def about(self) -> About:
        return About(f"node {self.node.name}")

    @property
    def spdk_prefix(self) -> str | None:
        return self.sites[0].target.node.spdk_prefix if self.sites else None


def _deployment(patient: Patient) -> Iterator[Finding]:
    about, health = patient.about, patient.health
    if not health.is_root:
        grade = about.error if patient.sites and not health.may_keep_state else about.warning
        problem = f"the login is not root and has no sudo, which deploying and {STATE} need"
        yield grade(problem, "log in as root, or give the user sudo without a password")
    if not health.build:
        yield about.error("it has no data path", DEPLOY)
    elif health.build.sources != source_digest():
        yield about.warning("its data path is of another version of nvmeopf", DEPLOY)
    elif patient.sites and (other := health.build.why_not_for(patient.spdk_prefix)):
        yield about.error(f"it has {other}", DEPLOY)
    if patient.sites and not (health.has_systemd and health.has_unit):
        fix = DEPLOY if health.has_systemd else "keep nvmeopf serve running, as it has no systemd"
        yield about.warning("nothing on it starts its targets at boot or after a crash", fix)


def _spdk(patient: Patient) -> Iterator[Finding]:
    try:
        if patient.spdk_prefix:
            patient.node.call(installed_spdk, Path(patient.spdk_prefix))
    except BuildError as error:
        yield patient.about.error(str(error), "install SPDK there, or change its spdk_prefix")


def _hugepages(patient: Patient) -> Iterator[Finding]:
    specs = (launch_spec(site) for site in patient.sites if not site.daemon.pid)
    needed = sum(memory_needed(spec) for spec in specs if spec.drives)
    if needed > (free := patient.health.free_hugepages):
        problem = (
            f"its drives need {round_size(needed)} of hugepages, and {round_size(free)} is free"
        )
        yield patient.about.error(problem, DEPLOY)


def _cores(patient: Patient) -> Iterator[Finding]:
    about, cores = patient.about, patient.hardware.cores
    named = Counter(core for site in patient.sites for core in site.target.cores)
    if shared := sorted(core for core, count in named.items() if count > 1):
        problem = f"several targets poll on core {shared[0]}, and wait for each other's time slices"
        yield about.warning(problem, "give each target its own `cores`")
    wanted = sum(len(site.target.cores) or 1 for site in patient.sites) + patient.is_initiator
    if wanted > len(cores):
        problem = f"its targets and tenants want {wanted} cores, and it has {len(cores)}"
        yield about.warning(problem, "use fewer targets or cores on it, or set `initiator: false`")
    if slow := {core.governor for core in cores} - {None, "performance"}:
        problem = f"the CPU governor is {min(map(str, slow))}, which makes latency uneven"
        yield about.warning(problem, "sudo cpupower frequency-set --governor performance")


def _kernel_host(patient: Patient) -> Iterator[Finding]:
    purpose = "which tenant connect and fio need"
    if not patient.health.has_nvme_tcp:
        fix = "boot a standard kernel, and on Ubuntu install its linux-modules-extra"
        yield patient.about.note(f"its kernel has no nvme-tcp, {purpose}", fix)
    if not patient.health.has_nvme_cli:
        yield patient.about.note(f"it has no nvme-cli, {purpose}", "sudo apt-get install nvme-cli")


def node_findings(patient: Patient) -> Iterator[Finding]:
    if not patient.node.is_local:
        yield from _deployment(patient)
    yield from _spdk(patient)
    yield from _cores(patient)
    if patient.is_initiator:
        yield from _kernel_host(patient)
    yield from _hugepages(patient)
