"""A cluster's target, which outlives whoever started it."""

import json
from contextlib import suppress
from pathlib import Path

from nvmeopf.errors import NodeError, TargetError
from nvmeopf.nodes.base import LOCAL, BaseNode
from nvmeopf.spdk.build import source_digest
from nvmeopf.spdk.config import TargetConfig
from nvmeopf.spdk.target import BaseTarget
from nvmeopf.system import supervisor


class Daemon(BaseTarget):
    """A detached target. Callers make sure that only one of them starts or stops it at a time."""

    def __init__(self, folder: Path, node: BaseNode = LOCAL, owner: str | None = None) -> None:
        """`owner` is the identity of the home that asks, if the folder is not that home's alone."""
        super().__init__(folder, node)
        self._owner = owner

    @property
    def process(self) -> supervisor.TargetInstance | None:
        """None unless it is running."""
        found = self.node.call(supervisor.process, self.folder)
        if found and self._owner and found.owner not in (None, self._owner):
            raise NodeError(
                f"the node {self.node.name} runs a target named {self.folder.name} for another "
                "home. Choose another name, or take it over: nvmeopf up --adopt"
            )
        return found

    @property
    def pid(self) -> int | None:
        found = self.process
        return found.pid if found else None

    @property
    def shm_folder(self) -> Path:
        """It is shared by all of a node's targets, so that a container needs only one mount."""
        return self.folder.parent.with_name("shm")

    @property
    def rpc_socket(self) -> Path:
        found = self.process
        return found.rpc_socket if found else super().rpc_socket

    @property
    def config(self) -> TargetConfig:
        return TargetConfig.model_validate(self.node.call(supervisor.saved, self.folder)["spec"])

    @property
    def sources(self) -> str | None:
        """The `source_digest()` of the nvmeopf that started it, if that noted one."""
        return self.node.call(supervisor.saved, self.folder).get("sources")

    def take_over(self) -> str | None:
        """Make the target this home's, and return the home that had it."""
        return self._owner and self.node.call(supervisor.set_owner, self.folder, self._owner)

    def hand_back(self, owner: str) -> None:
        with suppress(NodeError):
            self.node.call(supervisor.set_owner, self.folder, owner)

    def _spawn(self, config: TargetConfig, command: list[str], env: dict[str, str]) -> None:
        saved = {"version": 1, "spec": config.model_dump(mode="json"), "sources": source_digest()}
        files = {"spec.json": json.dumps(saved, indent=2)}
        files |= {"owner": f"{self._owner}\n"} if self._owner else {}
        env = env | {"OPF_RESTORE_FOLDER": supervisor.SAVED_CALLS}
        self.node.call(supervisor.start, self.folder, files, command, env)

    def _failed_start(self, reason: str) -> TargetError:
        if not self.pid:
            # Or systemd would go on trying.
            self.stop()
        return TargetError(f"the target did not start: {reason} (see {self.log}{self._on_node})")

    def stop(self) -> None:
        # This raises for another home's.
        _ = self.process
        self.node.call(supervisor.stop, self.folder)
