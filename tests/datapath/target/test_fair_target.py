"""The fair scheduler and the modelled SSD in a real target, by its RPCs and on the wire."""

import pytest

from nvmeopf.errors import RpcError
from nvmeopf.units import MIB
from tests.support.hosts.libopf import PLAIN, TC
from tests.support.hosts.rawhost import BLOCK, CREDITS, READ, io

CAPACITY = 400 * MIB


@pytest.fixture
def ssd(start_target):
    """A target with the calibrated model "ssd"."""
    bench = start_target()
    bench.call("opf_model_create", name="ssd", size=64 * MIB, profile="fragmented", slowdown=2)
    bench.call("opf_device_format", bdev="ssd")
    bench.call("opf_scheduler_set", bdev="ssd", scheduler="fair", capacity_bytes_per_s=CAPACITY)
    return bench


def test_bad_settings_are_refused_and_change_nothing(ssd):
    def settings():
        (found,) = ssd.call("opf_scheduler_list", bdev="ssd")
        return found["scheduler"], found["capacity_bytes_per_s"]

    model, fair = {"name": "m", "size": MIB, "profile": "clean"}, {"bdev": "ssd"}
    for method, given, message in [
        ("opf_model_create", {**model, "profile": "worn"}, "clean or fragmented, not worn"),
        ("opf_model_create", {**model, "size": 1000}, "multiple of 512"),
        ("opf_model_create", {**model, "size": 1 << 60}, "fit in this machine's memory"),
        ("opf_model_create", {**model, "slowdown": 0}, "slowdown"),
        ("opf_model_create", {**model, "name": "ssd"}, "exists"),
        ("opf_model_delete", {"name": "m"}, "No such device"),
        ("opf_scheduler_set", {"bdev": "m"}, "no such bdev"),
        ("opf_scheduler_set", {**fair, "scheduler": "wfq"}, "none or fair, not wfq"),
        ("opf_scheduler_set", {**fair, "min_latency_us": 9}, "both"),
        ("opf_scheduler_set", {**fair, "min_latency_us": 9, "max_latency_us": 9}, "max_latency"),
        ("opf_scheduler_set", {**fair, "worst_write_cost_percent": 99}, "worst_write_cost"),
    ]:
        with pytest.raises(RpcError, match=message):
            ssd.call(method, **given)
    assert settings() == ("fair", CAPACITY)
    assert [bdev["name"] for bdev in ssd.call("bdev_get_bdevs")] == ["ssd"]


def test_only_a_host_that_asks_is_sent_credits(ssd):
    tenant = ssd.tenant(device="ssd", window=4)
    seen = []
    for options in [{}, {"opf": True}, {"opf": True, "features": CREDITS}]:
        queue = ssd.queue(tenant, **options)
        response, _ = queue.call(io(READ, 1))
        advice = response.field(12, "I")
        seen.append((queue.greeting.field(120, "I"), advice & 0xFFFF, advice >> 17 > 0))
        assert bool(response.result) == ("features" in options)
    assert seen == [(0, 0, False), (0, 4, False), (CREDITS, 4, True)]
    assert 0 < response.field(10) < response.field(8) <= CAPACITY // MIB


def test_libopf_obeys_a_credit_below_its_window_until_it_is_lifted(ssd):
    tenant = ssd.tenant(device="ssd", size=32 * MIB)
    host, size = ssd.host(tenant, depth=256, window=256), 32 * BLOCK
    pieces = [bytes([number]) * size for number in range(256)]
    for _ in range(2):
        writes = [host.start_write(at * size, piece, TC) for at, piece in enumerate(pieces)]
        assert host.wait(*writes) == [0] * len(pieces)
    assert 0 < host.info.window < host.info.credit < len(pieces)
    reads = [host.start_read(at * size, size, TC) for at in range(len(pieces))]
    ssd.call("opf_scheduler_set", bdev="ssd", scheduler="none")
    host.wait(*reads)
    assert [read.data for read in reads] == pieces
    host.read(0, BLOCK, TC)
    assert (host.info.credit, host.info.read_headroom, host.info.window) == (0, 0, 256)


def test_libopf_shows_headroom_unless_it_is_plain(ssd):
    tenant = ssd.tenant(device="ssd")
    ours, plain = ssd.host(tenant), ssd.host(tenant, flags=PLAIN)
    for host in (ours, plain):
        host.write(0, bytes(BLOCK))
    assert 0 < ours.info.write_headroom < ours.info.read_headroom <= CAPACITY
    assert (plain.info.credit, plain.info.read_headroom, plain.info.write_headroom) == (0, 0, 0)


def test_a_model_keeps_data_under_mixed_load_and_forgets_a_deleted_volume(ssd):
    shapes = {"a": "--io-size=4096 --depth=64", "b": "--io-size=131072 --depth=8 --plain"}
    tenants = {ssd.tenant(name, device="ssd"): shape for name, shape in shapes.items()}
    results = ssd.load("--seconds=0.5 --pattern=randrw --verify", tenants)
    assert all(
        result["reads"] and result["writes"] and not result["errors"] for result in results.values()
    )
    for tenant in tenants:
        ssd.remove(tenant)
    heir = ssd.host(ssd.tenant("heir", device="ssd", size=16 * MIB))
    assert all(heir.read(at * MIB, MIB) == bytes(MIB) for at in range(16))
