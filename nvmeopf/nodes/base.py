"""A node is a machine on which to call the functions of `system`: this one, or one over SSH."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from nvmeopf.system import commands
from nvmeopf.units import KIB

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Object = TypeVar("_Object")
_Object_co = TypeVar("_Object_co", covariant=True)
Function = Callable[..., Any]

_CHUNK = 512 * KIB


@dataclass(frozen=True)
class Held(Generic[_Object_co]):
    """An object that stays on its node. Use it from one thread."""

    # It takes the method, its arguments and its keyword arguments.
    _call: Callable[[Function, Any, Any], Any]

    def call(
        self,
        method: Callable[Concatenate[_Object_co, _Arguments], _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Call a method, as in `held.call(Class.method, 1)`. Releasing the object waits for it."""
        return cast(_Result, self._call(method, args, kwargs))


class BaseNode(ABC):
    """Any thread may use a node. A failure to reach it or to log in raises NodeError."""

    name: str
    is_local: bool

    @abstractmethod
    def _call(self, function: Function, args: Any, kwargs: Any) -> Any: ...

    @abstractmethod
    def _hold(self, manager: Function, args: Any, kwargs: Any) -> AbstractContextManager[Any]: ...

    def call(
        self,
        function: Callable[_Arguments, _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Call a module-level function on the node.

        Arguments are JSON's types, bytes and paths. The result may also hold dataclasses, and is
        rebuilt by its annotation. Our own errors and OSError arrive as themselves.
        """
        return cast(_Result, self._call(function, args, kwargs))

    def hold(
        self,
        manager: Callable[_Arguments, AbstractContextManager[_Object]],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> AbstractContextManager[Held[_Object]]:
        """Enter a context manager on the node, on a thread of its own, until the block ends. If the
        node stops hearing from us, it leaves all such contexts itself, the latest first.
        """
        return self._hold(manager, args, kwargs)

    def run(
        self, command: Sequence[str | Path], stdin: str = "", timeout: float = 60
    ) -> commands.Finished:
        """Run a program on the node, without a shell."""
        return self.call(commands.run, [str(word) for word in command], stdin, timeout=timeout)

    def put(self, source: Path, destination: Path) -> None:
        """Copy a file and its mode to the node. It appears there only once it is whole."""
        partial = destination.with_name(f".{destination.name}.partial")
        with source.open("rb") as file:
            for offset in range(0, os.fstat(file.fileno()).st_size or 1, _CHUNK):
                self.call(commands.write_chunk, partial, offset, file.read(_CHUNK))
        self.call(commands.move_into_place, partial, destination, source.stat().st_mode & 0o777)


class LocalNode(BaseNode):
    is_local = True

    def __init__(self, name: str = "local") -> None:
        self.name = name

    def _call(self, function: Function, args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    @contextmanager
    def _hold(self, manager: Function, args: Any, kwargs: Any) -> Iterator[Held[Any]]:
        with manager(*args, **kwargs) as held:
            yield Held(lambda method, args, kwargs: method(held, *args, **kwargs))


LOCAL = LocalNode()
