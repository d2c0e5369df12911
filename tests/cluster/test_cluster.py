"""Bringing a cluster up and down: what is restored, what is mended, and what is never formatted."""

import json
import os
import shutil
import signal
import socket
from uuid import uuid4

import pytest

from nvmeopf import ConflictError, NewDevice, NewNode, NewTarget, StoreError, TargetError, Up
from nvmeopf.schema.fields import SUBNQN_PREFIX
from nvmeopf.schema.hosts import Host
from nvmeopf.units import MIB
from tests.support.bench import eventually
from tests.support.home import file_device, target_spec
from tests.support.hosts.libopf import Host as Client
from tests.support.hosts.rawhost import BLOCK
from tests.support.hosts.verifier import store, undisturbed


def test_two_homes_come_up_with_no_file_and_do_not_collide(new_home):
    homes = [new_home("plain"), new_home("a long one, with 'quotes' and $signs " + "x" * 100)]
    statuses = [home.cluster.up() for home in homes]
    assert len({status.targets[0].port for status in statuses}) == 2
    for home, status in zip(homes, statuses, strict=True):
        store(home.host(home.add()))
        # The manual's examples add tenants of 10 GiB.
        assert status.targets[0].devices[0].capacity_bytes >= 10 * 1024 * MIB
        (target,) = home.cluster.up().targets
        assert (target.state, target.pid) == ("running", status.targets[0].pid)
        with socket.socket(socket.AF_UNIX) as rpc:
            rpc.connect(target.rpc_socket)
        secrets = [home.path / "state.db", home.path / "devices/local/disk.img"]
        assert {path.stat().st_mode & 0o777 for path in secrets} == {0o600}
        assert home.cluster.down().targets[0].state == "stopped"
        assert not home.daemon("local").pid


def test_the_reconciler_undoes_what_was_changed_behind_its_back(home):
    a, b, c, calm = (home.add(name, "latency") for name in ("a", "b", "c", "calm"))
    data, stranger = store(home.host(b)), Host.generate()
    nqn = a.connect.subnqn
    home.call("nvmf_subsystem_add_host", nqn=nqn, host=stranger.hostnqn)
    home.call("nvmf_subsystem_allow_any_host", nqn=nqn, allow_any_host=True)
    home.call("opf_tenant_set", subnqn=nqn, **{"class": "throughput"})
    intruder = Client(address="127.0.0.1", port=a.connect.port, subnqn=nqn, **dict(stranger))
    home.call("nvmf_delete_subsystem", nqn=b.connect.subnqn)
    home.call("nvmf_subsystem_remove_ns", nqn=c.connect.subnqn, nsid=1)
    home.call("nvmf_create_subsystem", nqn=f"{SUBNQN_PREFIX}stray")
    with undisturbed(home.host(calm)):
        home.up().assert_consistent()
    assert intruder.is_cut_off()
    intruder.close()
    assert home.live().policies[nqn]["class"] == "latency"
    assert home.host(b).read(0, len(data)) == data
    store(home.host(c))


@pytest.mark.parametrize("target_survives", [True, False])
def test_a_lost_store_is_rebuilt_from_the_labels_only_when_asked(home, target_survives):
    home.add("gone")
    home.tenants.delete("gone")
    home.add("a", "latency", hosts=[{}, {"hostnqn": "nqn.2026-01.org.example:h"}], max_iops=900)
    home.add("b", window=8)
    home.set("b", size="6MiB", weight=4, allow=["127.0.0.1"], max_bytes_per_s="90MiB")
    tenants = home.all()
    expected = [each.model_dump(exclude={"created"}) for each in tenants]
    host = home.host(tenants[1])
    data = store(host)
    if not target_survives:
        home.kill_target()
    home.lose_store()
    with pytest.raises(ConflictError, match=r"2 volumes .* --adopt"):
        home.cluster.up()
    assert (home.cluster.status().targets, bool(home.daemon().pid)) == ([], target_survives)
    assert home.cluster.up(Up(adopt=True)).problems == []
    assert [each.model_dump(exclude={"created"}) for each in home.all()] == expected
    assert (host if target_survives else home.host(tenants[1])).read(0, len(data)) == data
    home.assert_consistent()


def test_an_older_copy_of_the_store_destroys_nothing(home):
    home.add("a")
    home.back_up_store()
    changed = home.set("a", size="8MiB", hosts=[{}], max_iops=70)
    later = home.add("later")
    home.restore_store()
    with undisturbed(home.host(later)):
        (warning,) = home.cluster.up().warnings
        assert "--adopt" in warning
        assert home.tenants.get("a") == changed
        home.up(adopt=True).assert_consistent()


def test_an_old_backup_adopts_devices_that_were_added_or_erased_since(home):
    home.back_up_store()
    home.cluster.add_device("t", NewDevice(name="e", **file_device()))
    home.up(erase=["t/d"])
    tenants = [home.add(name, device=name) for name in "de"]
    home.restore_store()
    with undisturbed(home.host(tenants[0])):
        with pytest.raises(ConflictError, match="--adopt"):
            home.cluster.add_node(NewNode(name="n"))
        assert "another device" in home.cluster.start_target("t").devices[0].problem
        home.up(adopt=True).assert_consistent()
    assert [tenant.uuid for tenant in home.all()] == [tenant.uuid for tenant in tenants]


def test_adopting_makes_no_stand_in_for_a_disk_that_is_away_and_takes_the_rest(new_home, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    home = new_home().up(t=target_spec(d=file_device(path=disk / "d.img"), e=file_device()))
    away, _ = (home.add(name, device=name) for name in "de")
    data = store(home.host(away))
    home.cluster.down()
    disk.rename(tmp_path / "unmounted")
    disk.mkdir()
    home.lose_store()
    with pytest.raises(ConflictError, match="No such file"):
        home.cluster.up()
    (problem,) = home.cluster.up(Up(adopt=True)).problems
    assert "t/d" in problem
    assert ([t.name for t in home.all()], list(disk.iterdir())) == (["e"], [])
    (tmp_path / "unmounted").replace(disk)
    assert home.up(adopt=True).host(away).read(0, len(data)) == data


def test_nothing_is_erased_by_a_command_that_is_refused(home, tmp_path):
    (file := tmp_path / "f.img").write_bytes(contents := b"x" * 16 * MIB)
    spec = home.cluster.spec().model_dump()["targets"]["t"]
    spec["devices"] = {"a": file_device(None, path=file), "d": file_device(path=tmp_path / "moved")}
    with pytest.raises(ConflictError, match="down first"):
        home.up(t=spec, erase=["t/a", "t/d"])
    assert file.read_bytes() == contents


def test_a_copied_home_has_its_own_devices(home, new_home):
    tenant = home.add()
    data = store(home.host(tenant))
    home.cluster.down()
    home.service.close()
    shutil.copytree(home.path, home.path.with_name("copy"))
    copy = new_home("copy").up()
    copy.tenants.delete("a")
    copy.cluster.down()
    assert home.up().host(tenant).read(0, len(data)) == data


def test_a_device_stays_until_its_deleted_tenants_are_wiped(home):
    home.add()
    home.cluster.down()
    home.tenants.delete("a")
    with pytest.raises(ConflictError, match="deleted tenants' data"):
        home.cluster.remove_device("t", "d")
    home.up().cluster.remove_device("t", "d")


def test_a_file_that_is_deleted_while_open_is_reported_and_gets_no_tenants(home):
    tenant = home.add()
    (home.path / "devices/t/d.img").unlink()
    (problem,) = home.cluster.up().problems
    assert "deleted while open" in problem
    with pytest.raises(TargetError, match="deleted while open"):
        home.add("b")
    store(home.host(tenant))


def test_a_full_home_leaves_the_cluster_as_it_was(home):
    before = home.snapshot()
    (home.path / "cluster.json.new").symlink_to("/dev/full")
    with pytest.raises(StoreError, match="No space"):
        home.cluster.add_device("t", NewDevice(name="e", **file_device()))
    assert home.snapshot() == before


def test_down_stops_a_target_that_the_store_has_forgotten(home):
    home.lose_store()
    home.cluster.down()
    assert not home.daemon().pid


def test_a_broken_device_or_volume_blocks_no_other_and_can_be_deleted(new_home):
    home = new_home().up(t=target_spec(d=file_device(), e=file_device()))
    _, hollow, sound = (home.add(n, device=d) for n, d in (("lost", "d"), ("h", "e"), ("s", "e")))
    data = store(home.host(sound))
    home.call("opf_volume_delete", bdev="e", name=hollow.connect.subnqn.removeprefix(SUBNQN_PREFIX))
    home.cluster.down()
    file = home.path / "devices/t/d.img"
    file.unlink()

    assert len(home.cluster.up().problems) == 3
    assert not file.exists()
    states = {tenant.name: (tenant.state, tenant.problem) for tenant in home.all()}
    assert states["h"] == ("failed", "its volume is gone from the device e")
    assert "No such file" in states["lost"][1]
    assert home.host(sound).read(0, len(data)) == data
    assert home.add("new").device == "e"
    with pytest.raises(ConflictError, match="holds 1 tenant;"):
        home.cluster.up(Up(erase=["t/d"]))
    home.tenants.delete("lost")
    home.tenants.delete("h")
    home.up(erase=["t/d"]).assert_consistent()


def test_another_file_in_a_devices_place_is_not_taken_for_it(new_home):
    home = new_home().up(t=target_spec(d=file_device(), e=file_device()))
    tenant = home.add(device="d")
    data = store(home.host(tenant))
    home.cluster.down()
    d, e, aside = (home.path / f"devices/t/{name}.img" for name in ("d", "e", "aside"))
    d.rename(aside)
    shutil.copy(e, d)
    assert "label of another device" in home.cluster.up().problems[0]
    spec = home.cluster.spec().model_dump()["targets"]["t"]
    spec["devices"]["d"]["path"] = aside
    assert home.up(t=spec).host(tenant).read(0, len(data)) == data


def test_a_file_with_data_is_formatted_only_when_named(new_home, tmp_path):
    home, file = new_home(), tmp_path / "ext4.img"
    contents = bytes(12 * MIB) + b"somebody's data".ljust(4 * MIB, b"\0")
    file.write_bytes(contents)
    foreign = file_device("16MiB", path=file)
    for adopt, spec in (
        (True, target_spec(d=foreign)),
        (False, target_spec(e=file_device(), d=foreign)),
    ):
        with pytest.raises(ConflictError, match=r"devices\.d\.path: .*no label.*--erase t/d"):
            home.up(t=spec, adopt=adopt)
    assert file.read_bytes() == contents
    assert (home.snapshot()[3], home.daemon().pid, home.cluster.spec().targets) == ([], None, {})
    host = home.up(t=spec, erase=["t/d"]).host(home.add(device="d", size="8MiB"))
    assert host.read(4 * MIB, BLOCK) == bytes(BLOCK)


def test_a_file_that_another_home_serves_is_refused_even_to_erase(home, new_home):
    host = home.host(home.add())
    data, device = store(host), file_device(path=home.path / "devices/t/d.img")
    for options in ({"adopt": True}, {"erase": ["t/d"]}):
        with pytest.raises(ConflictError, match="locked"):
            new_home("other").up(t=target_spec(d=device), **options)
    assert host.read(0, len(data)) == data


def test_a_target_that_cannot_restart_gives_its_own_reason_and_blocks_no_other(new_home):
    home = new_home().up(t=target_spec(), u=target_spec())
    port = home.cluster.down().targets[0].port
    with socket.create_server(("127.0.0.1", port)):
        t, u = home.cluster.up().targets
    assert (t.state, u.state) == ("failed", "running")
    assert f"port {port}: Address already in use" in t.problem
    home.up()


def test_a_frozen_target_is_reported_and_blocks_no_other(new_home):
    home = new_home().up(t=target_spec(), u=target_spec())
    os.kill(home.daemon().pid, signal.SIGSTOP)
    home.kill_target("u")
    home.serve()
    eventually(lambda: home.cluster.target("u").state == "running")
    assert home.cluster.target("t").state == "unresponsive"
    assert home.add(target="u").state == "active"


def test_memory_comes_back_empty_with_the_same_identity_and_says_so(new_home):
    home = new_home().up(t=target_spec(d={"kind": "memory", "size": "32MiB"}))
    tenant = home.add()
    store(home.host(tenant))
    assert "memory" in home.cluster.down().warnings[0]
    assert home.up().host(tenant).read(0, BLOCK) == bytes(BLOCK)
    assert home.all() == [tenant]


def test_the_cluster_is_edited_a_piece_at_a_time_under_io(home):
    cluster = home.cluster
    with undisturbed(home.host(home.add())):
        cluster.add_node(NewNode(name="six", address="::1"))
        cluster.add_target(NewTarget(name="u", node="six", **target_spec()))
        cluster.add_device("t", NewDevice(name="e", **file_device()))
        store(home.host(home.add("b", target="u")))
        store(home.host(home.add("c", device="e")))
        removals = [
            lambda: cluster.remove_device("t", "e"),
            lambda: cluster.remove_target("u"),
            lambda: cluster.remove_node("six"),
        ]
        for remove in removals:
            with pytest.raises(ConflictError):
                remove()
        home.tenants.delete("b")
        home.tenants.delete("c")
        for remove in removals:
            remove()
    assert (list(home.live().devices), home.daemon("u").pid) == (["d"], None)
    assert [node.name for node in cluster.nodes().items] == ["local"]


def test_a_running_targets_port_changes_only_after_down(home):
    data, moved = store(home.host(home.add())), target_spec()
    with pytest.raises(ConflictError, match=r"targets\.t\.port: .*down"):
        home.up(t=moved)
    home.cluster.down()
    tenant = home.up(t=moved).tenants.get("a")
    assert tenant.connect.port == moved["port"]
    assert home.host(tenant).read(0, len(data)) == data


def test_with_no_cluster_a_tenant_is_refused_with_what_to_do(new_home):
    with pytest.raises(TargetError, match="nvmeopf up"):
        new_home().add()


def test_a_version_1_note_is_adopted_and_a_later_one_left_alone(home):
    """The format of docs/reference/volumes.md, written without the service's help."""
    host = {"hostnqn": "nqn.2026-01.org.example:h", "hostid": str(uuid4())}
    for name, version in (("old", 1), ("later", 5)):
        uuid = uuid4()
        note = {"version": version, "name": name, "class": "latency", "weight": 3, "hosts": [host]}
        volume = {"name": f"{name}:{uuid.hex[:12]}", "uuid": str(uuid), "note": json.dumps(note)}
        home.call("opf_volume_create", bdev="d", size=MIB, **volume)
    (tenant,) = home.up(adopt=True).all()
    assert (tenant.name, tenant.weight, tenant.connect.hostnqn) == ("old", 3, host["hostnqn"])
    assert home.cluster.device("t", "d").unknown_volumes == [volume["name"]]


def test_a_server_mends_drift_by_itself(home):
    tenant = home.add("a", "latency")
    home.call("opf_tenant_set", subnqn=tenant.connect.subnqn, weight=9)
    home.serve()
    eventually(lambda: home.live().policies[tenant.connect.subnqn]["weight"] == 1)
