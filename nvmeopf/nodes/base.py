"""A machine on which to call this folder's functions: this one, or one over SSH."""

import base64
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Concatenate, Generic, ParamSpec, Protocol, TypeVar

from nvmeopf.system import commands
from nvmeopf.units import KIB

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Object = TypeVar("_Object")
_Object_co = TypeVar("_Object_co", covariant=True)

# What a call may take, on a node that answers otherwise, beyond a `timeout` that it is given.
CALL_SECONDS = 120
_CHUNK = 512 * KIB


class Held(Protocol[_Object_co]):
    """An object that stays on its node. Use it from one thread."""

    def call(
        self,
        method: Callable[Concatenate[_Object_co, _Arguments], _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """As in `held.call(Class.method, 1)`. Keep it short: the object's end waits for it."""


class BaseNode(ABC):
    """Any thread may use it. Whatever goes wrong on the way there is a NodeError."""

    name: str
    is_local: bool

    @abstractmethod
    def call(
        self,
        function: Callable[_Arguments, _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Call a module-level function there.

        Arguments are JSON's types and paths. The result may also hold dataclasses, and is
        rebuilt by its annotation. Our own errors and OSError arrive as themselves.
        """

    @abstractmethod
    def hold(
        self,
        manager: Callable[_Arguments, AbstractContextManager[_Object]],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> AbstractContextManager[Held[_Object]]:
        """Enter a context there, on a thread that lasts as long. It is left when the block ends,
        and also, the latest first, if the node stops hearing from us.
        """

    def run(
        self, command: Sequence[str | Path], stdin: str = "", timeout: float = 60
    ) -> commands.Finished:
        """No shell sees the words."""
        return self.call(commands.run, [str(word) for word in command], stdin, timeout=timeout)

    def put(self, source: Path, destination: Path) -> None:
        """With its mode. It is never seen in part."""
        partial = destination.with_name(f".{destination.name}.partial")
        with source.open("rb") as file:
            for offset in range(0, os.fstat(file.fileno()).st_size or 1, _CHUNK):
                chunk = base64.b64encode(file.read(_CHUNK)).decode()
                self.call(commands.write_chunk, partial, offset, chunk)
        self.call(commands.move_into_place, partial, destination, source.stat().st_mode & 0o777)


@dataclass(frozen=True)
class _HeldHere(Generic[_Object]):
    held: _Object

    def call(
        self,
        method: Callable[Concatenate[_Object, _Arguments], _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        return method(self.held, *args, **kwargs)


class LocalNode(BaseNode):
    is_local = True

    def __init__(self, name: str = "local") -> None:
        self.name = name

    def call(
        self,
        function: Callable[_Arguments, _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        return function(*args, **kwargs)

    @contextmanager
    def hold(
        self,
        manager: Callable[_Arguments, AbstractContextManager[_Object]],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> Iterator[Held[_Object]]:
        with manager(*args, **kwargs) as held:
            yield _HeldHere(held)


LOCAL = LocalNode()
