"""An experiment on QEMU's emulated NVMe drive, with its tenants on a namespace node."""

import pytest

import nvmeopf
from nvmeopf import ClusterSpec, InputError
from nvmeopf.results.folder import ResultFolder
from nvmeopf.units import MIB
from tests.support.command import rows
from tests.support.network import needs_root
from tests.support.vm import Drive

pytestmark = needs_root

HUGEPAGES = 440
EXPERIMENT = {
    "device": {"scratch": "flash/ssd0", "size": "16MiB"},
    "tenants": {"tc": {"class": "throughput", "count": 2, "pattern": "randrw", "depth": 8}},
    "options": {"verify": True},
    "prepare": "none",
    "sweep": {"stack": ["stock", "opf"]},
    "seconds": 1,
    "repeats": 1,
    "deadline": 600,
}


def test_a_scratch_drive_serves_both_stacks(network, new_vm, tmp_path, monkeypatch):
    # An emulated processor on a busy machine is slow to shake hands.
    network.config.write_text(f"ConnectTimeout 120\n{network.config.read_text()}")
    # And to clear a target's hugepages.
    monkeypatch.setattr("nvmeopf.spdk.target._START_SECONDS", 600)
    monkeypatch.setattr("nvmeopf.spdk.target._CALL_SECONDS", 600)
    hardware = {"drives": [Drive(size=64 * MIB)], "memory": 1536 * MIB}
    vm = new_vm("store", **hardware, kernel_line=f"hugepages={HUGEPAGES}")
    vm.install_build()
    network.add("init")
    (pci,) = vm.pci
    drive = {"kind": "nvme", "pci": pci, "scratch": True}
    cluster = ClusterSpec(
        nodes=network.cluster_nodes(),
        targets={"flash": {"node": "store", "devices": {"ssd0": drive}}},
    )
    with pytest.raises(InputError, match=r"flash/ssd0 on store: .* run nvmeopf deploy"):
        nvmeopf.run(EXPERIMENT, tmp_path, cluster=cluster)

    vm.sh(
        f"udevadm settle; modprobe uio_pci_generic; cd /sys/bus/pci/devices/{pci}\n"
        f"echo uio_pci_generic >driver_override; [ ! -e driver ] || echo {pci} >driver/unbind\n"
        f"echo {pci} >/sys/bus/pci/drivers_probe"
    )
    with vm.drive_files[0].open("r+b") as image:
        image.seek(16 * MIB)
        image.write(b"not needed, so not erased")
    assert nvmeopf.run(EXPERIMENT, tmp_path, cluster=cluster).invalid == []
    assert [row["stack"] for row in rows(tmp_path)] == ["stock", "stock", "opf", "opf"]
    measurements = ResultFolder(tmp_path).read().measurements
    assert all(tenant.verified for each in measurements for tenant in each.tenants)
    assert b"experiment" in vm.drive_files[0].read_bytes()
    assert b"not needed, so not erased" in vm.drive_files[0].read_bytes()
    assert "nvme device" in (tmp_path / "report.html").read_text()
    assert int(vm.sh("cat /sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages")) == HUGEPAGES
