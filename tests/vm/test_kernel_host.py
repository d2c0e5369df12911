"""Debian's kernel as a host of our target, which runs outside the VM."""

import json
import shlex
import struct
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import nvmeopf
from nvmeopf import NewDevice, NewNode
from nvmeopf.system.machine import free_port
from nvmeopf.units import MIB
from tests.copies.support import move
from tests.support.bench import eventually
from tests.support.home import file_device
from tests.support.network import needs_root
from tests.support.relaunch import Relauncher, outdate
from tests.support.spdk import PREFIX
from tests.support.vm import Vm

pytestmark = needs_root

OWN = "nqn.2026-01.org.example:own"
AWKWARD = r"""nqn.2026-01.org.example:'"$(id)`id`${HOME}%H\n;{seconds}"""
DIGESTS = ["--header-digest", "--data-digest"]
CONTROLLER = "/sys/class/nvme/nvme*"
STATE = "ls /sys/class/nvme; find /etc/systemd/system -name 'nvmeopf*'"
SHARED = {"project": Path(nvmeopf.__file__).parents[1], "packages": sysconfig.get_path("purelib")}
FILL = "head -c 8M /dev/urandom >/mnt/file; md5sum /mnt/file >/root/sum; sync"


@pytest.fixture(scope="module")
def machine(network):
    shares = (
        f"local,path={at},mount_tag={tag},security_model=none,readonly=on"
        for tag, at in SHARED.items()
    )
    qemu = [word for share in shares for word in ("-virtfs", share)]
    made = Vm(network, "box", user="ops", qemu=qemu).boot()
    made.sh(f"echo {OWN} >/etc/nvme/hostnqn")
    yield made
    made.crash()


@pytest.fixture
def home(network, new_home):
    target = {"port": free_port(network.address), "devices": {"d": file_device("1GiB")}}
    return new_home().up(nodes={"here": {"address": network.address}}, t=target | {"node": "here"})


@pytest.fixture
def vm(machine, home):
    """A test leaves no connection and no unit."""
    yield machine
    left = machine.sh(STATE + " || true")
    machine.sh(f"""
        systemctl stop 'nvmeopf-connect-*'; find /etc/systemd/system -name 'nvmeopf*' -delete
        for each in {CONTROLLER}/delete_controller; do [ ! -e $each ] || echo 1 >$each; done
        umount -q /mnt || true; sed -i /_netdev/d /etc/fstab; systemctl daemon-reload
    """)
    assert left == ""


def connect(home, name, *options):
    return home.json("tenant", "connect", name, "--ssh=box", *options)


def disconnect(home, name, *options):
    return home.json("tenant", "disconnect", name, "--ssh=box", *options)


def refusal(home, *arguments, status=1):
    return home.command("tenant", *arguments, "--ssh=box", status=status)[1]


def run_script(vm, home, name, *options, status=0):
    script = home.command("tenant", "connect", name, "--script", *options)[0]
    return vm.sh(f"printf %s {shlex.quote(script)} | sh {'2>&1' if status else ''}", status).strip()


def by_command(vm, home, name, *options):
    return connect(home, name, *options)["path"]


def used_space(home):
    return (home.path / "devices/t/d.img").stat().st_blocks * 512


def check_file(vm, path):
    """From the target, and not from the cache."""
    vm.sh(f"umount /mnt; e2fsck -fn {path}; mount {path} /mnt; md5sum -c /root/sum")


def digest_sizes(vm, path):
    """Linux does not show them. Without digests, a command has 72 bytes and then its data."""
    sent = "ss -Htni | grep -o 'bytes_acked:[0-9]*' | cut -d: -f2 | sort -n | tail -1"
    write = "dd if=/dev/zero oflag=direct bs=4k count=100 status=none >&3"
    read = f"dd if={path} of=/dev/null iflag=direct bs=4k count=100 status=none"
    steps = f"{write}; {sent}; {read}; {sent}; {write}; {sent}"
    # It stays open, since udev reads a disk that a writer has closed.
    counts = vm.sh(f"udevadm settle; exec 3>{path}; {steps}")
    before, between, after = map(int, counts.split())
    header = (between - before) / 100 - 72
    return header, (after - between) / 100 - 72 - header - 4096


@pytest.mark.parametrize(
    ("way", "digests"), [(by_command, DIGESTS), (run_script, [])], ids=["digests", "script"]
)
@pytest.mark.guard
def test_a_filesystem_is_trimmed_grown_moved_and_kept_through_restarts(vm, home, way, digests):
    tenant = home.add("db", size="96MiB")
    path = way(vm, home, "db", *digests)
    assert path == f"/dev/disk/by-id/nvme-uuid.{tenant.uuid}" == way(vm, home, "db", *digests)
    assert vm.sh(f"cat {CONTROLLER}/ctrl_loss_tmo {CONTROLLER}/reconnect_delay") == "off\n1\n"
    assert digest_sizes(vm, path) == ((4, 4) if digests else (0, 0))

    vm.sh(f"mkfs.ext4 -q {path}; mount {path} /mnt; {FILL}; cp /mnt/file /mnt/spare; sync")
    vm.sh("rm /mnt/spare; sync; fstrim /mnt")
    assert used_space(home) >= tenant.size_bytes

    home.set("db", size="256MiB")
    eventually(lambda: int(vm.sh(f"blockdev --getsize64 {path}")) == 256 * MIB, 60)
    vm.sh(f"resize2fs {path}; fallocate -l 150M /mnt/large; rm /mnt/large")

    job = "--name=a --filename=/mnt/busy --size=4m --rw=randwrite --bsrange=4k-256k --direct=1"
    job += " --ioengine=libaio --iodepth=16 --verify=crc32c --verify_state_save=0"
    with ThreadPoolExecutor() as pool:
        busy = pool.submit(vm.sh, f"until rm /run/stop 2>/dev/null; do fio {job} --loops=20; done")
        try:
            wait_for_io(home, busy)
            home.cluster.add_device("t", NewDevice(name="e", **file_device("1GiB")))
            assert move(home, "db", "e").device == "e"
            assert vm.sh(f"cat {CONTROLLER}/state") == "live\n"
            alone = Relauncher(home.daemon())
            for stop, start in ((home.kill_target, alone.start), (home.cluster.down, home.up)):
                wait_for_io(home, busy)
                stop()
                eventually(lambda: vm.sh(f"cat {CONTROLLER}/state") == "connecting\n", 60)
                start()
            wait_for_io(home, busy)
            outdate(home, "t")
            assert home.cluster.restart_outdated().restarted == ["t"]
            wait_for_io(home, busy)
        finally:
            vm.sh("touch /run/stop")
        busy.result()
    check_file(vm, path)

    vm.sh("umount /mnt")
    assert disconnect(home, "db")["was_connected"]
    vm.sh(f"udevadm settle; test ! -e {path}")


def disk_image():
    """With two partitions, in a table that counts sectors of 512 bytes."""
    entries = b"".join(struct.pack("<4xB3xII", 0x83, start, 4096) for start in (63, 8192))
    return bytes(446) + entries.ljust(64, b"\0") + b"\x55\xaa"


@pytest.mark.guard
def test_connect_all_finds_each_volume_and_the_partitions_of_an_image(vm, home, network):
    real = "nqn.2014-08.org.nvmexpress:uuid:0123456789abcdef0123456789abcdef"
    hosts = [{"hostnqn": OWN if PREFIX else real}]
    image = home.add("image", size="16MiB", hosts=hosts, auth="none", block_size=512)
    plain = home.add("plain", size="16MiB", hosts=hosts, auth="none")
    home.add("theirs", size="16MiB")
    home.host(home.tenants.get("image")).write(0, disk_image())
    image_path, plain_path = (f"/dev/disk/by-id/nvme-uuid.{each.uuid}" for each in (image, plain))
    where = f"-t tcp -a {network.address} -s {image.connect.port}"
    vm.sh(f"modprobe nvme-tcp; nvme connect-all {where} -q {hosts[0]['hostnqn']}")
    eventually(lambda: vm.sh(f"ls {image_path}-part2 {plain_path} || true").count("\n") == 2, 120)
    found = vm.sh(f"cat {CONTROLLER}/subsysnqn").split()
    assert sorted(found) == [image.connect.subnqn, plain.connect.subnqn]
    assert vm.sh(f"blockdev --getss {image_path} {plain_path}").split() == ["512", "4096"]
    vm.sh(f"echo hello | dd of={image_path}-part1 bs=512 conv=sync oflag=direct status=none")
    assert home.host(home.tenants.get("image")).read(63 * 512, 512).startswith(b"hello\n")
    smart = json.loads(vm.sh(f"nvme smart-log -o json {image_path}"))
    assert (smart["temperature"], smart["avail_spare"]) == (298, 100)
    assert int(smart["host_write_commands"]) == 2
    vm.sh("nvme disconnect-all")


# IOC_PR_REGISTER and IOC_PR_RESERVE, by which cluster software reaches Linux's own driver.
RESERVE = """
import fcntl, struct, sys
with open(sys.argv[1], "r+b") as disk:
    fcntl.ioctl(disk, 0x401870C8, struct.pack("<QQII", 0, 7, 0, 0))
    fcntl.ioctl(disk, 0x401070C9, struct.pack("<QII", 7, 1, 0))
"""


@pytest.mark.guard
def test_a_reservation_that_linux_takes_outlives_the_targets_kill(vm, home):
    home.add("shared", size="16MiB", hosts=[{}, {"hostnqn": OWN}], auth="none")
    path = connect(home, "shared")["path"]
    vm.sh(f"python3 -c {shlex.quote(RESERVE)} {path}")
    for _ in range(2):
        other = home.host(home.tenants.get("shared"))
        assert other.wait(other.start_write(0, bytes(4096))) == [0x83]
        vm.sh(f"dd if=/dev/zero of={path} bs=4k count=1 oflag=direct status=none")
        report = json.loads(vm.sh(f"nvme resv-report --eds --numd=1023 -o json {path}"))
        assert (report["rtype"], report["regctl"], report["ptpls"]) == (1, 1, 1)
        home.kill_target()
        home.up()
    disconnect(home, "shared")


def wait_for_io(home, busy):
    begun = home.service.tenant_stats("db").ios
    eventually(lambda: busy.done() or home.service.tenant_stats("db").ios > begun + 200, 120)
    assert not busy.done(), busy.result()


def test_a_persistent_volume_is_back_after_a_reboot_even_if_the_target_is_late(vm, home):
    for name in ("db", "scripted", "fleeting", "undone"):
        home.add(name, size="64MiB", hosts=[{"hostnqn": AWKWARD}], auth="none")
    path = connect(home, "db", "--persist")["path"]
    again = connect(home, "db")
    assert (again["was_connected"], again["persistent"]) == (True, True)
    scripted = run_script(vm, home, "scripted", "--persist", *DIGESTS)
    assert digest_sizes(vm, scripted) == (4, 4)
    assert not connect(home, "fleeting")["persistent"]
    connect(home, "undone", "--persist")
    assert disconnect(home, "undone")["was_persistent"]
    vm.sh(f"""
        systemd-analyze verify /etc/systemd/system/nvmeopf-connect-*
        echo kept >{scripted}; mkfs.ext4 -q {path}
        echo '{path} /mnt ext4 _netdev,nofail,x-systemd.device-timeout=0 0 2' >>/etc/fstab
        systemctl daemon-reload; mount /mnt; {FILL}; echo unflushed >/mnt/last
    """)

    def check():
        eventually(lambda: vm.sh(f"ls /mnt; ls {scripted} || true").count("\n") == 4, 180)
        assert vm.sh(f"cat /mnt/last; head -1 {scripted}") == "unflushed\nkept\n"
        assert vm.sh(f"cat {CONTROLLER}/hostnqn").split() == [AWKWARD] * 2
        check_file(vm, path)

    vm.reboot()
    check()

    vm.sh("sync")
    vm.crash()
    home.cluster.down()
    vm.boot()
    tries = "systemctl show --value -p NRestarts 'nvmeopf-connect-db*'"
    eventually(lambda: int(vm.sh(tries).strip() or 0) > 0, 180)
    home.up()
    check()

    vm.sh("umount /mnt; systemctl restart 'nvmeopf-connect-*'")
    eventually(
        lambda: vm.sh("systemctl show --value -p SubState 'nvmeopf-c*'").count("exited") == 2
    )
    assert disconnect(home, "db")["was_persistent"]
    script = home.json("tenant", "connect", "scripted", "--script", "--persist")["script"]
    vm.sh("\n".join(line[4:] for line in script.splitlines() if line.startswith("#   ")))


def test_a_kernel_without_keys_or_tls_is_told_so_and_logs_no_key(vm, home):
    if vm.sh("grep -hE '^CONFIG_NVME(_HOST)?_AUTH=' /boot/config-* || true"):
        pytest.skip("this kernel has DH-HMAC-CHAP")
    home.add("keyed", auth="dhchap")
    home.add("secure", tls=True)
    assert "kernel has no DH-HMAC-CHAP" in refusal(home, "connect", "keyed")
    assert "TLS needs Linux" in refusal(home, "connect", "secure")
    assert "DHHC-1" not in vm.sh("dmesg")


def test_a_device_in_use_stays_unless_forced(vm, home):
    home.add("db", size="64MiB")
    path = connect(home, "db", "--persist")["path"]
    uses = {
        "is mounted at /mnt": (f"mkfs.ext4 -q {path}; mount {path} /mnt", "umount /mnt"),
        "claimed by the kernel or a container": (
            "systemd-run -u user -p Type=notify -p NotifyAccess=all -p PrivateMounts=yes "
            f"sh -c 'mount {path} /mnt; systemd-notify --ready; sleep 600'",
            "systemctl stop user",
        ),
        "is swap": (f"mkswap -q {path}; swapon {path}", f"swapoff {path}"),
        "is behind /dev/loop": (f"losetup -f {path}", "losetup -D"),
        "is open in sleep": (
            f"systemd-run -u reader -p Type=exec -p StandardInput=file:{path} sleep 600",
            "true",
        ),
    }
    for said, (begin, end) in uses.items():
        vm.sh(begin)
        assert said in refusal(home, "disconnect", "db", status=2)
        vm.sh(f"test -b {path}; ls /etc/systemd/system/*.wants/nvmeopf-connect-*; {end}")
    assert disconnect(home, "db", "--force")["was_persistent"]
    vm.sh("systemctl stop reader")
    assert not disconnect(home, "db")["was_connected"]


def test_each_failure_says_what_to_do(vm, home):
    home.add("db", allow=["192.0.2.0/24"])

    def both_say(text):
        assert text in refusal(home, "connect", "db", "--persist")
        assert text in run_script(vm, home, "db", "--persist", status=1)

    vm.sh("mv /usr/sbin/nvme /root")
    both_say("apt-get install nvme-cli")
    module = vm.sh("mv /root/nvme /usr/sbin; modprobe -r nvme-tcp; modinfo -n nvme-tcp").strip()
    vm.sh(f"mv {module} /root/module")
    both_say("has no nvme-tcp module")
    vm.sh(f"mv /root/module {module}")

    assert "--add-host or --allow" in refusal(home, "connect", "db", "--persist")
    assert "allows this host" in run_script(vm, home, "db", "--persist", status=1)
    home.cluster.down()
    assert "(Connection refused); see nvmeopf status" in refusal(home, "connect", "db", "--persist")


def test_of_several_hosts_a_machine_is_the_one_that_it_has(vm, home):
    other = home.add("db", hosts=[{}, {}]).hosts[1].hostnqn
    assert "several hosts" in refusal(home, "connect", "db", status=2)
    home.set("db", add_hosts=[{"hostnqn": OWN}], auth="none")
    assert connect(home, "db")["hostnqn"] == OWN
    assert "disconnect it first" in refusal(home, "connect", "db", "--host", other, status=2)
    disconnect(home, "db")
    connect(home, "db", "--host", other)
    assert connect(home, "db")["hostnqn"] == other
    disconnect(home, "db")


def test_a_removed_tenant_can_be_disconnected_or_given_up(vm, home):
    old = home.add("db").connect.subnqn
    home.add("brief")
    connect(home, "db", "--persist")
    brief = connect(home, "brief", "--give-up-after=4")["path"]
    for name in ("db", "brief"):
        home.tenants.delete(name)
    eventually(lambda: not vm.sh(f"ls {brief} || true"), 60)
    assert f"still has {old}" in refusal(home, "disconnect", "db", status=2)

    home.add("db")
    connect(home, "db")
    assert f"still has {old}" in refusal(home, "disconnect", "db", status=0)
    assert disconnect(home, old) == {"subnqn": old, "was_connected": True, "was_persistent": True}


def test_by_node_and_on_the_host_itself_with_a_tenants_token(vm, home, network):
    path = f"/dev/disk/by-id/nvme-uuid.{home.add('db').uuid}"
    home.cluster.add_node(NewNode(name="client", ssh="box", address=vm.address))
    assert home.command("tenant", "connect", "db", "--node=client")[0] == f"{path}\n"
    assert home.json("tenant", "disconnect", "db", "--node=client")["was_connected"]

    server, token = home.serve("--host", network.address), home.token("db", "tenant")
    remote = {"NVMEOPF_SERVER": server.url, "NVMEOPF_TOKEN": token}
    by_node = "tenant", "connect", "db", "--node=client"
    assert "use --ssh" in home.command(*by_node, env=remote, status=2)[1]
    output = vm.sh(f"""
        for tag in {" ".join(SHARED)}; do
            mkdir -p /srv/$tag; mount -t 9p -o ro,trans=virtio,cache=loose $tag /srv/$tag
        done
        export PYTHONPATH=/srv/project:/srv/packages NVMEOPF_TOKEN={token}
        python3 -m nvmeopf tenant connect db --server {server.url} --json; test -b {path}
        python3 -m nvmeopf tenant disconnect db --server {server.url} >&2
    """)
    assert json.loads(output)["path"] == path
