"""Runs programs, and reaches files and sockets, in functions that can be called on a node."""

import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.errors import NodeError


@dataclass(frozen=True)
class Finished:
    status: int
    stdout: str
    stderr: str


def run(command: list[str], stdin: str = "", *, timeout: float = 60) -> Finished:
    """A program that is not installed has the status 127, as in a shell."""
    import subprocess

    path = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            env={**os.environ, "PATH": path, "LC_ALL": "C.UTF-8"},
        )
    except FileNotFoundError:
        return Finished(127, "", f"{command[0]} is not installed")
    except subprocess.TimeoutExpired:
        raise NodeError(f"{command[0]} did not finish in {timeout:g} s") from None
    return Finished(done.returncode, done.stdout, done.stderr)


def exists(path: Path) -> bool:
    return path.exists()


def read_text(path: Path) -> str:
    return path.read_text(errors="replace")


def text_if_any(path: Path) -> str:
    """The stripped text, or "" if it cannot be read: a file in /sys or /proc may go at any time."""
    with suppress(OSError):
        return read_text(path).strip()
    return ""


def write_chunk(path: Path, offset: int, data: bytes) -> None:
    """Write a part of a file that is being sent. Offset 0 starts the file anew."""
    flags = os.O_WRONLY | os.O_CREAT | (0 if offset else os.O_TRUNC)
    with os.fdopen(os.open(path, flags, 0o600), "wb") as file:
        file.seek(offset)
        file.write(data)


def move_into_place(partial: Path, path: Path, mode: int) -> None:
    partial.chmod(mode)
    partial.replace(path)


def exchange(path: Path, request: str, count: int, *, timeout: float) -> list[str]:
    """Send `request` to a Unix socket, and read `count` lines, all within `timeout`."""
    deadline = time.monotonic() + timeout
    with socket.socket(socket.AF_UNIX) as sock, sock.makefile("rb") as lines:
        sock.settimeout(timeout)
        sock.connect(str(path))
        sock.sendall(request.encode())
        replies = []
        for _ in range(count):
            sock.settimeout(max(deadline - time.monotonic(), 0.001))
            replies.append(lines.readline().decode(errors="replace"))
        return replies
