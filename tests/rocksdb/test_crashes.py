"""Hosts and targets that are killed, hang or come back, in every order that matters."""

import random
import signal

import pytest

from tests.rocksdb.support import Site
from tests.support.bench import eventually

pytestmark = [pytest.mark.slow, pytest.mark.guard]

QUICK = {"OPF_POOL_TIMEOUT": "2"}


def test_a_killed_host_loses_not_even_what_was_not_synced(site):
    chance = random.Random(1)
    for _ in range(8):
        writer = site.writer()
        writer.advance(chance.randrange(1, 2000))
        count, _ = writer.kill()
        assert site.count() >= count
    site.assert_sound()


def test_only_the_last_owners_machine_trusts_one_target_alone(site, other_machine):
    count = site.writer().close()
    site.home.kill_target("a")
    assert "may be stale" in site.refusal(env=other_machine)
    assert site.count() == count
    assert site.count(env=other_machine) == count, "b now says itself that a is stale"
    site.home.up()
    site.pool.repair()
    site.count(env=other_machine)
    site.home.kill_target("b")
    assert "may be stale" in site.refusal()


def test_a_forced_start_wins_over_the_target_that_it_gave_up(site):
    count = site.writer().close()
    site.home.kill_target("a")
    for _ in range(3):
        site.writer().close()
    site.home.up()
    site.home.kill_target("b")
    site.pool.repair(force=True)
    site.home.up()
    assert site.count() == count
    site.pool.repair()
    site.assert_sound()


def test_a_target_that_hangs_is_left_out_and_its_late_writes_harm_nothing(site):
    writer = site.writer(env=QUICK)
    site.signal_target("a", signal.SIGSTOP)
    writer.advance()
    site.signal_target("a", signal.SIGCONT)
    site.await_whole()
    assert writer.close() == site.count()
    site.assert_sound()


def test_the_database_waits_while_no_current_copy_is_there(site):
    writer = site.writer()
    site.home.kill_target("a")
    writer.advance(100)
    site.home.kill_target("b")
    eventually(lambda: "cannot spare" in writer.errors)
    site.home.up()
    writer.advance()
    site.await_whole()
    assert writer.close() == site.count()
    site.assert_sound()


def test_an_owner_that_was_paused_and_replaced_writes_nothing(site, other_machine):
    paused = site.writer(env=QUICK)
    paused.process.send_signal(signal.SIGSTOP)
    eventually(lambda: not site.pool.status().owner, pause=0.2)
    writer = site.writer(env=other_machine)
    writer.advance()
    count = writer.close()
    paused.process.send_signal(signal.SIGCONT)
    assert paused.process.wait(60) == 1
    assert "taken over" in paused.errors
    assert site.count() == count
    site.assert_sound()


def test_three_targets_need_no_witness_and_spare_any_one(new_home, tmp_path):
    site = Site(new_home(), "abc", size="33MiB")
    for name in "abc":
        anywhere = {"XDG_STATE_HOME": str(tmp_path / name)}
        writer = site.writer()
        writer.advance()
        count, _ = writer.kill()
        site.home.kill_target(name)
        assert site.count(env=anywhere) >= count
        writer = site.writer(env=anywhere)
        writer.advance()
        site.home.up()
        site.await_whole()
        writer.close()
    site.home.kill_target("a")
    site.home.kill_target("b")
    assert "can spare only one target" in site.refusal()
    site.home.up()
    assert site.pool.check().problems == []
