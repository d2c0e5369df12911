"""Opens SSH connections, through jump hosts if the user's configuration says so."""

import logging
import shlex
import socket
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import paramiko

from nvmeopf.errors import NodeError, UnreachableError
from nvmeopf.node.ssh_config import Route, known_keys, route_to

_MAX_JUMPS = 8

# It logs a traceback for each error that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _OnlyKnownKeys(paramiko.MissingHostKeyPolicy):
    """For a host that is listed with several keys of one type, or with none."""

    def __init__(self, keys: list[paramiko.PKey], destination: str) -> None:
        self._keys, self._destination = keys, destination

    def missing_host_key(self, client: object, hostname: str, key: paramiko.PKey) -> None:
        if key in self._keys:
            return
        offered = f"{key.get_name()} {key.fingerprint}"
        if self._keys:
            raise NodeError(
                f"the host key of {hostname} has changed to {offered}. If the node was set up "
                f"anew, forget the old one: ssh-keygen -R '{hostname}'"
            )
        raise NodeError(
            f"the host key of {hostname} ({offered}) is not known. Check it, and accept it by "
            f"logging in once: ssh ssh://{self._destination.removeprefix('ssh://')}"
        )


def _log_in(destination: str, route: Route, sock: Any) -> paramiko.Transport:
    keys, client = known_keys(route), paramiko.SSHClient()
    client.set_missing_host_key_policy(_OnlyKnownKeys(keys, destination))

    def new_transport(*args: Any, **kwargs: Any) -> paramiko.Transport:
        """Ask for a type of key that we know the host by."""
        transport = paramiko.Transport(*args, **kwargs)
        options, known = transport.get_security_options(), {key.get_name() for key in keys}
        known |= {"rsa-sha2-512", "rsa-sha2-256"} if "ssh-rsa" in known else set()
        options.key_types = sorted(options.key_types, key=lambda kind: kind not in known)
        return transport

    try:
        client.connect(
            route.key_name,
            username=route.user,
            key_filename=route.identities,  # type: ignore[arg-type]
            look_for_keys=not route.identities,
            sock=sock,
            timeout=route.timeout,
            banner_timeout=route.timeout,
            auth_timeout=route.timeout,
            transport_factory=new_transport,
        )
    except BaseException as error:
        opened = client.get_transport()
        was_refused = opened and opened.is_active() and opened.initial_kex_done
        client.close()
        sock.close()
        if isinstance(error, paramiko.SSHException | ValueError) and was_refused:
            raise NodeError(
                f"{route.user}@{route.hostname} accepts none of our keys. Name one with "
                "IdentityFile in ~/.ssh/config, or add it to the agent with ssh-add"
            ) from error
        raise
    transport = client.get_transport()
    assert transport
    return transport


class Dialer:
    """Nodes behind one jump host share the connection to it, since sshd limits logins at once."""

    def __init__(self) -> None:
        self._jumps: dict[tuple[str, ...], paramiko.Transport] = {}
        self._locks: dict[tuple[str, ...], threading.Lock] = defaultdict(threading.Lock)

    def _jump(self, chain: tuple[str, ...], depth: int) -> paramiko.Transport:
        with self._locks[chain]:
            if chain not in self._jumps or not self._jumps[chain].is_active():
                self._jumps[chain] = self._dial(chain[-1], chain[:-1], depth + 1)
                # So that a dead one is noticed, and an idle one is not dropped on the way.
                self._jumps[chain].set_keepalive(15)
            return self._jumps[chain]

    def _socket(self, route: Route, jumps: Sequence[str], depth: int) -> Any:
        where = route.hostname, route.port
        if jumps:
            jump = self._jump(tuple(jumps), depth)
            return jump.open_channel("direct-tcpip", where, ("", 0), timeout=route.timeout)
        if route.proxy_command:
            return paramiko.ProxyCommand(shlex.join(["sh", "-c", f"exec {route.proxy_command}"]))
        sock = socket.create_connection(where, route.timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock

    def _dial(self, destination: str, jumps: Sequence[str], depth: int) -> paramiko.Transport:
        if depth > _MAX_JUMPS:
            raise NodeError(f"the ProxyJump of {destination} leads in a circle")
        try:
            route = route_to(destination)
        except ValueError as error:
            raise NodeError(str(error)) from error
        try:
            return _log_in(destination, route, self._socket(route, jumps or route.jumps, depth))
        except (OSError, EOFError, paramiko.SSHException) as error:
            why = getattr(error, "strerror", None) or str(error) or "the connection ended"
            raise UnreachableError(f"{route.hostname} port {route.port}: {why}") from error

    def dial(self, node: str, destination: str) -> paramiko.Transport:
        try:
            return self._dial(destination, (), 0)
        except UnreachableError as error:
            raise UnreachableError(f"the node {node} is out of reach: {error}") from error
        except NodeError as error:
            raise NodeError(f"cannot log in to the node {node}: {error}") from error

    def close(self) -> None:
        for transport in reversed(list(self._jumps.values())):
            transport.close()
