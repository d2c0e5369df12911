"""The systemd unit that connects a kernel host to one volume at each boot."""

import re
from pathlib import Path

from nvmeopf.errors import NodeError
from nvmeopf.system.commands import text_if_any
from nvmeopf.system.files import write_whole
from nvmeopf.system.linux import kernel
from nvmeopf.system.linux.fabrics import CONTROLLERS, Login

SYSTEMD = Path("/run/systemd/system")
NO_SYSTEMD = "lasting through a reboot needs systemd; leave out --persist"

_FOLDER = Path("/etc/systemd/system")
_KEYS = Path("/etc/nvmeopf-keys")
_PREFIX = "nvmeopf-connect-"

# No boot waits for it. It has no ExecStop, which could pull the device from under a filesystem.
_TEXT = """\
# Made by nvmeopf tenant connect, format 1.
[Unit]
Description=Connect the NVMe/TCP volume {volume}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStartPre=-modprobe nvme-tcp
ExecStart=sh -c {unless_connected} {subnqn} {command}
RemainAfterExit=yes
Restart=on-failure
RestartSec=5

[Install]
WantedBy=multi-user.target
"""


def _word(text: str) -> str:
    """Quote one argument for a unit's command line."""
    for special in "\\%$":
        text = text.replace(special, special * 2)
    return text if re.fullmatch(r"[\w.:=-]+", text) else '"' + text.replace('"', '\\"') + '"'


def _volume(subnqn: str) -> str:
    return re.sub(r"[^\w.]", "-", subnqn.partition(":")[2], flags=re.ASCII)


def path(subnqn: str) -> Path:
    return _FOLDER / f"{_PREFIX}{_volume(subnqn)}.service"


def key_path(subnqn: str) -> Path:
    """Any user can ask systemd for a unit's text, so the keys are kept apart."""
    return _KEYS / f"{_volume(subnqn)}.key"


def text(login: Login) -> str:
    run = 'exec "$@"' + f" <{key_path(login.subnqn)}" * bool(login.secrets())
    return _TEXT.format(
        volume=_volume(login.subnqn),
        unless_connected=_word(f'grep -qsxFe "$0" {CONTROLLERS}/*/subsysnqn || {run}'),
        subnqn=_word(login.subnqn),
        command=" ".join(map(_word, login.command())),
    )


def subnqns() -> list[str]:
    """The subsystems for which a unit is installed."""
    texts = map(text_if_any, _FOLDER.glob(f"{_PREFIX}*.service"))
    return [subnqn for each in texts for subnqn in re.findall(r"(?: --|,)nqn=([^\s,]+)", each)]


def require_systemd() -> None:
    if not SYSTEMD.is_dir():
        raise NodeError(NO_SYSTEMD)


def install(login: Login) -> None:
    unit = path(login.subnqn)
    if secrets := login.secrets():
        _KEYS.mkdir(mode=0o700, exist_ok=True)
        write_whole(key_path(login.subnqn), secrets, mode=0o600)
    write_whole(unit, text(login))
    kernel.output_of("systemctl", "enable", unit.name)
    kernel.output_of("sync", "--file-system", unit)


def remove(subnqn: str) -> bool:
    """Remove the unit but not the connection. Returns False if there is no unit."""
    unit = path(subnqn)
    if not unit.exists():
        return False
    kernel.output_of("systemctl", "disable", "--now", "--no-reload", unit.name)
    unit.unlink()
    key_path(subnqn).unlink(missing_ok=True)
    kernel.output_of("systemctl", "daemon-reload")
    kernel.output_of("sync", "--file-system", _FOLDER)
    return True
