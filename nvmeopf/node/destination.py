"""A node's `ssh`, as in a cluster file."""

import re

# Nothing that a ProxyCommand's shell or ssh's options could take for their own.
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
