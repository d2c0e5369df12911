"""Opens SSH connections and logs in: directly, through jump hosts or through a proxy command."""

import ipaddress
import json
import logging
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import IO, Any

import paramiko

from nvmeopf.errors import NodeError, UnreachableError
from nvmeopf.nodes.ssh.config import Route, hops_to, run_helper
from nvmeopf.nodes.ssh.host_keys import CERTIFICATE, KnownHost
from nvmeopf.nodes.ssh.user_keys import authenticate

_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
_KEEPALIVE_SECONDS = 15

# paramiko logs a traceback for each error that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


def _allowed(route: Route, keyword: str, ours: Sequence[str]) -> list[str]:
    """Those of paramiko's algorithms that the configuration lists, or all if it lists none."""
    listed = [name.removesuffix("@libssh.org") for name in route.get(keyword).split(",")]
    return [name for name in ours if name.removesuffix("@libssh.org") in listed] or list(ours)


class _Transport(paramiko.Transport):
    def __init__(self, sock: Any, route: Route, known: KnownHost) -> None:
        super().__init__(sock)
        self.banner_timeout = self.auth_timeout = self.handshake_timeout = route.timeout
        options = self.get_security_options()
        options.kex = _allowed(route, "kexalgorithms", options.kex)
        options.ciphers = _allowed(route, "ciphers", options.ciphers)
        options.digests = _allowed(route, "macs", options.digests)
        self._host_key_algorithms = sorted(
            _allowed(route, "hostkeyalgorithms", super().preferred_keys),
            key=lambda name: (not known.is_known_by(name), not name.endswith(CERTIFICATE)),
        )

    @property
    def preferred_keys(self) -> Sequence[str]:
        """paramiko's own order has certificates last, so a host would never show one."""
        return self._host_key_algorithms


def _is_exempt(route: Route, sock: Any) -> bool:
    return (
        route.is_on("nohostauthenticationforlocalhost")
        and not route.get("hostkeyalias")
        and isinstance(sock, socket.socket)
        and sock.family != socket.AF_UNIX
        and ipaddress.ip_address(sock.getpeername()[0]).is_loopback
    )


def _log_in(route: Route, sock: Any) -> paramiko.Transport:
    """Raises NodeError if we or the host refuse, and paramiko's errors if the connection fails."""
    with ExitStack() as on_error:
        on_error.callback(sock.close)
        known = KnownHost(route)
        transport = _Transport(sock, route, known)
        on_error.callback(transport.close)
        transport.start_client(timeout=route.timeout)
        if not transport.initial_kex_done:
            raise TimeoutError("timed out")
        if not _is_exempt(route, sock):
            known.check(transport.get_remote_server_key())
        authenticate(transport, route)
        on_error.pop_all()
    return transport


def _source_address(route: Route, family: socket.AddressFamily) -> str:
    if route.get("bindaddress") or not (interface := route.get("bindinterface")):
        return route.get("bindaddress")
    version = "-4" if family == socket.AF_INET else "-6"
    shown = run_helper(["ip", "-j", version, "address", "show", "dev", interface]).stdout
    links = json.loads(shown or "[]")
    addresses = [each for link in links for each in link.get("addr_info", ())]
    if not addresses:
        raise OSError(f"the BindInterface {interface} has no address")
    return str(min(addresses, key=lambda each: each["scope"] != "global")["local"])


def _connect_to(route: Route, family: socket.AddressFamily, address: Any) -> socket.socket:
    sock = socket.socket(family)
    try:
        if source := _source_address(route, family):
            try:
                sock.bind((source, 0))
            except OSError as error:
                raise OSError(f"cannot connect from {source}: {error.strerror}") from error
        sock.settimeout(route.timeout)
        sock.connect(address)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except BaseException:
        sock.close()
        raise
    return sock


def _connect(route: Route) -> socket.socket:
    wanted = _FAMILIES.get(route.get("addressfamily"), socket.AF_UNSPEC)
    found = socket.getaddrinfo(route.hostname, route.port, wanted, socket.SOCK_STREAM)
    for attempt in range(int(route.get("connectionattempts"))):
        time.sleep(min(attempt, 1))
        for family, *_, address in found:
            try:
                return _connect_to(route, family, address)
            except OSError as error:
                failure = error
    raise failure


def _spawn(command: list[str], errors: IO[bytes]) -> socket.socket:
    """Start a command with a socket as its input and output. paramiko's own spins once it ends."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=errors
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return ours


def _through_proxy(route: Route, errors: IO[bytes]) -> socket.socket:
    command = route.expand(route.get("proxycommand"))
    sock = _spawn([os.environ.get("SHELL") or "/bin/sh", "-c", f"exec {command}"], errors)
    if not route.is_on("proxyusefdpass"):
        return sock
    with sock:
        sock.settimeout(route.timeout)
        if not (passed := socket.recv_fds(sock, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]):
            raise OSError("the ProxyCommand passed no connection")
    return socket.socket(fileno=passed[0])


def _has_master(route: Route) -> bool:
    """Whether the user has a ControlMaster connection to it, as after a login with two factors."""
    check = ["ssh", "-O", "check", *route.arguments]
    return bool(route.get("controlpath")) and run_helper(check).status == 0


class Connector:
    """Nodes behind one jump host share the connection to it, since sshd limits logins at once."""

    def __init__(self) -> None:
        self._jumps: dict[tuple[Route, ...], paramiko.Transport] = {}
        self._locks: dict[tuple[Route, ...], threading.Lock] = defaultdict(threading.Lock)

    def _jump(self, hops: tuple[Route, ...]) -> paramiko.Transport:
        with self._locks[hops]:
            if hops not in self._jumps or not self._jumps[hops].is_active():
                self._jumps[hops] = self._open(hops)
                # Keepalives reveal a dead connection, and stop firewalls from dropping an idle one.
                interval = int(hops[-1].get("serveraliveinterval")) or _KEEPALIVE_SECONDS
                self._jumps[hops].set_keepalive(interval)
            return self._jumps[hops]

    def _socket(self, route: Route, jumps: tuple[Route, ...], errors: IO[bytes]) -> Any:
        if not jumps:
            return _through_proxy(route, errors) if route.get("proxycommand") else _connect(route)
        if _has_master(jumps[-1]):
            forward = ["-W", f"[{route.hostname}]:{route.port}", "-o", "BatchMode=yes"]
            return _spawn(["ssh", *forward, *jumps[-1].arguments], errors)
        where = route.hostname, route.port
        return self._jump(jumps).open_channel("direct-tcpip", where, ("", 0), timeout=route.timeout)

    def _open(self, hops: tuple[Route, ...]) -> paramiko.Transport:
        route = hops[-1]
        with tempfile.TemporaryFile() as errors:
            try:
                return _log_in(route, self._socket(route, hops[:-1], errors))
            except (OSError, EOFError, paramiko.SSHException) as error:
                errors.seek(0)
                said = "; ".join(errors.read().decode(errors="replace").splitlines()[-2:])
                why = (
                    said or getattr(error, "strerror", None) or str(error) or "the connection ended"
                )
                raise UnreachableError(f"{route.hostname} port {route.port}: {why}") from error

    def connect(self, node: str, destination: str) -> paramiko.Transport:
        try:
            return self._open(hops_to(destination))
        except UnreachableError as error:
            raise UnreachableError(f"the node {node} is out of reach: {error}") from error
        except NodeError as error:
            raise NodeError(f"cannot log in to the node {node}: {error}") from error

    def close(self) -> None:
        for transport in reversed(list(self._jumps.values())):
            transport.close()
