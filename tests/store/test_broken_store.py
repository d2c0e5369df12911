"""`down` and `doctor` when the store or its disk is broken, and all else on a full disk."""

import json
import os
import re
import subprocess

import pytest

from nvmeopf import StoreError, Up
from nvmeopf.reconciler.reconcile import reconcile
from nvmeopf.units import MIB
from tests.support.bench import eventually
from tests.support.disks import fill, overwrite, small_filesystem
from tests.support.home import file_device, run_sql, target_spec
from tests.support.hosts.verifier import store

pytestmark = [pytest.mark.slow, pytest.mark.guard]


def errors_found(home, **options):
    """By `nvmeopf doctor`, which fails."""
    output, _ = home.command("doctor", "--json", status=1, **options)
    return [each for each in json.loads(output)["findings"] if each["severity"] == "error"]


def assert_down_works(home, cause, **options):
    result = home.invoke("down", **options)
    assert (result.exit_code, home.daemon().pid) == (0, None)
    assert re.search(r"^ ?t +stopped", result.stdout, re.MULTILINE)
    assert cause in result.stderr


def overwrite_a_table(file):
    ((page,),) = run_sql(file, "SELECT rootpage FROM sqlite_master WHERE name = 'devices'")
    overwrite(file, (page - 1) * 4096, b"\xff" * 4096)


BREAKAGES = {
    "junk": (lambda file: file.write_bytes(b"junk" * 999), "is damaged"),
    "page": (overwrite_a_table, "is damaged"),
    "row": (lambda file: run_sql(file, "UPDATE targets SET cores = '['"), "is damaged"),
    "newer": (
        lambda file: run_sql(file, "UPDATE alembic_version SET version_num = '9999'"),
        "needs a later nvmeopf",
    ),
    "missing": (lambda file: file.unlink(), "is new or was lost"),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_down_works_and_the_doctors_way_back_leads_back(home, breakage):
    tenant = home.add()
    data, (damage, cause) = store(home.host(tenant)), BREAKAGES[breakage]
    home.service.close()
    damage(home.path / "state.db")
    (finding,) = errors_found(home)
    assert (finding["subject"], cause in finding["problem"]) == ("the store", True)
    assert_down_works(home, cause)

    for command in re.findall("`(.*?)`", finding["fix"]):
        subprocess.run(command, shell=True, check=True)
    assert finding["fix"].endswith("run nvmeopf up --adopt")
    home.reopen()
    home.cluster.up(Up(adopt=True))
    home.assert_consistent()
    assert home.host(tenant).read(0, len(data)) == data


def test_a_down_that_could_not_be_stored_is_not_undone_by_the_reconciler(new_home):
    home = new_home().up(t=target_spec(), u=target_spec())
    home.back_up_store()
    (home.path / "state.db").write_bytes(b"junk" * 999)
    assert_down_works(home, "is damaged")
    home.restore_store()
    reconcile(home.cluster._context, "t")
    assert [each.state for each in home.cluster.status().targets] == ["stopped", "stopped"]
    home.cluster.start_target("u")
    assert [each.state for each in home.cluster.status().targets] == ["stopped", "running"]


def test_down_works_with_a_database_that_is_not_this_homes(home):
    env = {"NVMEOPF_DATABASE_URL": f"sqlite:///{home.path}/mistyped.db"}
    assert_down_works(home, "this home's store is state.db", env=env)
    assert not (home.path / "mistyped.db").exists()


def mount(home, *arguments):
    subprocess.run(["mount", *arguments], check=True)
    home.cleanup.callback(subprocess.run, ["umount", "--lazy", arguments[-1]], check=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
@pytest.mark.parametrize("part", ["filesystem", "file"])
def test_a_read_only_store(home, tmp_path, part):
    home.service.close()
    if part == "filesystem":
        (view := tmp_path / "view").mkdir()
        mount(home, "--bind", "-o", "ro", home.path, view)
        env, cause = {"NVMEOPF_HOME": str(view)}, f"{view} is on a read-only filesystem"
    else:
        mount(home, "--bind", "-o", "ro", file := home.path / "state.db", file)
        env, cause = {}, f"{file} is read-only"
    (finding,) = errors_found(home, env=env)
    assert finding["problem"].startswith(cause)
    assert_down_works(home, cause, env=env)


@pytest.fixture(params=["tmpfs", "ext4"])
def small_home(new_home, tmp_path, request):
    """On a filesystem of its own, with the tenants "a" and "b" on a device elsewhere."""
    disk = small_filesystem(tmp_path / "disk", request.param, 40 * MIB, reserved_percent=5)
    new_home("unused").cleanup.enter_context(disk)
    home = new_home("disk/home").up(t=target_spec(d=file_device(path=tmp_path / "d.img")))
    home.add("a")
    home.add("b")
    home.service.close()
    return home


@pytest.mark.parametrize("small_home", ["tmpfs"], indirect=True)
def test_a_server_restarts_a_target_on_a_full_disk(small_home):
    home, tenant = small_home, small_home.tenants.get("a")
    data, client = store(home.host(tenant)), home.serve().client()
    fill(home.path.parent)
    home.kill_target()
    eventually(lambda: client.cluster.target("t").state == "running")
    assert home.host(tenant).read(0, len(data)) == data


def test_a_home_works_on_a_disk_that_something_keeps_full(small_home):
    home, full = small_home, f"the filesystem {small_home.path.parent}, which holds"

    def run(line):
        fill(home.path.parent)
        result = home.invoke(*line.split())
        assert result.exit_code == 0
        return result.output

    assert f"Warning: {full}" in run("status")
    assert run("tenant rm a --yes") == "Removed a.\n"
    home.kill_target()
    assert "Started target t" in run("up")
    assert "active" in run("tenant show b")
    fill(home.path.parent)
    (finding,) = errors_found(home)
    assert (finding["problem"].startswith(full), finding["fix"]) == (True, "free some space on it")
    run("down")
    (home.path.parent / "filler").unlink()
    home.up().assert_consistent()
    assert (home.path / "reserve").stat().st_size == 8 * 2**20


@pytest.mark.parametrize("small_home", ["tmpfs"], indirect=True)
def test_without_its_reserve_every_command_names_the_full_disk(small_home):
    home, full = small_home, f"the filesystem {small_home.path.parent}, which holds"
    (home.path / "reserve").unlink(missing_ok=True)
    fill(home.path.parent)
    for line in ("status", "tenant rm a --yes", "up"):
        with pytest.raises(StoreError, match=f"^{full} .* is full"):
            home.invoke(*line.split())
    (finding,) = errors_found(home)
    assert finding["problem"].startswith(full)
    assert_down_works(home, full)
    (home.path.parent / "filler").unlink()
    assert [tenant.state for tenant in home.up().all()] == ["active", "active"]
