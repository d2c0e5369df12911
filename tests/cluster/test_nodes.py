"""A cluster of nodes over SSH: serving tenants from them, losing them, and getting them back."""

import asyncio
import json
from functools import partial

import httpx
import pytest
import yaml

from nvmeopf import Calibrate, Up
from nvmeopf.api.app import create_app
from nvmeopf.api.dependencies import ServerSettings
from nvmeopf.errors import ConflictError, InputError, NodeError, NvmeopfError
from nvmeopf.nodes.agent import wire
from tests.support.bench import eventually
from tests.support.home import file_device, states
from tests.support.hosts.verifier import store
from tests.support.network import needs_root

pytestmark = needs_root


@pytest.fixture
def network(own_network):
    own_network.config.write_text("ConnectTimeout 3\n" + own_network.config.read_text())
    return own_network


def cluster(network, **more):
    """Each node has a target of its own name."""
    targets = {name: {"node": name, "devices": {"d": file_device()}} for name in network.nodes}
    return {"nodes": network.cluster_nodes(), "targets": targets | more}


def up(home, spec=None, **options):
    return home.cluster.up(Up(cluster=spec, **options))


def holds(home, tenant, data):
    return home.host(tenant).read(0, len(data)) == data


@pytest.mark.slow
@pytest.mark.guard
def test_the_commands_serve_tenants_from_nodes(network, new_home, tmp_path):
    home, file = new_home(), tmp_path / "cluster.yaml"
    nodes = [network.add("a"), network.add("b", user="ops")]
    spec = cluster(network)
    spec["targets"]["b"]["devices"]["spare"] = file_device("1GiB", scratch=True)
    file.write_text(yaml.safe_dump(spec))
    first = home.json("up", file)
    assert [(t["node"], t["state"]) for t in first["targets"]] == [(n, "running") for n in "ab"]
    assert home.json("up", file) == first | {"changes": []}

    tenants = [home.add(name) for name in "wxyz"]
    assert {t.connect.address for t in tenants} == {node.address for node in nodes}
    assert {t.device for t in tenants} == {"d"}
    written = [store(home.host(tenant)) for tenant in tenants]
    for node in nodes:
        listening = node.sh("ss -Hltn4 | awk '{print $4}' | sort").split()
        assert listening == ["0.0.0.0:22", f"{node.address}:4420"]
        assert node.sh("cd /var/lib/nvmeopf; ls devices/*") == "d.img\n"
    assert not (home.path / "devices").exists()

    home.command("down")
    home.service.close()
    eventually(lambda: not any(node.processes() for node in nodes))
    home.command("up")
    assert all(map(holds, [home] * 4, home.all(), written))


def test_a_node_that_is_cut_off_is_named_and_catches_up(network, new_home, monkeypatch):
    home, (_, lost) = new_home(), (network.add("a"), network.add("b"))
    up(home, cluster(network, b={"node": "b", "devices": dict.fromkeys("de", file_device())}))
    kept, doomed = home.add("kept", target="b", device="d"), home.add("doomed", device="e")
    data, pid = store(home.host(kept)), home.cluster.target("b").pid
    monkeypatch.setattr(wire, "NODE_TIMEOUT", 5)
    home.service.close()
    home.cluster.status()

    lost.cut_off()
    status = home.cluster.status()
    assert states(status) == {"a": "running", "b": "unreachable"}
    assert status.problems == ["target b: the node b is out of reach: it has been silent for 5 s"]
    assert [home.add(name).target for name in "xy"] == ["a", "a"]
    with pytest.raises(NvmeopfError, match=r"node (b is|was) out of reach"):
        home.add("z", target="b")
    with pytest.raises(NvmeopfError, match=r"out of reach"):
        home.tenants.delete(doomed.name)
    with pytest.raises(ConflictError, match="b/e holds 1 tenant"):
        up(home, cluster(network))

    lost.reconnect()
    home.reopen()
    assert up(home).problems == []
    found = {tenant.name: tenant.state for tenant in home.all()}
    assert found == {"kept": "active", "x": "active", "y": "active"}
    assert home.cluster.target("b").pid == pid
    assert holds(home, kept, data)


def test_a_scrape_does_not_wait_for_a_dead_node(network, new_home):
    home, (_, lost) = new_home(), (network.add("a"), network.add("b"))
    up(home, cluster(network))
    home.add("db", target="a")
    # Without a reconciler, which would soon note that the node is out of reach.
    app = httpx.ASGITransport(create_app(home.service, ServerSettings(public_metrics=True)))
    http = httpx.AsyncClient(transport=app, base_url="http://localhost")
    sessions = partial(lost.sh, "ss -Htn state established sport = 22 | awk '{print $4}'")
    before = sessions()
    lost.cut_off()
    metrics = asyncio.run(http.get("/metrics")).text
    assert 'nvmeopf_target_up{target="b"} 0.0' in metrics
    assert 'nvmeopf_tenant_ios_total{class="throughput",target="a",tenant="db"} 0.0' in metrics
    assert 'nvmeopf_device_capacity_bytes{device="d",target="b"}' in metrics
    # Had the scrape waited for the node, it would have lost its session there.
    lost.reconnect()
    assert states(home.cluster.status()) == {"a": "running", "b": "running"}
    assert sessions() == before


def test_a_node_whose_target_was_stopped_by_name_may_be_off(network, new_home):
    home, (_, serviced) = new_home(), (network.add("a"), network.add("b"))
    up(home, cluster(network))
    stopped = home.cluster.stop_target("b")
    assert (stopped.state, stopped.problem) == ("stopped", None)
    serviced.crash()
    home.service.close()
    status = up(home)
    assert (states(status), status.problems) == ({"a": "running", "b": "stopped"}, [])


@pytest.mark.parametrize("contents", [b"", b"junk" * 999], ids=["lost", "damaged"])
def test_down_reaches_nodes_without_the_store(network, new_home, contents):
    home, node = new_home(), network.add("a")
    up(home, cluster(network))
    home.service.close()
    (home.path / "state.db").write_bytes(contents)
    (target,) = json.loads(home.invoke("down", "--json").stdout)["targets"]
    assert (target["name"], target["state"]) == ("a", "stopped")
    eventually(lambda: not node.processes())


@pytest.mark.slow
@pytest.mark.guard
def test_the_server_restores_a_node_that_crashed(network, new_home):
    home, (_, lost) = new_home(), (network.add("a"), network.add("b"))
    up(home, cluster(network))
    tenant = home.add(target="b")
    data = store(home.host(tenant))
    lost.crash()
    server = home.serve()
    eventually(lambda: "the node b is out of reach" in server.log.read_text())
    body = {"name": "new", "class": "latency", "size": "4MiB"}
    assert server.http.post("/v1/tenants", json=body).json()["target"] == "a"
    assert 'target="b"} 0' in server.http.get("/metrics").text

    lost.boot()
    eventually(lambda: not server.client().cluster.status().problems)
    assert holds(home, tenant, data)
    assert "The node b is back" in server.log.read_text()


@pytest.mark.slow
@pytest.mark.guard
def test_up_and_down_go_on_without_a_node_and_are_finished_later(network, new_home, tmp_path):
    home, file = new_home(), tmp_path / "cluster.yaml"
    _, late = network.add("a"), network.add("b")
    file.write_text(yaml.safe_dump(cluster(network)))
    late.cut_off()
    assert "the node b is out of reach" in home.command("up", file, status=1)[1]
    assert home.add("x").target == "a"
    late.reconnect()
    assert states(up(home)) == {"a": "running", "b": "running"}
    store(home.host(home.add("y", target="b")))

    late.cut_off()
    assert "target b: the node b is out of reach" in home.command("down", status=1)[1]
    late.reconnect()
    home.serve()
    eventually(lambda: set(late.processes()) <= {"python3"})
    eventually(lambda: states(home.cluster.status()) == {"a": "stopped", "b": "stopped"})


def test_another_home_must_adopt_a_target_to_touch_it(network, new_home):
    first, second = new_home("first"), new_home("second")
    network.add("a")
    up(first, cluster(network))
    tenant = first.add()
    data, pid = store(first.host(tenant)), first.cluster.target("a").pid
    with pytest.raises(NodeError, match="runs a target named a for another home"):
        up(second, cluster(network))
    with pytest.raises(ConflictError, match="cannot change while the target runs"):
        up(second, cluster(network, a={"port": 4421}), adopt=True)
    assert first.cluster.status().problems == []
    assert up(second, cluster(network), adopt=True).targets[0].pid == pid
    assert [each.uuid for each in second.all()] == [tenant.uuid]
    assert "another home" in first.command("down", status=1)[1]
    assert holds(second, tenant, data)


def test_what_cannot_work_on_a_node_is_refused_and_leaves_nothing(network, new_home):
    home, node = new_home(), network.add("a")
    node.sh("yes | head -c 16M >/srv/precious")
    drive = {"kind": "nvme", "pci": "0000:ff:1f.7"}
    refusals = {
        "port 22 on .* is already in use": {"port": 22},
        "there is no core 999": {"cores": [999]},
        "there is no NVMe drive at": {"devices": {"d": drive}},
        "there is no folder": {"devices": {"d": file_device(path="/absent/d.img")}},
        "--erase a/d": {"devices": {"d": {"kind": "file", "path": "/srv/precious"}}},
    }
    for message, target in refusals.items():
        with pytest.raises((InputError, ConflictError), match=message):
            up(home, cluster(network, a=target))
    elsewhere = cluster(network) | {"nodes": {"a": {"ssh": "a", "address": network.address}}}
    with pytest.raises(InputError, match="is not an address of a"):
        up(home, elsewhere)
    network.add("bare", deployed=False)
    with pytest.raises(NodeError, match="the node bare has no data path yet: run nvmeopf deploy"):
        up(home, cluster(network))

    assert home.cluster.spec().targets == {}
    home.service.close()
    eventually(lambda: not node.processes())
    node.sh("yes | head -c 16M | cmp - /srv/precious; ! ls /var/lib/nvmeopf/devices/*/*")


@pytest.mark.slow
@pytest.mark.guard
def test_a_device_is_probed_and_calibrated_from_its_own_node(network, new_home):
    home = new_home()
    network.add("b", user="ops")
    assert up(home, cluster(network)).problems == []
    assert home.add("db", "latency", p99_target="9s").p99_target_us == 9_000_000
    done = home.cluster.calibrate("b", "d", Calibrate(seconds=1))
    device = home.cluster.device("b", "d")
    assert (device.calibration, device.unknown_volumes) == (done.calibration, [])
    assert device.sharing.read_headroom_bytes_per_s > 0
