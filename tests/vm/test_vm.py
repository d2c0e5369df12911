"""The machine that the other slow tests stand on."""

from nvmeopf.system.installed import installed_build
from nvmeopf.units import MIB
from tests.support.network import needs_root
from tests.support.vm import Drive

pytestmark = needs_root


def test_a_vm_is_a_node_with_drives_that_keeps_its_files(new_vm):
    vm = new_vm("box", user="ops", iommu=True, drives=[Drive(), Drive(64 * MIB, 4096)])
    assert vm.sh("systemctl is-system-running --wait") == "running\n"
    for pci, block_size in zip(vm.pci, (512, 4096), strict=True):
        device = f"/sys/bus/pci/devices/{pci}"
        sizes = f"{device}/nvme/nvme*/nvme*/queue/logical_block_size"
        assert vm.sh(f"test -e {device}/iommu_group; cat {sizes}") == f"{block_size}\n"
    assert vm.qmp("query-status")["running"]
    assert "systemd-udevd" in vm.processes()

    node = vm.connect()
    assert node.run(["id", "-u"]).stdout == "0\n"
    assert node.call(installed_build) is None
    vm.install_build()
    assert "not found" not in vm.sh("ldd /opt/nvmeopf/current/bin/*")

    vm.sh("touch /run/gone")
    vm.reboot()
    vm.sh("test ! -e /run/gone")
    vm.crash()
    vm.boot()
    assert vm.connect().call(installed_build)
