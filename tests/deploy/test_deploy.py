"""The real playbooks on namespace nodes, which have no systemd and a read-only /sys.

The tests that take `site` are one story, in order. tests/vm/test_deploy_vm.py has drives
and units, and test_deploy_bare.py has compiling.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from nvmeopf.cluster.file import read_cluster
from nvmeopf.deploy.inventory import hosts
from nvmeopf.paths import shipped
from nvmeopf.spdk.build import source_digest
from nvmeopf.spdk.config import TargetConfig, memory_needed
from nvmeopf.units import MIB
from tests.support.bench import eventually
from tests.support.command import nvmeopf, rows
from tests.support.deploying import Site, host_of
from tests.support.home import file_device
from tests.support.hosts.verifier import store, undisturbed
from tests.support.network import Network

pytestmark = [pytest.mark.slow, pytest.mark.guard]

TUNED = "cat /proc/sys/net/ipv4/tcp_slow_start_after_idle /proc/sys/net/ipv4/tcp_rmem"
SETTINGS = f"{TUNED} /sys/class/net/eth0/tx_queue_len"
OURS = "find /opt /etc/systemd /etc/sysctl.d /usr/local/bin /var/lib -maxdepth 2 -name '*nvmeopf*'"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("namespaces with an sshd need root")
    with Network() as network:
        network.add("store", user="ops", deployed=False)
        host = network.add("host", deployed=False)
        host.sh("rm -rf /etc/apt/sources.list* /var/lib/apt/lists/*; dpkg --force-all -r fio")
        spare = {"kind": "memory", "size": "64MiB", "scratch": True}
        devices = {"disk": file_device(), "spare": spare}
        targets = {"t": {"node": "store", "devices": devices}}
        site = Site(network, tmp_path_factory.mktemp("site"), targets)
        site.keep(txqueuelen=4321, install_tools=False)
        site.store, site.host = network.nodes.values()
        site.untuned = site.store.sh(SETTINGS)
        yield site


def running_build(site):
    (target,) = site.json("status")["targets"]
    return Path(site.store.sh(f"readlink /proc/{target['pid']}/exe")).parents[1].name


def test_a_check_of_bare_nodes_tells_what_would_change_and_changes_nothing(site):
    for name, node in site.deploy("--check", "--diff").items():
        assert "Switch to the build" in node["changes"]
        assert "Install the units and what runs at boot" in node["changes"]
        assert site.network.nodes[name].sh(f"{OURS}; {SETTINGS}") == site.untuned


def test_nodes_get_what_they_can_and_say_what_they_cannot(site):
    site.targets["u"] = {"node": "host", "devices": {"ssd": {"kind": "nvme", "pci": "5e:00.0"}}}
    site.nodes["host"]["initiator"] = True
    site.nodes["store"]["initiator"] = False
    site.save()
    outcome = site.deploy(install_tools=True)
    del site.targets["u"]
    site.save()

    notes = "\n".join(outcome["host"]["notes"])
    assert "systemd does not run here" in notes
    assert "/sys is read-only here, so there are no hugepages and no binding of u/ssd" in notes
    assert "left out: Install the tools" in notes
    assert "fio" in notes
    for node in (site.store, site.host):
        facts = json.loads(node.sh("cat /opt/nvmeopf/current/build.json"))
        assert facts["sources"] == source_digest()
        slow_start, *_, most, queue = node.sh(SETTINGS).split()
        assert (slow_start, queue) == ("0", "4321")
        assert int(most) >= 16 * MIB
        assert "tcp_slow_start_after_idle = 0" in node.sh("cat /etc/sysctl.d/60-nvmeopf.conf")


def test_a_second_run_by_plain_ansible_changes_nothing(site):
    playbook = Path(sys.executable).with_name("ansible-playbook")
    done = subprocess.run(
        [playbook, "-i", site.file, "ansible/deploy.yml"],
        cwd=shipped("ansible").parent,
        env={**os.environ, **site.env, "ANSIBLE_SSH_CONTROL_PATH_DIR": str(site.network.folder)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("changed=0 ") == 2, done.stdout
    assert "Note: store: systemd does not run here" in done.stderr


def test_the_deployed_cluster_serves_a_tenant(site):
    site.run("up", site.file)
    site.tenant = site.add_tenant("db")
    assert site.tenant["connect"]["address"] == site.store.address
    with host_of(site.tenant) as host:
        site.data = store(host, MIB)
        assert host.read(MIB, len(site.data)) == site.data


def test_the_deployed_cluster_runs_a_sweep_and_nothing_of_it_stays(site):
    experiment = {
        "device": "t/spare",
        "tenants": {"tc": {"class": "throughput", "pattern": "randrw", "depth": 8, "window": 4}},
        "options": {"verify": True},
        "sweep": {"stack": ["stock", "opf"]},
        "seconds": 0.3,
        "warmup": 0,
        "repeats": 1,
    }
    file, out = site.folder / "sweep.yaml", site.folder / "out"
    file.write_text(json.dumps(experiment))
    site.run("run", file, "--cluster", site.file, "--out", out)
    found = [(row["stack"], row["node"], row["valid"], row["errors"]) for row in rows(out)]
    assert sorted(found) == [("opf", "host", "true", "0"), ("stock", "host", "true", "0")]
    assert all(float(row["iops"]) > 0 for row in rows(out))
    eventually(lambda: site.host.processes() == [] and len(site.store.processes()) == 1)


def test_a_node_that_is_cut_off_is_named_and_the_others_go_on(site):
    site.host.sh("rm /etc/systemd/system/nvmeopf-target@.service")
    site.store.cut_off()
    # So that connecting fails when ARP does, which is sooner.
    subprocess.run(["ip", "neighbour", "flush", "to", site.store.address], check=True)
    try:
        output, errors = site.run("deploy", site.file, "--json", status=1)
        assert site.states() == {"t": "unreachable"}
    finally:
        site.store.reconnect()
    away, other = json.loads(output)["nodes"]
    assert (away["name"], away["state"], other["state"]) == ("store", "unreachable", "ok")
    assert other["changes"] == ["Install the units and what runs at boot"]
    assert "1 of 2 nodes failed:\nstore: " in errors

    site.run("up")
    with host_of(site.tenant) as host:
        assert host.read(MIB, len(site.data)) == site.data


def test_an_upgrade_leaves_a_running_target_alone(site):
    new = running_build(site)
    site.store.sh(
        f"cd /opt/nvmeopf; mv builds/{new} builds/old; ln -sfn builds/old current\n"
        "mkdir builds/older"
    )
    with host_of(site.tenant) as host, undisturbed(host):
        (node,) = site.deploy("--limit=store").values()
    advice = "the target t will keep an older build until you run nvmeopf target restart t"
    assert node["notes"][-1] == advice
    assert sorted(site.store.sh("ls /opt/nvmeopf/builds").split()) == sorted([new, "old"])
    assert running_build(site) == "old"

    site.run("down")
    site.run("up")
    assert running_build(site) == new
    with host_of(site.tenant) as host:
        assert host.read(MIB, len(site.data)) == site.data


def test_an_undo_stops_no_target_unasked_and_keeps_the_data(site):
    # An undo goes by these records. Release 0.1.0 has left them on nodes in this form.
    link, sysctls = (
        json.loads(site.store.sh(f"cat /opt/nvmeopf/records/{name}.json"))
        for name in ("link", "sysctls")
    )
    where = {"address": site.store.address, "interface": "eth0"}
    values = {**where, "settings": {"txqueuelen": 4321}, "old": {"txqueuelen": 1000}}
    assert link == {"version": 1, "values": values}
    assert sysctls["values"]["net.ipv4.tcp_slow_start_after_idle"] == site.untuned.split()[0]

    outcome = site.deploy("--undo", status=1)
    assert "still running: the target t" in outcome["store"]["problem"]
    assert outcome["store"]["changes"] == []
    assert site.states() == {"t": "running"}

    outcome = site.deploy("--undo", "--stop-targets")
    assert outcome["host"]["changes"] == []
    for node in (site.store, site.host):
        assert node.sh(f"{OURS}; {SETTINGS}") == "/var/lib/nvmeopf\n" + site.untuned
        eventually(lambda node=node: node.processes() == [])
    assert site.data in site.store.path("/var/lib/nvmeopf/devices/t/disk.img").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--limit=b"], "'b' is none of the nodes (a)"),
        (["--take=t/d"], "'t/d' is none of the drives"),
        (["--stop-targets"], "needs --undo"),
        (["-e", "nvmeopf_mtu"], "is not NAME=VALUE"),
        (["-e", "mtu=9000"], "does not start with nvmeopf_ or ansible_; did you mean nvmeopf_mtu?"),
        (["-e", "nvmeopf_mut=9000"], "nvmeopf_mut: unknown key; did you mean nvmeopf_mtu?"),
        (["-e", "nvmeopf_install_tool=false"], "did you mean nvmeopf_install_tools?"),
        (["-e", "nvmeopf_march=x; true"], "is not a name for -march"),
        (["-e", 'nvmeopf_sysctls={"vm.swappiness": 1}'], "is not a sysctl under net"),
    ],
)
def test_bad_input_is_refused_before_any_node_is_asked(tmp_path, arguments, message):
    file = tmp_path / "cluster.yaml"
    file.write_text("{nodes: {a: {ssh: '127.0.0.1:1'}}, targets: {}}")
    assert message in nvmeopf("deploy", file, *arguments, status=2)[1]


def test_hugepages_cover_every_core_and_memory_device_but_no_model(tmp_path):
    devices = {
        "a": {"kind": "nvme", "pci": "5e:00.0"},
        "b": {"kind": "nvme", "pci": "5f:00.0"},
        "m": {"kind": "memory", "size": "64MiB", "scheduler": "fair"},
        "ordinary": {"kind": "model", "profile": "fragmented", "calibration": {"command_cost": 0}},
    }
    file = tmp_path / "cluster.yaml"
    file.write_text(json.dumps({"targets": {"t": {"cores": [1, 2, 3], "devices": devices}}}))
    pages = hosts(read_cluster(file).spec)["local"]["cluster_node"]["hugepages"]
    needed = memory_needed(TargetConfig(core=1, more_cores=(2, 3), device_memory=64 * MIB))
    assert pages == dict.fromkeys(["0000:5e:00.0", "0000:5f:00.0"], needed // MIB // 2)
