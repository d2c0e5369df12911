"""`up --adopt` with devices that are missing, or have turned up somewhere else."""

import shutil

import pytest

from nvmeopf import ConflictError, Up
from tests.support.home import file_device, target_spec
from tests.support.hosts.verifier import store


def adopt(home, **targets):
    return home.cluster.up(Up(cluster={"targets": targets}, adopt=True))


def tenant_changes(result):
    return [
        (each.action, each.name, each.settings["device"].old, each.settings["device"].new)
        for each in result.changes
        if each.kind == "tenant"
    ]


@pytest.mark.parametrize(("size", "others"), [(None, ["e"]), ("64MiB", [])])
def test_a_missing_file_holds_up_no_other(new_home, tmp_path, size, others):
    files = {name: tmp_path / f"{name}.img" for name in "de"}
    lost = new_home("lost").up(t=target_spec(**{n: file_device(path=f) for n, f in files.items()}))
    data = store(lost.host(lost.add("d", device="d")))
    for name in others:
        lost.add(name, device=name)
    lost.cluster.down()
    files["d"].rename(tmp_path / "away")

    home = new_home()
    spec = target_spec(**{name: file_device(size, path=file) for name, file in files.items()})
    result = adopt(home, t=spec)
    (problem,) = result.problems
    assert problem.startswith(f"device t/d: cannot open {files['d']}: ")
    assert tenant_changes(result) == [("adopt", name, None, "t/e") for name in others]
    assert (home.add("new").device, files["d"].exists()) == ("e", False)
    assert len(home.cluster.up(Up(adopt=True)).problems) == 1

    (tmp_path / "away").rename(files["d"])
    home.up(adopt=True).up(adopt=True, t=spec).assert_consistent()
    assert home.host(home.tenants.get("d")).read(0, len(data)) == data


@pytest.fixture
def two(new_home):
    """The target "dead" has the tenant "a", with data, and "live" has none."""
    home, specs = new_home(), {"dead": target_spec(), "live": target_spec()}
    tenant = home.up(**specs).add(target="dead", weight=7)
    return home, specs, tenant, store(home.host(tenant))


@pytest.mark.parametrize("left", ["nothing", "target", "device"])
def test_tenants_follow_a_dead_targets_disk(two, tmp_path, left):
    home, specs, tenant, data = two
    token = home.token("a", "tenant")
    home.kill_target("dead")
    disk = (home.path / "devices/dead/d.img").rename(tmp_path / "disk.img")
    specs["live"]["devices"]["found"] = file_device(None, path=disk)
    if left == "nothing":
        del specs["dead"]
    elif left == "target":
        specs["dead"]["devices"] = {}
    result = adopt(home, **specs)
    assert tenant_changes(result) == [("move", "a", "dead/d", "live/found")]
    assert (result.warnings, len(result.problems)) == ([], left == "device")
    moved = home.service.with_token(token).tenants.get("a")
    assert (moved.state, moved.uuid, moved.weight) == ("active", tenant.uuid, 7)
    assert moved.connect.port == specs["live"]["port"]
    assert home.host(moved).read(0, len(data)) == data


def test_a_device_is_renamed_by_adopting_it(two):
    home, specs, _, data = two
    home.cluster.down()
    specs["dead"]["devices"] = {"e": file_device(path=home.path / "devices/dead/d.img")}
    assert tenant_changes(adopt(home, **specs)) == [("move", "a", "dead/d", "dead/e")]
    assert home.host(home.tenants.get("a")).read(0, len(data)) == data
    home.assert_consistent()


def test_tenants_leave_a_working_device_for_a_copy_only_when_it_is_taken_out(two, tmp_path):
    home, specs, _, data = two
    shutil.copy(home.path / "devices/dead/d.img", tmp_path / "copy.img")
    specs["live"]["devices"]["copy"] = file_device(path=tmp_path / "copy.img")
    before = home.snapshot()
    with pytest.raises(ConflictError, match="dead/d holds 1 tenant, and cannot be removed"):
        adopt(home, live=specs["live"])
    assert home.snapshot() == before
    home.kill_target("dead")
    (warning,) = adopt(home, **specs).warnings
    assert warning.startswith("device live/copy: it is a copy of dead/d, which has its tenants")
    assert home.tenants.get("a").target == "dead"

    home.cluster.stop_target("dead")
    assert tenant_changes(adopt(home, live=specs["live"])) == [("move", "a", "dead/d", "live/copy")]
    assert home.host(home.tenants.get("a")).read(0, len(data)) == data


def test_a_device_with_tenants_that_is_not_found_elsewhere_stays(two):
    home, specs, _, _ = two
    home.kill_target("dead")
    with pytest.raises(ConflictError, match="dead/d holds 1 tenant, and cannot be removed"):
        adopt(home, live=specs["live"])
    home.up().assert_consistent()
