"""A target that starts again by itself, as systemd has it, serves with no control plane."""

from contextlib import suppress

import pytest

from nvmeopf import TargetError
from nvmeopf.schema.fields import DISCOVERY_NQN
from tests.copies.support import contents, fill, move, snap
from tests.support.bench import eventually
from tests.support.home import file_device, model_device, target_spec
from tests.support.network import needs_root
from tests.support.relaunch import Relauncher

pytestmark = [pytest.mark.slow, pytest.mark.guard]


def served(home):
    live = home.live()
    subsystems = {
        nqn: (each["hosts"], each["listen_addresses"], each.get("namespaces"))
        for nqn, each in live.subsystems.items()
        if nqn != DISCOVERY_NQN
    }
    keys = ("class", "window", "weight", "latency_budget", "p99_target_us")
    policies = {nqn: [each.get(key) for key in keys] for nqn, each in live.policies.items()}
    return subsystems, policies, sorted(live.volumes), home.scheduler()


def test_it_serves_its_tenants_with_their_hosts_keys_and_policies(new_home):
    home = new_home().up(t=target_spec(d=file_device(), e=file_device(), m=model_device()))
    data = fill(tenant := home.add(device="t/d", weight=7))
    home.add("keyed", "latency", auth="dhchap", tls=True, device="t/d")
    home.add("scratch", device="t/m"), home.add("gone"), home.tenants.delete("gone")
    home.set("a", window=5), snap(home, device="d"), move(home, "a", "e")
    before, relauncher = served(home), Relauncher(home.daemon())
    home.kill_target()
    relauncher.start()
    assert contents(tenant) == data
    assert served(home) == before
    assert home.cluster.target("t").state == "running"
    home.assert_consistent()
    assert served(home.up()) == before


@needs_root
def test_a_host_that_was_removed_while_the_node_was_away_is_reported_until_it_is_shut_out(
    own_network, new_home
):
    own_network.config.write_text("ConnectTimeout 3\n" + own_network.config.read_text())
    node = own_network.add("n")
    home = new_home().up(nodes=own_network.cluster_nodes(), t=target_spec() | {"node": "n"})
    tenant = home.add()
    node.cut_off()
    with suppress(TargetError):
        home.set("a", hosts=[])
    node.reconnect()
    host = home.host(tenant)
    (problem,) = (each for each in home.cluster.status().problems if "removed host" in each)
    assert tenant.hosts[0].hostnqn in problem
    eventually(lambda: not home.cluster.up().problems)
    assert host.is_cut_off()


def test_a_host_that_was_removed_while_only_the_target_was_away_stays_out(home):
    tenant, relauncher = home.add(), Relauncher(home.daemon())
    home.kill_target()
    home.set("a", hosts=[])
    relauncher.start()
    with pytest.raises(OSError, match="host"):
        home.host(tenant)


def test_a_damaged_file_costs_only_its_own_tenant_until_the_control_plane_comes(home):
    first, second, relauncher = home.add(), home.add("b"), Relauncher(home.daemon())
    data = fill(first), fill(second)
    home.kill_target()
    (file,) = home.daemon().folder.glob("restore/2-tenant-a:*")
    file.write_text(file.read_text()[:-20])
    relauncher.start()
    assert contents(second) == data[1]
    assert first.connect.subnqn not in home.live().subsystems
    assert "has not restored all its tenants" in home.cluster.target("t").problem
    home.up()
    assert contents(first) == data[0]


def test_only_the_targets_user_can_read_the_saved_calls(home):
    home.add(auth="dhchap")
    folder = home.daemon().folder / "restore"
    assert {each.stat().st_mode & 0o077 for each in [folder, *folder.iterdir()]} == {0}
