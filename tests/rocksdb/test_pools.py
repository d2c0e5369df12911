"""Making, changing and describing a pool."""

import json
import stat

import pytest

from nvmeopf import ConflictError, InputError, Pool, TargetError
from tests.copies.support import contents, fill, snap
from tests.rocksdb.support import Site
from tests.support.home import file_device, target_spec


def test_the_commands_make_a_pool_with_keys_and_tls_and_copy_its_files(new_home, tmp_path):
    home = new_home().up(a=target_spec(), b=target_spec())
    home.add("a", size="17MiB", device="a/d", auth="dhchap")
    home.add("b", size="40MiB", device="b/d", tls=True)
    file = tmp_path / "my db.pool"
    made = json.loads(home.invoke("pool", "create", file, "a", "b", "--json").stdout)
    assert (made["size_bytes"], made["owner"]) == (16 * 2**20, None)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    (tmp_path / "data").write_bytes(data := bytes(range(251)) * 20000)
    assert home.invoke("files", "put", file, tmp_path / "data").exit_code == 0
    home.kill_target("a")
    assert home.invoke("files", "get", file, "data", tmp_path / "copy").exit_code == 0
    assert (tmp_path / "copy").read_bytes() == data
    shown = home.invoke("pool", "status", file)
    assert (shown.exit_code, "unreachable" in shown.stdout) == (1, True)
    with pytest.raises(TargetError, match="a cannot be brought up to date: cannot connect"):
        Pool(file).repair()
    home.up()
    assert home.invoke("pool", "repair", file).exit_code == 0
    assert home.invoke("pool", "status", file).exit_code == 0


def test_nothing_is_destroyed_unasked(site, tmp_path):
    site.ldb("--create_if_missing", "put", "k", "v")
    listing = site.file.read_text()
    used = site.home.add("used", size="10MiB", device="a/d")
    data = fill(used)
    for name, target in zip("cd", "ab", strict=True):
        site.home.add(name, size="9MiB", device=f"{target}/d")
    Pool.create(tmp_path / "other", [site.home.tenants.get(name) for name in "cd"])
    refusals = [
        (["a", "used"], InputError, "two targets or more, and these are all on a"),
        (["a", "b", "a"], InputError, "a is named twice"),
        (["a", "b", "used"], ConflictError, "used holds other data"),
        (["c", "d"], ConflictError, "lists none of these tenants"),
        (["a", "d"], ConflictError, "a and d belong to different pools"),
    ]
    for names, kind, words in refusals:
        with pytest.raises(kind, match=words):
            site.create(*names)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ConflictError, match="exists"):
        Pool.create(tmp_path / "notes", [site.home.tenants.get(name) for name in "ab"])
    assert (contents(used), site.file.read_text()) == (data, listing)
    site.create("a", "b", "used", erase=True)
    assert site.ldb("get", "k").strip() == "v"


def test_a_file_as_an_editor_saves_it_works_and_a_wrong_one_names_its_line(site):
    text = site.file.read_text()
    for saved in ("\ufeff" + text.replace("\n", " \r\n"), text.replace(" = ", "\t=").rstrip()):
        site.file.write_text(saved, newline="")
        assert site.pool.status().is_whole
    mistakes = {
        text.replace("version = 1", "version = 2"): "line 2: this nvmeopf reads only version 1",
        text.replace("port =", "prot =", 1): "line 7: a volume has only",
        text.replace("target = b", "target = a"): "two targets or more",
        text.replace("[b]\n", ""): "line 12: target is set twice",
        text + "x" * 5000: "up to 1022 bytes",
    }
    for wrong, words in mistakes.items():
        site.file.write_text(wrong)
        with pytest.raises(InputError, match=words):
            site.pool.status()
    site.file.write_text(text, encoding="utf-16")
    assert "UTF-8" in site.refusal()


def test_a_pool_grows_and_takes_a_new_volume_for_a_lost_one(new_home):
    site = Site(new_home(), size="17MiB")
    count = site.writer().close()
    for name in "ab":
        site.home.set(name, size="33MiB")
    assert site.create("b", "a").status().size_bytes == 32 * 2**20
    site.home.tenants.delete("a")
    site.home.add("small", size="17MiB", device="a/d")
    with pytest.raises(ConflictError, match="small must have 33 MiB"):
        site.create("small", "b")
    site.home.add("new", size="33MiB", device="a/d")
    site.create("new", "b")
    site.home.kill_target("b")
    assert site.count() == count
    assert site.pool.check().problems == []


def test_a_replacement_grows_the_pool_and_outdates_the_old_file(new_home, other_machine):
    site = Site(new_home(), size="17MiB")
    count = site.writer(env=other_machine).close()
    old = site.file.with_name("old.pool")
    old.write_text(site.file.read_text())
    site.home.set("a", size="33MiB")
    site.home.add("new", size="33MiB", device="b/d")
    assert site.create("a", "new").status().size_bytes == 32 * 2**20
    for attempt in (Pool(old).status, Pool(old).list, lambda: Pool(old).repair(force=True)):
        with pytest.raises(
            ConflictError, match="b is not in the pool, so this file is out of date"
        ):
            attempt()
    assert site.pool.status().is_whole
    site.home.kill_target("a")
    assert site.count() == count
    site.file.write_text(old.read_text())
    assert "may be stale" in site.refusal(env=other_machine)


def test_a_members_volume_is_not_taken_for_one_without_files(site):
    for words in (["list", "a"], ["put", "a", site.file]):
        with pytest.raises(ConflictError, match="is a part of a pool: give the pool's file"):
            site.home.invoke("files", *words)


def test_a_volume_that_was_put_back_to_a_snapshot_is_copied_anew(site):
    site.writer().close()
    snap(site.home, "a")
    writer = site.writer()
    writer.advance()
    count = writer.close()
    site.home.service.snapshots.restore("a", "s")
    assert site.states() == {"a": "stale", "b": "current"}
    assert site.count() == count
    site.pool.repair()
    site.assert_sound()


@pytest.mark.slow
@pytest.mark.guard
def test_a_memory_device_that_comes_back_empty_is_filled_again(new_home):
    devices = {"a": {"kind": "memory", "size": "64MiB"}, "b": file_device()}
    site = Site(new_home(), devices=devices)
    writer = site.writer()
    writer.advance()
    site.home.kill_target("a")
    writer.advance(100)
    site.home.cluster.up()
    site.await_whole()
    site.home.kill_target("b")
    assert writer.close() == site.count()
