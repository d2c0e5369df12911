"""A target process that ends with whoever started it, on any node."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nvmeopf.errors import RpcError, TargetError
from nvmeopf.nodes.base import LOCAL, BaseNode, Held
from nvmeopf.spdk import config, rpc
from nvmeopf.spdk.build import Build
from nvmeopf.spdk.config import TargetConfig, target_command, target_env
from nvmeopf.spdk.live import release_of
from nvmeopf.system.commands import read_text
from nvmeopf.system.machine import free_port
from nvmeopf.system.workspace import Workspace, describe_exit, socket_workspace

_START_SECONDS = 60
_CALL_SECONDS = 60
_SHM = "shm"
# A medium may have to be given every zero, and a drive may ask for minutes to stop and to start.
_SLOW_CALLS = {"opf_device_format": 3600, "opf_nvme_open": 300, "opf_nvme_close": 300}


@dataclass(frozen=True)
class _ProcessThere:
    """As much of a Popen as is needed of a process on another machine."""

    space: Held[Workspace]
    pid: int

    def wait(self, timeout: float) -> int:
        if (status := self.space.call(Workspace.wait, self.pid, timeout=timeout)) is None:
            raise subprocess.TimeoutExpired("the target", timeout)
        return status


@dataclass(frozen=True)
class TemporaryTarget:
    spec: TargetConfig
    port: int
    process: subprocess.Popen[bytes] | _ProcessThere
    rpc_socket: rpc.Endpoint
    log: Path
    node: BaseNode = LOCAL

    @property
    def title(self) -> str:
        where = "" if self.node.is_local else f" on {self.node.name}"
        return f"the {self.spec.stack} target{where}"

    @property
    def shm_folder(self) -> Path:
        return self.log.with_name(_SHM)

    def call(self, method: str, /, **params: Any) -> Any:
        timeout = _SLOW_CALLS.get(method, _CALL_SECONDS)
        try:
            return rpc.call(self.rpc_socket, method, params, timeout)
        except RpcError:
            raise
        except TargetError:
            self.check_alive(patience=1)
            raise

    def read_log(self) -> str:
        return self.node.call(read_text, self.log)

    def last_words(self) -> str:
        return "\n".join(self.read_log().strip().splitlines()[-6:])

    def check_alive(self, patience: float = 0) -> None:
        """Raise an error that says how the target died, if it has or does within `patience` s."""
        with suppress(subprocess.TimeoutExpired):
            how = describe_exit(self.process.wait(patience))
            raise TargetError(f"{self.title} {how}. Its log ends:\n{self.last_words()}")

    def logged_errors(self) -> list[str]:
        return logged_errors(self.log, self.node)


def logged_errors(log: Path, node: BaseNode = LOCAL) -> list[str]:
    """SPDK answers many calls with "Invalid parameters" and gives the reason only here."""
    lines = node.call(read_text, log).splitlines()
    return [line.partition("*ERROR*: ")[2] for line in lines if "*ERROR*: " in line]


def _await_rpc(target: TemporaryTarget) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        target.check_alive(patience=0.01)
        with suppress(TargetError):
            rpc.call(target.rpc_socket, "spdk_get_version", {}, timeout=5)
            return
    raise TargetError(f"{target.title} did not start in {_START_SECONDS} s:\n{target.last_words()}")


def configure(target: TemporaryTarget) -> None:
    """Give a target that has just been started its transport."""
    _await_rpc(target)
    spec = target.spec
    try:
        spdk = release_of(target.rpc_socket).spdk
        for method, params in config.startup_calls(spec, spdk):
            target.call(method, **params)
        target.call("framework_start_init")
        method, params = config.creation_call(spec, spdk)
        target.call(method, **params)
    except RpcError as error:
        reasons = "; ".join([str(error), *target.logged_errors()])
        where = "" if target.node.is_local else f" on {target.node.name}"
        raise TargetError(f"the target did not start{where}: {reasons}") from error


@contextmanager
def started_target(
    build: Build, spec: TargetConfig, enter: Sequence[str] = (), node: BaseNode = LOCAL
) -> Iterator[TemporaryTarget]:
    """Returns at once: any thread can then `configure()` it. It ends with the block, or with this
    thread.
    """
    with node.hold(socket_workspace) as space:
        folder = space.call(Workspace.folder)
        socket, log = folder / "rpc.sock", folder / "target.log"
        command = [*target_command(build, spec, socket), "--wait-for-rpc"]
        env = target_env(spec, folder / _SHM)
        pid = space.call(Workspace.start, command, log, env, list(enter))
        port = spec.port or node.call(free_port, spec.address)
        if node.is_local:
            yield TemporaryTarget(spec, port, space.call(Workspace.process, pid), socket, log, node)
        else:
            yield TemporaryTarget(
                spec, port, _ProcessThere(space, pid), rpc.Socket(node, socket), log, node
            )


@contextmanager
def running_target(
    build: Build, spec: TargetConfig, enter: Sequence[str] = ()
) -> Iterator[TemporaryTarget]:
    """A target with its transport and no devices. It ends with the block, or with this thread."""
    with started_target(build, spec, enter) as target:
        configure(target)
        yield target
