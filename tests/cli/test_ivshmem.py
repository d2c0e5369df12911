"""nvmeopf tenant ivshmem, with machines of QEMU's that have nothing to boot."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

from nvmeopf import InputError, TenantChange
from nvmeopf.errors import ForbiddenError, NodeError, TargetError
from nvmeopf.units import GIB, MIB
from tests.support.bench import eventually

# QEMU is among the packages of the slow tests.
pytestmark = [pytest.mark.slow, pytest.mark.guard]


def sizes_held(qemu):
    """Of the devices' memories."""
    files = Path(f"/proc/{qemu.pid}/fd").iterdir()
    return [each.stat().st_size for each in files if "nvmeopf-ivshmem" in str(each.resolve())]


@pytest.fixture
def start_qemu(cleanup, tmp_path):
    def start(machine, *options, runs=False):
        qmp = tmp_path / f"{len(list(tmp_path.glob('*.qmp')))}.qmp"
        words = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-machine", machine]
        qemu = subprocess.Popen(
            [*words, "-qmp", f"unix:{qmp},server=on,wait=off", *options, *["-S"] * (not runs)]
        )
        cleanup.enter_context(qemu)
        cleanup.callback(qemu.kill)
        eventually(qmp.exists)
        return qemu, qmp

    return start


def test_the_options_hold_after_a_rename_a_restart_and_the_stores_loss(home, start_qemu):
    home.add()
    options = shlex.split(home.invoke("tenant", "ivshmem", "a").stdout)
    assert "1GiB for each VM" in home.invoke("tenant", "show", "a").output
    home.invoke("tenant", "rename", "a", "b")
    spec = home.cluster.spec().targets["t"].model_dump(exclude_none=True)
    home.kill_target()
    home.lose_store()
    home.up(adopt=True, t=spec)
    qemu, _ = start_qemu("pc", *options)
    eventually(lambda: sizes_held(qemu) == [GIB])
    shown = json.loads(home.invoke("tenant", "ivshmem", "b", "--json").output)
    assert shown["qemu_options"] == options


@pytest.mark.parametrize("machine", ["pc", "q35 -device pcie-root-port,id=port1,chassis=1"])
def test_it_plugs_the_device_in_once(home, start_qemu, machine):
    home.add(ivshmem="16MiB")
    qemu, qmp = start_qemu(*machine.split())
    assert "Plugged in" in home.invoke("tenant", "ivshmem", "a", "--qmp", qmp).output
    assert "already" in home.invoke("tenant", "ivshmem", "a", "--qmp", qmp).output
    assert sizes_held(qemu) == [16 * MIB]


def test_what_stands_in_the_way_is_named(home, start_qemu):
    home.add()
    qemu, qmp = start_qemu("q35")
    with pytest.raises(InputError, match="needs a free pcie-root-port"):
        home.invoke("tenant", "ivshmem", "a", "--qmp", qmp)
    assert sizes_held(qemu) == []
    with pytest.raises(NodeError, match="cannot speak QMP"):
        home.invoke("tenant", "ivshmem", "a", "--qmp", __file__)
    for size in ("3GiB", "8MiB", "64GiB"):
        with pytest.raises(InputError, match="power of two from 16MiB to 32GiB"):
            home.invoke("tenant", "set", "a", "--ivshmem", size)
    home.set("a", channel="tcp")
    with pytest.raises(InputError, match="has channel tcp"):
        home.invoke("tenant", "ivshmem", "a")
    home.invoke("target", "stop", "t")
    with pytest.raises(TargetError, match="not running"):
        home.invoke("tenant", "ivshmem", "a")


def test_a_port_in_which_the_guest_could_not_map_the_device_is_refused(home, start_qemu):
    home.add()
    log = home.path / "firmware.log"
    firmware = [
        "-chardev",
        f"file,id=log,path={log}",
        "-device",
        "isa-debugcon,iobase=0x402,chardev=log",
    ]
    qemu, qmp = start_qemu("q35", "-device", "pcie-root-port,id=p1,chassis=1", *firmware, runs=True)
    eventually(lambda: "Booting from" in log.read_text())
    with pytest.raises(InputError, match=r"too small.*pref64-reserve=1024M"):
        home.invoke("tenant", "ivshmem", "a", "--qmp", qmp)
    assert sizes_held(qemu) == []


def test_a_tenants_token_can_only_give_it_up(home):
    home.add(ivshmem="16MiB")
    token = home.json("token", "create", "own", "--role=tenant", "--tenant=a")["token"]
    tenants = home.serve().client(token).tenants
    with pytest.raises(ForbiddenError):
        tenants.update("a", TenantChange(ivshmem="32MiB"))
    assert tenants.update("a", TenantChange(ivshmem="none")).ivshmem is None
