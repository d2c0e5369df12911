"""A stored target on its node."""

from dataclasses import dataclass
from pathlib import Path

from nvmeopf.errors import InputError, NodeError, TargetError
from nvmeopf.nodes.base import BaseNode
from nvmeopf.spdk.build import Build, build, source_digest
from nvmeopf.spdk.config import TargetConfig
from nvmeopf.spdk.daemon import Daemon
from nvmeopf.spdk.probe import Prober
from nvmeopf.store.context import Context
from nvmeopf.store.faults import make_room
from nvmeopf.store.inventory import MAX_TENANTS
from nvmeopf.store.tables import DeviceRow, NodeRow, TargetRow
from nvmeopf.system.health import runs_program
from nvmeopf.system.installed import CURRENT_BUILD, STATE, Installed, installed_build
from nvmeopf.system.machine import target_cores
from nvmeopf.system.supervisor import TargetInstance, busy_cores

# As a target's stored problem, it spares others the wait for a node that does not answer.
OUT_OF_REACH = "its node was out of reach: run nvmeopf up"
# The stored problem of one that was stopped by name, for as long as it may have a process.
NOT_STOPPED = "it was stopped by name, but may still be running: run nvmeopf up"


@dataclass(frozen=True)
class StoredTarget:
    """A target's row in the store, and through it the target's node and process."""

    context: Context
    target: TargetRow
    # False to look at a target that another home runs, as before adopting it.
    heeds_owner: bool = True

    @classmethod
    def named(cls, context: Context, name: str) -> "StoredTarget":
        """The target of that name. One that the store lacks may still run on this machine."""
        with context.database.transaction() as session:
            found = session.get(TargetRow, name)
        return cls(context, found or TargetRow(name=name, node=NodeRow(name="local")))

    @property
    def node(self) -> BaseNode:
        return self.context.fleet.node(self.target.node.name, self.target.node.ssh)

    @property
    def _state(self) -> Path:
        return STATE if self.target.node.ssh else self.context.home

    @property
    def device_folder(self) -> Path:
        return self._state / "devices"

    @property
    def daemon(self) -> Daemon:
        owner = self.context.identity() if self._state == STATE and self.heeds_owner else None
        return Daemon(self._state / "targets" / self.target.name, self.node, owner)

    @property
    def log(self) -> Path:
        return Daemon(self._state / "targets" / self.target.name).log

    def file_of(self, device: DeviceRow) -> Path | None:
        return self.device_folder / device.path if device.path else None

    @property
    def deployed(self) -> Installed | None:
        """The build that the playbooks installed, which its node uses in place of the cache's."""
        return self.node.call(installed_build) if self._state == STATE else None

    def build(self) -> Build:
        prefix = self.target.node.spdk_prefix
        if found := self.deployed:
            if problem := found.why_not_for(prefix):
                raise NodeError(f"the node {self.node.name} has {problem}: run nvmeopf deploy")
            return Build(CURRENT_BUILD, found.spdk, found.has_perf)
        if self.node.is_local:
            return build(self.context.notify, prefix)
        raise NodeError(f"the node {self.node.name} has no data path yet: run nvmeopf deploy")

    def prober(self) -> Prober:
        """What measures the devices of a target that is running."""
        return Prober(self.daemon, self.build().load)

    def is_outdated(self, pid: int) -> bool:
        """Whether that process runs another data path than a restart would give it."""
        if self.deployed:
            return not self.node.call(runs_program, pid, Build(CURRENT_BUILD).target)
        return self.daemon.sources != source_digest()

    def is_restored(self, process: TargetInstance | None) -> bool:
        """Whether that process has been given its devices and tenants."""
        if process and self.target.restored_instance:
            return process.instance == self.target.restored_instance
        return process is not None and process.pid == self.target.restored_pid

    @property
    def is_away(self) -> bool:
        """Whether the store says that its node was out of reach."""
        return self.target.problem == OUT_OF_REACH

    @property
    def is_known_stopped(self) -> bool:
        """Whether it was stopped by name and its node confirmed that. The node may be off."""
        return bool(self.target.stopped_by_name) and not self.target.problem

    @property
    def should_run(self) -> bool:
        return self.target.should_run and not self.context.down_marker.exists()

    @property
    def why_not_served(self) -> str:
        name = self.target.name
        if self.target.stopped_by_name:
            command = f"nvmeopf target start {name}"
            return f"the target {name} is not running, as it was stopped by name: run {command}"
        return f"the target {name} is not running: run nvmeopf up"

    def require_served(self) -> None:
        if not self.is_served():
            raise TargetError(self.why_not_served)

    def is_served(self) -> bool:
        """Whether it is running, and has been given its devices and tenants."""
        try:
            return not self.is_away and self.is_restored(self.daemon.process)
        except NodeError:
            return False


def launch_config(site: StoredTarget) -> TargetConfig:
    """What to start a target with. If it names no cores, it gets the least busy one."""
    target, cores = site.target, site.target.cores
    if not cores:
        taken = site.node.call(busy_cores, site.daemon.folder.parent)
        cores = [min(site.node.call(target_cores), key=taken.count)]
    devices = target.served_devices
    return TargetConfig(
        address=target.node.address,
        port=target.port,
        core=cores[0],
        more_cores=tuple(cores[1:]),
        drives=tuple(device.pci for device in devices if device.pci),
        device_memory=sum(device.size for device in devices if device.kind == "memory"),
        max_hosts=MAX_TENANTS,
    )


def ensure_running(site: StoredTarget) -> None:
    """Start a target unless it has a process, and wait until it answers."""
    daemon = site.daemon
    try:
        daemon.await_answer()
    except NodeError:
        raise
    except TargetError:
        if daemon.pid:
            raise
        build = site.build()
        make_room(site.context.home)
        with site.context.lock_cores(site.target.node.ssh):
            daemon.launch(build, launch_config(site))
        daemon.await_launch()


def check_cores(site: StoredTarget) -> None:
    if not site.target.cores:
        return
    usable = sorted(site.node.call(target_cores))
    if missing := set(site.target.cores) - set(usable):
        where = "here" if site.node.is_local else f"on {site.node.name}"
        problem = f"there is no core {min(missing)} to use {where}, only "
        raise InputError(problem + ", ".join(map(str, usable)), f"targets.{site.target.name}.cores")
