"""The Linux kernel's own NVMe-oF target, for the time of an experiment."""

import errno
import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nvmeopf.errors import ConflictError, InputError, NodeError
from nvmeopf.system.linux import kernel
from nvmeopf.system.linux.kernel import set_attribute


@dataclass(frozen=True)
class Subsystem:
    subnqn: str
    device: Path
    hostnqn: str
    uuid: str | None = None


def _check(subsystem: Subsystem) -> None:
    for nqn in (subsystem.subnqn, subsystem.hostnqn):
        if "/" in nqn or not nqn.startswith("nqn."):
            raise InputError(f"the kernel's target cannot use {nqn!r} as an NQN")
    device = Path(subsystem.device)
    if not device.is_block_device():
        raise InputError(f"{device} is not a block device")
    if uses := kernel.uses(device.resolve().name, by_processes=False):
        raise ConflictError(f"cannot export a device in use: {uses[0]}")


def _make(undo: ExitStack, folder: Path) -> bool:
    """Make a folder until `undo` closes. Returns False if somebody else has made it."""
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    undo.callback(folder.rmdir)
    return True


def _link(undo: ExitStack, folder: Path, to: Path) -> None:
    (folder / to.name).symlink_to(to)
    undo.callback((folder / to.name).unlink)


def _remove_unless_shared(host: Path) -> None:
    try:
        host.rmdir()
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise


def _add_subsystem(undo: ExitStack, root: Path, subsystem: Subsystem) -> Path:
    folder, host = root / "subsystems" / subsystem.subnqn, root / "hosts" / subsystem.hostnqn
    with suppress(FileExistsError):
        host.mkdir()
        undo.callback(_remove_unless_shared, host)
    if not _make(undo, folder):
        raise ConflictError(f"the kernel's target has {subsystem.subnqn} already")
    _link(undo, folder / "allowed_hosts", host)
    namespace = folder / "namespaces" / "1"
    _make(undo, namespace)
    set_attribute(namespace / "device_path", subsystem.device)
    if subsystem.uuid:
        set_attribute(namespace / "device_uuid", subsystem.uuid)
    set_attribute(namespace / "enable", 1)
    return folder


def _add_port(undo: ExitStack, root: Path, transport: str, address: str, port: int) -> Path:
    folders = (root / "ports" / str(number) for number in itertools.count(1))
    folder = next(each for each in folders if _make(undo, each))
    family = "ipv6" if ":" in address else "ipv4"
    settings = {"trtype": transport, "adrfam": family, "traddr": address, "trsvcid": port}
    for name, value in settings.items():
        set_attribute(folder / f"addr_{name}", value)
    return folder


@contextmanager
def exported(
    address: str,
    port: int,
    subsystems: list[dict[str, Any]],
    *,
    transport: str = "tcp",
    idle_poll_period_usecs: int | None = None,
    so_priority: int | None = None,
) -> Iterator[None]:
    """Each of `subsystems` has the fields of `Subsystem`. The two parameters are the module's,
    so they hold for all of the node's ports. A host's `tos` overrides `so_priority`.
    """
    kernel.require_root("the kernel's target")
    wanted = [Subsystem(**each) for each in subsystems]
    for subsystem in wanted:
        _check(subsystem)
    kernel.load(f"nvmet-{transport}")
    root = kernel.configfs("nvmet")
    parameters = {"idle_poll_period_usecs": idle_poll_period_usecs, "so_priority": so_priority}
    with ExitStack() as undo:
        for name, value in parameters.items():
            undo.enter_context(kernel.parameter("nvmet_tcp", name, value))
        folders = [_add_subsystem(undo, root, subsystem) for subsystem in wanted]
        offered = _add_port(undo, root, transport, address, port) / "subsystems"
        try:
            for folder in folders:
                _link(undo, offered, folder)
        except OSError as error:
            where = f"{address} port {port}"
            raise NodeError(f"the kernel cannot listen on {where}: {error.strerror}") from None
        yield
