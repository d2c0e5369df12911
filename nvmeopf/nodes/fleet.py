"""Keeps the connections to many nodes, and does work on all of them at once."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from nvmeopf.nodes.base import BaseNode, LocalNode

if TYPE_CHECKING:
    from nvmeopf.nodes.ssh.connection import Connector
    from nvmeopf.nodes.ssh.node import SshNode

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MAX_THREADS = 256


class Fleet:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._nodes: dict[tuple[str, str], SshNode] = {}
        self._connector: Connector | None = None

    def node(self, name: str, ssh: str | None) -> BaseNode:
        """The node at that SSH destination, or this machine if there is none."""
        if ssh is None:
            return LocalNode(name)
        with self._lock:
            # paramiko takes long to import.
            from nvmeopf.nodes.ssh.connection import Connector
            from nvmeopf.nodes.ssh.node import SshNode

            self._connector = self._connector or Connector()
            return self._nodes.setdefault((name, ssh), SshNode(name, ssh, self._connector))

    def close(self) -> None:
        """Close all connections. The fleet connects again when it is next used."""
        with self._lock:
            nodes, connector = self._nodes, self._connector
            self._nodes, self._connector = {}, None
        for node in nodes.values():
            node.close()
        if connector:
            connector.close()

    def __enter__(self) -> "Fleet":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """The results in order. An error stops no other item: the first is raised when all are done.

    Unlike an executor's, these threads do not keep an interrupted command from ending.
    """
    tasks: list[tuple[_Item, Future[_Result]]] = [(item, Future()) for item in items]
    if len(tasks) == 1:
        return [work(tasks[0][0])]
    left = iter(tasks)

    def serve() -> None:
        for item, future in left:
            try:
                future.set_result(work(item))
            except BaseException as error:
                future.set_exception(error)

    threads = [threading.Thread(target=serve, daemon=True) for _ in tasks[:_MAX_THREADS]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [future.result() for _, future in tasks]
