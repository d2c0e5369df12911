"""Our end of the conversation with one agent."""

import itertools
import shlex
import threading
import time
from concurrent.futures import CancelledError, Future
from concurrent.futures import TimeoutError as NoResultError
from contextlib import suppress
from typing import Any

import paramiko

from nvmeopf.errors import NodeError, UnreachableError
from nvmeopf.nodes.agent import wire
from nvmeopf.nodes.agent.zipapp import agent_zipapp

_START_SECONDS = 30
# It reads the agent's size and then its zip from standard input, and imports it from memory.
_PYTHON = (
    "import os, sys; "
    "sys.version_info < (3, 10) and sys.exit("
    '"its python3 is " + sys.version.split()[0] + ", and 3.10 or later is needed"); '
    'source, zipapp = sys.stdin.buffer, open(os.memfd_create("nvmeopf-agent"), "wb"); '
    "zipapp.write(source.read(int(source.readline()))); zipapp.flush(); "
    'sys.path.insert(0, "/proc/self/fd/%d" % zipapp.fileno()); '
    "from nvmeopf.nodes.agent.server import serve; serve()"
)
# As root if that takes no password. It is one line without `!`, for logins with tcsh.
_SHELL = (
    'as=; [ "$(id -u)" = 0 ] || { sudo -n true 2>/dev/null && as="sudo -n"; }; '
    'exec $as python3 -I -S -c "$0"'
)
_COMMAND = shlex.join(["sh", "-c", _SHELL, _PYTHON])


class Session:
    """Starts the agent. Any number of calls can be under way at once."""

    def __init__(self, node: str, transport: paramiko.Transport) -> None:
        self._node, self._transport = node, transport
        self._ids = itertools.count(1)
        self._waiting: dict[int, Future[dict[str, Any]]] = {}
        self._sending, self._ended = threading.Lock(), threading.Event()
        self.why_ended: str | None = None
        # Not all of paramiko's waits have a deadline, but all end with the transport.
        watchdog = threading.Timer(_START_SECONDS, self.close, ["python3 did not start in time"])
        watchdog.daemon = True
        watchdog.start()
        try:
            self._channel = self._start()
        except BaseException:
            self.close()
            raise
        finally:
            watchdog.cancel()
        for work in (self._listen, self._ping):
            threading.Thread(target=work, daemon=True).start()

    def _start(self) -> paramiko.Channel:
        try:
            channel = self._transport.open_session(timeout=_START_SECONDS)
            channel.exec_command(_COMMAND)
            with suppress(OSError):
                channel.sendall(b"%d\n%b" % (len(agent_zipapp()), agent_zipapp()))
            if any(line.endswith(wire.GREETING) for line in channel.makefile("rb")):
                return channel
            said = channel.makefile_stderr("rb").read().decode(errors="replace").strip()
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise self._lost(str(error) or "the connection ended") from error
        if self.why_ended or not self._transport.is_active():
            raise self._lost("the connection ended")
        reason = said.splitlines()[-1] if said else "the login ended at once"
        raise NodeError(f"cannot run Python on the node {self._node}: {reason}")

    def _lost(self, why: str) -> UnreachableError:
        return UnreachableError(f"the node {self._node} is out of reach: {self.why_ended or why}")

    def _ping(self) -> None:
        while not self._ended.wait(wire.PING_SECONDS):
            self._send({"id": 0, "do": "ping"})

    def _send(self, message: dict[str, Any]) -> None:
        line = wire.encode(message)
        with self._sending:
            try:
                self._channel.sendall(line)
            except (OSError, EOFError, paramiko.SSHException):
                self.close("the connection ended")
            except BaseException:
                # Half of a line may be out.
                self.close("we were interrupted")
                raise

    def _listen(self) -> None:
        why, pending = "the connection ended", bytearray()
        self._channel.settimeout(wire.OUR_PATIENCE)
        try:
            while data := self._channel.recv(1 << 20):
                pending += data
                if b"\n" in data:
                    *lines, pending = pending.split(b"\n")
                    for reply in (wire.decode(bytes(line)) for line in lines):
                        if waiting := self._waiting.get(reply["id"]):
                            waiting.set_result(reply)
        except TimeoutError:
            why = f"it has been silent for {wire.OUR_PATIENCE} s"
        except (ValueError, LookupError, TypeError):
            why = "its answer makes no sense"
        finally:
            self.close(why)
            for waiting in list(self._waiting.values()):
                waiting.cancel()

    def new_id(self) -> int:
        return next(self._ids)

    def ask(self, request: dict[str, Any], timeout: float) -> Any:
        request = {"id": self.new_id(), **request}
        answer = self._waiting[request["id"]] = Future()
        deadline = time.monotonic() + timeout
        try:
            if not self.why_ended:
                self._send(request)
            if self.why_ended:
                answer.cancel()
            reply = answer.result(deadline - time.monotonic())
        except NoResultError:
            what = request.get("function", request["do"])
            problem = f"the node {self._node} did not finish {what} in {timeout:g} s"
            raise NodeError(problem) from None
        except CancelledError:
            raise self._lost("") from None
        finally:
            del self._waiting[request["id"]]
        if "error" in reply:
            raise wire.rebuild_error(reply["error"], self._node)
        return reply["result"]

    def close(self, why: str = "the connection was closed") -> None:
        self.why_ended = self.why_ended or why
        self._ended.set()
        with suppress(OSError, EOFError, paramiko.SSHException):
            self._transport.close()
