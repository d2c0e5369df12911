"""Processes on this machine that outlive whoever started them. All about one is in one folder."""

import fcntl
import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.builder.cache import Build
from nvmeopf.control import rpc, steps, transports
from nvmeopf.control.command import target_command, target_env
from nvmeopf.control.models import DISCOVERY_NQN, TargetSpec
from nvmeopf.control.target import logged_errors
from nvmeopf.errors import TargetError
from nvmeopf.node.locks import is_locked, set_lock
from nvmeopf.node.workspace import tail

_START_SECONDS = 60
_STOP_SECONDS = 20
_PING_SECONDS = 5
_MAX_SOCKET_PATH = 107
# Its standard input is the locked pid file, so the lock lasts exactly as long as the process.
_LAUNCHER = 'echo $$ >&0 && exec "$@"'


def _config(spec: TargetSpec, address: dict[str, str]) -> str:
    """The target applies this before it opens its RPC socket, so it is never seen half set up."""
    calls = [
        *transports.startup_calls(spec),
        transports.creation_call(spec),
        steps.listen(DISCOVERY_NQN, address),
    ]
    config = [{"method": method, "params": rpc.given(params)} for method, params in calls]
    return json.dumps({"subsystems": [{"subsystem": "nvmf", "config": config}]}, indent=2)


@dataclass(frozen=True)
class Detached:
    """A process in a session of its own, known by the locked pid file in its working folder.

    Callers make sure that only one of them starts or stops it at a time.
    """

    folder: Path

    @property
    def pid(self) -> int | None:
        """None unless it is running."""
        with suppress(FileNotFoundError), (self.folder / "pid").open() as file:
            # The lock is taken a moment before the ID is written.
            while is_locked(file.fileno()):
                if text := os.pread(file.fileno(), 32, 0):
                    return int(text)
                time.sleep(0.005)
        return None

    def launch(self, command: list[str], env: dict[str, str], log: Path) -> None:
        with (self.folder / "pid").open("w+b") as pid_file, log.open("ab") as output:
            set_lock(pid_file.fileno(), fcntl.F_WRLCK)
            subprocess.run(
                ["setsid", "--fork", "sh", "-c", _LAUNCHER, "nvmeopf", *command],
                cwd=self.folder,
                env=env,
                stdin=pid_file,
                stdout=output,
                stderr=output,
                check=False,
            )

    def _end_with(self, process: int, number: signal.Signals) -> bool:
        signal.pidfd_send_signal(process, number)
        signal.pidfd_send_signal(process, signal.SIGCONT)
        deadline = time.monotonic() + _STOP_SECONDS
        while self.pid and time.monotonic() < deadline:
            time.sleep(0.01)
        return not self.pid

    def end(self) -> bool:
        """End it politely, and then by force. False if it is still there."""
        if pid := self.pid:
            with suppress(ProcessLookupError), os.fdopen(os.pidfd_open(pid), "rb", 0) as process:
                # If it is still running now, the descriptor is its own and no successor's.
                if self.pid == pid:
                    endings = (signal.SIGTERM, signal.SIGKILL)
                    return any(self._end_with(process.fileno(), how) for how in endings)
        return True


class Daemon(Detached):
    """A target."""

    @property
    def log(self) -> Path:
        return self.folder / "target.log"

    @property
    def rpc_socket(self) -> Path:
        path = self.folder / "rpc.sock"
        fits = len(os.fsencode(path)) <= _MAX_SOCKET_PATH
        return path if fits else Path(f"/proc/{self.pid}/cwd/rpc.sock")

    @property
    def spec(self) -> TargetSpec:
        """What it was last started with."""
        return TargetSpec.model_validate(
            json.loads((self.folder / "spec.json").read_text())["spec"]
        )

    @property
    def listen_address(self) -> dict[str, str]:
        spec = self.spec
        assert spec.port
        return transports.listen_address(spec, spec.port)

    def answers(self) -> bool:
        with suppress(TargetError):
            rpc.call(self.rpc_socket, "spdk_get_version", {}, timeout=_PING_SECONDS)
            return True
        return False

    def start(self, build: Build, spec: TargetSpec) -> None:
        """Returns once it listens, with no devices. If it cannot, the error has its own reason."""
        assert spec.port
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for stale in self.folder.glob("rpc.sock*"):
            stale.unlink()
        with suppress(FileNotFoundError):
            self.log.replace(self.folder / "previous.log")
        saved = {"version": 1, "spec": spec.model_dump(mode="json")}
        (self.folder / "spec.json").write_text(json.dumps(saved, indent=2))
        config = self.folder / "config.json"
        config.write_text(_config(spec, transports.listen_address(spec, spec.port)))
        # The folder's own path may be too long for a socket.
        command = target_command(build, spec, Path("/proc/self/cwd/rpc.sock"))
        env = {key: value for key, value in os.environ.items() if not key.startswith("NVMEOPF_")}
        self.launch([*command, "--json", config.name], env | target_env(spec), self.log)
        try:
            self.await_start()
        except TargetError as error:
            reason = next(iter(logged_errors(self.log)), None) or tail(self.log, 3) or error
            raise TargetError(f"the target did not start: {reason} (see {self.log})") from error

    def await_start(self) -> None:
        """Wait for a target that may still be starting to answer."""
        deadline = time.monotonic() + _START_SECONDS
        while self.pid:
            was_open = self.rpc_socket.exists()
            if was_open and self.answers():
                return
            # SPDK makes the socket a moment before it listens, so one refusal means nothing.
            if time.monotonic() > deadline or (was_open and self.pid and not self.answers()):
                raise TargetError(f"the target (pid {self.pid}) does not answer")
            time.sleep(0.01)
        raise TargetError("it has ended")

    def stop(self) -> None:
        if not self.end():
            raise TargetError(f"the target (pid {self.pid}) does not stop")
        for stale in self.folder.glob("rpc.sock*"):
            stale.unlink()
