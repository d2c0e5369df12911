"""A stored target on its node."""

from dataclasses import dataclass
from pathlib import Path

from nvmeopf.builder.cache import Build, build
from nvmeopf.control.daemon import Daemon
from nvmeopf.control.rig import Rig
from nvmeopf.errors import NodeError
from nvmeopf.node.base import Node
from nvmeopf.node.installed import CURRENT_BUILD, STATE, Installed, installed_build
from nvmeopf.node.standing import Process
from nvmeopf.service.context import Context
from nvmeopf.store.tables import DeviceRow, NodeRow, TargetRow

# As a target's stored problem, it spares others the wait for a node that does not answer.
OUT_OF_REACH = "its node was out of reach: run nvmeopf up"
# The stored problem of one that was stopped by name, for as long as it may have a process.
NOT_STOPPED = "it was stopped by name, but may still be running: run nvmeopf up"


@dataclass(frozen=True)
class Site:
    context: Context
    target: TargetRow
    # False to look at a target that another home runs, as before adopting it.
    heeds_owner: bool = True

    @classmethod
    def named(cls, context: Context, name: str) -> "Site":
        """A target that the store lacks may still run on this machine."""
        with context.database.transaction() as session:
            found = session.get(TargetRow, name)
        return cls(context, found or TargetRow(name=name, node=NodeRow(name="local")))

    @property
    def node(self) -> Node:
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
        """The build that it uses in place of the cache's."""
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

    def rig(self) -> Rig:
        """For a target that is running."""
        daemon = self.daemon
        address, cores = daemon.listen_address, daemon.spec.cores
        return Rig(daemon.endpoint, self.node, self.build().load, address, cores)

    def is_restored(self, process: Process | None) -> bool:
        """Whether that process has been given its devices and tenants."""
        if process and self.target.restored_instance:
            return process.instance == self.target.restored_instance
        return process is not None and process.pid == self.target.restored_pid

    @property
    def is_away(self) -> bool:
        """By the store."""
        return self.target.problem == OUT_OF_REACH

    @property
    def is_known_stopped(self) -> bool:
        """By name, and its node has confirmed that. It is then no fault if the node is off."""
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

    def is_served(self) -> bool:
        try:
            return not self.is_away and self.is_restored(self.daemon.process)
        except NodeError:
            return False
