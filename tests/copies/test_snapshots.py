"""Snapshots, restores and clones."""

import os

import pytest

from nvmeopf import ConflictError, ForbiddenError, InputError, NewSnapshot, NewToken
from nvmeopf.units import MIB
from tests.copies.support import (
    Journal,
    assert_free_space_is_zero,
    contents,
    exported,
    fill,
    new_clone,
    snap,
)
from tests.support.home import file_device, model_device, target_spec
from tests.support.hosts import libopf


@pytest.mark.parametrize("channel", [libopf.TCP_ONLY, libopf.SHM_ONLY], ids=["tcp", "shm"])
def test_a_snapshot_under_writes_is_the_volume_at_one_instant(new_home, channel):
    home = new_home().up(t=target_spec(d=model_device("96MiB", slowdown=20), e=file_device()))
    journal = Journal(home.host(home.add(size="16MiB", device="t/d"), flags=channel))
    with journal.running():
        for name, device in {"here": "d", "there": "e"}.items():
            before = journal.count
            assert snap(home, name=name, device=device).state == "ready"
            after = journal.count
            assert before <= journal.instant_of(exported(home.service, "a", name)) <= after + 1
    assert journal.instant_of(contents(home.tenants.get("a"))) == journal.count
    home.assert_consistent()


def test_a_restore_brings_back_the_data_and_zeros_what_has_grown_since(home):
    data = fill(home.add())
    snap(home)
    fill(home.set("a", size=6 * MIB), os.urandom(6 * MIB))
    restored = home.service.snapshots.restore("a", "s")
    assert contents(restored) == data + bytes(2 * MIB)
    home.assert_consistent()


def test_a_restore_is_refused_while_a_host_is_connected(home):
    tenant = home.add()
    snap(home)
    data, host = fill(tenant), home.host(tenant)
    with pytest.raises(ConflictError, match="a is in use; first disconnect nqn"):
        home.service.snapshots.restore("a", "s")
    assert host.read(0, 4096) == data[:4096]


@pytest.mark.parametrize("target", ["t", "u"])
def test_a_clone_has_the_data_and_an_identity_of_its_own(two_targets, target):
    home = two_targets
    original = home.add(target="t", block_size=512)
    data = fill(original)
    snap(home)
    clone = home.tenants.create(new_clone("b", "a@s", target=target, size=5 * MIB))
    assert (clone.target, clone.block_size, clone.state) == (target, 512, "active")
    assert clone.uuid != original.uuid
    assert contents(clone) == data + bytes(MIB)
    fill(clone)
    assert exported(home.service, "a", "s") == data
    home.assert_consistent()


def test_a_snapshot_goes_where_there_is_room_and_is_refused_where_there_is_none(home):
    home.add(size="40MiB", device="t/d")
    assert snap(home).device == "e"
    before = home.snapshot()
    with pytest.raises(ConflictError, match=r"40 ?MiB"):
        snap(home, name="more")
    with pytest.raises(ConflictError, match="has a snapshot named s"):
        snap(home)
    with pytest.raises(InputError, match="at least the snapshot's"):
        home.tenants.create(new_clone("b", "a@s", size=MIB))
    assert home.snapshot() == before


def test_snapshots_go_only_when_asked_and_leave_zeros(home):
    fill(home.add())
    snap(home)
    snap(home, name="other")
    home.service.snapshots.delete("a", "other")
    with pytest.raises(ConflictError, match="a has the snapshots s"):
        home.tenants.delete("a")
    home.tenants.delete("a", with_snapshots=True)
    home.assert_consistent()
    assert_free_space_is_zero(home, "t/d", "t/e")


def test_a_tenants_token_takes_as_many_as_an_admin_allows_of_its_own_volume(home):
    home.add(), home.add("b")
    token = home.service.tokens.create(NewToken(name="own", role="tenant", tenant="a")).token
    client = home.serve().client(token)
    with pytest.raises(ForbiddenError, match="limit of snapshots, which is 0"):
        client.snapshots.create("a", NewSnapshot(name="one"))
    home.set("a", max_snapshots=1)
    snap(home, name="admins")
    assert client.snapshots.create("a", NewSnapshot(name="one")).by_tenant
    with pytest.raises(ForbiddenError, match="limit of snapshots, which is 1"):
        client.snapshots.create("a", NewSnapshot(name="two"))
    with pytest.raises(ForbiddenError):
        client.snapshots.delete("a", "admins")
    with pytest.raises(InputError):
        client.snapshots.create("b", NewSnapshot(name="one"))
    with pytest.raises(ForbiddenError):
        exported(client, "a")
    assert client.snapshots.restore("a", "one").state == "active"
    client.snapshots.delete("a", "one")
    assert [each.name for each in client.snapshots.page("a").items] == ["admins"]


def test_snapshots_outlive_the_store(home):
    data = fill(home.add(labels={"team": "web"}, max_snapshots=2))
    made, spec = snap(home, device="e"), home.cluster.spec().model_dump(mode="json")
    home.cluster.down()
    home.lose_store()
    home.up(adopt=True, **spec["targets"])
    assert home.service.snapshots.get("a", "s") == made
    assert exported(home.service, "a", "s") == data
    assert (home.tenants.get("a").labels, home.tenants.get("a").max_snapshots) == (
        {"team": "web"},
        2,
    )
