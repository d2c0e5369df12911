"""A target's process, on any node.

Every target is configured, started and called in one way. The two kinds differ in how long they
last: a cluster's `Daemon` outlives whoever started it, and an experiment's `TemporaryTarget` never
does.
"""

import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nvmeopf.errors import NodeError, RpcError, TargetError
from nvmeopf.nodes.base import LOCAL, BaseNode, Held
from nvmeopf.spdk import rpc
from nvmeopf.spdk.build import Build
from nvmeopf.spdk.config import (
    TargetConfig,
    json_config,
    listen_address,
    memory_needed,
    target_command,
    target_env,
)
from nvmeopf.system import commands, drives, health, supervisor
from nvmeopf.system.machine import free_port
from nvmeopf.system.workspace import Workspace, describe_exit, socket_workspace
from nvmeopf.units import MIB

_START_SECONDS = 60
_CALL_SECONDS = 60
_PING_SECONDS = 5
# A medium may have to be given every zero, opening allocates whatever a file's volumes lack, and a
# drive may ask for two minutes to stop and as long to start.
_SLOW_CALLS = {
    "opf_device_format": 3600,
    "opf_device_open": 3600,
    "opf_device_grow": 3600,
    "opf_volume_create": 600,
    "opf_device_scan": 300,
    "opf_nvme_open": 300,
    "opf_nvme_close": 300,
}


class BaseTarget(ABC):
    """All its files are in one folder on its node. Whatever asks that node may raise NodeError."""

    def __init__(self, folder: Path, node: BaseNode = LOCAL) -> None:
        self.folder, self.node = folder, node

    @property
    @abstractmethod
    def pid(self) -> int | None:
        """None unless it is running."""

    @property
    @abstractmethod
    def config(self) -> TargetConfig:
        """What it was last started with."""

    @abstractmethod
    def _spawn(self, config: TargetConfig, command: list[str], env: dict[str, str]) -> None:
        """Start the process in the folder, with its output in the log."""

    @property
    def log(self) -> Path:
        return self.folder / "target.log"

    @property
    def shm_folder(self) -> Path:
        return self.folder / "shm"

    @property
    def rpc_socket(self) -> Path:
        return self.folder / "rpc.sock"

    @property
    def endpoint(self) -> rpc.Endpoint:
        return rpc.Endpoint(self.node, self.rpc_socket)

    @property
    def listen_address(self) -> dict[str, str]:
        return listen_address(self.config)

    @property
    def _on_node(self) -> str:
        return "" if self.node.is_local else f" on {self.node.name}"

    def call(self, method: str, /, **params: Any) -> Any:
        return rpc.call(self.endpoint, method, params, _SLOW_CALLS.get(method, _CALL_SECONDS))

    def answers(self) -> bool:
        try:
            rpc.call(self.endpoint, "spdk_get_version", {}, timeout=_PING_SECONDS)
        except NodeError:
            raise
        except TargetError:
            return False
        return True

    def read_log(self) -> str:
        with suppress(OSError):
            return self.node.call(commands.read_text, self.log)
        return ""

    def log_tail(self, lines: int) -> str:
        return "\n".join(self.read_log().strip().splitlines()[-lines:])

    def logged_errors(self) -> list[str]:
        lines = self.read_log().splitlines()
        return [line.partition("*ERROR*: ")[2] for line in lines if "*ERROR*: " in line]

    def launch(self, build: Build, config: TargetConfig) -> None:
        """Returns at once, so that several can start side by side. Then call `await_launch()`."""
        files = {"config.json": json_config(config, build.spdk)}
        self.node.call(supervisor.write_files, self.folder, files)
        command = target_command(build.target, config)
        self._spawn(config, command, target_env(config, self.shm_folder))

    def await_answer(self) -> None:
        """Wait for a target that may still be starting."""
        began, refusals = time.monotonic(), 0
        while pid := self.pid:
            waited = time.monotonic() - began
            # SPDK makes the socket a moment before it listens, so one refusal means nothing.
            if refusals == 2 or waited > _START_SECONDS:
                raise TargetError(f"the target (pid {pid}) does not answer")
            if self.node.call(commands.exists, self.rpc_socket):
                if self.answers():
                    return
                refusals += 1
            # A start that is slow is short of CPU, which looking must not take from it.
            time.sleep(0.05 if refusals else min(0.01 + waited / 20, 0.2))
        raise TargetError("it has ended")

    def _hugepage_shortage(self) -> str | None:
        """Whether it lacked hugepages. DPDK's own words name neither the size nor the cure."""
        config = self.config
        needed = memory_needed(config)
        if not config.drives or (free := self.node.call(drives.free_hugepages)) >= needed:
            return None
        return (
            f"its drives need {needed // MIB} MiB of hugepages, and {free // MIB} MiB are free: "
            "run nvmeopf deploy, or raise its variable nvmeopf_hugepages"
        )

    def _why_not_started(self) -> str | None:
        # Any later errors are those of giving up.
        logged = "; ".join(self.logged_errors()[:2]) or self.log_tail(3)
        if self.pid:
            return logged
        # It may have ended before it could write its log.
        if not logged and not self.node.call(health.has_room, self.folder):
            return f"the filesystem that holds {self.folder} is full"
        return self._hugepage_shortage() or logged

    def await_launch(self) -> None:
        """Returns once it listens, with no devices. If it cannot, the error has its own reason."""
        try:
            self.await_answer()
        except NodeError:
            raise
        except TargetError as error:
            raise self._failed_start(self._why_not_started() or str(error)) from error

    def _failed_start(self, reason: str) -> TargetError:
        return TargetError(f"the target did not start{self._on_node}: {reason}")


@dataclass(frozen=True)
class _RemoteProcess:
    """As much of a Popen as is needed of a process on another machine."""

    space: Held[Workspace]
    pid: int

    def wait(self, timeout: float) -> int:
        if (status := self.space.call(Workspace.wait, self.pid, timeout=timeout)) is None:
            raise subprocess.TimeoutExpired("the target", timeout)
        return status


class TemporaryTarget(BaseTarget):
    """A target that ends with whoever started it. Get one from `temporary_target()`."""

    process: subprocess.Popen[bytes] | _RemoteProcess

    def __init__(self, space: Held[Workspace], node: BaseNode, enter: Sequence[str]) -> None:
        super().__init__(space.call(Workspace.folder), node)
        self._space, self._enter = space, list(enter)

    @property
    def pid(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(0)
            return None
        return self.process.pid

    @property
    def config(self) -> TargetConfig:
        return self._config

    @property
    def port(self) -> int:
        return int(self.listen_address["trsvcid"])

    @property
    def title(self) -> str:
        return f"the {self.config.stack} target{self._on_node}"

    def _spawn(self, config: TargetConfig, command: list[str], env: dict[str, str]) -> None:
        self._config, space = config, self._space
        pid = space.call(Workspace.start, command, self.log, env, self._enter)
        is_local = self.node.is_local
        self.process = (
            space.call(Workspace.process, pid) if is_local else _RemoteProcess(space, pid)
        )

    def call(self, method: str, /, **params: Any) -> Any:
        try:
            return super().call(method, **params)
        except RpcError:
            raise
        except TargetError:
            self.check_alive(1)
            raise

    def check_alive(self, seconds: float = 0) -> None:
        """Raise an error that says how the target died, if it has or does within `seconds`."""
        with suppress(subprocess.TimeoutExpired):
            how = describe_exit(self.process.wait(seconds))
            raise TargetError(f"{self.title} {how}. Its log ends:\n{self.log_tail(6)}")


@contextmanager
def temporary_target(
    build: Build, config: TargetConfig, enter: Sequence[str] = (), node: BaseNode = LOCAL
) -> Iterator[TemporaryTarget]:
    """It is launched, and any thread can `await_launch()`. It ends with the block, or with this
    thread. `enter` is a command that runs the rest in a namespace.
    """
    port = config.port or node.call(free_port, config.address)
    with node.hold(socket_workspace) as space:
        target = TemporaryTarget(space, node, enter)
        target.launch(build, config.model_copy(update={"port": port}))
        yield target
