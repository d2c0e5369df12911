"""What `up` says that it does, what `--check` says that it would, and stops by name."""

import json

import pytest
import yaml

from nvmeopf import ConflictError, NewDevice, NotFoundError, TargetError, Up
from nvmeopf.units import MIB
from tests.support.bench import eventually
from tests.support.home import file_device, states, target_spec
from tests.support.hosts.verifier import store


def summary(result):
    return [f"{each.action} {each.kind} {each.name}" for each in result.changes]


def test_up_says_what_it_does_and_check_says_the_same_beforehand(new_home, tmp_path):
    home, file = new_home(), tmp_path / "cluster.yaml"
    t, u = target_spec(), target_spec()
    first = Up(cluster={"targets": {"t": t}})
    expected = ["add node local", "add target t", "add device t/d", "start target t"]
    assert summary(home.cluster.up(first.model_copy(update={"check": True}))) == expected
    assert not any((home.path / name).exists() for name in ("targets", "devices", "cluster.json"))
    assert summary(home.cluster.up(first)) == expected
    assert summary(home.cluster.up(first)) == []

    client = home.serve().client()
    client.cluster.add_device("t", NewDevice(name="e", **file_device()))
    t["devices"]["d"]["scheduler"] = "none"
    file.write_text(yaml.safe_dump({"targets": {"t": t, "u": u}}))
    before, log = home.snapshot(), home.service.audit.page()
    checked = client.cluster.up(Up(cluster={"targets": {"t": t, "u": u}}, check=True))
    lines = [
        "change device t/d: scheduler from unset to none",
        f"add target u: node local, port {u['port']}",
        f"add device u/d: kind file, path {home.path}/devices/u/d.img, size 64MiB",
        f"remove device t/e: kind file, path {home.path}/devices/t/e.img, size 64MiB",
        "start target u",
    ]
    assert home.invoke("up", file, "--check").stdout.splitlines() == [f"Would {x}" for x in lines]
    as_json = json.loads(home.invoke("up", file, "--check", "--json").stdout)["changes"]
    assert as_json == [each.model_dump() for each in checked.changes]
    assert as_json[3]["settings"]["size"] == {"old": 64 * MIB, "new": None}
    assert (home.snapshot(), home.service.audit.page()) == (before, log)

    verbs = ["Changed", "Added", "Added", "Removed", "Started"]
    done = [f"{verb} {line.partition(' ')[2]}" for verb, line in zip(verbs, lines, strict=True)]
    assert home.invoke("up", file).stdout.splitlines()[:5] == done


def test_check_refuses_what_up_would_and_erases_nothing(home, tmp_path):
    kept = home.cluster.spec().model_dump()["targets"]["t"]
    moved = kept | {"devices": {"d": file_device(path=tmp_path / "moved.img")}}
    for spec in (target_spec(), moved):
        with pytest.raises(ConflictError, match="cannot change while the target runs"):
            home.cluster.up(Up(cluster={"targets": {"t": spec}}, check=True))
    before = home.snapshot()
    assert summary(home.cluster.up(Up(erase=["t/d"], check=True))) == ["erase device t/d"]
    assert home.snapshot() == before
    home.add()
    with pytest.raises(ConflictError, match="holds 1 tenant"):
        home.cluster.up(Up(cluster={"targets": {}}, check=True))
    home.kill_target()
    result = home.invoke("up", "--check")
    assert (result.exit_code, result.stdout) == (0, "Would start target t\n")
    assert home.daemon().pid is None


def test_a_stop_by_name_lasts_until_a_start_by_name(new_home):
    home = new_home().up(t=target_spec(), u=target_spec())
    tenant = home.add(target="u")
    data, only_t = store(home.host(tenant)), {"t": "running", "u": "stopped"}
    home.cluster.stop_target("u")
    assert states(home.cluster.up()) == only_t
    home.cluster.down()
    output = home.invoke("up", "--adopt").stdout
    assert "The target u stays stopped until: nvmeopf target start u" in output
    assert "stopped by name" in home.invoke("status").stdout
    with pytest.raises(TargetError, match="nvmeopf target start u"):
        home.add("b", target="u")

    # As after a reboot.
    home.kill_target()
    client = home.serve().client()
    eventually(lambda: home.cluster.target("t").state == "running")
    status = client.cluster.status()
    assert (states(status), status.problems, home.daemon("u").pid) == (only_t, [], None)
    assert status.warnings == [
        "target u: it was stopped by name, and stays so until: nvmeopf target start u"
    ]
    assert not client.cluster.start_target("u").stopped_by_name
    assert home.host(tenant).read(0, len(data)) == data


def test_a_target_that_was_stopped_by_name_can_be_changed_and_stays_stopped(home, tmp_path):
    home.add()
    home.cluster.stop_target("t")
    spec = target_spec()
    home.up(t=spec)
    home.cluster.add_device("t", NewDevice(name="e", **file_device()))
    (foreign := tmp_path / "foreign.img").write_bytes(b"x" * 16 * MIB)
    with pytest.raises(ConflictError, match="no label"):
        home.cluster.add_device("t", NewDevice(name="f", kind="file", path=foreign))
    target = home.cluster.target("t")
    assert (target.state, target.problem, home.daemon().pid) == ("stopped", None, None)
    assert home.cluster.start_target("t").port == spec["port"]
    store(home.host(home.add("b", device="e")))
    home.assert_consistent()


def test_a_restart_replaces_one_targets_process(new_home):
    home = new_home().up(t=target_spec(), u=target_spec())
    tenant = home.add(target="t")
    data, pids = store(home.host(tenant)), [home.daemon(name).pid for name in "tu"]
    restarted = home.cluster.restart_target("t")
    assert (restarted.state, restarted.pid in pids) == ("running", False)
    assert home.daemon("u").pid == pids[1]
    assert home.host(tenant).read(0, len(data)) == data
    with pytest.raises(NotFoundError, match="there is no target 'v'"):
        home.invoke("target", "restart", "v")
    (home.path / "devices/t/d.img").unlink()
    with pytest.raises(TargetError, match=r"device t/d: .*No such file"):
        home.invoke("target", "restart", "t")
