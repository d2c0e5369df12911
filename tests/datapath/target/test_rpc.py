"""Setting a tenant's policy, reading its counts, and calls that go wrong."""

import signal
import socket

import pytest

from nvmeopf import RpcError, TargetError
from nvmeopf.histogram import Histogram
from nvmeopf.spdk import rpc
from nvmeopf.spdk.desired import Policy
from tests.support.bench import eventually, finish_load
from tests.support.hosts.libopf import LS
from tests.support.hosts.rawhost import BLOCK
from tests.support.spdk import both_stacks


def test_counts_match_what_the_host_did(bench):
    tenant = bench.tenant(window=32)
    host = bench.host(tenant)
    assert host.wait(*[host.start_write(0, bytes(2 * BLOCK)) for _ in range(128)]) == [0] * 128
    host.read(0, BLOCK, LS)
    assert host.wait(host.start_read(tenant.size, BLOCK)) == [0x080]
    counts = bench.counts(tenant)
    expected = {
        "ios": 129,
        "errors": 1,
        "ls_ios": 1,
        "demoted": 0,
        "completions": 4 + 1 + 1,
        "bytes_written": 256 * BLOCK,
        "bytes_read": BLOCK,
        "connections": 1,
        "buffer_bytes": 0,
    }
    assert {key: counts[key] for key in expected} == expected
    assert host.info.completions == counts["completions"]
    assert Histogram(**counts["tc_latency"]).samples == 128
    assert Histogram(**counts["ls_latency"]).mean_us > 0


def test_at_window_32_sixteen_writes_or_more_share_a_completion(bench):
    tenant = bench.tenant(window=32)
    bench.load("--seconds=0.001", {tenant: "--fill --io-size=4096 --pattern=write --depth=128"})
    counts = bench.counts(tenant)
    assert counts["ios"] >= tenant.size // BLOCK
    assert counts["completions"] * 16 <= counts["ios"]


def test_class_and_window_change_under_io(bench):
    tenant = bench.tenant(window=32)
    process = bench.start_load("--seconds=4 --verify", {tenant: "--pattern=randrw --depth=64"})
    eventually(lambda: bench.counts(tenant)["bytes_read"])
    bench.set_policy(tenant, Policy(tenant_class="latency"))
    eventually(lambda: bench.counts(tenant)["ls_ios"])
    assert bench.counts(tenant)["latency_budget"] == 8
    bench.set_policy(tenant, Policy(tenant_class="throughput", window=5))
    result = finish_load(process)["t"]
    assert (result["window"], result["errors"]) == (5, 0)


@pytest.mark.parametrize(
    ("method", "params", "message"),
    [
        ("opf_tenant_set", {"class": "fast"}, "class must be latency or throughput, not fast"),
        ("opf_tenant_set", {"class": "latency", "window": 0}, "window must be from 1 to 1024"),
        ("opf_tenant_set", {"window": 2**32 - 1}, "window must be from 1 to 1024"),
        ("opf_tenant_set", {"latency_budget": 5000}, "latency_budget must be from 0 to 1024"),
        ("opf_tenant_set", {"window": "big"}, r"expected: subnqn \[hostnqn\]"),
        ("opf_tenant_set", {"hostnqn": "n" * 300}, "an NQN has 1 to 223 bytes"),
        ("opf_tenant_delete", {"hostnqn": "nqn.other"}, "no such tenant"),
    ],
)
def test_a_bad_tenant_call_says_why_and_changes_nothing(bench, method, params, message):
    tenant = bench.tenant()
    before = bench.call("opf_tenant_list")
    with pytest.raises(RpcError, match=message):
        bench.call(method, subnqn=tenant.subnqn, **params)
    assert bench.call("opf_tenant_list") == before


def test_bad_options_say_why_and_change_nothing(bench):
    before = bench.call("opf_get_options")
    with pytest.raises(RpcError, match="execute must be on_arrival or on_drain"):
        bench.call("opf_set_options", execute="later", batch_size=8192)
    with pytest.raises(RpcError, match="batch_size must be from"):
        bench.call("opf_set_options", execute="on_drain", batch_size=1)
    assert bench.call("opf_get_options") == before


@both_stacks
def test_a_busy_port_is_named(start_target, stack):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(TargetError, match=f"did not start.*{port}.*Address already in use"):
            start_target(stack=stack, port=port)
    bench = start_target(stack=stack, port=port).memory()
    assert bench.host(bench.tenant()).read(0, BLOCK) == bytes(BLOCK)


def test_a_frozen_target_times_out_and_its_late_reply_is_not_mistaken(bench):
    bench.target.process.send_signal(signal.SIGSTOP)
    with pytest.raises(TargetError, match="did not answer opf_get_options"):
        rpc.call(bench.target.endpoint, "opf_get_options", {}, timeout=0.3)
    bench.target.process.send_signal(signal.SIGCONT)
    assert bench.call("opf_tenant_list") == []


def test_a_dead_target_says_how_it_died(bench):
    bench.target.process.kill()
    with pytest.raises(TargetError, match="the opf target was killed by signal 9"):
        bench.call("opf_tenant_list")


def test_weights_share_a_device_that_is_the_bottleneck(bench):
    bench.slow_device()
    light, heavy = (bench.tenant(f"w{n}", device="slow", weight=n) for n in (1, 3))
    bench.call("opf_set_tc_limit", bdev="slow", tc_limit=4)
    bench.delay("read", 0.002)
    bench.start_load("--seconds=600", dict.fromkeys((light, heavy), "--depth=256 --window=1"))
    eventually(lambda: bench.counts(light)["ios"] and bench.counts(heavy)["ios"])

    def done():
        return [entry["ios"] for entry in bench.call("opf_tenant_list")]

    first = done()
    eventually(lambda: done()[0] > first[0] + 700)
    shares = [now - then for now, then in zip(done(), first, strict=True)]
    assert shares[1] / shares[0] == pytest.approx(3, rel=0.2)
