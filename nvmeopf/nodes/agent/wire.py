"""What passes between us and a node's agent: a line of JSON for each message.

It is never pickle, which would let a node run code on the control machine.
"""

import base64
import dataclasses
import json
from pathlib import Path
from typing import Any

from nvmeopf import errors

# The agent's first line. A login script may print something before it.
GREETING = b"nvmeopf agent ready\n"
PING_SECONDS = 2
# After so many seconds of silence we give a node up, and it releases all that it holds for us.
NODE_TIMEOUT, AGENT_TIMEOUT = 10, 20


def _to_json(value: Any) -> Any:
    """Only paths and bytes are marked. We rebuild a result's dataclasses from its annotation."""
    if isinstance(value, Path):
        return {"\0path": str(value)}
    if isinstance(value, bytes):
        return {"\0bytes": base64.b64encode(value).decode()}
    if dataclasses.is_dataclass(value):
        return vars(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent to or from a node")


def _from_json(value: dict[str, Any]) -> Any:
    if "\0bytes" in value:
        return base64.b64decode(value["\0bytes"])
    return Path(value["\0path"]) if "\0path" in value else value


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps(message, default=_to_json).encode() + b"\n"


def decode(line: bytes) -> dict[str, Any]:
    message: dict[str, Any] = json.loads(line, object_hook=_from_json)
    return message


def describe_error(error: Exception) -> dict[str, Any]:
    if isinstance(error, OSError):
        where = [] if error.filename is None else [str(error.filename)]
        args = [error.errno, error.strerror, *where] if error.errno else [str(error)]
        return {"kind": "OSError", "args": args}
    if isinstance(error, errors.InputError):
        return {"kind": type(error).__name__, "args": [error.problem, error.field]}
    if isinstance(error, errors.NvmeopfError) and not isinstance(error, errors.RpcError):
        return {"kind": type(error).__name__, "args": [str(error)]}
    return {"kind": "NodeError", "args": [f"{type(error).__name__}: {error}"]}


def rebuild_error(described: dict[str, Any], node: str) -> Exception:
    name, args = described["kind"], described["args"]
    if name == "OSError":
        return OSError(*args)
    kind = getattr(errors, name, None)
    if isinstance(kind, type) and issubclass(kind, errors.NvmeopfError) and name != "NodeError":
        return kind(*args)
    return errors.NodeError(f"on the node {node}: {args[0]}")
