"""The Linux kernel's modules, settings and block devices."""

import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

from nvmeopf.errors import ConflictError, NodeError
from nvmeopf.system.commands import run, text_if_any
from nvmeopf.system.files import write_whole
from nvmeopf.system.locks import named_lock, try_flock

_Found = TypeVar("_Found")

CONFIGFS = Path("/sys/kernel/config")
BLOCK = Path("/sys/class/block")
MODULE_FIX = "boot a standard kernel, and on Ubuntu install its linux-modules-extra"

_STATE = Path("/run/nvmeopf-kernel")


def require_root(action: str) -> None:
    if os.geteuid() != 0:
        raise NodeError(f"{action} needs root; use sudo, which over SSH must ask for no password")


def output_of(*command: str | Path, timeout: float = 60) -> str:
    done = run([str(word) for word in command], timeout=timeout)
    if done.status:
        raise NodeError(f"{command[0]} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout.strip()


def set_attribute(path: Path, value: object) -> None:
    try:
        path.write_text(f"{value}\n")
    except OSError as error:
        raise NodeError(f"the kernel refused {value} for {path}: {error.strerror}") from None


def wait_for(find: Callable[[], _Found], seconds: float) -> _Found:
    """Call `find` until it returns something true or the time is up. Return its last answer."""
    deadline = time.monotonic() + seconds
    while not (found := find()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


def settle() -> None:
    """Wait for udev, which opens a disk for a moment after each change to it."""
    run(["udevadm", "settle", "--timeout=30"])


def _is_loaded(module: str) -> bool:
    return Path("/sys/module", module.replace("-", "_")).exists()


def has_module(module: str) -> bool:
    return _is_loaded(module) or run(["modprobe", "--dry-run", module]).status == 0


def load(module: str, *parameters: str) -> None:
    if not _is_loaded(module) and (done := run(["modprobe", module, *parameters])).status:
        raise NodeError(
            f"the kernel {os.uname().release} has no {module} module that loads "
            f"({done.stderr.strip()}); {MODULE_FIX}"
        )


def configfs(name: str) -> Path:
    """The configfs folder of a module that is loaded."""
    if not (CONFIGFS / name).exists():
        run(["mount", "-t", "configfs", "configfs", str(CONFIGFS)])
    if not (CONFIGFS / name).exists():
        raise NodeError(f"there is no {CONFIGFS / name}: configfs cannot be mounted")
    return CONFIGFS / name


def machine_lock(name: str) -> AbstractContextManager[None]:
    """A lock among all of this machine's threads and processes."""
    _STATE.mkdir(mode=0o700, exist_ok=True)
    return named_lock(_STATE / "locks", name)


def _restore_if_alone(users: IO[str], usual: Path) -> bool:
    if not try_flock(users):
        return False
    if usual.exists():
        set_attribute(Path(users.name), text_if_any(usual))
        usual.unlink()
    return True


@contextmanager
def parameter(module: str, name: str, value: int | None) -> Iterator[None]:
    """Set a module's parameter for the block. None stands for the value that it usually has.

    Runs that want the same value share it, and one that wants another is refused. The last run
    to leave restores the usual value. If that run is killed, the next to come does.
    """
    path, usual = Path("/sys/module", module, "parameters", name), _STATE / f"{module}.{name}"
    if not path.exists():
        if value is not None:
            raise NodeError(f"this kernel's {module} module has no parameter {name}")
        yield
        return
    with path.open() as users:
        with machine_lock(usual.name):
            is_alone, now = _restore_if_alone(users, usual), text_if_any(path)
            wanted = (text_if_any(usual) or now) if value is None else str(value)
            if wanted != now and not is_alone:
                raise ConflictError(f"another run needs {name} of {module} to stay at {now}")
            if wanted != now:
                write_whole(usual, now)
                set_attribute(path, wanted)
            fcntl.flock(users, fcntl.LOCK_SH)
        try:
            yield
        finally:
            with machine_lock(usual.name):
                _restore_if_alone(users, usual)
                fcntl.flock(users, fcntl.LOCK_UN)


@contextmanager
def drive_poll_queues() -> Iterator[None]:
    """The drives that the kernel takes meanwhile get a poll queue for each core, and not none."""
    require_root("polling a drive")
    load("nvme")
    with parameter("nvme", "poll_queues", os.cpu_count() or 1):
        yield


def queue_of(device: Path) -> Path:
    """The queue settings of a block device in sysfs. A partition has those of its disk."""
    return device / ("../queue" if (device / "partition").exists() else "queue")


def can_poll(path: Path) -> bool:
    """Whether a block device, or the one that a file is on, has poll queues."""
    found = path.stat()
    number = found.st_rdev or found.st_dev
    queue = queue_of(Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}"))
    return text_if_any(queue / "io_poll") == "1"


def disks_of(controller: Path) -> list[str]:
    """The disks of a controller in sysfs. With multipath, nvme0c3n1 is a path to nvme0n1."""
    parts = (path.name.rpartition("n") for path in controller.glob("nvme*n*"))
    return sorted({f"{head.partition('c')[0]}n{number}" for head, _, number in parts})


def openers(devices: list[str]) -> list[str]:
    """Who has them open, udev aside, as in "/dev/nvme0n1 is open in fio (process 7)"."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for link in list((process / "fd").iterdir()):
                with suppress(OSError):
                    if (device := str(link.readlink())) in devices:
                        found.add((device, text_if_any(process / "comm"), process.name))
    return [
        f"{device} is open in {name} (process {pid})"
        for device, name, pid in sorted(found)
        if name not in ("systemd-udevd", "(udev-worker)")
    ]


def _built_on(name: str) -> Iterator[str]:
    device, number = f"/dev/{name}", text_if_any(BLOCK / name / "dev")
    for mount in map(str.split, text_if_any(Path("/proc/self/mountinfo")).splitlines()):
        if number == mount[2] or device == mount[-2]:
            yield f"{device} is mounted at {mount[4]}"
    if device in text_if_any(Path("/proc/swaps")).split():
        yield f"{device} is swap"
    for holder in (BLOCK / name).glob("holders/*"):
        yield f"{device} is part of /dev/{holder.name}"
    for backing in BLOCK.glob("loop*/loop/backing_file"):
        if text_if_any(backing) == device:
            yield f"{device} is behind /dev/{backing.parents[1].name}"


def _is_claimed(name: str) -> bool:
    """Whether an exclusive open fails, which also reveals ZFS or a mount in a container."""
    try:
        os.close(os.open(f"/dev/{name}", os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        return error.errno == errno.EBUSY
    return False


def uses(disk: str, *, by_processes: bool = True) -> list[str]:
    """How a disk such as nvme0n1, or a partition, is in use. It reads no block, so cannot hang."""
    names = [disk, *(path.parent.name for path in (BLOCK / disk).glob("*/partition"))]
    found = [use for name in names for use in _built_on(name)]
    if by_processes:
        # io_uring's passthrough opens ng0n1.
        found += openers([f"/dev/{name}" for name in (*names, disk.replace("nvme", "ng"))])
    return found or [f"/dev/{disk} is claimed by the kernel or a container"] * _is_claimed(disk)
