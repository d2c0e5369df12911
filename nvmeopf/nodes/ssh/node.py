"""A node over SSH. Its one connection is made when first needed, kept, and made again if lost."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

from pydantic import TypeAdapter

from nvmeopf.errors import NodeError
from nvmeopf.nodes.base import CALL_SECONDS, BaseNode, Held
from nvmeopf.nodes.ssh.dial import Dialer
from nvmeopf.nodes.ssh.session import Session

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Object = TypeVar("_Object")

# For so long a failure is repeated without a new try, so that a command waits for it only once.
_RETRY_SECONDS = 10


@cache
def _result_type(function: Callable[..., Any]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(function)["return"])


def _request(do: str, function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    name = f"{function.__module__}:{function.__qualname__}"
    return {"do": do, "function": name, "args": args, "kwargs": kwargs}


def _ask(session: Session, request: dict[str, Any]) -> Any:
    return session.ask(request, CALL_SECONDS + request["kwargs"].get("timeout", 0))


@dataclass(frozen=True)
class _HeldThere:
    session: Session
    id: int

    def call(
        self,
        method: Callable[Concatenate[Any, _Arguments], _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        answer = _ask(self.session, {**_request("call", method, args, kwargs), "held": self.id})
        result: _Result = _result_type(method).validate_python(answer)
        return result

    def release(self) -> None:
        self.session.ask({"do": "release", "held": self.id}, CALL_SECONDS)


class SshNode(BaseNode):
    """Calls run as root if the user is root or has sudo without a password, else as the user."""

    is_local = False

    def __init__(self, name: str, destination: str, dialer: Dialer | None = None) -> None:
        self.name, self.destination = name, destination
        self._dialer = dialer or Dialer()
        self._connecting = threading.Lock()
        self._session: Session | None = None
        self._failure: tuple[float, NodeError] | None = None

    def _connected(self) -> Session:
        with self._connecting:
            if self._session and not self._session.why_ended:
                return self._session
            if self._failure and time.monotonic() < self._failure[0]:
                raise type(self._failure[1])(str(self._failure[1]))
            began = time.monotonic()
            try:
                self._session = Session(self.name, self._dialer.dial(self.name, self.destination))
            except NodeError as error:
                now = time.monotonic()
                self._failure = now + min(max(now - began, 1) * 2, _RETRY_SECONDS), error
                raise
            return self._session

    def call(
        self,
        function: Callable[_Arguments, _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        answer = _ask(self._connected(), _request("call", function, args, kwargs))
        result: _Result = _result_type(function).validate_python(answer)
        return result

    @contextmanager
    def hold(
        self,
        manager: Callable[_Arguments, AbstractContextManager[_Object]],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> Iterator[Held[_Object]]:
        session = self._connected()
        request = _request("hold", manager, args, kwargs)
        held = _HeldThere(session, session.new_id())
        try:
            _ask(session, {**request, "id": held.id})
            yield held
        except BaseException:
            # The first error is the one to tell of, and a node that is cut off cleans up itself.
            with suppress(NodeError):
                held.release()
            raise
        held.release()

    def close(self) -> None:
        if self._session:
            self._session.close()
