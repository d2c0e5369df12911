"""JSON-RPC to an SPDK target.

A TargetError that is not an RpcError leaves open whether the calls took effect.
"""

import json
import logging
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from spdk.rpc.client import JSONRPCClient

from nvmeopf.errors import RpcError, TargetError
from nvmeopf.nodes.base import LOCAL, BaseNode
from nvmeopf.system.commands import exchange

Call = tuple[str, dict[str, Any]]
_Key = TypeVar("_Key")

_TIMEOUT = 60
# What SPDK answers while a subsystem is in the middle of another change.
_SUBSYSTEM_BUSY = "Internal error"
_UNKNOWN_PARAMETER = "a parameter is missing, unknown"
_BUSY_SECONDS = 10
_NO_SUCH_METHOD = -32601


@dataclass(frozen=True)
class Socket:
    """A target's RPC socket on any node. It is opened there, and never to the network."""

    node: BaseNode
    path: Path


# A path alone is on this machine.
Endpoint = Socket | Path


class _Client(JSONRPCClient):  # type: ignore[misc]
    """SPDK's client with a deadline. Its own recv() counts CPU time and matches no IDs."""

    def __init__(self, where: Endpoint) -> None:
        self._where = Socket(LOCAL, where) if isinstance(where, Path) else where
        super().__init__(str(self._where.path), log_level=logging.CRITICAL)

    def _connect(self, _path: str, _port: None) -> None:
        # Each client adds a handler to a logger that outlives it.
        self.get_logger().handlers.clear()

    def exchange(self, timeout: float) -> Iterator[dict[str, Any]]:
        """Its own flush() indents each request, with an encoder that is many times slower."""
        node, path, text = self._where.node, self._where.path, "".join(map(json.dumps, self._reqs))
        return map(json.loads, node.call(exchange, path, text, len(self._reqs), timeout=timeout))


def given(params: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in params.items() if value is not None}


def is_unknown_method(outcome: object) -> bool:
    """As a target answers that was started from an older data path."""
    return isinstance(outcome, RpcError) and outcome.code == _NO_SUCH_METHOD


def _outcome(method: str, reply: dict[str, Any]) -> Any:
    if "error" in reply:
        message = reply["error"]["message"].strip()
        if message.startswith(_UNKNOWN_PARAMETER):
            message += ". If nvmeopf was upgraded, restart the target: nvmeopf target restart"
        return RpcError(f"{method}: {message}", reply["error"]["code"])
    return reply["result"]


def call_all(path: Endpoint, calls: Sequence[Call], timeout: float = _TIMEOUT) -> list[Any]:
    """Each call's result or RpcError. They are sent at once, since SPDK looks only now and then."""
    try:
        client = _Client(path)
        ids = [client.add_request(method, given(params)) for method, params in calls]
        replies = {reply["id"]: reply for reply in client.exchange(timeout)}
        return [_outcome(call[0], replies[id_]) for call, id_ in zip(calls, ids, strict=True)]
    except (OSError, ValueError, KeyError) as error:
        raise TargetError(f"the target did not answer {calls[0][0]}") from error


def call(path: Endpoint, method: str, params: dict[str, Any], timeout: float = _TIMEOUT) -> Any:
    """Call `method`, leaving out parameters that are None."""
    (outcome,) = call_all(path, [(method, params)], timeout)
    if isinstance(outcome, RpcError):
        raise outcome
    return outcome


def call_in_step(path: Endpoint, sequences: Mapping[_Key, Sequence[Call]]) -> dict[_Key, RpcError]:
    """Run the sequences side by side, each in order. Returns the errors that stopped some."""
    left = {key: deque(calls) for key, calls in sequences.items() if calls}
    errors: dict[_Key, RpcError] = {}
    patience = time.monotonic() + _BUSY_SECONDS
    while left:
        outcomes = call_all(path, [calls[0] for calls in left.values()])
        for key, outcome in zip(left, outcomes, strict=True):
            if not isinstance(outcome, RpcError):
                left[key].popleft()
            elif not str(outcome).endswith(_SUBSYSTEM_BUSY) or time.monotonic() > patience:
                errors[key] = outcome
        left = {key: calls for key, calls in left.items() if calls and key not in errors}
    return errors
