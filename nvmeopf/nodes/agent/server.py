"""Runs on a node for as long as our SSH connection lasts, and carries out our calls."""

import os
import queue
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial, reduce
from importlib import import_module
from typing import Any, BinaryIO

from nvmeopf.nodes.agent import wire

_Message = dict[str, Any]

_RELEASE_SECONDS = 60


def _apply(request: _Message, *first: object) -> Any:
    module, _, name = request["function"].partition(":")
    function: Any = reduce(getattr, name.split("."), import_module(module))
    return function(*first, *request["args"], **request["kwargs"])


class _Agent:
    def __init__(self, output: BinaryIO) -> None:
        self._output, self._writing = output, threading.Lock()
        self._holders: dict[int, tuple[threading.Thread, queue.SimpleQueue[_Message]]] = {}

    def _answer(self, request: _Message, work: Callable[[], object]) -> None:
        try:
            line = wire.encode({"id": request["id"], "result": work()})
        except Exception as error:
            line = wire.encode({"id": request["id"], "error": wire.describe_error(error)})
        if request["id"] is not None:
            with self._writing, suppress(OSError):
                self._output.write(line)
                self._output.flush()

    def _hold(self, request: _Message, inbox: "queue.SimpleQueue[_Message]") -> None:
        """Enter a context manager, and call its object's methods until it is released."""
        held: list[object] = []
        with ExitStack() as stack:
            self._answer(request, lambda: held.append(stack.enter_context(_apply(request))))
            while (next_ := inbox.get())["do"] != "release":
                self._answer(next_, partial(_apply, next_, *held))
            self._answer(next_, stack.close)
        del self._holders[request["id"]]

    def handle(self, request: _Message) -> None:
        if "held" in request:
            # A thread of an interrupted command may still call an object that has been released.
            if holder := self._holders.get(request["held"]):
                holder[1].put(request)
        elif request["do"] == "hold":
            inbox: queue.SimpleQueue[_Message] = queue.SimpleQueue()
            thread = threading.Thread(target=self._hold, args=[request, inbox], daemon=True)
            self._holders[request["id"]] = thread, inbox
            thread.start()
        else:
            work = partial(_apply, request) if request["do"] == "call" else lambda: None
            threading.Thread(target=self._answer, args=[request, work], daemon=True).start()

    def release_all(self) -> None:
        for thread, inbox in reversed(list(self._holders.values())):
            inbox.put({"id": None, "do": "release"})
            thread.join(_RELEASE_SECONDS)


def _requests(descriptor: int) -> Iterator[_Message]:
    """Yield requests until the connection ends, or goes silent because the network is cut."""
    pending = b""
    while select.select([descriptor], [], [], wire.AGENT_TIMEOUT)[0]:
        if not (data := os.read(descriptor, 1 << 20)):
            return
        *lines, pending = (pending + data).split(b"\n")
        yield from map(wire.decode, lines)


def serve() -> None:
    # Nothing that we start may read or write the connection.
    source, output = os.dup(0), os.fdopen(os.dup(1), "wb")
    null = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(null, standard)
    os.chdir("/")
    endings = (signal.SIGTERM, signal.SIGHUP)
    for number in endings:
        signal.signal(number, lambda *_: sys.exit(1))
    output.write(wire.GREETING)
    output.flush()
    agent = _Agent(output)
    try:
        for request in _requests(source):
            agent.handle(request)
    finally:
        for number in endings:
            signal.signal(number, lambda *_: None)
        agent.release_all()
        os._exit(0)
