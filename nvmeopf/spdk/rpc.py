"""JSON-RPC to an SPDK target.

A TargetError that is not an RpcError leaves open whether the calls took effect.
"""

import json
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from nvmeopf.errors import RpcError, TargetError
from nvmeopf.nodes.base import BaseNode
from nvmeopf.system.commands import exchange

Call = tuple[str, dict[str, Any]]
_Key = TypeVar("_Key")

_TIMEOUT = 60
# What SPDK answers while a subsystem is in the middle of another change, and we for a volume.
_BUSY = "Internal error", "changed, copied or deleted"
_UNKNOWN_PARAMETER = "a parameter is missing, unknown"
_BUSY_SECONDS = 10


@dataclass(frozen=True)
class Endpoint:
    """A target's RPC socket on any node. It is opened there, and never to the network."""

    node: BaseNode
    path: Path


def given(params: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that are not None."""
    return {key: value for key, value in params.items() if value is not None}


def _outcome(method: str, reply: dict[str, Any]) -> Any:
    if "error" in reply:
        message = reply["error"]["message"].strip()
        if message.startswith(_UNKNOWN_PARAMETER):
            message += ". If nvmeopf was upgraded, restart the target: nvmeopf target restart"
        return RpcError(f"{method}: {message}", reply["error"]["code"])
    return reply["result"]


def call_all(where: Endpoint, calls: Sequence[Call], timeout: float = _TIMEOUT) -> list[Any]:
    """Each call's result or RpcError. They are sent at once, since SPDK polls its socket slowly."""
    requests = ""
    for number, (method, params) in enumerate(calls):
        request = {"jsonrpc": "2.0", "id": number, "method": method}
        requests += json.dumps(given({**request, "params": given(params) or None}))
    try:
        texts = where.node.call(exchange, where.path, requests, len(calls), timeout=timeout)
        replies = {reply["id"]: reply for reply in map(json.loads, texts)}
        return [_outcome(method, replies[number]) for number, (method, _) in enumerate(calls)]
    except (OSError, ValueError, KeyError) as error:
        raise TargetError(f"the target did not answer {calls[0][0]}") from error


def call(where: Endpoint, method: str, params: dict[str, Any], timeout: float = _TIMEOUT) -> Any:
    """Call `method`, leaving out parameters that are None."""
    (outcome,) = call_all(where, [(method, params)], timeout)
    if isinstance(outcome, RpcError):
        raise outcome
    return outcome


def call_in_step(where: Endpoint, sequences: Mapping[_Key, Sequence[Call]]) -> dict[_Key, RpcError]:
    """Run the sequences side by side, each in order. Returns the errors that stopped some."""
    left = {key: deque(calls) for key, calls in sequences.items() if calls}
    errors: dict[_Key, RpcError] = {}
    deadline = time.monotonic() + _BUSY_SECONDS
    while left:
        outcomes = call_all(where, [calls[0] for calls in left.values()])
        for key, outcome in zip(left, outcomes, strict=True):
            if not isinstance(outcome, RpcError):
                left[key].popleft()
            elif not str(outcome).endswith(_BUSY) or time.monotonic() > deadline:
                errors[key] = outcome
        left = {key: calls for key, calls in left.items() if calls and key not in errors}
    return errors
