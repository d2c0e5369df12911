"""JSON-RPC to an SPDK target."""

import logging
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from spdk.rpc.client import JSONRPCClient, JSONRPCException

from nvmeopf.errors import RpcError, TargetError


def _interrupt(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _exchange(path: Path, method: str, params: dict[str, Any], timeout: float) -> Any:
    """One call on a connection of its own, since the client would mistake a late reply for the
    next one's. The timer is there because the client counts its timeout in CPU time.
    """
    try:
        client = JSONRPCClient(str(path), timeout=timeout, log_level=logging.CRITICAL)
    finally:
        # Each client adds a handler to a logger that outlives it.
        logging.getLogger(f"JSONRPCClient({path})").handlers.clear()
    timer = threading.Timer(timeout, _interrupt, [client.sock])
    with client.sock:
        timer.start()
        try:
            client.send(method, params)
            return client.recv()
        finally:
            timer.cancel()


def call(path: Path, method: str, params: dict[str, Any], timeout: float = 60) -> Any:
    """Call `method`, leaving out parameters that are None.

    A TargetError that is not an RpcError leaves open whether the call took effect.
    """
    given = {key: value for key, value in params.items() if value is not None}
    try:
        reply = _exchange(path, method, given, timeout)
    except (JSONRPCException, OSError) as error:
        raise TargetError(f"the target did not answer {method}") from error
    if "error" in reply:
        raise RpcError(f"{method}: {reply['error']['message'].strip()}", reply["error"]["code"])
    return reply["result"]
