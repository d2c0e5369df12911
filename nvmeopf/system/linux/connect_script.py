"""What `kernel_host.connect` does, as a shell script for a host without nvmeopf."""

from pathlib import Path
from shlex import quote

from nvmeopf.system.linux import connect_unit, fabrics, kernel
from nvmeopf.system.linux.fabrics import Login

_TEXT = """\
#!/bin/sh
# Connects this machine to an nvmeopf volume, and prints the device. Running it again is harmless.
# To undo it, unmount the device and run:
{undo}
set -eu
PATH=$PATH:/usr/sbin:/sbin
subnqn={subnqn}
device={device}
{keys}
fail() {{
	printf 'error: %s\\n' "$1" >&2
	exit 1
}}

[ "$(id -u)" = 0 ] || fail 'this needs root; use sudo'
command -v nvme >/dev/null || fail {no_nvme_cli}
[ -d /sys/module/nvme_tcp ] || modprobe nvme-tcp ||
	fail {no_module}
{needs_systemd}
if ! grep -qsxFe "$subnqn" {controllers}/*/subsysnqn; then
	{feed}timeout 70 {command} >&2 ||
		fail {refused}
fi

seconds=0
until [ -b "$device" ]; do
	[ "$seconds" -lt {seconds} ] || fail "$device did not appear; see dmesg"
	sleep 1
	seconds=$((seconds + 1))
done
{install}
printf '%s\\n' "$device"
"""
_INSTALL = """
cat >{unit} <<'END'
{text}END
systemctl --quiet enable {name}
sync --file-system {unit}
"""
_KEEP_KEY = """
install -d -m 700 {file.parent}
printf %s "$keys" >{file}
chmod 600 {file}"""


def _install(login: Login) -> str:
    unit, file = connect_unit.path(login.subnqn), connect_unit.key_path(login.subnqn)
    keep = _KEEP_KEY.format(file=file) if login.secrets() else ""
    return keep + _INSTALL.format(unit=unit, name=unit.name, text=connect_unit.text(login))


def script(login: Login, device: Path, *, persist: bool) -> str:
    unit, words = connect_unit.path(login.subnqn), [quote(word) for word in login.command()]
    files = f"{unit} {connect_unit.key_path(login.subnqn)}" if login.secrets() else unit
    undo = [f"systemctl disable --now {unit.name}", f"rm {files}"] * persist
    undo.append(f"nvme disconnect --nqn={quote(login.subnqn)}")
    refused = (
        f"cannot connect to {login.where}; see dmesg, and check that the target runs, and that "
        "the tenant allows this host and its address"
    )
    return _TEXT.format(
        undo="\n".join(f"#   {line}" for line in undo),
        subnqn=quote(login.subnqn),
        device=quote(str(device)),
        no_nvme_cli=quote(fabrics.NVME_CLI_FIX),
        no_module=quote(f"this kernel has no nvme-tcp module; {kernel.MODULE_FIX}"),
        needs_systemd=f"[ -d {connect_unit.SYSTEMD} ] || fail {quote(connect_unit.NO_SYSTEMD)}\n"
        * persist,
        keys=f"keys={quote(login.secrets())}\n" if login.secrets() else "",
        # printf is a part of the shell, so the keys are in no process's arguments.
        feed='printf %s "$keys" | ' if login.secrets() else "",
        controllers=fabrics.CONTROLLERS,
        command=" \\\n\t\t".join([" ".join(words[:2]), *words[2:]]),
        refused=quote(refused),
        seconds=fabrics.DEVICE_SECONDS,
        install=_install(login) * persist,
    )
