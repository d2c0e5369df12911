"""nvmeopf inventory and doctor."""

import json
import os
import signal
import socket

import pytest
import yaml

from nvmeopf import InputError, Up
from nvmeopf.cluster.draft import write_draft
from nvmeopf.cluster.file import read_cluster
from nvmeopf.system.drives import Drive
from nvmeopf.system.hardware import Address, Core, Hardware
from tests.support.home import file_device
from tests.support.network import needs_root


def fixes(diagnosis, severity="error"):
    found = (each for each in diagnosis.findings if each.severity == severity)
    return {f"{each.subject}: {each.problem}": each.fix for each in found}


def fix_of(found, words):
    (fix,) = (fix for problem, fix in found.items() if words in problem)
    return fix


def server(number, *drives):
    """Two sockets of two cores with two threads each, a control network and a fast one."""
    cores = [Core(n, n % 4 // 2, f"{n % 4},{n % 4 + 4}", None) for n in (*range(1, 8), 0)]
    addresses = [
        Address(f"192.0.2.{number}/24", "eno1", 1500, 10**9, 0, has_default_route=True),
        Address("172.17.0.1/16", "docker0", 1500, 10**11, None, has_default_route=False),
        Address(f"198.51.100.{number}/24", "ens1", 9000, 25 * 10**9, 1, has_default_route=False),
    ]
    return Hardware("node.example.org", cores, addresses, list(drives))


def test_a_draft_has_the_free_drives_on_near_cores_and_the_shared_fast_network(tmp_path):
    drives = [
        Drive("0000:01:00.0", "nvme", 0, uses=["/dev/nvme0n1p2 is mounted at /"]),
        Drive("0000:02:00.0", "nvme", 0, contents=["/dev/nvme1n1 holds ext4"]),
        Drive("0000:81:00.0", "nvme", 1, model="x\ntargets: {}", size=2**40),
        Drive("0000:03:00.0", "vfio-pci", 0),
        Drive("0000:82:00.0", "nvme", 1, contents=["/dev/nvme3n1 holds xfs"], has_label=True),
        Drive("0000:83:00.0", "nvme", 1),
    ]
    hosts = {
        "ops@no.example.org": server(1, *drives),
        "192.0.2.2": server(2),
        "192.0.2.3": server(3),
    }
    text, names = write_draft(hosts)
    (tmp_path / "c.yaml").write_text(text)
    spec = read_cluster(tmp_path / "c.yaml").spec
    assert list(spec.nodes) == names == ["no", "node", "node-2"]
    assert [node.address for node in spec.nodes.values()] == [f"198.51.100.{n}" for n in (1, 2, 3)]
    assert (list(spec.targets), spec.initiators()) == (["no"], ["node", "node-2"])
    chosen = {each.pci[5:7]: each.core for each in spec.targets["no"].devices.values()}
    assert chosen == {"81": 2, "03": 1, "82": 3, "83": 2}
    assert not any(each.scratch for each in spec.targets["no"].devices.values())
    assert "is mounted at /" in text
    assert "holds ext4" in text


@needs_root
def test_a_draft_of_real_nodes_comes_up_and_names_the_host_that_it_lacks(
    own_network, new_home, tmp_path
):
    home, file = new_home(), tmp_path / "cluster.yaml"
    a, b = own_network.add("a"), own_network.add("b")
    a.sh("ip address add 198.18.0.1/24 dev eth0")
    hosts = ["a", f"ops@{b.address}", f"{b.address}:1"]
    text, errors = home.command("inventory", *hosts, status=1)
    assert f"the node {b.address}:1 is out of reach" in errors
    assert yaml.safe_load(text)["nodes"] == {
        "a": {"ssh": "a", "address": a.address},
        "b": {"ssh": hosts[1], "address": b.address},
    }
    assert home.json("inventory", *hosts[:2])["text"] == text
    assert "is not [USER@]HOST" in home.command("inventory", "a b", status=2)[1]

    file.write_text(text)
    home.cluster.up(Up(cluster=read_cluster(file).spec))
    assert home.add().connect.address == a.address
    assert fixes(home.cluster.doctor()) == {}


@needs_root
def test_the_doctor_finds_what_is_wrong_with_nodes_and_changes_nothing(
    own_network, new_home, tmp_path
):
    home, file = new_home(), tmp_path / "cluster.yaml"
    store, host = own_network.add("store"), own_network.add("host")
    own_network.add("bare", user="guest", deployed=False)
    host.sh(f"ip link set eth0 mtu 1400; ip route add prohibit {store.address}")
    host.sh("""sed -i 's/"sources": "/&old/' /opt/nvmeopf/current/build.json""")
    drive, core = {"kind": "nvme", "pci": "0000:ff:1f.7"}, min(os.sched_getaffinity(0))
    spec = {
        "nodes": own_network.cluster_nodes() | {"gone": {"ssh": f"{store.address}:1"}},
        "targets": {
            "t": {"node": "store", "port": 22, "cores": [core], "devices": {"ssd": drive}},
            "u": {"node": "store", "cores": [core, 999]},
            "v": {"node": "bare", "devices": {"d": file_device(path="/absent/d")}},
        },
    }
    file.write_text(yaml.safe_dump(spec))
    diagnosis = home.cluster.doctor(read_cluster(file).spec)
    errors, warnings = fixes(diagnosis), fixes(diagnosis, "warning")
    assert diagnosis.nodes == ["bare", "host", "store"]
    assert "nodes.gone.ssh" in fix_of(errors, "the node gone is out of reach")
    assert "sudo" in fix_of(errors, "node bare: the login is not root")
    assert "nvmeopf deploy" in fix_of(errors, "node bare: it has no data path")
    assert "nvmeopf deploy" in fix_of(errors, "node store: its drives need")
    assert "targets.t.port" in fix_of(errors, "already in use")
    assert "targets.t.devices.ssd.pci" in fix_of(errors, "there is no NVMe drive")
    assert "targets.u.cores" in fix_of(errors, "there is no core 999")
    assert "targets.v.devices.d.path" in fix_of(errors, "there is no folder /absent")
    assert "firewall" in fix_of(errors, "node host: it cannot reach the target u")
    assert not any("cannot reach the target v" in problem for problem in errors)
    assert "nvmeopf deploy" in fix_of(warnings, "node host: its data path is of another version")
    assert "nvmeopf_mtu" in fix_of(warnings, "1400, and store's is 1500")
    assert "cores" in fix_of(warnings, f"several targets poll on core {core}")

    output, complaint = home.command("doctor", file, status=1)
    assert output.count("\n  fix: ") == len(diagnosis.findings)
    assert f"found {len(errors)} errors" in complaint
    assert home.cluster.spec().targets == {}
    store.sh("test ! -e /var/lib/nvmeopf")


def test_the_doctor_examines_this_machine_and_its_targets(new_home):
    home = new_home()
    assert home.json("doctor")["nodes"] == ["local"]
    assert not (home.path / "targets").exists()
    home.up().add()
    home.path.chmod(0o777)
    assert fix_of(fixes(home.cluster.doctor(), "warning"), "any user").startswith("chmod o-w /")
    assert fixes(home.cluster.doctor()) == {}

    home.kill_target()
    assert fixes(home.cluster.doctor()) == {"target t: it has died": "nvmeopf up"}
    with socket.create_server(("127.0.0.1", home.cluster.target("t").port)):
        assert "targets.t.port" in fix_of(fixes(home.cluster.doctor()), "already in use")

    client = home.up().serve().client()
    assert client.cluster.doctor() == home.cluster.doctor()
    with pytest.raises(InputError, match="only its stored cluster"):
        client.cluster.doctor(home.cluster.spec())
    os.kill(home.daemon().pid, signal.SIGSTOP)
    assert "nvmeopf target restart t" in fix_of(fixes(home.cluster.doctor()), "does not answer")


@pytest.mark.parametrize("noted", [{"sources": "another digest"}, {}], ids=["other", "none"])
def test_a_target_from_other_sources_is_named_until_it_is_restarted(home, noted):
    """Release 0.1.0 noted no sources."""

    def advising():
        said = {command: home.invoke(command).output for command in ("status", "doctor")}
        return [command for command, text in said.items() if "nvmeopf target restart t" in text]

    assert advising() == []
    file = home.path / "targets/t/spec.json"
    saved = json.loads(file.read_text())
    del saved["sources"]
    file.write_text(json.dumps(saved | noted))
    assert advising() == ["status", "doctor"]
    home.invoke("target", "restart", "t")
    assert advising() == []
