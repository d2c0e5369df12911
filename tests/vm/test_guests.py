"""libopf in two guests, on shared memory through ivshmem. No timing here means anything."""

import json
import os
import shlex
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from nvmeopf import build
from nvmeopf.system.machine import free_port
from nvmeopf.units import KIB, MIB
from tests.support.bench import eventually, finish_load
from tests.support.home import Home, address_of, file_device
from tests.support.hosts.rawshm import regions
from tests.support.manual import guide, run_in
from tests.support.network import needs_root
from tests.support.vm import Vm

pytestmark = [needs_root, pytest.mark.guard]

ADD, HOT_PLUG, OPTIONS, _, LOAD, UDEV_RULE, _ = guide("virtual-machines")
PORT = "pcie-root-port,id=port1,chassis=1,pref64-reserve=1G"
VERIFIED = "--verify --pattern=randrw --io-size=64KiB --depth=16"
TRAFFIC = "cat /sys/class/net/eth0/statistics/[rt]x_bytes"


class Guest:
    def __init__(self, site, name, *qemu):
        self.site, self.tenant = site, site.home.tenants.get(name)
        self.vm = Vm(site.network, name, memory=512 * MIB, qemu=qemu)
        site.home.cleanup.callback(self.vm.crash)
        self.vm.boot().copy_in(site.programs, "/usr/local/bin")

    def command(self, options, tenant=None):
        tenant = tenant or self.tenant
        where = [f"--{key}={value}" for key, value in address_of(tenant).items()]
        key = "--tls-key-file=/usr/local/bin/db.tls_key " * tenant.tls
        return f"opf-load --warmup=0 --tenant=t {shlex.join(where)} {key}{options}"

    def load(self, options="--seconds=0.2", tenant=None, prefix=""):
        return json.loads(self.vm.sh(prefix + self.command(options, tenant)))["tenants"][0]

    def why_tcp(self, options="", tenant=None, prefix=""):
        command = self.command(f"--channel=shm {options}", tenant)
        return self.vm.sh(f"! {prefix}{command} 2>&1")

    def start(self, options):
        """Until `finish()`. It returns once the load runs on shared memory."""
        command = self.command(f"--channel=shm --seconds=0.1 --until-signal {options}")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        before = self.counts["shm_connections"]
        process = subprocess.Popen([*self.vm.ssh, command], stdin=subprocess.DEVNULL, **pipes)
        self.site.home.cleanup.enter_context(process)
        self.site.home.cleanup.callback(process.kill)
        eventually(lambda: self.counts["shm_connections"] > before, seconds=120)
        return process

    def finish(self, process, channel="shm"):
        self.advance()
        self.vm.sh("pkill -USR1 opf-load")
        result = finish_load(process)["t"]
        assert (result["channel"], result["errors"]) == (channel, 0)
        assert result["verified"] > 0
        return result

    def advance(self):
        goal = self.counts["ios"] + 2000
        eventually(lambda: self.counts["ios"] > goal, seconds=120)

    @property
    def counts(self):
        (entry,) = self.site.home.call("opf_tenant_list", subnqn=self.tenant.connect.subnqn)
        return entry


class Site:
    """The guest `web` has its device from QEMU's options. `db` has TLS, and no device at first."""

    def __init__(self, network, folder, cleanup):
        self.network, self.folder, self.programs = network, folder, folder / "programs"
        target = {"node": "here", "port": free_port(network.address)}
        self.home = Home(folder / "home", cleanup).up(
            nodes={"here": {"address": network.address}},
            t=target | {"devices": {"d": file_device("256MiB")}},
        )
        self.home.add("db", size="16MiB", tls=True)
        self.home.invoke("tenant", "keys", "db", "--save", self.programs)
        shutil.copy(build().load, self.programs)
        self.programs.chmod(0o755)
        run_in(self.home, folder, ADD)
        self.web = Guest(self, "web", *shlex.split(run_in(self.home, folder, OPTIONS)))
        self.db = Guest(self, "db", "-device", PORT)

    def plug_into_db(self):
        command = HOT_PLUG.replace("web.qmp", str(self.db.vm.qmp_socket)).replace(" web ", " db ")
        run_in(self.home, self.folder, command)
        memory = "/sys/bus/pci/devices/0000:01:00.0/resource2"
        self.db.vm.sh(f"timeout 60 sh -c 'until test -e {memory}; do sleep 0.2; done'")

    @property
    def devices_mapped(self):
        return regions(self.home.daemon().pid, "ivshmem")


@pytest.fixture(scope="module")
def site(network, tmp_path_factory):
    with ExitStack() as cleanup:
        yield Site(network, tmp_path_factory.mktemp("guests"), cleanup)


def test_a_guest_stays_on_tcp_until_its_device_is_plugged_in(site):
    assert site.db.load()["channel"] == "tcp"
    site.plug_into_db()
    assert site.db.load(f"--seconds=0.2 {VERIFIED}")["channel"] == "shm"


def test_verified_data_moves_and_the_network_carries_none_of_it(site):
    def share_on_network(channel):
        before = sum(map(int, site.web.vm.sh(TRAFFIC).split())), site.web.counts["ios"]
        result = site.web.load(f"--seconds=1 --channel={channel} {VERIFIED}")
        assert (result["channel"], result["errors"], result["verified"] > 0) == (channel, 0, True)
        traffic = sum(map(int, site.web.vm.sh(TRAFFIC).split())) - before[0]
        return traffic / ((site.web.counts["ios"] - before[1]) * 64 * KIB)

    assert share_on_network("shm") < 0.02
    assert share_on_network("tcp") > 1


def test_the_guides_rule_lets_a_user_in(site):
    where = address_of(site.web.tenant)
    names = [f"{key.upper()}={where[key]}" for key in ("address", "port", "subnqn", "hostnqn")]
    as_user = f"setpriv --reuid=guest --regid=users --clear-groups env {shlex.join(names)} "
    assert "may not use the guest's ivshmem device" in site.web.why_tcp(prefix=as_user)
    output = site.web.vm.sh(f"{UDEV_RULE}{as_user}sh -c {shlex.quote(LOAD)}")
    assert json.loads(output)["tenants"][0]["channel"] == "shm"


def test_a_guest_reaches_no_other_guests_memory(site):
    site.plug_into_db()
    reach = "import mmap,glob; f=open(glob.glob('/sys/bus/pci/devices/*/resource2_wc')[0],'r+b');"
    reach += "m=mmap.mmap(f.fileno(),32<<20,offset=1<<20);"
    load = site.web.start(VERIFIED)
    site.db.vm.sh(f"python3 -c \"{reach} m[:]=b'x'*len(m)\"")
    assert "no ivshmem device for this tenant" in site.db.why_tcp(tenant=site.web.tenant)
    site.web.finish(load)
    assert site.web.vm.sh(f"python3 -c \"{reach} print(m.find(b'x'*64))\"") == "-1\n"


def test_processes_share_the_device_out_and_a_killed_one_gives_its_part_back(site):
    web = site.web
    for _ in range(2):
        web.start("--pattern=randread --depth=500 --rate=100")
    assert "no room" in web.why_tcp("--depth=32")
    assert web.load(f"--seconds=0.2 {VERIFIED}")["channel"] == "shm"
    apart = "unshare --mount sh -c 'unshare --net mount -t sysfs none /sys; exec \"$@\"' sh "
    assert "another network namespace's /sys" in web.why_tcp(prefix=apart)
    web.vm.sh("pkill -KILL opf-load")
    eventually(lambda: site.devices_mapped == 0)
    assert web.load("--seconds=0.2 --depth=1000")["channel"] == "shm"


def test_an_idle_guest_lets_the_target_sleep(site):
    def busy_seconds():
        fields = Path(f"/proc/{site.home.daemon().pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    site.web.start("--pattern=randread --rate=1")
    before = busy_seconds()
    time.sleep(3)
    assert busy_seconds() - before < 1
    site.web.vm.sh("pkill -KILL opf-load")
    eventually(lambda: site.devices_mapped == 0)


def test_both_guests_return_to_their_devices_after_the_target_is_killed(site):
    site.plug_into_db()
    loads = {guest: guest.start(f"--reconnect=120 {VERIFIED}") for guest in (site.web, site.db)}
    site.web.advance()
    site.home.kill_target()
    site.home.up()
    for guest, load in loads.items():
        assert guest.finish(load)["reconnects"] == 1


def test_an_unplugged_device_gives_no_wrong_data_and_its_queue_goes_on_over_tcp(site):
    device = json.loads(site.home.invoke("tenant", "ivshmem", "db", "--json").stdout)["id"]
    site.plug_into_db()
    load = site.db.start(f"--channel=auto --reconnect=120 {VERIFIED}")
    site.db.advance()
    site.db.vm.qmp("device_del", id=device)
    eventually(lambda: site.db.counts["shm_connections"] == 0, seconds=120)
    assert site.db.finish(load, channel="tcp")["reconnects"] == 1
    assert "without an ivshmem device" in site.db.why_tcp()


def test_a_killed_guest_harms_nobody_and_gets_new_memory_when_it_boots(site):
    site.plug_into_db()
    site.web.start(VERIFIED)
    load = site.db.start(VERIFIED)
    assert site.devices_mapped == 2
    site.web.vm.sh("sync")
    site.web.vm.crash()
    eventually(lambda: (site.devices_mapped, site.web.counts["connections"]) == (1, 0))
    site.db.finish(load)
    site.web.vm.boot()
    assert site.web.load(f"--seconds=0.2 {VERIFIED}")["channel"] == "shm"
