"""`up`, `status` and tenants on a node with QEMU's emulated NVMe drives."""

import itertools

import pytest
import yaml

from nvmeopf import ConflictError, TargetError, Up
from nvmeopf.api.metrics import exposition
from nvmeopf.spdk import rpc
from nvmeopf.system.installed import STATE
from tests.support.bench import finish_load
from tests.support.disks import overwrite
from tests.support.hosts.rawhost import BLOCK
from tests.support.hosts.verifier import store
from tests.support.network import needs_root
from tests.vm import drives
from tests.vm.drives import LABEL, NEW, OLD, PATIENT, VERIFY, WORN, in_time, on_one_driver

pytestmark = needs_root


class Operator:
    """A home whose target "t" is on the machine, over SSH."""

    def __init__(self, machine, home):
        self.machine, self.home, self.file = machine, home, home.path.with_name("cluster.yaml")
        self.endpoint = rpc.Endpoint(machine.node, STATE / "targets" / "t" / "rpc.sock")

    def describe(self, *listed, cores=(0,)):
        """Writes the cluster file, with the drives dealt to the cores from the last."""
        devices = {
            drive.name: {"kind": "nvme", "pci": drive.pci, "core": core}
            for drive, core in zip(listed, itertools.cycle(reversed(cores)))
        }
        self.cluster = {
            "nodes": {"store": {"ssh": "store", "address": self.machine.vm.address}},
            "targets": {"t": {"cores": list(cores), "devices": devices}},
        }
        self.file.write_text(yaml.safe_dump(self.cluster))

    def up(self, **options):
        self.home.cluster.up(Up(cluster=self.cluster, **options))

    def call(self, method, **params):
        return rpc.call(self.endpoint, method, params)

    def problem(self, drive):
        (device,) = (each for each in self.call("opf_device_list") if each["bdev"] == drive.name)
        return device.get("problem", "")

    def refusal(self, drive, erase=False):
        """Why `up` refuses the cluster file, which must change neither the drive nor the store."""
        image, stored = self.machine.image(drive), self.home.cluster.spec()
        before = image.read_bytes()
        with pytest.raises(ConflictError) as caught:
            self.up(erase=[f"t/{drive.name}"] * erase)
        assert caught.value.field == f"targets.t.devices.{drive.name}.pci"
        assert image.read_bytes() == before
        assert self.home.cluster.spec() == stored
        return caught.value.problem


@pytest.fixture
def operator(machine, start, new_home):
    made = Operator(machine, new_home())
    yield made
    made.home.cluster.down()
    machine.sh(f"rm -rf {STATE}")


@pytest.mark.guard
def test_up_formats_blank_drives_and_serves_each_on_its_core(machine, operator):
    home = operator.home
    operator.describe(OLD, NEW, cores=(0, 1))
    (target,) = home.json("up", operator.file)["targets"]
    assert (target["state"], target["cores"]) == ("running", [0, 1])
    found = {each["pci"]: each["free_bytes"] for each in target["devices"]}
    assert found == {drive.pci: drive.size - LABEL for drive in (OLD, NEW)}
    tenants = [home.add(drive.name, device=drive.name) for drive in (OLD, NEW)]
    loads = [home.start_load("--seconds=2 --timeout=200", tenant, VERIFY) for tenant in tenants]
    for load in loads:
        drives.assert_verified(finish_load(load))
    counts = {each["subnqn"]: each["cores"] for each in operator.call("opf_tenant_list")}
    assert [[on["core"] for on in counts[each.connect.subnqn]] for each in tenants] == [[1], [0]]
    metrics, labels = exposition(*home.service.scrape(60)), f'{{device="{NEW.name}",target="t"}}'
    for name, value in (("wear_ratio", 0), ("temperature_celsius", 50), ("critical_warning", 0)):
        assert f"nvmeopf_drive_{name}{labels} {value}.0" in metrics

    data = [store(home.host(tenant, **PATIENT)) for tenant in tenants]
    machine.sh(f"kill -KILL {target['pid']}")
    in_time(lambda: home.cluster.status().targets[0].state == "failed")
    home.up()
    for drive, tenant, written in zip((OLD, NEW), tenants, data, strict=True):
        assert home.host(tenant, **PATIENT).read(0, len(written)) == written
        home.tenants.delete(tenant.name)
        whole = home.add("next", size=drive.size - LABEL, device=drive.name)
        assert home.host(whole, **PATIENT).read(0, len(written)) == bytes(len(written))
        assert machine.image(drive).read_bytes()[LABEL:] == bytes(drive.size - LABEL)
        home.tenants.delete("next")
    shutdowns = machine.traced(drives.SHUTDOWN)
    home.cluster.down()
    assert machine.traced(drives.SHUTDOWN) == shutdowns + 2


@on_one_driver
def test_up_leaves_a_drive_that_the_kernel_has(machine, operator, cleanup):
    cleanup.callback(machine.bind, NEW)
    disk = machine.give_to_kernel(NEW)
    operator.describe(NEW)
    for erase in (False, True):
        assert "bound to the kernel's driver nvme" in operator.refusal(NEW, erase)
    machine.sh(f"mkfs.ext4 -q {disk}; udevadm settle")
    assert f"has other data: {disk} holds ext4" in operator.refusal(NEW)
    machine.sh(f"mount -o ro {disk} /mnt")
    cleanup.callback(machine.sh, "umount /mnt")
    for erase in (False, True):
        assert f"is in use: {disk} is mounted at /mnt" in operator.refusal(NEW, erase)
    _, errors = operator.home.command("up", operator.file, "--erase=t/new", status=2)
    assert "cluster.yaml" in errors
    assert "is mounted at /mnt" in errors
    assert machine.sh("ls /mnt") == "lost+found\n"
    assert "opf-target" not in machine.sh("ps -e -o args")


@on_one_driver
def test_up_formats_a_drive_with_other_data_only_if_erase_names_it(machine, operator, cleanup):
    home = operator.home
    operator.describe(OLD, NEW, WORN)
    overwrite(machine.image(NEW), NEW.size - 1, b"\1")
    advice = f"To destroy what it holds: nvmeopf up {operator.file} --erase t/new"
    assert f"{NEW.pci}: it holds other data. {advice}" in operator.refusal(NEW)
    assert machine.free_hugepages() == drives.HUGEPAGES
    home.command("up", operator.file, "--erase=t/new", "--erase=t/worn")
    assert machine.image(NEW).read_bytes()[LABEL:] == bytes(NEW.size - LABEL)

    operator.describe(OLD)
    operator.up()
    tenant = home.add(device=OLD.name)
    # A filesystem that is made without discarding leaves the label's second copy.
    cleanup.callback(machine.bind, NEW)
    machine.sh(f"mkfs.ext4 -qF -E nodiscard -O ^has_journal {machine.give_to_kernel(NEW)} 2M")
    machine.bind(NEW)
    assert machine.image(NEW).read_bytes()[LABEL // 2 :].startswith(b"NVMEOPF")
    machine.blank(WORN)
    host = home.host(tenant, **PATIENT)
    data = store(host)
    for drive, reason in ((NEW, "it holds other data"), (WORN, "a part of it cannot be read")):
        operator.describe(OLD, drive)
        assert reason in operator.refusal(drive)
    assert host.read(0, len(data)) == data


@on_one_driver
def test_a_drives_settings_reach_it_and_change_only_while_it_is_closed(machine, operator):
    operator.describe(NEW)
    settings = operator.cluster["targets"]["t"]["devices"][NEW.name]
    settings |= {"write_zeroes": False, "timeout_seconds": 300}
    operator.up()
    (bdev,) = operator.call("bdev_get_bdevs", name=NEW.name)
    assert bdev["driver_specific"]["write_zeroes"] is False
    settings["write_zeroes"] = True
    with pytest.raises(ConflictError, match="cannot change while the target runs"):
        operator.up()


@on_one_driver
@pytest.mark.guard
def test_a_known_drive_that_was_put_to_another_use_is_left_alone(machine, operator, cleanup):
    home = operator.home
    operator.describe(NEW)
    operator.up()
    home.cluster.down()
    cleanup.callback(machine.bind, NEW)
    machine.sh(f"mkfs.ext4 -qF -E nodiscard -O ^has_journal {machine.give_to_kernel(NEW)} 2M")
    machine.bind(NEW)
    before = machine.image(NEW).read_bytes()
    assert "seems to be in another use" in home.cluster.up().problems[0]
    assert machine.image(NEW).read_bytes() == before


@on_one_driver
def test_a_lost_drive_shows_in_status_and_up_brings_it_back(machine, operator):
    home = operator.home
    operator.describe(OLD, NEW)
    operator.up()
    tenants = [home.add(drive.name, device=drive.name) for drive in (OLD, NEW)]
    hosts = [home.host(tenant, **PATIENT) for tenant in tenants]
    data = [store(host, size=BLOCK) for host in hosts]
    machine.sh(f"echo 1 >/sys/bus/pci/devices/{NEW.pci}/remove")
    (problem,) = in_time(lambda: home.cluster.status().problems)
    assert problem.startswith("device t/new: the drive has failed")
    assert f"there is no NVMe drive at {NEW.pci}" in home.cluster.up().problems[0]
    machine.sh("echo 1 >/sys/bus/pci/rescan")
    machine.bind(NEW)
    home.up()
    assert [hosts[0].read(0, BLOCK), home.host(tenants[1], **PATIENT).read(0, BLOCK)] == data


@on_one_driver
def test_a_tenant_is_removed_while_its_drive_stays_away_and_wiped_later(machine, operator, cleanup):
    home = operator.home
    operator.describe(NEW)
    operator.up()
    data = store(home.host(home.add("leaves", device=NEW.name), **PATIENT), size=BLOCK)
    assert data in machine.image(NEW).read_bytes()
    give_back = drives.take_registers(machine, operator, cleanup, NEW)
    assert any("keeps trying" in problem for problem in home.cluster.status().problems)
    home.tenants.delete("leaves")
    give_back()
    home.up()
    in_time(lambda: not operator.call("opf_device_list")[0]["volumes"])
    assert data not in machine.image(NEW).read_bytes()
    in_time(lambda: not home.cluster.status().problems)


@on_one_driver
def test_up_says_how_many_hugepages_are_missing(operator, start):
    start(OLD)
    operator.describe(NEW, cores=(0, 1))
    with pytest.raises(TargetError, match="need 1288 MiB of hugepages, and 832 MiB are free"):
        operator.up()
