"""Debian 13's kernel and nvme-cli, with keys and with TLS, and kTLS at our own ends."""

import json
import re

import pytest

from nvmeopf.schema.keys import KEY_KINDS
from nvmeopf.system.machine import free_port
from tests.support.bench import eventually
from tests.support.home import file_device
from tests.support.network import needs_root
from tests.support.vm import DEBIAN_13, Vm

pytestmark = needs_root

LONG_NQN = "nqn.2026-01.org.example:" + "h" * 198
KINDS = pytest.mark.parametrize(
    ("setting", "kind"),
    [({"auth": "dhchap"}, "key"), ({"tls": True}, "tls_key")],
    ids=["key", "tls"],
)
CONNECTED = "cat /sys/class/nvme/*/subsysnqn 2>/dev/null || true"


@pytest.fixture(scope="module")
def machine(network):
    made = Vm(network, "box", guest=DEBIAN_13, memory=2 << 30).boot()
    made.sh("modprobe nvme-tcp")
    yield made
    made.crash()


@pytest.fixture
def home(network, new_home):
    target = {"port": free_port(network.address), "devices": {"d": file_device()}, "node": "here"}
    return new_home().up(nodes={"here": {"address": network.address}}, t=target)


@pytest.fixture
def vm(machine, home):
    yield machine
    machine.sh("nvme disconnect-all")


def with_key(command, kind, key):
    variable = KEY_KINDS[kind][1]
    return f"echo {key} >/root/key; {variable}=/root/key; {command}"


def round_trip(tenant):
    path = f"/dev/disk/by-id/nvme-uuid.{tenant.uuid}"
    return f"""
        until [ -b {path} ]; do sleep 1; done
        head -c 2M /dev/urandom >/root/data
        dd if=/root/data of={path} bs=512k oflag=direct status=none
        dd if={path} bs=512k count=4 iflag=direct status=none | cmp - /root/data
    """


@pytest.mark.guard
@KINDS
def test_the_nvme_connect_line_gets_in_only_with_the_hosts_own_key(vm, home, setting, kind):
    tenant = home.add("a", **setting)
    other = home.add("b", hosts=[tenant.hosts[0].model_dump()], **setting)
    line = tenant.connect.command
    wrong = KEY_KINDS[kind][0].new_key(), getattr(other.new_keys[0], kind)
    keyless = line.partition(" -S ")[0].partition(" --tls ")[0]
    for refused in (keyless, *(with_key(line, kind, key) for key in wrong)):
        assert vm.sh(f"({refused}) >&2 || echo refused; {CONNECTED}") == "refused\n"
    assert home.service.tenant_stats("a").ios == 0
    vm.sh(with_key(line, kind, getattr(tenant.new_keys[0], kind)) + round_trip(tenant))
    assert home.service.tenant_stats("a").bytes_written == 2 << 20


def test_connect_delivers_the_keys_in_no_command_line_now_and_after_a_reboot(vm, home):
    tenants = home.add("a", auth="dhchap", tls=True), home.add("b", hosts=[LONG_NQN], tls=True)
    # While nvme-cli imports a key, the whole connection is under way.
    vm.sh("""
        mv /usr/sbin/nvme /usr/sbin/nvme.real
        printf '%s\\n' '#!/bin/sh' 'cat /proc/[0-9]*/cmdline >>/root/seen 2>/dev/null' \\
            'exec nvme.real "$@"' >/usr/sbin/nvme
        chmod +x /usr/sbin/nvme
    """)
    home.command("tenant", "connect", "a", "--ssh=box", "--persist")
    script = home.command("tenant", "connect", "b", "--script", "--persist")[0]
    (file := home.path / "script").write_text(script)
    with file.open() as piped:
        vm.sh("sh", stdin=piped)
    vm.sh("".join(map(round_trip, tenants)))
    assert vm.sh("cat /sys/class/nvme/*/dhchap_ctrl_secret | grep -c DHHC-1") == "1\n"
    vm.reboot()
    vm.sh("".join(map(round_trip, tenants)))
    seen = vm.sh("mv /usr/sbin/nvme.real /usr/sbin/nvme; cat /root/seen; dmesg; journalctl")
    assert "--import" in seen
    assert ("DHHC-1" in seen, "NVMeTLSkey-1" in seen) == (False, False)
    assert vm.sh("grep -rl NVMeTLSkey-1 /etc | xargs stat -c %a") == "600\n600\n"

    home.kill_target()
    home.up()
    vm.sh("".join(map(round_trip, tenants)))
    for name in "ab":
        assert home.json("tenant", "disconnect", name, "--ssh=box")["was_persistent"]
    assert vm.sh("ls /etc/nvmeopf-keys") == ""


@KINDS
def test_connect_says_why_a_key_is_refused_and_takes_a_renewed_one(
    vm, home, tmp_path, setting, kind
):
    tenant = home.add("a", **setting)
    (wrong := tmp_path / "wrong").write_text(KEY_KINDS[kind][0].new_key())
    option = f"--{kind.replace('_', '-')}-file={wrong}"
    said = home.command("tenant", "connect", "a", "--ssh=box", option, status=1)[1]
    assert ("TLS handshake" if tenant.tls else "refused the key") in said
    for _ in range(2):
        home.set("a", renew_keys=[tenant.connect.hostnqn])
        home.command("tenant", "connect", "a", "--ssh=box")
        vm.sh(round_trip(tenant))
        home.command("tenant", "disconnect", "a", "--ssh=box")


def test_connect_all_finds_the_open_tenants_of_a_host_that_has_keys_too(vm, home):
    keyed = home.add("a", auth="dhchap")
    at = keyed.connect
    where = f"-t tcp -a {at.address} -s {at.port} -q {at.hostnqn} -I {at.hostid}"
    assert at.subnqn not in vm.sh(f"nvme discover {where} || true")
    open_one = home.add("b", hosts=[keyed.hosts[0].model_dump()], auth="none")
    assert vm.sh(f"nvme connect-all {where}; {CONNECTED}").split() == [open_one.connect.subnqn]


def test_linux_proves_its_key_again_under_io(vm, home):
    tenant = home.add("a", auth="dhchap")
    home.command("tenant", "connect", "a", "--ssh=box")
    again = f"echo {tenant.new_keys[0].key} | tee /sys/class/nvme/*/dhchap_secret >/dev/null"
    vm.sh(f"dmesg -C; ({round_trip(tenant)}) & {again}; wait $!")
    eventually(lambda: "authenticated" in vm.sh("dmesg"), 60)
    assert not re.search("fail|error", vm.sh(f"{round_trip(tenant)} dmesg"))


def test_the_target_and_libopf_leave_the_records_to_a_kernel_that_has_tls(vm, new_home):
    vm.install_build()
    home = new_home("inside")
    target = {"port": 4420, "node": "box", "devices": {"d": {"kind": "memory", "size": "32MiB"}}}
    vm.sh("modprobe tls")
    home.up(nodes={"box": {"address": vm.address, "ssh": "box"}}, t=target)
    tenant = home.add("a", tls=True, size="16MiB")
    at, counted = tenant.connect, "awk '/^Tls(Tx|Rx)Sw/ {print $2}' /proc/net/tls_stat"
    load = f"/opt/nvmeopf/current/bin/opf-load --seconds=2 --verify --address={at.address} "
    load += f"--tenant=a --subnqn={at.subnqn} --hostnqn={at.hostnqn} --channel=tcp --pattern=randrw"
    key = tenant.new_keys[0].tls_key
    before = list(map(int, vm.sh(counted).split()))
    for size in ("4k", "512k"):
        run = f"export OPF_TLS_KEY_FILE; {load} --depth=16 --io-size={size}"
        (result,) = json.loads(vm.sh(with_key(run, "tls_key", key)))["tenants"]
        assert (result["errors"], result["verified"] > 0) == (0, True)
    # Each run has two connections, with two ends each.
    assert list(map(int, vm.sh(counted).split())) == [count + 8 for count in before]
    home.cluster.down()
