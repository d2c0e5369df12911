"""How OpenSSH would log in to a host. `ssh -G` reads the configuration, and we read its answer."""

import os
import pwd
import re
import threading
from dataclasses import dataclass, field
from pathlib import Path

from nvmeopf.errors import NodeError
from nvmeopf.system.commands import Finished, run

# It allows no character that a ProxyCommand's shell, or ssh's option parser, would interpret.
_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@-]{0,63})@)?"
    r"(?:(?P<host>\w[\w.-]{0,252})|\[(?P<ipv6>[0-9A-Fa-f:.]{2,45})\])(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)


def parse_destination(text: str) -> tuple[str | None, str, int | None]:
    """The user, host and port. Raises ValueError."""
    found = _DESTINATION.fullmatch(text)
    if not found or not 0 < int(found["port"] or 22) < 65536:
        raise ValueError(f"{text[:80]!r} is not [USER@]HOST[:PORT]")
    port = int(found["port"]) if found["port"] else None
    return found["user"], found["host"] or found["ipv6"], port


CONNECT_SECONDS = 10
_MAX_JUMPS = 16
# A jump host comes from the user's own configuration, so it may have any characters.
_JUMP = re.compile(r"(?:ssh://)?(?:(.*)@)?\[?(.*?)\]?(?::(\d+))?")
# These turn off settings that are meant for a terminal, and would break a command of ours.
_NOT_INTERACTIVE = (
    *("RemoteCommand=none", "RequestTTY=no"),
    *("PermitLocalCommand=no", "ClearAllForwardings=yes"),
)
# Each helper has several pipes, so hundreds at once would use up our file descriptors.
_running = threading.BoundedSemaphore(16)


def run_helper(command: list[str], stdin: str = "") -> Finished:
    """Runs a short program that a login needs."""
    with _running:
        return run(command, stdin)


def _ssh_says(arguments: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    done = run_helper(["ssh", "-G", "-T", *arguments])
    if done.status == 127:
        raise NodeError(f"{done.stderr}. Install it with: sudo apt-get install openssh-client")
    if done.status:
        raise NodeError(f"ssh cannot use its configuration: {'; '.join(done.stderr.splitlines())}")
    lines = (line.partition(" ") for line in done.stdout.split("\n"))
    return tuple((keyword, value) for keyword, _, value in lines)


@dataclass(frozen=True)
class Route:
    """The settings for one host. Keywords are those of ssh_config(5), in lower case."""

    # As it was named, before any HostName.
    host: str
    # The arguments that make `ssh` log in there.
    arguments: tuple[str, ...]
    settings: tuple[tuple[str, str], ...] = field(compare=False, repr=False)

    def every(self, keyword: str) -> list[str]:
        return [value for name, value in self.settings if name == keyword and value != "none"]

    def get(self, keyword: str) -> str:
        """The keyword's value, which is empty if it is not set or is `none`."""
        return next(iter(self.every(keyword)), "")

    def is_on(self, keyword: str) -> bool:
        return self.get(keyword) not in ("", "no", "false")

    @property
    def hostname(self) -> str:
        return self.get("hostname")

    @property
    def port(self) -> int:
        return int(self.get("port"))

    @property
    def user(self) -> str:
        return self.get("user")

    @property
    def timeout(self) -> int:
        return int(self.get("connecttimeout") or 0) or CONNECT_SECONDS

    def expand(self, text: str, **more: str) -> str:
        """Replace tokens such as %h, which `ssh -G` leaves in commands and in key files' names."""
        tokens = {"%": "%", "h": self.hostname, "n": self.host, "p": str(self.port), "r": self.user}
        tokens |= more

        def value(found: re.Match[str]) -> str:
            if found[1] in tokens:
                return tokens[found[1]]
            # `ssh -G` does expand a ControlPath, which can hold any other token.
            return dict(_ssh_says(("-S", found[0], *self.arguments)))["controlpath"]

        return re.sub("%(.)", value, text)

    def key_files(self, keyword: str) -> list[Path]:
        return [_path(os.path.expandvars(self.expand(name))) for name in self.every(keyword)]

    def files(self, keyword: str) -> list[Path]:
        """The files of a keyword that takes several. `ssh -G` does not quote spaces in names."""
        return [_path(name) for name in re.split(r" (?=[/~.])", self.get(keyword)) if name]


def _path(name: str) -> Path:
    """For ssh, ~ is the account's home, whatever HOME says."""
    if name.startswith("~/"):
        return Path(pwd.getpwuid(os.getuid()).pw_dir, name[2:])
    return Path(os.path.expanduser(name))  # noqa: PTH111 Path's own raises for an unknown user.


def _config_arguments() -> list[str]:
    file = os.environ.get("NVMEOPF_SSH_CONFIG")
    return ["-F", str(Path(file).expanduser().absolute())] if file else []


def _resolve(user: str | None, host: str, port: int | str | None, jumps: str = "") -> Route:
    given = {"-l": user, "-p": port, "-J": jumps}
    options = [word for option, value in given.items() if value for word in (option, str(value))]
    arguments = (*_config_arguments(), *options, "--", host)
    return Route(host, arguments, _ssh_says(arguments))


def route_to(destination: str) -> Route:
    try:
        user, host, port = parse_destination(destination)
    except ValueError as error:
        raise NodeError(str(error)) from error
    return _resolve(user, host, port)


def hops_to(destination: str) -> tuple[Route, ...]:
    """Its jump hosts in the order in which they are passed, and then the host itself."""
    hops = [route_to(destination)]
    while jumps := hops[0].get("proxyjump"):
        before, _, last = hops[0].expand(jumps).rpartition(",")
        found = _JUMP.fullmatch(last)
        assert found
        hops.insert(0, _resolve(found[1], found[2], found[3], before))
        if len(hops) > _MAX_JUMPS:
            raise NodeError(f"the ProxyJump of {hops[-1].host} leads in a circle")
    return tuple(hops)


def unattended_options(route: Route, connect_seconds: int = CONNECT_SECONDS) -> list[str]:
    """Options for a program that runs `ssh` itself, so that it logs in exactly where we would."""
    options = [*_NOT_INTERACTIVE]
    if route.get("stricthostkeychecking") == "ask":
        options.append("StrictHostKeyChecking=yes")
    options.append(f"ConnectTimeout={int(route.get('connecttimeout') or 0) or connect_seconds}")
    return [*_config_arguments(), *(word for option in options for word in ("-o", option))]
