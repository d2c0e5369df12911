"""A link of a set speed on one machine: two network namespaces, a veth pair, and tbf at each end.

The namespaces have no names. They end with their last process, so nothing is ever left behind.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.errors import RunError
from nvmeopf.system.commands import run
from nvmeopf.system.workspace import Workspace, tail, workspace
from nvmeopf.units import KIB, MIB

# From the range that is set aside for benchmarks (RFC 2544).
_TARGET_ADDRESS, _HOST_ADDRESS = "198.18.0.1", "198.18.0.2"
# tbf cuts up a packet that is larger than its bucket, and the kernel's largest has 64 KiB.
_MIN_BURST = 96 * KIB
# The bucket must last from one timer to the next.
_BURST_SECONDS = 200e-6
# TCP's own limits keep the queue far shorter. A link that is only busy drops nothing.
_QUEUE_BYTES = 64 * MIB


@dataclass(frozen=True)
class Link:
    """The target's address, and the command that puts a process at each end."""

    address: str = "127.0.0.1"
    target_end: Sequence[str] = ()
    host_end: Sequence[str] = ()


def _enter(pid: int) -> list[str]:
    user = ["--user", "--preserve-credentials"] if os.geteuid() else []
    return ["nsenter", f"--target={pid}", "--net", *user]


def _new_namespace(space: Workspace, beside: int | None = None) -> int:
    """Start a process in a new one. Without root, both ends share a user namespace."""
    user = ["--user", "--map-root-user"] if os.geteuid() and not beside else []
    log = space.path / "unshare.log"
    enter = [*(_enter(beside) if beside else ()), "unshare", "--net", *user]
    holder = space.spawn(["sleep", "infinity"], stdout=log, enter=enter)
    while holder.poll() is None:
        if Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n":
            return holder.pid
        time.sleep(0.002)
    raise RunError(
        f"a shaped link needs root, or user namespaces for ordinary users: {tail(log, 2)}"
    )


def _configure(pid: int, program: str, *lines: str) -> None:
    done = run([*_enter(pid), program, "-batch", "-"], "\n".join(lines))
    if done.status == 127:
        raise RunError(f"a shaped link needs {program}: install the package iproute2")
    if done.status:
        raise RunError(f"cannot make a shaped link: {program}: {' '.join(done.stderr.split())}")


@contextmanager
def shaped_link(bits_per_s: int | None) -> Iterator[Link]:
    """A link with that speed in each direction. Without a speed, it is plain loopback."""
    if bits_per_s is None:
        yield Link()
        return
    burst = max(_MIN_BURST, int(bits_per_s / 8 * _BURST_SECONDS))
    shape = f"tbf rate {bits_per_s}bit burst {burst} limit {_QUEUE_BYTES}"
    with workspace() as space:
        target = _new_namespace(space)
        host = _new_namespace(space, beside=target)
        _configure(target, "ip", f"link add opf0 type veth peer name opf0 netns {host}")
        for pid, address in ((target, _TARGET_ADDRESS), (host, _HOST_ADDRESS)):
            # An MPI job's ranks find each other over loopback.
            up = ("link set opf0 up", "link set lo up")
            _configure(pid, "ip", f"address add {address}/30 dev opf0", *up)
            _configure(pid, "tc", f"qdisc add dev opf0 root {shape}")
        yield Link(_TARGET_ADDRESS, _enter(target), _enter(host))
