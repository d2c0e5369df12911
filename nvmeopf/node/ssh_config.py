"""What the user's OpenSSH files say of a host."""

import base64
import fnmatch
import getpass
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from nvmeopf.errors import NodeError
from nvmeopf.node.destination import parse_destination

_CONNECT_SECONDS = 10
_MAX_INCLUDE_DEPTH = 16


@dataclass(frozen=True)
class Route:
    """How to reach one host and log in."""

    hostname: str
    port: int
    user: str
    identities: list[str]
    # Its name in the files of known hosts, and those files.
    key_name: str
    known_hosts: list[Path]
    jumps: list[str]
    proxy_command: str | None
    timeout: float


def config_file() -> Path:
    return Path(os.environ.get("NVMEOPF_SSH_CONFIG") or "~/.ssh/config").expanduser()


def _lines(file: Path, depth: int = 0) -> Iterator[str]:
    """With each Include carried out, which paramiko would ignore."""
    section = "Host *"
    for line in file.read_text(errors="replace").splitlines():
        keyword, value = [*re.split(r"[\s=]+", line.strip(), maxsplit=1), ""][:2]
        if keyword.lower() != "include":
            section = line if keyword.lower() in ("host", "match") else section
            yield line
            continue
        for pattern in shlex.split(value) if depth < _MAX_INCLUDE_DEPTH else ():
            whole = Path("~/.ssh").expanduser() / Path(pattern).expanduser()
            for included in sorted(Path("/").glob(str(whole.relative_to("/")))):
                yield from _lines(included, depth + 1)
                yield section


def _options(user: str | None, host: str, port: int | None) -> paramiko.SSHConfigDict:
    file = config_file()
    try:
        is_wanted = file.exists() or os.environ.get("NVMEOPF_SSH_CONFIG")
        text = "\n".join(_lines(file)) if is_wanted else ""
        # The first value counts, also for a ProxyCommand's %r and %p.
        given = f"User {user}\n" * bool(user) + f"Port {port}\n" * bool(port)
        return paramiko.SSHConfig.from_text(given + text).lookup(host)
    except (OSError, ValueError, paramiko.SSHException) as error:
        raise NodeError(f"cannot read {file}: {error}") from error


def route_to(destination: str) -> Route:
    user, host, port = parse_destination(destination)
    options = _options(user, host, port)
    try:
        port = options.as_int("port") if "port" in options else 22
        timeout = float(options.get("connecttimeout", _CONNECT_SECONDS)) or _CONNECT_SECONDS
        files = shlex.split(options.get("userknownhostsfile", "~/.ssh/known_hosts"))
    except ValueError as error:
        raise NodeError(f"cannot read {config_file()}: {error}") from error
    files += options.get("globalknownhostsfile", "/etc/ssh/ssh_known_hosts").split()
    hostname, jumps = options["hostname"], options.get("proxyjump", "none")
    return Route(
        hostname=hostname,
        port=port,
        user=options.get("user") or getpass.getuser(),
        identities=[file for file in options.get("identityfile", ()) if Path(file).is_file()],
        key_name=options.get("hostkeyalias")
        or (hostname if port == 22 else f"[{hostname}]:{port}"),
        known_hosts=[Path(file).expanduser() for file in files],
        jumps=[] if jumps.lower() == "none" else [each.strip() for each in jumps.split(",")],
        proxy_command=options.get("proxycommand"),
        timeout=timeout,
    )


def _is_named(name: str, patterns: str) -> bool:
    if patterns.startswith("|1|"):
        with suppress(ValueError, AssertionError):
            return paramiko.HostKeys.hash_host(name, patterns) == patterns
    matching = [
        pattern
        for pattern in patterns.lower().split(",")
        if fnmatch.fnmatchcase(name, pattern.lstrip("!").replace("[", "[[]"))
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def known_keys(route: Route) -> list[paramiko.PKey]:
    """paramiko's own reader knows neither patterns nor revoked keys."""
    found, revoked = [], set()
    for file in filter(Path.is_file, route.known_hosts):
        for words in map(str.split, file.read_text(errors="replace").splitlines()):
            if len(words) > 3 and words[0] == "@revoked":
                revoked.add(words[3])
            elif len(words) > 2 and _is_named(route.key_name.lower(), words[0]):
                with suppress(InvalidHostKey, paramiko.SSHException, ValueError):
                    found.append(HostKeyEntry.from_line(" ".join(words[:3])))
    keys = (entry.key for entry in found if entry and entry.key)
    return [key for key in keys if base64.b64encode(key.asbytes()).decode() not in revoked]
