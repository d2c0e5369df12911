"""Decides whether a host's key is to be trusted, as ssh would if nobody could be asked."""

import base64
import fnmatch
import logging
import os
import shlex
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from nvmeopf.errors import NodeError
from nvmeopf.nodes.ssh.config import Route, run_helper

CERTIFICATE = "-cert-v01@openssh.com"

_log = logging.getLogger(__name__)
_recording = threading.Lock()


@dataclass(frozen=True)
class _Entry:
    """A line of a file of known hosts."""

    marker: str
    # The key's type, a space, and the key in Base64.
    key: str
    file: Path | None


def _text(kind: str, blob: bytes) -> str:
    return f"{kind} {base64.b64encode(blob).decode()}"


def _look_up(name: str, file: Path | None, lines: str = "") -> list[_Entry]:
    """Find a host in `file`, or else in `lines`. ssh-keygen reads patterns and hashed names."""
    found = run_helper(
        ["ssh-keygen", "-q", "-F", name, "-f", str(file or "/dev/stdin")], lines
    ).stdout
    rows = (line.split() for line in found.splitlines() if line.strip()[:1] not in "#")
    marked = (words if words[0].startswith("@") else ["", *words] for words in rows)
    return [_Entry(words[0], " ".join(words[2:4]), file) for words in marked]


def _is_listed(key: str, file: Path) -> bool:
    """Whether a RevokedHostKeys file has the key. It is a text, or ssh-keygen's binary list."""
    try:
        content = file.read_bytes()
    except OSError as error:
        raise NodeError(f"cannot read the RevokedHostKeys {file}: {error.strerror}") from error
    if content.startswith(b"SSHKRL"):
        return run_helper(["ssh-keygen", "-Q", "-f", str(file), "/dev/stdin"], key).status != 0
    return key.split()[1].encode() in content.split()


def _authority(certificate: str, host: str) -> str | None:
    """The key that signed it, if it is a host's certificate that is valid for `host` now."""
    with suppress(ValueError, InvalidSignature, UnsupportedAlgorithm):
        found = serialization.load_ssh_public_identity(certificate.encode())
        assert isinstance(found, serialization.SSHCertificate)
        found.verify_cert_signature()
        if (
            found.type is serialization.SSHCertificateType.HOST
            and found.valid_after <= time.time() < found.valid_before
            and any(_matches(host, each) for each in found.valid_principals or [b"*"])
            and not found.critical_options
        ):
            form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
            return found.signature_key().public_bytes(*form).decode()
    return None


def _matches(host: str, principal: bytes) -> bool:
    return fnmatch.fnmatchcase(host, principal.decode().replace("[", "[[]"))


class KnownHost:
    """What is known of one host's keys."""

    def __init__(self, route: Route) -> None:
        self._route, self._policy = route, route.get("stricthostkeychecking")
        alias = route.get("hostkeyalias")
        self._host = alias or route.hostname
        self._name = self._host if alias or route.port == 22 else f"[{self._host}]:{route.port}"
        self._entries = self._find(self._name)

    def _files(self) -> list[Path]:
        return self._route.files("userknownhostsfile") + self._route.files("globalknownhostsfile")

    def _find(self, name: str, key: paramiko.PKey | None = None) -> list[_Entry]:
        files = filter(os.path.isfile, self._files())
        return [entry for file in files for entry in _look_up(name, file)] + self._ask(name, key)

    def _ask(self, name: str, key: paramiko.PKey | None) -> list[_Entry]:
        """KnownHostsCommand is run before the host has shown a key, and again with the key."""
        if not (command := self._route.get("knownhostscommand")):
            return []
        about = (key.fingerprint, key.get_name(), key.get_base64()) if key else ("NONE",) * 3
        tokens = dict(zip("ftK", about, strict=True), H=name, I="HOSTNAME" if key else "ORDER")
        done = run_helper([self._route.expand(word, **tokens) for word in shlex.split(command)])
        if done.status:
            raise NodeError(f"the KnownHostsCommand failed: {done.stderr.strip() or done.status}")
        return _look_up(name, None, done.stdout)

    def is_known_by(self, algorithm: str) -> bool:
        """Whether a key of that algorithm could be checked. A host is asked for those first."""
        if algorithm.endswith(CERTIFICATE):
            return any(entry.marker == "@cert-authority" for entry in self._entries)
        kind = "ssh-rsa" if algorithm.startswith("rsa-") else algorithm
        return any(entry.key.startswith(f"{kind} ") for entry in self._entries if not entry.marker)

    def check(self, key: paramiko.PKey) -> None:
        """Raise NodeError unless the key is trusted."""
        entries = self._entries + self._ask(self._name, key)
        if self._is_trusted(key, entries):
            return
        others = [entry for entry in entries if not entry.marker]
        # ssh also accepts a key that is known for the same host on the usual port.
        has_port = self._name != self._host
        if has_port and not others and self._is_trusted(key, self._find(self._host, key)):
            return
        offered = f"{key.get_name()} {key.fingerprint}"
        if others:
            self._accept_changed(offered, others[0].file)
        else:
            self._accept_new(offered)
            self._record(key)

    def _accept_changed(self, offered: str, file: Path | None) -> None:
        if self._policy != "false":
            forget = ["ssh-keygen", "-R", self._name, *(["-f", str(file)] if file else [])]
            raise NodeError(
                f"the host key of {self._name} has changed to {offered}. If the node was set up "
                f"anew, forget the old one: {shlex.join(forget)}"
            )
        _log.warning("Warning: the host key of %s has changed to %s", self._name, offered)

    def _accept_new(self, offered: str) -> None:
        if self._policy not in ("false", "accept-new"):
            ask = [] if self._policy == "ask" else ["-o", "StrictHostKeyChecking=ask"]
            where = [word for word in self._route.arguments if word != "--"]
            raise NodeError(
                f"the host key of {self._name} ({offered}) is not known. Check it, and accept it "
                f"by logging in once: {shlex.join(['ssh', *ask, *where])}"
            )
        _log.warning("Warning: accepted the new host key of %s, %s", self._name, offered)

    def _is_trusted(self, key: paramiko.PKey, entries: list[_Entry]) -> bool:
        """Whether `entries` vouch for the key. Raises NodeError if it is revoked."""
        plain, blob = _text(key.get_name(), key.asbytes()), key.public_blob
        shown = _text(blob.key_type, blob.key_blob) if blob else plain
        authority = _authority(shown, self._host) if blob else None
        listed = {(entry.marker, entry.key) for entry in entries}
        lists = self._route.key_files("revokedhostkeys")
        for each in filter(None, {plain, shown, authority}):
            if ("@revoked", each) in listed or any(_is_listed(each, file) for file in lists):
                raise NodeError(f"the host key of {self._name} ({key.fingerprint}) is revoked")
        return ("", plain) in listed or ("@cert-authority", authority) in listed

    def _record(self, key: paramiko.PKey) -> None:
        is_hashed = self._route.is_on("hashknownhosts")
        name = paramiko.HostKeys.hash_host(self._name) if is_hashed else self._name
        for file in self._route.files("userknownhostsfile")[:1]:
            try:
                file.parent.mkdir(0o700, exist_ok=True)
                with _recording, file.open("ab+") as opened:
                    opened.seek(0)
                    start = "" if opened.read()[-1:] in b"\n" else "\n"
                    opened.write(f"{start}{name} {key.get_name()} {key.get_base64()}\n".encode())
            except OSError as error:
                _log.warning("Warning: cannot add it to %s: %s", file, error.strerror)
