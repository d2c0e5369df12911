"""A target that outlives whoever started it, on any node."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nvmeopf.errors import NodeError, TargetError
from nvmeopf.nodes.base import LOCAL, BaseNode
from nvmeopf.schema.fields import DISCOVERY_NQN
from nvmeopf.spdk import rpc, steps
from nvmeopf.spdk.build import Build
from nvmeopf.spdk.config import (
    LATER_TRANSPORT_KEYS,
    TargetConfig,
    creation_call,
    listen_address,
    memory_needed,
    startup_calls,
    target_command,
    target_env,
)
from nvmeopf.system import commands, drives, health, supervisor
from nvmeopf.system.detached import Detached as Detached
from nvmeopf.units import MIB

_START_SECONDS = 60
_PING_SECONDS = 5


def _config(spec: TargetConfig, address: dict[str, str], spdk: str) -> str:
    """The target applies this before it opens its RPC socket, so it is never seen half set up."""
    calls = [
        *startup_calls(spec, spdk),
        creation_call(spec, spdk),
        steps.listen(DISCOVERY_NQN, address),
    ]
    config = [{"method": method, "params": rpc.given(params)} for method, params in calls]
    return json.dumps({"subsystems": [{"subsystem": "nvmf", "config": config}]}, indent=2)


@dataclass(frozen=True)
class Daemon:
    """Callers make sure that only one of them starts or stops it at a time.

    Whatever asks its node may raise NodeError.
    """

    folder: Path
    node: BaseNode = LOCAL
    # The home that asks, if the folder is not that home's alone.
    owner: str | None = None

    @property
    def process(self) -> supervisor.TargetInstance | None:
        """None unless it is running."""
        found = self.node.call(supervisor.process, self.folder)
        if found and self.owner and found.owner not in (None, self.owner):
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
    def log(self) -> Path:
        return self.folder / "target.log"

    @property
    def shm_folder(self) -> Path:
        """One for all of a node's targets, so that a container needs only one mount."""
        return self.folder.parent.with_name("shm")

    @property
    def rpc_socket(self) -> Path:
        """On its node."""
        found = self.process
        return found.rpc_socket if found else self.folder / "rpc.sock"

    @property
    def endpoint(self) -> rpc.Socket:
        return rpc.Socket(self.node, self.rpc_socket)

    @property
    def spec(self) -> TargetConfig:
        """What it was last started with."""
        return TargetConfig.model_validate(self.node.call(supervisor.saved, self.folder)["spec"])

    @property
    def listen_address(self) -> dict[str, str]:
        spec = self.spec
        assert spec.port
        return listen_address(spec, spec.port)

    def answers(self) -> bool:
        try:
            rpc.call(self.endpoint, "spdk_get_version", {}, timeout=_PING_SECONDS)
        except NodeError:
            raise
        except TargetError:
            return False
        return True

    def take_over(self) -> str | None:
        """From now on it refuses any other home. Returns the one that had it."""
        return self.owner and self.node.call(supervisor.set_owner, self.folder, self.owner)

    def hand_back(self, owner: str) -> None:
        with suppress(NodeError):
            self.node.call(supervisor.set_owner, self.folder, owner)

    def launch(self, build: Build, spec: TargetConfig) -> None:
        """Follow it with `await_launch()`."""
        assert spec.port
        # An older reader refuses keys that it does not know.
        unused: dict[str, Any] = {k: True for k in ("more_cores", "drives") if not getattr(spec, k)}
        unused["transport"] = {
            key for key in LATER_TRANSPORT_KEYS if getattr(spec.transport, key) is None
        }
        saved = {"version": 1, "spec": spec.model_dump(mode="json", exclude=unused)}
        files = {
            "spec.json": json.dumps(saved, indent=2),
            "config.json": _config(spec, listen_address(spec, spec.port), build.spdk),
            **({"owner": f"{self.owner}\n"} if self.owner else {}),
        }
        # The folder's own path may be too long for a socket.
        command = target_command(build, spec, Path("/proc/self/cwd/rpc.sock"))
        command += ["--json", "config.json"]
        self.node.call(
            supervisor.start, self.folder, files, command, target_env(spec, self.shm_folder)
        )

    def _last_words(self) -> str:
        lines = []
        with suppress(OSError):
            lines = self.node.call(commands.read_text, self.log).strip().splitlines()
        errors = (line.partition("*ERROR*: ")[2] for line in lines if "*ERROR*: " in line)
        return next(errors, "\n".join(lines[-3:]))

    def _shortage(self) -> str | None:
        """For one that has ended. DPDK's own words for it name neither the size nor the cure."""
        spec = self.spec
        if not spec.drives:
            return None
        needed, free = memory_needed(spec), self.node.call(drives.free_hugepages)
        if free >= needed:
            return None
        return (
            f"its drives need {needed // MIB} MiB of hugepages, and {free // MIB} MiB are free: "
            "run nvmeopf deploy"
        )

    def _full_disk(self) -> str | None:
        """For one that has ended, perhaps before it could write its process ID or its log."""
        if self.node.call(health.has_room, self.folder):
            return None
        return f"the filesystem that holds {self.folder} is full"

    def await_launch(self) -> None:
        """Returns once it listens, with no devices. If it cannot, the error has its own reason."""
        try:
            self.await_start()
        except NodeError:
            raise
        except TargetError as error:
            reason = self._last_words() or error
            if not self.pid:
                # Or systemd would go on trying.
                self.stop()
                reason = self._shortage() or self._last_words() or self._full_disk() or reason
            where = "" if self.node.is_local else f" on {self.node.name}"
            raise TargetError(
                f"the target did not start: {reason} (see {self.log}{where})"
            ) from error

    def start(self, build: Build, spec: TargetConfig) -> None:
        self.launch(build, spec)
        self.await_launch()

    def await_start(self) -> None:
        """Wait for a target that may still be starting to answer."""
        # SPDK makes the socket a moment before it listens, so one refusal means nothing.
        for is_last in (False, True):
            found = self.node.call(supervisor.await_socket, self.folder, timeout=_START_SECONDS / 2)
            if found and self.answers():
                return
            if not found or not self.pid:
                raise TargetError("it has ended")
            if is_last:
                raise TargetError(f"the target (pid {found.pid}) does not answer")
            time.sleep(0.05)

    def stop(self) -> None:
        # Not another home's.
        _ = self.process
        self.node.call(supervisor.stop, self.folder)
