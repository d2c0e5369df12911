"""A node over SSH, and our end of the session with the agent that runs there."""

import itertools
import shlex
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from concurrent.futures import TimeoutError as NoResultError
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, get_type_hints

import paramiko
from pydantic import TypeAdapter

from nvmeopf.errors import NodeError, UnreachableError
from nvmeopf.nodes.agent import wire
from nvmeopf.nodes.agent.zipapp import agent_zipapp
from nvmeopf.nodes.base import BaseNode, Function, Held
from nvmeopf.nodes.ssh.connection import Connector

# A failure to connect is remembered for up to so long, so that a command waits for it only once.
_RETRY_SECONDS = 10
_START_SECONDS = 30
# How long a call may take, on top of its own argument `timeout` if it has one.
_CALL_SECONDS = 120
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
# It becomes root if that needs no password. It is one line without `!`, as tcsh logins require.
_SHELL = (
    'as=; [ "$(id -u)" = 0 ] || { sudo -n true 2>/dev/null && as="sudo -n"; }; '
    'exec $as python3 -I -S -c "$0"'
)
_COMMAND = shlex.join(["sh", "-c", _SHELL, _PYTHON])


class _Session:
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
                # Half of the line may have been sent, so the session cannot go on.
                self.close("we were interrupted")
                raise

    def _listen(self) -> None:
        why, pending = "the connection ended", bytearray()
        self._channel.settimeout(wire.NODE_TIMEOUT)
        try:
            while data := self._channel.recv(1 << 20):
                pending += data
                if b"\n" in data:
                    *lines, pending = pending.split(b"\n")
                    for reply in (wire.decode(bytes(line)) for line in lines):
                        if waiting := self._waiting.get(reply["id"]):
                            waiting.set_result(reply)
        except TimeoutError:
            why = f"it has been silent for {wire.NODE_TIMEOUT} s"
        except (ValueError, LookupError, TypeError):
            why = "its answer makes no sense"
        finally:
            self.close(why)
            for waiting in list(self._waiting.values()):
                waiting.cancel()

    def new_id(self) -> int:
        return next(self._ids)

    def ask(self, request: dict[str, Any]) -> Any:
        timeout = _CALL_SECONDS + request.get("kwargs", {}).get("timeout", 0)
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


@cache
def _result_type(function: Function) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(function)["return"])


def _request(do: str, function: Function, args: Any, kwargs: Any) -> dict[str, Any]:
    name = f"{function.__module__}:{function.__qualname__}"
    return {"do": do, "function": name, "args": args, "kwargs": kwargs}


def _call_in(session: _Session, function: Function, args: Any, kwargs: Any, **held: int) -> Any:
    """With `held`, the function is a method of the object that the agent holds under that ID."""
    answer = session.ask(_request("call", function, args, kwargs) | held)
    return _result_type(function).validate_python(answer)


class SshNode(BaseNode):
    """It connects when it is first used, keeps the connection, and connects again if that is lost.

    Calls run as root if the user is root or has sudo without a password, and else as the user.
    """

    is_local = False

    def __init__(self, name: str, destination: str, connector: Connector | None = None) -> None:
        self.name, self.destination = name, destination
        self._connector = connector or Connector()
        self._connecting = threading.Lock()
        self._session: _Session | None = None
        self._failure: tuple[float, NodeError] | None = None

    def _connected(self) -> _Session:
        with self._connecting:
            if self._session and not self._session.why_ended:
                return self._session
            if self._failure and time.monotonic() < self._failure[0]:
                raise type(self._failure[1])(str(self._failure[1]))
            began = time.monotonic()
            try:
                self._session = _Session(
                    self.name, self._connector.connect(self.name, self.destination)
                )
            except NodeError as error:
                now = time.monotonic()
                self._failure = now + min(max(now - began, 1) * 2, _RETRY_SECONDS), error
                raise
            return self._session

    def _call(self, function: Function, args: Any, kwargs: Any) -> Any:
        return _call_in(self._connected(), function, args, kwargs)

    @contextmanager
    def _hold(self, manager: Function, args: Any, kwargs: Any) -> Iterator[Held[Any]]:
        session = self._connected()
        held = session.new_id()
        release = {"do": "release", "held": held}
        try:
            session.ask({**_request("hold", manager, args, kwargs), "id": held})
            yield Held(partial(_call_in, session, held=held))
        except BaseException:
            # The first error is the one to report, and a node that is cut off cleans up by itself.
            with suppress(NodeError):
                session.ask(release)
            raise
        session.ask(release)

    def close(self) -> None:
        if self._session:
            self._session.close()
