"""What namespaces cannot show of a deployment: hugepages, drives and systemd.

The tests that take `site` are one story, in order, on one machine.
"""

import json
import time

import httpx
import pytest

from nvmeopf.units import GIB, MIB
from tests.support.deploying import Site, dependency_wheels, host_of
from tests.support.hosts.verifier import store
from tests.support.network import needs_root
from tests.support.vm import Drive, Vm

pytestmark = [needs_root, pytest.mark.timeout(3600)]

UNIT = "nvmeopf-target@flash-1"
PAGES = "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"
SETTINGS = f"cat {PAGES} /proc/sys/net/core/rmem_max /sys/class/net/eth0/tx_queue_len"
# Somebody else's, and then ours for 768 MiB on top.
BEFORE, TUNED = ["4", "212992", "1000"], ["388", "16777216", "4321"]


def flash(vm, *numbers):
    devices = {f"ssd{n}": {"kind": "nvme", "pci": vm.pci[n]} for n in numbers}
    return {"flash-1": {"node": vm.name, "devices": devices}}


def drivers(vm):
    links = " ".join(f"/sys/bus/pci/devices/{pci}/driver" for pci in vm.pci)
    return [link.rpartition("/")[2] for link in vm.sh(f"readlink {links}").split()]


def disk(vm, number):
    """For the node's shell."""
    return f"/dev/$(basename /sys/bus/pci/devices/{vm.pci[number]}/nvme/nvme*)n1"


def retrying(attempt):
    deadline = time.monotonic() + 900
    while True:
        try:
            return attempt()
        except (AssertionError, OSError, httpx.TransportError):
            if time.monotonic() > deadline:
                raise
            time.sleep(2)


def assert_data_is_served(site):
    with host_of(site.tenant) as host:
        assert host.read(MIB, len(site.data)) == site.data


def kill_target(vm):
    """Returns once systemd has started another."""
    vm.sh(
        f"pid() {{ systemctl show --value -p MainPID {UNIT}; }}; old=$(pid); kill -9 $old\n"
        'while [ "$(pid)" = 0 ] || [ "$(pid)" = $old ]; do sleep 1; done'
    )


def reboot(vm):
    vm.reboot()
    return vm.sh("systemctl is-system-running --wait || :").strip()


@pytest.fixture(scope="module")
def site(network, tmp_path_factory):
    options = {"memory": 3 * GIB, "iommu": True, "kernel_line": "hugepages=4"}
    vm = Vm(network, "box", user="ops", drives=[Drive(), Drive()], **options).boot()
    site = Site(network, tmp_path_factory.mktemp("site"), flash(vm, 0, 1))
    site.keep(txqueuelen=4321)
    site.vm = vm
    yield site
    vm.crash()


def test_a_drive_that_is_mounted_or_has_data_is_refused_and_nothing_changes(site):
    vm = site.vm
    vm.sh(f"mkfs.ext4 -q {disk(vm, 1)}; mount {disk(vm, 1)} /mnt; echo precious >/mnt/file")
    problem = site.deploy("--take=flash-1/ssd1", status=1)["box"]["problem"]
    assert f"{vm.pci[1]} (flash-1/ssd1) is in use" in problem
    assert "is mounted at /mnt" in problem

    vm.sh(f"umount /mnt; systemd-run --unit=holder -p StandardInput=file:{disk(vm, 1)} sleep 9999")
    assert "is open in sleep" in site.deploy("--take=flash-1/ssd1", status=1)["box"]["problem"]

    vm.sh("systemctl stop holder")
    problem = site.deploy(status=1)["box"]["problem"]
    assert f"{vm.pci[1]} (flash-1/ssd1) has other data: ext4" in problem
    assert drivers(vm) == ["nvme", "nvme"]
    assert vm.sh(f"test ! -e /opt/nvmeopf; {SETTINGS}").split() == BEFORE


def test_a_drive_is_bound_with_hugepages_and_once_only(site):
    vm = site.vm
    site.targets = flash(vm, 0)
    site.save()
    assert "box: Set the drives' drivers" in site.changes("--check")
    assert vm.sh(f"test ! -e /opt/nvmeopf; {SETTINGS}").split() == BEFORE
    assert drivers(vm) == ["nvme", "nvme"]

    assert site.deploy()["box"]["notes"] == []
    assert vm.sh(SETTINGS).split() == TUNED
    assert drivers(vm) == ["vfio-pci", "nvme"]

    site.run("up", site.file)
    site.tenant = site.add_tenant("db")
    with host_of(site.tenant) as host:
        site.data = store(host, MIB)
    assert site.data in vm.drive_files[0].read_bytes()
    assert site.changes() == []
    assert_data_is_served(site)


def test_a_drive_is_not_given_back_under_its_target(site):
    site.targets = {}
    site.save()
    problem = site.deploy(status=1)["box"]["problem"]
    site.targets = flash(site.vm, 0)
    site.save()
    assert "cannot be given back while a target has it" in problem
    assert site.vm.sh(SETTINGS).split() == TUNED
    assert_data_is_served(site)


def test_systemd_restarts_a_killed_target_which_restores_itself(site):
    kill_target(site.vm)
    retrying(lambda: assert_data_is_served(site))


def test_all_lasts_through_a_reboot(site):
    vm = site.vm
    assert reboot(vm) == "running"
    assert vm.sh(f"systemctl is-active {UNIT}; {SETTINGS}").split() == ["active", *TUNED]
    assert drivers(vm) == ["vfio-pci", "nvme"]
    retrying(lambda: assert_data_is_served(site))
    assert site.states() == {"flash-1": "running"}
    assert site.changes("--check") == []


def test_the_api_answers_and_its_tenants_last_through_a_kill_and_a_reboot(site, tmp_path):
    vm = site.vm
    site.nodes["box"]["api"] = True
    site.save()
    version = vm.sh("python3 -c 'import sys; print(*sys.version_info[:2], sep=\".\")'").strip()
    wheels = str(dependency_wheels(tmp_path / "wheels", version))
    site.keep(txqueuelen=4321, api_address=vm.address, api_wheels=wheels)
    site.deploy()
    assert site.changes() == []

    own = json.dumps({"nodes": {"box": {"address": vm.address}}, "targets": site.targets})
    vm.sh(f"echo '{own}' >cluster.yaml; nvmeopf up --adopt cluster.yaml")
    token = vm.sh("nvmeopf token create ops --role admin").strip()
    url, headers = f"http://{vm.address}:8420/v1/tenants/db", {"Authorization": f"Bearer {token}"}
    answer = httpx.get(url, headers=headers, timeout=120, trust_env=False)
    assert answer.json()["connect"] == site.tenant["connect"]

    kill_target(vm)
    retrying(lambda: assert_data_is_served(site))
    assert reboot(vm) == "running"
    retrying(lambda: assert_data_is_served(site))


def test_an_undo_gives_all_back_and_loses_no_data(site):
    vm = site.vm
    assert "still running: the target flash-1" in site.deploy("--undo", status=1)["box"]["problem"]
    assert "box: Set the drives' drivers" in site.changes("--undo", "--stop-targets", "--check")
    assert_data_is_served(site)

    site.deploy("--undo", "--stop-targets")
    assert site.changes("--undo") == []
    assert drivers(vm) == ["nvme", "nvme"]
    ours = "find /opt /etc /run/nvmeopf* /usr/local -name '*nvmeopf*' 2>/dev/null || :"
    assert vm.sh(f"{ours}; {SETTINGS}").split() == BEFORE
    assert vm.sh("grep -l /opt/nvmeopf /proc/[0-9]*/maps 2>/dev/null || :") == ""
    assert vm.sh(f"mount {disk(vm, 1)} /mnt; cat /mnt/file; umount /mnt") == "precious\n"

    site.nodes["box"]["api"] = False
    site.save()
    site.deploy()
    site.run("up")
    assert_data_is_served(site)
    site.run("down")


def test_without_an_iommu_a_drive_is_taken_only_with_the_contents_that_it_had(site):
    vm = site.vm
    vm.sh("sync")
    vm.crash()
    vm._command = [str(word).replace("intel_iommu=on", "intel_iommu=off") for word in vm._command]
    vm.boot().sh("systemctl is-system-running --wait")
    site.targets = flash(vm, 0, 1)
    site.save()
    site.deploy("--take=flash-1/ssd1")
    assert reboot(vm) == "running"
    assert drivers(vm) == ["uio_pci_generic", "uio_pci_generic"]

    vm.sh(
        f"cd /sys/bus/pci/devices/{vm.pci[1]}; echo >driver_override\n"
        f"echo {vm.pci[1]} | tee driver/unbind /sys/bus/pci/drivers_probe\n"
        f"until [ -b {disk(vm, 1)} ]; do sleep 1; done; mkfs.ext4 -qF {disk(vm, 1)}"
    )
    assert reboot(vm) == "degraded"
    assert drivers(vm) == ["uio_pci_generic", "nvme"]
    assert "(flash-1/ssd1) has other data: ext4" in vm.sh("journalctl -b -u nvmeopf-node")
