"""A stored target on its node."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, select, update

from nvmeopf.errors import InputError, NodeError, TargetError
from nvmeopf.nodes.base import BaseNode
from nvmeopf.spdk.build import Build, build, source_digest
from nvmeopf.spdk.config import TargetConfig
from nvmeopf.spdk.daemon import Daemon
from nvmeopf.spdk.live import await_restored
from nvmeopf.spdk.probe import Prober
from nvmeopf.store.context import Context
from nvmeopf.store.faults import make_room
from nvmeopf.store.inventory import MAX_TENANTS
from nvmeopf.store.tables import CopyRow, DeviceRow, NodeRow, TargetRow, TenantRow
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
    row: TargetRow
    # False to look at a target that another home runs, as before adopting it.
    heeds_owner: bool = True

    @classmethod
    def all(cls, context: Context, *where: ColumnElement[bool]) -> list["StoredTarget"]:
        """The stored targets that meet the conditions, in the order of their names."""
        query = select(TargetRow).where(*where).order_by(TargetRow.name)
        return [cls(context, row) for row in context.database.read(query)]

    @classmethod
    def find(cls, context: Context, name: str) -> "StoredTarget | None":
        return next(iter(cls.all(context, TargetRow.name == name)), None)

    @classmethod
    def named(cls, context: Context, name: str) -> "StoredTarget":
        """The target of that name. One that the store lacks may still run on this machine."""
        local = TargetRow(name=name, node=NodeRow(name="local"))
        return cls.find(context, name) or cls(context, local)

    @property
    def name(self) -> str:
        return self.row.name

    def tenants(self, *where: ColumnElement[bool]) -> list[TenantRow]:
        """Its tenants that meet the conditions, including those that are being deleted."""
        query = select(TenantRow).where(TenantRow.target_name == self.name, *where)
        return self.context.database.read(query)

    def copies(self, *where: ColumnElement[bool]) -> list[CopyRow]:
        """Its snapshots, and its other volumes that no tenant is served from."""
        query = select(CopyRow).where(CopyRow.target_name == self.name, *where)
        return self.context.database.read(query)

    def record(self, **values: object) -> None:
        """Change these columns in the store. `row` stays as it was read."""
        self.context.database.write(update(TargetRow).filter_by(name=self.name).values(values))

    @property
    def node(self) -> BaseNode:
        return self.context.fleet.node(self.row.node.name, self.row.node.ssh)

    @property
    def _state(self) -> Path:
        return STATE if self.row.node.ssh else self.context.home

    @property
    def device_folder(self) -> Path:
        return self._state / "devices"

    @property
    def daemon(self) -> Daemon:
        owner = self.context.identity() if self._state == STATE and self.heeds_owner else None
        return Daemon(self._state / "targets" / self.name, self.node, owner)

    @property
    def log(self) -> Path:
        return Daemon(self._state / "targets" / self.name).log

    def path_of(self, device: DeviceRow) -> Path | None:
        """Where a file or a block device is on the node."""
        return self.device_folder / device.path if device.path else None

    @property
    def deployed(self) -> Installed | None:
        """The build that the playbooks installed, which its node uses in place of the cache's."""
        return self.node.call(installed_build) if self._state == STATE else None

    def build(self) -> Build:
        prefix = self.row.node.spdk_prefix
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
        """Whether that process has its devices and tenants, from us or from its saved calls."""
        return bool(process and process.has_restored_itself) or self.is_reconciled(process)

    def is_reconciled(self, process: TargetInstance | None) -> bool:
        """Whether the reconciler has been through with that process."""
        if process and self.row.restored_instance:
            return process.instance == self.row.restored_instance
        return process is not None and process.pid == self.row.restored_pid

    @property
    def is_away(self) -> bool:
        """Whether the store says that its node was out of reach."""
        return self.row.problem == OUT_OF_REACH

    @property
    def is_known_stopped(self) -> bool:
        """Whether it was stopped by name and its node confirmed that. The node may be off."""
        return bool(self.row.stopped_by_name) and not self.row.problem

    @property
    def should_run(self) -> bool:
        return self.row.should_run and not self.context.down_marker.exists()

    @property
    def why_not_served(self) -> str:
        problem = f"the target {self.name} is not running"
        if self.row.stopped_by_name:
            return f"{problem}, as it was stopped by name: run nvmeopf target start {self.name}"
        return f"{problem}: run nvmeopf up"

    def require_served(self) -> None:
        if not self.is_served():
            raise TargetError(self.why_not_served)

    def is_served(self) -> bool:
        """Whether it is running, and has been given its devices and tenants."""
        try:
            return not self.is_away and self.is_restored(self.daemon.process)
        except NodeError:
            return False


def launch_config(target: StoredTarget) -> TargetConfig:
    """What to start a target with. If it names no cores, it gets the least busy one."""
    cores, devices = target.row.cores, target.row.served_devices
    if not cores:
        taken = target.node.call(busy_cores, target.daemon.folder.parent)
        cores = [min(target.node.call(target_cores), key=taken.count)]
    return TargetConfig(
        address=target.row.node.address,
        port=target.row.port,
        core=cores[0],
        more_cores=tuple(cores[1:]),
        drives=tuple(device.pci for device in devices if device.pci),
        device_memory=sum(device.size for device in devices if device.kind == "memory"),
        max_hosts=MAX_TENANTS,
    )


def ensure_running(target: StoredTarget) -> None:
    """Start a target unless it has a process, and wait until it answers."""
    daemon = target.daemon
    try:
        daemon.await_answer()
    except NodeError:
        raise
    except TargetError:
        if daemon.pid:
            raise
        build = target.build()
        make_room(target.context.home)
        with target.context.lock_cores(target.row.node.ssh):
            daemon.launch(build, launch_config(target))
        daemon.await_launch()
    await_restored(daemon.endpoint)


def check_cores(target: StoredTarget) -> None:
    if not target.row.cores:
        return
    usable = sorted(target.node.call(target_cores))
    if missing := set(target.row.cores) - set(usable):
        where = "here" if target.node.is_local else f"on {target.node.name}"
        problem = f"there is no core {min(missing)} to use {where}, only "
        raise InputError(problem + ", ".join(map(str, usable)), f"targets.{target.name}.cores")
