"""Linux drops the pages of a sync that fails, and lets the next succeed. No flush may hide that."""

import pytest

from nvmeopf import RpcError
from nvmeopf.units import MIB
from tests.support.bench import eventually
from tests.support.hosts.rawhost import BLOCK, FLUSH, SET_FEATURES, command

WRITE_FAULT = 0x280
DEGRADED = 0x4
VOLATILE_WRITE_CACHE = 0x06


@pytest.fixture
def bench(drive, start_target):
    return start_target().add_device(kind="file", name="disk", path=drive.path, erase=True)


def with_lost_writes(bench):
    return {each["name"][0] for each in bench.device()["volumes"] if each["lost_writes"]}


def test_every_later_flush_of_a_volume_that_lost_writes_fails_until_its_hosts_have_gone(
    bench, drive
):
    tenants = [bench.tenant(name, device="disk", size=MIB) for name in "abc"]
    controllers = [bench.controller(tenant) for tenant in tenants]
    first, second, clean = (each.io_queue() for each in controllers)
    assert (clean.write(0, b"c" * BLOCK), clean.flush()) == (0, 0)
    assert (first.write(0, b"a" * BLOCK), second.write(0, b"b" * BLOCK)) == (0, 0)
    drive.fail_next_sync()
    response = first.call(command(FLUSH, 1))[0]
    assert (response.status, response.forbids_retry) == (WRITE_FAULT, True)
    assert (first.flush(), clean.flush()) == (WRITE_FAULT, 0)

    eventually(lambda: with_lost_writes(bench) == {"a", "b"} and "problem" not in bench.device())
    assert [each.log_page(2, 512)[0] for each in controllers] == [DEGRADED, DEGRADED, 0]
    assert (first.flush(), clean.write(0, b"C" * BLOCK), clean.flush()) == (WRITE_FAULT, 0, 0)

    # The second has not been told yet, and may only be reconnecting.
    controllers[1].close()
    controllers[0].close()
    eventually(lambda: with_lost_writes(bench) == {"b"})
    assert [bench.queue(tenant).flush() for tenant in tenants] == [0, WRITE_FAULT, 0]


def test_a_write_from_before_a_restart_counts_too(bench, drive, start_target):
    tenant = bench.tenant(device="disk", size=MIB)
    assert bench.queue(tenant).write(0, b"a" * BLOCK) == 0
    bench.kill()
    bench = start_target().file(drive.path).export(tenant)
    drive.fail_next_sync()
    assert bench.queue(tenant).flush() == WRITE_FAULT


@pytest.mark.parametrize("is_killed", [True, False])
def test_a_loss_that_no_host_has_heard_of_outlives_the_target(
    bench, drive, start_target, is_killed
):
    tenant = bench.tenant("a", device="disk", size=MIB)
    assert bench.queue(tenant).write(0, b"a" * BLOCK) == 0
    drive.fail_next_sync()
    with pytest.raises(RpcError, match="cannot write the label"):
        bench.tenant("b", device="disk", size=MIB)
    if is_killed:
        eventually(lambda: with_lost_writes(bench) == {"a"} and "problem" not in bench.device())
        bench.kill()
    else:
        bench.stop()
    bench = start_target().file(drive.path).export(tenant)
    assert bench.queue(tenant).flush() == WRITE_FAULT


def test_a_host_that_turns_the_write_cache_off_needs_no_flush(bench, drive, start_target):
    tenant = bench.tenant(device="disk", size=MIB)
    controller = bench.controller(tenant)
    controller.feature(SET_FEATURES, VOLATILE_WRITE_CACHE, 0)
    assert controller.io_queue().write(0, b"x" * BLOCK) == 0
    drive.cut_power()
    bench.kill()
    drive.restore_power()
    bench = start_target().file(drive.path).export(tenant)
    assert bench.queue(tenant).read(0) == b"x" * BLOCK
