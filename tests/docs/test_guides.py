"""The guides to looking after data work as they are written. tests/vm has those that need Linux."""

import json
import shutil

import pytest

from nvmeopf.units import GIB
from tests.copies.support import contents, exported, fill, snap
from tests.support.home import file_device, target_spec
from tests.support.manual import guide, run_in


@pytest.fixture
def targets():
    flash = target_spec(ssd0=file_device(), ssd1=file_device())
    return {"flash": flash, "spare": target_spec(ssd0=file_device())}


@pytest.fixture
def home(new_home, targets):
    return new_home().up(**targets)


@pytest.fixture
def data(home):
    return fill(home.add("db", "latency", device="flash/ssd0"))


def test_snapshots(home, data, tmp_path):
    take, *rest = guide("snapshots")
    assert "before-upgrade" in run_in(home, tmp_path, take)
    fill(home.tenants.get("db"))
    run_in(home, tmp_path, *rest)
    assert {each.name: contents(each) for each in home.all()} == {"db": data, "db-test": data}
    home.assert_consistent()


def test_moving_and_replacing_a_drive(home, data, targets, tmp_path):
    within, between, drain, remove, grow = guide("moving")
    other = fill(home.add("other", device="flash/ssd0"))
    del targets["flash"]["devices"]["ssd0"]
    (tmp_path / "cluster.yaml").write_text(json.dumps({"targets": targets}))
    run_in(home, tmp_path, within, between, drain, remove, grow)
    found = [(each.target, each.device, contents(each)) for each in home.all()]
    assert found == [("spare", "ssd0", data), ("flash", "ssd1", other)]
    assert home.cluster.device("flash", "ssd1").free_bytes > GIB
    home.assert_consistent()


@pytest.mark.slow
@pytest.mark.guard
def test_backing_up(home, data, tmp_path):
    """It needs qemu-img, which comes with the packages of the slow tests."""
    plain, piped, *rest = guide("backup")
    run_in(home, tmp_path, plain, piped)
    fill(home.tenants.get("db"))
    run_in(home, tmp_path, *rest)
    assert {each.name: contents(each) for each in home.all()} == {"db": data, "guest": data}


def test_salvaging(home, data, targets, tmp_path):
    before = home.tenants.get("db")
    snap(home, "db")
    home.kill_target("flash")
    disk = shutil.move(home.path / "devices/flash/ssd0.img", tmp_path / "pulled.img")
    del targets["flash"]
    targets["spare"]["devices"]["pulled"] = file_device(size=None, path=str(disk))
    (tmp_path / "cluster.yaml").write_text(json.dumps({"targets": targets}))
    run_in(home, tmp_path, *guide("salvage"))
    after = home.tenants.get("db")
    assert (after.target, after.uuid, after.hosts) == ("spare", before.uuid, before.hosts)
    assert contents(after) == data == exported(home.service, "db", "s")
