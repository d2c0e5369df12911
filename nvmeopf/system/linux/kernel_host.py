"""A tenant's volume on a Linux host, until it is disconnected."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nvmeopf.errors import ConflictError
from nvmeopf.system.commands import text_if_any
from nvmeopf.system.linux import connect_unit, fabrics, kernel
from nvmeopf.system.linux.fabrics import Login


@dataclass(frozen=True)
class Connected:
    path: Path
    device: Path
    was_connected: bool
    persistent: bool


@dataclass(frozen=True)
class Disconnected:
    was_connected: bool
    was_persistent: bool


def identities(subnqn: str) -> list[str]:
    """The host NQNs that this machine has: first in its connections to `subnqn`, then its own."""
    files = [each / "hostnqn" for each in fabrics.controllers(subnqn)]
    return list(filter(None, map(text_if_any, [*files, Path("/etc/nvme/hostnqn")])))


def subsystems() -> list[str]:
    """The subsystems that are connected, or will be at boot."""
    now = map(text_if_any, fabrics.CONTROLLERS.glob("nvme*/subsysnqn"))
    return sorted({*now, *connect_unit.subnqns()})


def _refuse_another(login: Login, controller: Path) -> None:
    at = dict(part.partition("=")[::2] for part in text_if_any(controller / "address").split(","))
    has = text_if_any(controller / "hostnqn"), f"{at.get('traddr')} port {at.get('trsvcid')}"
    if has[0] and has != (login.hostnqn, login.where):
        raise ConflictError(
            f"it is connected already, as {has[0]} to {has[1]}; disconnect it first"
        )


def connect(settings: dict[str, Any], *, persist: bool) -> Connected:
    """`settings` are the fields of `Login`. A connection that exists stays as it is."""
    login = Login(**settings)
    if persist:
        connect_unit.require_systemd()
    fabrics.prepare()
    is_new = fabrics.log_in(login)
    for controller in fabrics.controllers(login.subnqn):
        _refuse_another(login, controller)
    try:
        found = fabrics.attachment(login)
        if persist:
            connect_unit.install(login)
    except BaseException:
        if is_new:
            fabrics.log_out(login.subnqn)
        raise
    return Connected(found.path, found.device, not is_new, connect_unit.path(login.subnqn).exists())


def disconnect(subnqn: str, *, force: bool) -> Disconnected:
    kernel.require_root("disconnecting a kernel host")
    controllers = fabrics.controllers(subnqn)
    disks = sorted({disk for each in controllers for disk in kernel.disks_of(each)})
    if not force and (uses := [use for disk in disks for use in kernel.uses(disk)]):
        raise ConflictError(
            f"it is in use: {'; '.join(uses[:3])}. End that, or add --force and lose what is not "
            "yet written"
        )
    # The unit goes first, since one that is still trying would connect again.
    was_persistent = connect_unit.remove(subnqn)
    fabrics.log_out(subnqn)
    return Disconnected(bool(controllers), was_persistent)
