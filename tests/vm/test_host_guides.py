"""The guides to RAID 1, libvirt and ivshmem work as they are written."""

import pytest

from nvmeopf.system.machine import free_port
from nvmeopf.units import GIB, MIB
from tests.copies.support import exported
from tests.support.home import file_device
from tests.support.manual import guide, run_in
from tests.support.network import needs_root
from tests.support.vm import HYPERVISOR, Vm

pytestmark = needs_root

# It has nothing to boot, so QEMU's monitor writes in its place.
GUEST = """<domain type="qemu"><name>web</name><memory unit="MiB">64</memory>
<os><type arch="x86_64" machine="pc">hvm</type></os><features><acpi/></features></domain>"""


@pytest.fixture(scope="module")
def vm(network):
    made = Vm(network, "box", guest=HYPERVISOR).boot()
    yield made
    made.crash()


@pytest.fixture
def home(network, new_home):
    def target():
        devices = {"d": file_device("1GiB")}
        return {"node": "here", "port": free_port(network.address), "devices": devices}

    nodes = {"here": {"address": network.address}}
    return new_home().up(nodes=nodes, flash=target(), spare=target())


def test_a_mirror_outlives_the_loss_of_each_half_in_turn(vm, home, tmp_path):
    make, bring_back = guide("raid")
    run_in(home, tmp_path, make)
    home.kill_target("flash")
    vm.sh("head -c 4M /dev/urandom >/srv/db/file; md5sum /srv/db/file >/root/sum; sync")
    assert "[2/1]" in vm.sh("cat /proc/mdstat")
    home.up()
    run_in(home, tmp_path, bring_back)
    home.kill_target("spare")
    vm.sh("umount /srv/db; e2fsck -fn /dev/md/db; mount /dev/md/db /srv/db; md5sum -c /root/sum")
    vm.sh("umount /srv/db; mdadm --stop /dev/md/db")


def test_a_guest_of_libvirt_gets_a_disk_that_grows(vm, home, tmp_path):
    vm.sh(f"echo '{GUEST}' >web.xml; virsh define web.xml; virsh start web")
    attach, grow, snapshot = guide("libvirt")
    write = 'qemu-io -d /machine/peripheral/virtio-disk1/virtio-backend "write -P 0x41 200M 4k"'
    as_guest = f"""ssh box virsh qemu-monitor-command web --hmp "'"'{write}'"'"\n"""
    run_in(home, tmp_path, attach, grow, as_guest, snapshot)
    image = exported(home.service, "web-data", "nightly")
    assert (image.find(b"A" * 4096), len(image)) == (200 * MIB, 256 * MIB)


def test_a_guest_of_libvirt_gets_an_ivshmem_device_at_its_start(vm, network, new_home, tmp_path):
    vm.install_build()
    target = {"node": "box", "port": 4420, "devices": {"d": file_device("128MiB")}}
    home = new_home().up(nodes=network.cluster_nodes(), t=target)
    vm.sh(f"virsh destroy web && virsh undefine web; echo '{GUEST}' >web.xml; virsh define web.xml")
    add, _, _, attach, *_ = guide("virtual-machines")
    run_in(home, tmp_path, add, attach)
    files = "/proc/$(cat /run/libvirt/qemu/web.pid)/fd"
    size = f"find {files} -lname '*nvmeopf-ivshmem*' -exec stat -Lc %s {{}} +"
    assert vm.sh(f"virsh -q start web >/dev/null; {size}") == f"{GIB}\n"
    home.cluster.down()
