"""A lost target stops no database, a stale copy is never read, and a pool has one owner."""

import pytest

from nvmeopf import ConflictError

pytestmark = [pytest.mark.slow, pytest.mark.guard]


def test_the_database_goes_on_without_either_target(site):
    writer = site.writer()
    for name in "ab":
        site.home.kill_target(name)
        writer.advance()
        assert site.states()[name] == "unreachable"
        site.home.up()
        site.await_whole()
    assert writer.close() == site.count()
    assert writer.errors.count("goes on without") == writer.errors.count("up to date again") == 2
    site.assert_sound()


def test_a_second_process_is_refused(site, other_machine):
    writer = site.writer()
    owner = f"numbers, process {writer.process.pid} on "
    assert site.pool.status().owner.startswith(owner)
    assert f"in use by {owner}" in site.refusal(env=other_machine)
    with pytest.raises(ConflictError, match="in use"):
        site.pool.list()
    writer.advance(100)
    assert writer.close() == site.count(env=other_machine)


def test_a_stale_copy_is_not_read_after_the_host_has_crashed(site, other_machine):
    writer = site.writer()
    site.home.kill_target("a")
    writer.advance()
    count, _ = writer.kill()
    site.home.up()
    site.home.kill_target("b")
    assert "may be stale" in site.pool.status().problem
    assert "may be stale" in site.refusal()
    assert "may be stale" in site.refusal(env=other_machine)
    site.home.up()
    assert site.count() >= count
    site.pool.repair()
    site.assert_sound()
