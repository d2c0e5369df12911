"""Moving tenants within a target and between targets, and draining a device."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from nvmeopf import ConflictError, NewToken, TargetError
from tests.copies.support import (
    Journal,
    assert_free_space_is_zero,
    contents,
    exported,
    fill,
    move,
    snap,
)
from tests.support.bench import eventually
from tests.support.home import file_device, model_device, target_spec
from tests.support.hosts import libopf
from tests.support.network import needs_root
from tests.support.spdk import two_cores

pytestmark = [pytest.mark.slow, pytest.mark.guard]


@pytest.mark.parametrize("channel", [libopf.TCP_ONLY, libopf.SHM_ONLY], ids=["tcp", "shm"])
@pytest.mark.parametrize("cores", [1, 2])
def test_a_host_sees_nothing_of_moves_within_a_target(new_home, channel, cores):
    on = two_cores()[:cores]
    devices = {"d": model_device(core=on[0]), "e": file_device(core=on[-1]), "f": file_device()}
    home = new_home().up(t=target_spec(**devices) | {"cores": list(on)})
    tenant = home.add(size="16MiB", device="t/d")
    journal = Journal(host := home.host(tenant, flags=channel))
    with journal.running():
        for device in "efef":
            assert move(home, "a", device).device == device
    assert host.info.reconnects == 0
    assert home.tenants.get("a").connect == tenant.connect
    assert journal.instant_of(contents(tenant)) == journal.count
    home.assert_consistent()
    assert_free_space_is_zero(home, "t/d", "t/e")
    host.flush()
    home.kill_target()
    assert journal.instant_of(contents(home.up().tenants.get("a"))) == journal.count


def test_a_move_to_another_target_copies_under_io_and_ends_when_the_hosts_have_gone(two_targets):
    home = two_targets
    before = home.add(size="16MiB", target="t")
    token = home.service.tokens.create(NewToken(name="own", role="tenant", tenant="a")).token
    journal = Journal(host := home.host(before))
    with ThreadPoolExecutor(1) as pool:
        try:
            with journal.running():
                moving = pool.submit(move, home, "a", "u/d")
                eventually(lambda: (it := home.tenants.get("a").copying) and it.waits_for_hosts)
            with journal.running():
                assert home.tenants.get("a").target == "t"
        finally:
            host.close()
        after = moving.result()
    assert (after.target, after.state) == ("u", "active")
    assert (after.uuid, after.hosts) == (before.uuid, before.hosts)
    assert after.connect.subnqn == before.connect.subnqn
    assert journal.instant_of(contents(after)) == journal.count
    assert home.serve().client(token).tenants.get("a").target == "u"
    home.assert_consistent()
    assert_free_space_is_zero(home, "t/d")


def test_a_forced_move_cuts_the_hosts_off_and_snapshots_stay_usable(two_targets):
    home = two_targets
    tenant = home.add(target="t")
    old = fill(tenant)
    snap(home)
    new, host = fill(tenant), home.host(tenant)
    moved = move(home, "a", "u/d", force=True)
    assert [each.hostnqn for each in moved.disconnected] == [tenant.hosts[0].hostnqn]
    assert host.is_cut_off()
    assert contents(moved) == new
    assert contents(home.service.snapshots.restore("a", "s")) == old
    home.assert_consistent()


def test_a_move_whose_destination_dies_holds_nothing_up_and_leaves_nothing_behind(two_targets):
    home = two_targets
    data = fill(tenant := home.add(target="t"))
    host = home.host(tenant)
    with ThreadPoolExecutor(1) as pool, closing(host):
        moving = pool.submit(move, home, "a", "u/d")
        eventually(lambda: (it := home.tenants.get("a").copying) and it.waits_for_hosts)
        home.kill_target("u")
    with pytest.raises(TargetError, match="the move has failed"):
        moving.result()
    assert exported(home.service, "a") == data
    snap(home)
    eventually(lambda: not home.up().cluster.device("u", "d").wiping_bytes)
    assert contents(home.tenants.get("a")) == data
    home.assert_consistent()


def test_a_move_keeps_the_hosts_keys(two_targets):
    before = two_targets.add(target="t", auth="dhchap", tls=True)
    assert len(before.key_ids) == 2
    assert move(two_targets, "a", "u/d").key_ids == before.key_ids
    two_targets.assert_consistent()


@needs_root
def test_a_volume_travels_between_nodes(own_network, new_home):
    own_network.add("n1"), own_network.add("n2")
    targets = {name: target_spec() | {"node": f"n{n}"} for n, name in enumerate("tu", 1)}
    home = new_home().up(nodes=own_network.cluster_nodes(), **targets)
    try:
        data = fill(home.add(size="16MiB", target="t", auth="none"))
        assert contents(move(home, "a", "u/d")) == data == exported(home.service, "a")
    finally:
        home.cluster.down()


def test_a_move_to_a_device_without_room_changes_nothing(home):
    home.add(size="40MiB", device="t/d"), home.add("b", size="40MiB", device="t/e")
    before = home.snapshot()
    with pytest.raises(ConflictError, match="t/e"):
        move(home, "a", "e")
    assert home.snapshot() == before


def test_a_drain_empties_a_device_which_then_takes_nothing(home):
    data = {name: fill(home.add(name, device="t/d")) for name in "ab"}
    snap(home, device="d")
    done = home.service.moves.drain("t", "d")
    assert [(each.name, each.device) for each in done.moved] == [
        (name, "t/e") for name in ("a", "b", "a@s")
    ]
    assert {each.name: contents(each) for each in home.all()} == data
    assert exported(home.service, "a", "s") == data["a"]
    assert home.add("c").device == "e"
    with pytest.raises(ConflictError, match="drain"):
        home.add("refused", device="t/d")
    home.assert_consistent()
    home.service.moves.undrain("t", "d")
    assert_free_space_is_zero(home, "t/d")


def test_what_a_drain_cannot_move_holds_up_nothing_else(home):
    home.add(size="40MiB", device="t/d"), home.add("b", device="t/d")
    home.add("c", size="40MiB", device="t/e")
    with pytest.raises(TargetError, match="t/d is not yet empty:\na: "):
        home.service.moves.drain("t", "d")
    assert [each.device for each in home.all()] == ["d", "e", "e"]
