"""The Linux kernel as an NVMe-oF host, through nvme-cli."""

import ipaddress
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nvmeopf.errors import ConflictError, InputError, NodeError
from nvmeopf.system.commands import run, text_if_any
from nvmeopf.system.linux import kernel
from nvmeopf.system.linux.psk import keyring_line

CONTROLLERS = Path("/sys/class/nvme")
DEVICE_SECONDS = 30
RECONNECT_SECONDS = 1
FOR_EVER = -1
NVME_CLI_FIX = "nvme-cli is not installed; run apt-get install nvme-cli"

_REACH_SECONDS = 10
_COMMAND_SECONDS = 70

# nvme-cli takes keys only as arguments, which any user can read. So this does what it would: it
# writes the options to the kernel. It first asks whether the kernel knows them, since the kernel
# would log one that it does not know, with the key.
_CONNECT_WITH_KEYS = (
    "read -r dhchap; read -r psk; tls=; "
    'has() { grep -q "$1" /dev/nvme-fabrics || { echo "the kernel lacks $1" >&2; exit 1; }; }; '
    '[ -z "$dhchap" ] || has dhchap_secret; '
    'if [ -n "$psk" ]; then has tls_key; '
    'printf "%s\\n" "$psk" | nvme tls-key --import || exit; '
    'tls=,tls,tls_key=0x$(grep -F " ${psk% *}: " /proc/keys | grep -Ev "^[^ ]+ .R" | cut -c-8); '
    'fi; printf %s "$0$dhchap$tls" >/dev/nvme-fabrics'
)


@dataclass(frozen=True)
class Login:
    """Where a kernel host connects, as whom and how. None leaves a choice to the kernel."""

    address: str
    port: int
    subnqn: str
    hostnqn: str
    hostid: str
    transport: str = "tcp"
    io_queues: int | None = None
    write_queues: int | None = None
    poll_queues: int | None = None
    queue_size: int | None = None
    tos: int | None = None
    header_digest: bool = False
    data_digest: bool = False
    # For so many seconds I/O waits for a target that is gone, and then fails. Or FOR_EVER.
    ctrl_loss_tmo: int = 0
    # For DH-HMAC-CHAP, the host's and the controller's.
    key: str | None = field(default=None, repr=False)
    ctrl_key: str | None = field(default=None, repr=False)
    tls_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # The kernel takes them in one line, with commas between.
        for text in (self.address, self.subnqn, self.hostnqn, self.hostid):
            if not re.fullmatch(r"[^\s,]+", text) or not text.isprintable():
                raise InputError(f"a Linux host cannot connect with {text!r}")

    @property
    def is_loopback(self) -> bool:
        with suppress(ValueError):
            return ipaddress.ip_address(self.address).is_loopback
        return False

    @property
    def where(self) -> str:
        return f"{self.address} port {self.port}"

    def _options(self) -> list[str]:
        """As the kernel names them."""
        options = {
            "transport": self.transport,
            "traddr": self.address,
            "trsvcid": self.port,
            "nqn": self.subnqn,
            "hostnqn": self.hostnqn,
            "hostid": self.hostid,
            "nr_io_queues": self.io_queues,
            "nr_write_queues": self.write_queues,
            "nr_poll_queues": self.poll_queues,
            "queue_size": self.queue_size,
            "tos": self.tos,
            "reconnect_delay": RECONNECT_SECONDS,
            "ctrl_loss_tmo": self.ctrl_loss_tmo,
        }
        words = [f"{name}={value}" for name, value in options.items() if value is not None]
        return words + ["hdr_digest"] * self.header_digest + ["data_digest"] * self.data_digest

    def secrets(self) -> str:
        """The standard input of `command()`. It is empty if the host has no key."""
        keys = {"dhchap_secret": self.key, "dhchap_ctrl_secret": self.ctrl_key}
        dhchap = "".join(f",{name}={key}" for name, key in keys.items() if key)
        tls = keyring_line(self.tls_key, self.hostnqn, self.subnqn) if self.tls_key else ""
        return f"{dhchap}\n{tls}\n" if dhchap or tls else ""

    def command(self) -> list[str]:
        if self.secrets():
            return ["sh", "-c", _CONNECT_WITH_KEYS, ",".join(self._options())]
        parts = (option.partition("=") for option in self._options())
        return ["nvme", "connect", *(f"--{n.replace('_', '-')}{eq}{v}" for n, eq, v in parts)]


@dataclass(frozen=True)
class Attachment:
    """The connection that the kernel has made. It silently gives no more queues than cores."""

    # Under /dev/disk/by-id, where there is udev.
    path: Path
    device: Path
    hostnqn: str
    # I/O queues of all kinds.
    queues: int
    queue_size: int

    def describe(self) -> "Attachment":
        """Return itself, so that `Held.call` can fetch it from a node."""
        return self


def controllers(subnqn: str) -> list[Path]:
    found = CONTROLLERS.glob("nvme*")
    return sorted(path for path in found if text_if_any(path / "subsysnqn") == subnqn)


def prepare(transport: str = "tcp") -> None:
    kernel.require_root("connecting a kernel host")
    if run(["nvme", "version"]).status == 127:
        raise NodeError(NVME_CLI_FIX)
    kernel.load(f"nvme-{transport}")


def _require_reachable(login: Login) -> None:
    """Fail early if the target does not answer, since the kernel would try for minutes."""
    try:
        socket.create_connection((login.address, login.port), _REACH_SECONDS).close()
    except OSError as error:
        why = error.strerror or f"no answer in {_REACH_SECONDS} s"
        fix = "see nvmeopf status, and check " + (
            "that it is on this machine: others need its node to have an address"
            if login.is_loopback
            else "the route and firewall on the way"
        )
        raise NodeError(f"cannot reach the target at {login.where} ({why}); {fix}") from None


@contextmanager
def _kernel_log() -> Iterator[list[str]]:
    """Collect the NVMe driver's messages during the block. Only they say why a connect failed."""
    lines: list[str] = []
    try:
        log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        yield lines
        return
    with os.fdopen(log, "rb", 0):
        os.lseek(log, 0, os.SEEK_END)
        yield lines
        with suppress(OSError):
            while record := os.read(log, 8192).decode(errors="replace"):
                if (text := record.partition(";")[2].partition("\n")[0]).startswith("nvme"):
                    lines.append(text.partition(": ")[2])


def _why_refused(login: Login, said: str, log: list[str]) -> str:
    if any("is not allowed" in line for line in log):
        return (
            f"the target at {login.where} refused the host {login.hostnqn}; "
            "change the tenant with nvmeopf tenant set --add-host or --allow"
        )
    if login.tls_key and "tls" in said:
        return "TLS needs Linux 6.7 or later with CONFIG_NVME_TCP_TLS, and nvme-cli 2.11 or later"
    if login.tls_key and any("TLS" in line for line in log):
        return (
            f"the TLS handshake with {login.where} failed; see that this host runs tlshd, from "
            "the package ktls-utils, and that the key is this host's"
        )
    if login.key and ("dhchap" in said or any("setup failed" in line for line in log)):
        return (
            "this host's kernel has no DH-HMAC-CHAP; on Debian 12, install linux-image-6.12-amd64"
        )
    if login.key and any("authentication" in line for line in log):
        return f"the target at {login.where} refused the key of {login.hostnqn}"
    if any("Invalid Data Parameter, subsysnqn" in line for line in log):
        return f"the target at {login.where} does not have {login.subnqn}; see nvmeopf status"
    reason = "; ".join([*said.splitlines(), *log[-2:]])
    return f"cannot connect to {login.where}: {reason}"


def log_in(login: Login, so_priority: int | None = None) -> bool:
    """Connect, or return False if the subsystem is connected already.

    A socket keeps the priority that the module had when it was made. So that is set only while
    connecting, and each connection can have its own.
    """
    if controllers(login.subnqn):
        return False
    if login.transport == "tcp":
        _require_reachable(login)
    with kernel.machine_lock("connect"), kernel.parameter("nvme_tcp", "so_priority", so_priority):
        if controllers(login.subnqn):
            return False
        with _kernel_log() as log:
            done = run(login.command(), login.secrets(), timeout=_COMMAND_SECONDS)
    if done.status:
        raise NodeError(_why_refused(login, done.stderr, log))
    return True


def _attached(controller: Path) -> Attachment | None:
    disks = kernel.disks_of(controller)
    if text_if_any(controller / "state") != "live" or not disks:
        return None
    path = device = Path("/dev", disks[0])
    if Path("/run/udev/control").exists():
        path = Path(f"/dev/disk/by-id/nvme-{text_if_any(kernel.BLOCK / disks[0] / 'wwid')}")
    if not path.exists() or path.resolve() != device:
        return None
    queues, size = (int(text_if_any(controller / name) or 0) for name in ("queue_count", "sqsize"))
    return Attachment(path, device, text_if_any(controller / "hostnqn"), queues - 1, size + 1)


def attachment(login: Login) -> Attachment:
    """Wait for the block device."""

    def find() -> Attachment | None:
        return next(filter(None, map(_attached, controllers(login.subnqn))), None)

    if found := kernel.wait_for(find, DEVICE_SECONDS):
        return found
    if any(text_if_any(each / "state") == "live" for each in controllers(login.subnqn)):
        raise NodeError(f"connected to {login.where}, but no block device appeared; see dmesg")
    raise NodeError(f"the connection to {login.where} is down; see nvmeopf status, and dmesg")


def unschedule(subnqn: str) -> None:
    """With one I/O queue a device gets an I/O scheduler, which would be measured with it."""
    for controller in controllers(subnqn):
        for scheduler in controller.glob("nvme*n*/queue/scheduler"):
            kernel.set_attribute(scheduler, "none")


def log_out(subnqn: str) -> None:
    """Disconnect, even if the device is in use. That needs no answer from the target."""
    if not controllers(subnqn):
        return
    done = run(["nvme", "disconnect", f"--nqn={subnqn}"], timeout=_COMMAND_SECONDS)
    if not kernel.wait_for(lambda: not controllers(subnqn), 0 if done.status == 127 else 20):
        raise NodeError(f"cannot disconnect {subnqn}: {done.stderr.strip() or 'see dmesg'}")


@contextmanager
def connected(*, so_priority: int | None = None, **settings: Any) -> Iterator[Attachment]:
    """A connection that lasts for the block. `settings` are the fields of `Login`."""
    login = Login(**settings)
    if login.tos and so_priority:
        raise InputError("Linux derives a socket's priority from its tos; set tos or so_priority")
    prepare(login.transport)
    if not log_in(login, so_priority):
        raise ConflictError(f"{login.subnqn} is connected already")
    try:
        yield attachment(login)
    finally:
        log_out(login.subnqn)
