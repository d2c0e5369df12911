"""Opens SSH connections, through jump hosts if the user's configuration says so."""

import logging
import socket
import subprocess
import threading
from collections import defaultdict
from typing import Any

import paramiko

from nvmeopf.errors import NodeError, UnreachableError
from nvmeopf.node.ssh_config import Route, known_keys, route_to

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


def _through(command: str) -> socket.socket:
    """paramiko's own ProxyCommand spins until its deadline if the command ends."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            ["sh", "-c", f"exec {command}"],
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=subprocess.DEVNULL,
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return ours


def _route(destination: str) -> Route:
    try:
        return route_to(destination)
    except ValueError as error:
        raise NodeError(str(error)) from error


def _hops(destination: str) -> tuple[str, ...]:
    """From here to there. As in OpenSSH, only the first of a list has jumps of its own."""
    hops = [destination]
    while jumps := _route(hops[0]).jumps:
        if jumps[0] in hops:
            raise NodeError(f"the ProxyJump of {hops[0]} leads in a circle")
        hops = jumps + hops
    return tuple(hops)


class Dialer:
    """Nodes behind one jump host share the connection to it, since sshd limits logins at once."""

    def __init__(self) -> None:
        self._jumps: dict[tuple[str, ...], paramiko.Transport] = {}
        self._locks: dict[tuple[str, ...], threading.Lock] = defaultdict(threading.Lock)

    def _jump(self, hops: tuple[str, ...]) -> paramiko.Transport:
        with self._locks[hops]:
            if hops not in self._jumps or not self._jumps[hops].is_active():
                self._jumps[hops] = self._dial(hops)
                # So that a dead one is noticed, and an idle one is not dropped on the way.
                self._jumps[hops].set_keepalive(15)
            return self._jumps[hops]

    def _socket(self, route: Route, jumps: tuple[str, ...]) -> Any:
        where = route.hostname, route.port
        if jumps:
            jump = self._jump(jumps)
            return jump.open_channel("direct-tcpip", where, ("", 0), timeout=route.timeout)
        if route.proxy_command:
            return _through(route.proxy_command)
        sock = socket.create_connection(where, route.timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock

    def _dial(self, hops: tuple[str, ...]) -> paramiko.Transport:
        route = _route(hops[-1])
        try:
            return _log_in(hops[-1], route, self._socket(route, hops[:-1]))
        except (OSError, EOFError, paramiko.SSHException) as error:
            why = getattr(error, "strerror", None) or str(error) or "the connection ended"
            raise UnreachableError(f"{route.hostname} port {route.port}: {why}") from error

    def dial(self, node: str, destination: str) -> paramiko.Transport:
        try:
            return self._dial(_hops(destination))
        except UnreachableError as error:
            raise UnreachableError(f"the node {node} is out of reach: {error}") from error
        except NodeError as error:
            raise NodeError(f"cannot log in to the node {node}: {error}") from error

    def close(self) -> None:
        for transport in reversed(list(self._jumps.values())):
            transport.close()
