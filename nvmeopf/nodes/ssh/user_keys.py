"""Authenticates with the keys and certificates that ssh would offer, from files and ssh-agent."""

import io
import os
import re
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_ssh_private_key
from paramiko.agent import AgentSSH
from paramiko.pkey import PublicBlob

from nvmeopf.errors import NodeError
from nvmeopf.nodes.ssh.config import Route, run_helper
from nvmeopf.nodes.ssh.host_keys import CERTIFICATE


class _Offer(paramiko.PKey):
    """A public key or a certificate, and the key that signs for it."""

    def __init__(self, blob: bytes, signer: paramiko.PKey) -> None:
        self._blob, self._signer = blob, signer
        self.public_blob = None

    def get_name(self) -> str:
        return paramiko.Message(self._blob).get_text()

    def asbytes(self) -> bytes:
        return self._blob

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> paramiko.Message:
        try:
            return self._signer.sign_ssh_data(data, algorithm)
        except (paramiko.SSHException, OSError):
            # An agent may decline. Raising would end the connection before the next key is tried.
            return paramiko.Message()


class _Agent(AgentSSH):
    """paramiko's own Agent knows only SSH_AUTH_SOCK. One that does not answer has no keys."""

    def __init__(self, path: str, timeout: float) -> None:
        super().__init__()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(timeout)
        with suppress(OSError, paramiko.SSHException):
            self._socket.connect(path)
            self._connect(self._socket)  # type: ignore[attr-defined]

    def close(self) -> None:
        self._socket.close()


def _agent_path(route: Route) -> str:
    named = dict(route.settings).get("identityagent", "SSH_AUTH_SOCK")
    if named == "SSH_AUTH_SOCK" or named.startswith("$"):
        return os.environ.get(named.removeprefix("$"), "")
    return route.get("identityagent")


def _fingerprint(file: Path) -> str | None:
    """It works on a public key, a certificate, and a private key even with a passphrase."""
    words = run_helper(["ssh-keygen", "-l", "-E", "sha256", "-f", str(file)]).stdout.split()
    return words[1] if len(words) > 1 else None


def _private_key(file: Path) -> paramiko.PKey | None:
    """None if it has a passphrase, or is no private key. paramiko's own loader lacks PKCS #8."""
    try:
        data = file.read_bytes()
        load = load_ssh_private_key if b"BEGIN OPENSSH" in data else load_pem_private_key
        # It is the user's own key, and to validate it takes longer than to log in.
        key = load(data, None, unsafe_skip_rsa_key_validation=True)
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
        return None
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    if isinstance(key, ed25519.Ed25519PrivateKey):
        form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
        text = key.private_bytes(*form, serialization.NoEncryption()).decode()
        return paramiko.Ed25519Key(file_obj=io.StringIO(text))
    return None


def _certificates(route: Route, files: list[Path], keys: list[paramiko.PKey]) -> Iterator[_Offer]:
    beside = [Path(f"{file}{ending}") for file in files for ending in ("-cert.pub", "")]
    for file in route.key_files("certificatefile") or beside:
        with suppress(OSError, ValueError):
            found = PublicBlob.from_file(str(file))
            if found.key_type.endswith(CERTIFICATE):
                wanted = _fingerprint(file)
                signers = (key for key in keys if key.fingerprint == wanted)
                yield from (_Offer(found.key_blob, signer) for signer in signers)


def _agent_offers(keys: list[paramiko.AgentKey]) -> Iterator[_Offer]:
    for key in keys:
        # paramiko would name a certificate's key to the agent, which may hold only the certificate.
        signer = paramiko.AgentKey(key.agent, key.blob)
        signer.inner_key = None  # type: ignore[attr-defined]
        yield _Offer(key.blob, signer)


@contextmanager
def _identities(route: Route) -> Iterator[list[paramiko.PKey]]:
    """The keys to offer, in ssh's order, since a server allows only a few tries."""
    files = route.key_files("identityfile")
    own = [key for key in map(_private_key, files) if key]
    with closing(_Agent(_agent_path(route), route.timeout)) as agent:
        held = list(agent.get_keys())
        public = [Path(f"{file}{ending}") for file in files for ending in ("", ".pub") if held]
        named = {_fingerprint(file) for file in public if os.access(file, os.R_OK)}
        first = [key for key in held if key.fingerprint in named]
        rest = [key for key in held if key.fingerprint not in named]
        offers = [
            *_certificates(route, files, [*own, *held]),
            *_agent_offers(first if route.is_on("identitiesonly") else first + rest),
            *(_Offer(key.asbytes(), key) for key in own),
        ]
        distinct: dict[bytes, paramiko.PKey] = {}
        for offer in offers:
            distinct.setdefault(offer.asbytes(), offer)
        yield list(distinct.values())


def _may_offer(route: Route, key: paramiko.PKey) -> bool:
    accepted = route.get("pubkeyacceptedalgorithms") or route.get("pubkeyacceptedkeytypes")
    kinds = re.sub(r"rsa-sha2-\d+", "ssh-rsa", accepted).split(",")
    methods = (route.get("preferredauthentications") or "publickey").split(",")
    uses_keys = route.is_on("pubkeyauthentication") and "publickey" in methods
    return uses_keys and key.get_name() in kinds


def authenticate(transport: paramiko.Transport, route: Route) -> None:
    """Log in, or raise NodeError. A server may want no key at all, or several."""
    who, methods = f"{route.user}@{route.hostname}", ["publickey"]
    try:
        methods = transport.auth_none(route.user)
    except paramiko.BadAuthenticationType as error:
        methods = error.allowed_types
    with _identities(route) as keys:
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
    """Offer one key, and return the methods of authentication that can follow."""
    try:
        return transport.auth_publickey(route.user, key)
    except paramiko.AuthenticationException as error:
        # paramiko raises the same error for a refusal and for silence.
        if "timeout" in str(error):
            raise
        return methods
