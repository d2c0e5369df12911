"""A target process on this machine."""

import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nvmeopf.builder.cache import Build
from nvmeopf.control import rpc, transports
from nvmeopf.control.command import target_command, target_env
from nvmeopf.control.models import TargetSpec
from nvmeopf.errors import RpcError, TargetError
from nvmeopf.node.machine import free_port
from nvmeopf.node.workspace import describe_exit, tail, workspace

_START_SECONDS = 60
# A socket's path has room for 107 bytes.
_MAX_TEMP_PATH = 70


@dataclass(frozen=True)
class Target:
    spec: TargetSpec
    port: int
    process: subprocess.Popen[bytes]
    rpc_socket: Path
    log: Path

    def call(self, method: str, /, **params: Any) -> Any:
        try:
            return rpc.call(self.rpc_socket, method, params)
        except RpcError:
            raise
        except TargetError:
            self.check_alive(patience=1)
            raise

    def check_alive(self, patience: float = 0) -> None:
        """Raise an error that says how the target died, if it has or does within `patience` s."""
        with suppress(subprocess.TimeoutExpired):
            how = describe_exit(self.process.wait(patience))
            raise TargetError(
                f"the {self.spec.stack} target {how}. Its log ends:\n{tail(self.log, 6)}"
            )

    def logged_errors(self) -> list[str]:
        return logged_errors(self.log)


def logged_errors(log: Path) -> list[str]:
    """SPDK answers many calls with "Invalid parameters" and gives the reason only here."""
    lines = log.read_text(errors="replace").splitlines()
    return [line.partition("*ERROR*: ")[2] for line in lines if "*ERROR*: " in line]


def _await_rpc(target: Target) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        target.check_alive(patience=0.01)
        with suppress(TargetError):
            rpc.call(target.rpc_socket, "spdk_get_version", {}, timeout=5)
            return
    raise TargetError(f"the target did not start in {_START_SECONDS} s:\n{tail(target.log, 6)}")


def _configure(target: Target) -> None:
    spec = target.spec
    try:
        for method, params in transports.startup_calls(spec):
            target.call(method, **params)
        target.call("framework_start_init")
        method, params = transports.creation_call(spec)
        target.call(method, **params)
    except RpcError as error:
        reasons = "; ".join([str(error), *target.logged_errors()])
        raise TargetError(f"the target did not start: {reasons}") from error


@contextmanager
def running_target(build: Build, spec: TargetSpec, enter: Sequence[str] = ()) -> Iterator[Target]:
    """A target with its transport and no devices. It ends with the block, or with this thread."""
    parent = None if len(tempfile.gettempdir().encode()) <= _MAX_TEMP_PATH else Path("/tmp")
    with workspace(parent) as space:
        rpc_socket, log = space.path / "rpc.sock", space.path / "target.log"
        command = [*target_command(build, spec, rpc_socket), "--wait-for-rpc"]
        process = space.spawn(command, stdout=log, env=target_env(spec), enter=enter)
        target = Target(spec, spec.port or free_port(spec.address), process, rpc_socket, log)
        _await_rpc(target)
        _configure(target)
        yield target
