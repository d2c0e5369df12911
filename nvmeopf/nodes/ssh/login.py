"""Logs in over a socket that leads to an sshd."""

import ipaddress
import logging
import re
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import paramiko

from nvmeopf.errors import NodeError
from nvmeopf.nodes.ssh.config import Route
from nvmeopf.nodes.ssh.host_keys import CERTIFICATE, KnownHost
from nvmeopf.nodes.ssh.identities import identities

# It logs a traceback for each error that it also raises.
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
        """paramiko's own has certificates last, so a host would never show one."""
        return self._host_key_algorithms


def _is_exempt(route: Route, sock: Any) -> bool:
    return (
        route.is_on("nohostauthenticationforlocalhost")
        and not route.get("hostkeyalias")
        and isinstance(sock, socket.socket)
        and sock.family != socket.AF_UNIX
        and ipaddress.ip_address(sock.getpeername()[0]).is_loopback
    )


def _may_offer(route: Route, key: paramiko.PKey) -> bool:
    accepted = route.get("pubkeyacceptedalgorithms") or route.get("pubkeyacceptedkeytypes")
    kinds = re.sub(r"rsa-sha2-\d+", "ssh-rsa", accepted).split(",")
    methods = (route.get("preferredauthentications") or "publickey").split(",")
    uses_keys = route.is_on("pubkeyauthentication") and "publickey" in methods
    return uses_keys and key.get_name() in kinds


def _authenticate(transport: paramiko.Transport, route: Route) -> None:
    """A server may want no key at all, or several."""
    who, methods = f"{route.user}@{route.hostname}", ["publickey"]
    try:
        methods = transport.auth_none(route.user)
    except paramiko.BadAuthenticationType as error:
        methods = error.allowed_types
    with identities(route) as keys:
        for key in keys:
            if "publickey" not in methods or not transport.is_active():
                break
            if _may_offer(route, key):
                methods = _offer(transport, route, key, methods)
    if transport.is_authenticated():
        return
    if "publickey" not in methods:
        raise NodeError(f"{who} asks for {' or '.join(methods)}, and we can log in only with keys")
    raise NodeError(
        f"{who} accepts none of our keys. Name one with IdentityFile in ~/.ssh/config, or add it "
        "to the agent with ssh-add. If the agent has many, also set IdentitiesOnly"
    )


def _offer(
    transport: paramiko.Transport, route: Route, key: paramiko.PKey, methods: list[str]
) -> list[str]:
    """The methods that can follow."""
    try:
        return transport.auth_publickey(route.user, key)
    except paramiko.AuthenticationException as error:
        # paramiko raises the same error for a refusal and for silence.
        if "timeout" in str(error):
            raise
        return methods


def log_in(route: Route, sock: Any) -> paramiko.Transport:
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
        _authenticate(transport, route)
        on_error.pop_all()
    return transport
