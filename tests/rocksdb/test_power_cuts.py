"""A power cut loses no synced write."""

import random
from contextlib import ExitStack

import pytest

from tests.cluster.test_crashes import needs_fuse
from tests.rocksdb.support import Site
from tests.support.bench import eventually
from tests.support.home import file_device

pytestmark = [needs_fuse, pytest.mark.slow, pytest.mark.guard]


@pytest.fixture
def drives(tmp_path):
    from tests.support.volatile import volatile_drive

    with ExitStack() as held:
        yield {name: held.enter_context(volatile_drive(tmp_path / name, 2**25)) for name in "ab"}


@pytest.fixture
def site_on_drives(drives, new_home):
    devices = {name: file_device(size=None, path=str(each.path)) for name, each in drives.items()}
    return Site(new_home(), size="17MiB", devices=devices)


def restart(site, drives):
    for name, drive in drives.items():
        site.home.kill_target(name)
        drive.restore_power()
    site.home.up()


def test_every_synced_write_outlives_a_cut_of_all(site_on_drives, drives):
    site, chance = site_on_drives, random.Random(2)
    for seed in range(6):
        writer = site.writer(sync_every=20)
        writer.advance(chance.randrange(1, 600))
        for drive in drives.values():
            drive.cut_power(after=chance.randrange(30), seed=seed)
        eventually(lambda writer=writer: writer.process.poll())
        _, synced = writer.kill()
        for drive in drives.values():
            if drive.has_power:
                drive.cut_power(seed=seed)
        restart(site, drives)
        assert site.count() >= synced
        site.pool.repair()
    site.assert_sound()


def test_a_target_that_loses_its_cache_gets_it_back_from_the_other(site_on_drives, drives):
    site = site_on_drives
    writer = site.writer(sync_every=500)
    writer.advance(600)
    drives["a"].cut_power()
    writer.advance(300)
    restart(site, {"a": drives["a"]})
    site.await_whole()
    drives["b"].fail_next_sync()
    eventually(lambda: "without b" in writer.errors)
    eventually(lambda: "b is up to date" in writer.errors, seconds=90)
    assert writer.close() == site.count()
    site.assert_sound()
