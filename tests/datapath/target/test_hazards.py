"""What the oPF paper leaves out and a storage system cannot. See docs/reference/protocol.md."""

import os
import signal

import pytest

from nvmeopf.units import MIB
from tests.support.bench import eventually, finish_load
from tests.support.hosts import libopf
from tests.support.hosts import rawhost as raw
from tests.support.hosts.rawhost import BLOCK, DRAIN, FLUSH, LS, READ, TC, WRITE, command, io

OUT_OF_RANGE, INTERNAL, ABORTED = 0x080, 0x006, 0x007
executes = pytest.mark.parametrize("execute", ["on_arrival", "on_drain"])


# A failure inside a window


@executes
@pytest.mark.parametrize("failing", [{0}, {3}, {7}, {2, 3, 7}, set(range(8))])
def test_each_failure_reaches_its_own_request(start_target, execute, failing):
    bench = start_target(execute=execute).memory()
    host = bench.host(bench.tenant(), window=8)
    offsets = [64 * MIB if index in failing else index * BLOCK for index in range(8)]
    requests = [host.start_write(at, bytes([i + 1]) * BLOCK) for i, at in enumerate(offsets)]
    assert host.wait(*requests) == [OUT_OF_RANGE if i in failing else 0 for i in range(8)]
    assert host.completed == requests
    for index in set(range(8)) - failing:
        assert host.read(index * BLOCK, BLOCK) == bytes([index + 1]) * BLOCK


def test_a_device_error_inside_a_window_is_not_reported_as_done(bench):
    host = bench.host(bench.tenant(device=bench.faulty_device()), window=8)
    bench.inject("write")
    requests = [host.start_read(0, BLOCK) for _ in range(3)]
    requests += [host.start_write(index * BLOCK, b"x" * BLOCK) for index in range(1, 6)]
    assert host.wait(*requests) == [0, 0, 0, INTERNAL, 0, 0, 0, 0]


def test_a_windows_completion_follows_its_slowest_command_and_all_its_data(bench):
    queue = bench.queue(bench.tenant(device=bench.slow_device()), opf=True)
    bench.delay("read", 0.2)
    queue.send(io(READ, 1), flags=TC)
    queue.send(io(WRITE, 2, 1, in_capsule=True), bytes(BLOCK), TC | DRAIN)
    first, second = queue.receive(), queue.receive()
    assert (first.kind, first.cid) == (raw.C2H_DATA, 1)
    assert (second.kind, second.cid, second.flags, second.status) == (raw.RESPONSE, 2, DRAIN, 0)


def test_tc_requests_complete_in_order_though_the_device_does_not(bench):
    host = bench.host(bench.tenant(device=bench.slow_device()), window=1)
    bench.delay("read", 0.2)
    requests = [host.start_read(0, BLOCK), host.start_write(BLOCK, bytes(BLOCK))]
    assert host.wait(*requests) == [0, 0]
    assert host.completed == requests


# Waiting for a drain


@executes
def test_an_application_that_stops_mid_window_gets_its_completions(start_target, execute):
    bench = start_target(execute=execute).memory()
    # So that it is the host which sees to it.
    bench.call("opf_set_options", drain_timeout_us=60_000_000)
    host = bench.host(bench.tenant(), window=32, timeout_ms=10_000)
    assert host.wait(*[host.start_read(0, BLOCK) for _ in range(37)]) == [0] * 37


@executes
def test_a_window_past_the_depth_and_the_buffers_completes(start_target, execute):
    bench = start_target(execute=execute).memory()
    bench.call("opf_set_options", drain_timeout_us=60_000_000, tenant_buffer_size=2 * MIB)
    workload = "--pattern=rw --depth=16 --window=1024 --io-size=1048576 --timeout=10"
    result = bench.load("--seconds=0.3 --verify", {bench.tenant(size=32 * MIB): workload})["t"]
    assert result["window"] == 16
    assert result["verified"] >= 32


@executes
def test_the_target_closes_a_window_that_its_host_leaves_open(start_target, execute):
    bench = start_target(execute=execute).memory()
    queue = bench.queue(bench.tenant(), opf=True)
    flushes = [queue.encode(raw.COMMAND, command(FLUSH, cid), flags=TC) for cid in (1, 2, 3)]
    queue.sock.sendall(b"".join(flushes))
    response = queue.receive()
    assert (response.cid, response.flags, response.status) == (3, DRAIN, 0)


def test_a_full_queue_closes_its_window_at_once(start_target):
    bench = start_target(execute="on_drain").memory()
    bench.call("opf_set_options", drain_timeout_us=60_000_000)
    queue = bench.queue(bench.tenant(), size=3, opf=True)
    for cid in range(4):
        queue.send(command(FLUSH, cid), flags=TC)
    assert queue.receive().cid == 3


# Peers that do not know the flags


def test_flags_mean_nothing_unless_negotiated(bench):
    tenant = bench.tenant()
    queue = bench.queue(tenant)
    assert queue.greeting.header[16:] == bytes(112)
    for cid, flags in enumerate((TC, LS, TC | DRAIN)):
        response, _ = queue.call(command(FLUSH, cid), flags=flags)
        assert (response.cid, response.flags, response.field(12, "I")) == (cid, 0, 0)
    assert bench.counts(tenant)["ls_ios"] == 0


def test_a_plain_host_gets_its_tenants_class(bench):
    tenant = bench.tenant(tenant_class="latency")
    bench.queue(tenant).read(0)
    assert bench.counts(tenant)["ls_ios"] == 1


# Who the tenant is


def test_tenants_are_told_apart_past_255(start_target):
    bench = start_target().memory(size=320 * MIB)
    tenants = [bench.tenant(f"t{index}", size=BLOCK) for index in range(260)]
    for count, index in enumerate((0, 256, 259), start=1):
        host = bench.host(tenants[index])
        for _ in range(count):
            host.read(0, BLOCK)
    used = {each["subnqn"]: each["ios"] for each in bench.call("opf_tenant_list") if each["ios"]}
    assert used == {tenants[0].subnqn: 1, tenants[256].subnqn: 2, tenants[259].subnqn: 3}


def test_a_host_cannot_take_another_tenants_subsystem(bench):
    mine, theirs = bench.tenant("mine"), bench.tenant("theirs", "latency")
    with pytest.raises(PermissionError, match="does not allow this host"):
        bench.host(mine, subnqn=theirs.subnqn)


def test_one_host_of_a_subsystem_can_have_a_policy_of_its_own(bench):
    tenant, special = bench.tenant(), "nqn.2026-01.org.example:special"
    bench.call("nvmf_subsystem_add_host", nqn=tenant.subnqn, host=special)
    bench.call("opf_tenant_set", subnqn=tenant.subnqn, hostnqn=special, **{"class": "latency"})
    bench.host(tenant).read(0, BLOCK)
    bench.host(tenant, hostnqn=special).read(0, BLOCK)
    entries = bench.call("opf_tenant_list", subnqn=tenant.subnqn)
    assert {e["hostnqn"]: (e["ios"], e["ls_ios"]) for e in entries} == {"": (1, 0), special: (1, 1)}


# Everything flagged LS


@pytest.mark.parametrize(("tenant_class", "budget"), [("latency", 8), ("throughput", 2)])
def test_ls_past_the_default_budget_is_served_as_tc_and_counted(bench, tenant_class, budget):
    tenant = bench.tenant(tenant_class=tenant_class, device=bench.slow_device())
    host = bench.host(tenant)
    bench.delay("read", 0.5)
    assert host.wait(*[host.start_read(0, BLOCK, libopf.LS) for _ in range(20)]) == [0] * 20
    counts = bench.counts(tenant)
    assert (counts["ls_ios"], counts["demoted"], counts["ios"]) == (budget, 20 - budget, 20)


def test_tc_goes_on_while_others_flood_with_ls(bench):
    flood = "--class=latency --depth=128"
    loud = [bench.tenant(f"loud{i}", "latency", latency_budget=1024) for i in range(4)]
    process = bench.start_load("--seconds=600", dict.fromkeys(loud, flood))
    eventually(lambda: all(bench.counts(tenant)["ls_ios"] for tenant in loud))
    host = bench.host(bench.tenant())
    for _ in range(5):
        assert host.wait(*[host.start_read(0, BLOCK, libopf.TC) for _ in range(128)]) == [0] * 128
    assert process.poll() is None


def test_ls_passes_tc_that_fills_the_device(bench):
    bench.slow_device()
    bench.call("opf_set_tc_limit", bdev="slow", tc_limit=2)
    bulk = bench.host(bench.tenant("bulk", device="slow"))
    quick = bench.host(bench.tenant("quick", "latency", device="slow"))
    bench.delay("write", 2)
    writes = [bulk.start_write(0, bytes(BLOCK)) for _ in range(64)]
    bulk.call("push")
    quick.read(0, BLOCK)
    bulk.read(0, BLOCK, libopf.LS)
    assert all(write.status is None for write in writes)


# A frozen host


def test_a_host_that_stops_reading_holds_only_its_quota_and_is_cut_off(bench):
    frozen, other = bench.tenant("frozen"), bench.tenant("other")
    queue = bench.queue(frozen)
    for cid in range(120):
        queue.send(io(READ, cid, blocks=256))
    eventually(lambda: bench.counts(frozen)["buffer_bytes"] == 4 * MIB)
    result = bench.load("--seconds=0.2 --verify", {other: "--pattern=rw --depth=32"})["other"]
    assert result["reads"]
    assert bench.counts(frozen)["buffer_bytes"] <= 4 * MIB

    bench.call("opf_set_options", stall_timeout_ms=200)
    eventually(lambda: bench.counts(frozen)["connections"] == 0)
    assert bench.counts(frozen)["buffer_bytes"] == 0
    assert "stopped reading" in bench.target.log.read_text()


# Flush, abort, fused and admin commands, IDs, the head of the queue, disconnects


def test_flush_inside_a_window_has_its_own_status(bench):
    host = bench.host(bench.tenant(device=bench.faulty_device()), window=3)
    bench.inject("flush")
    requests = [host.start_write(0, bytes(BLOCK)), host.submit("flush"), host.start_read(0, BLOCK)]
    assert host.wait(*requests) == [0, INTERNAL, 0]


def test_abort_takes_one_request_out_of_a_window(bench):
    host = bench.host(bench.tenant(device=bench.slow_device()), window=4)
    bench.call("opf_set_tc_limit", bdev="slow", tc_limit=1)
    bench.delay("read", 1)
    requests = [host.start_read(0, BLOCK)]
    requests += [host.start_write(index * BLOCK, b"x" * BLOCK) for index in (1, 2, 3)]
    host.call("wait", 100)
    assert host.call("abort", requests[2].ticket) == 0
    assert host.wait(*requests) == [0, 0, ABORTED, 0]
    bench.delay("read", 0)
    assert host.read(BLOCK, 3 * BLOCK) == b"x" * BLOCK + bytes(BLOCK) + b"x" * BLOCK


def test_abort_of_an_unknown_or_started_command_aborts_nothing(bench):
    controller = bench.controller(bench.tenant(device=bench.slow_device()))
    queue = controller.io_queue()
    bench.delay("read", 0.5)
    queue.send(io(READ, 5))
    assert queue.call(command(FLUSH, 6))[0].cid == 6
    for cid in (5, 77):
        response, _ = controller.admin.call(command(raw.ABORT, 9, nsid=0, dwords=(1 | cid << 16,)))
        assert (response.status, response.result & 1) == (0, 1)
    assert queue.finish()[0].status == 0


def test_compare_and_write_among_tc_requests(bench):
    host, old, new = bench.host(bench.tenant(), window=4), b"o" * BLOCK, b"n" * BLOCK
    host.write(0, old)
    for expected, status in ((new, 0x285), (old, 0)):
        before = host.start_read(BLOCK, BLOCK)
        fused = host.submit("compare_and_write", [expected, new], (0, BLOCK))
        assert host.wait(before, fused, host.start_read(BLOCK, BLOCK)) == [0, status, 0]
        assert host.read(0, BLOCK) == (old if status else new)


def statuses(queue, count):
    return {response.cid: response.status for response, _ in (queue.finish() for _ in range(count))}


def test_half_a_fused_command_fails_and_writes_nothing(bench):
    queue = bench.queue(bench.tenant())
    queue.send(io(raw.COMPARE, 1, in_capsule=True, fuse=1), bytes(BLOCK))
    queue.send(command(FLUSH, 2))
    queue.send(io(WRITE, 3, in_capsule=True, fuse=2), b"x" * BLOCK)
    assert statuses(queue, 3) == {1: 0x00A, 2: 0, 3: 0x00A}
    assert queue.read(0) == bytes(BLOCK)


def test_both_fused_commands_complete_if_the_second_names_no_namespace(bench):
    queue = bench.queue(bench.tenant())
    queue.send(io(raw.COMPARE, 1, in_capsule=True, fuse=1), bytes(BLOCK))
    queue.send(io(WRITE, 2, in_capsule=True, fuse=2, nsid=9), b"x" * BLOCK)
    assert statuses(queue, 2) == {1: 0x009, 2: 0x00B}


def test_admin_commands_do_not_wait_for_tc(bench):
    tenant = bench.tenant(device=bench.slow_device())
    bench.call("opf_set_tc_limit", bdev="slow", tc_limit=1)
    controller = bench.controller(tenant)
    queue = controller.io_queue(opf=True)
    bench.delay("read", 2)
    for cid in range(32):
        queue.send(io(READ, cid), flags=TC | DRAIN)
    assert controller.admin.call(command(raw.KEEP_ALIVE, 1, nsid=0), flags=TC)[0].status == 0
    assert bench.counts(tenant)["ios"] < 32


def test_a_command_id_in_use_is_refused_and_free_again_after_its_window(bench):
    queue = bench.queue(bench.tenant(device=bench.slow_device()), opf=True)
    bench.delay("read", 0.3)
    queue.send(io(READ, 7), flags=TC)
    assert queue.call(io(WRITE, 7, in_capsule=True), b"x" * BLOCK, TC | DRAIN)[0].status == 0x003
    response, data = queue.finish()
    assert (response.cid, response.status, data) == (7, 0, bytes(BLOCK))
    assert queue.call(command(FLUSH, 7), flags=TC | DRAIN)[0].status == 0


def test_a_host_may_shut_down_with_the_id_of_an_event_request(bench):
    """As the host of a current SPDK does."""
    admin = bench.controller(bench.tenant()).admin
    admin.send(command(raw.EVENT_REQUEST, 3, nsid=0))
    response, _ = admin.call(command(raw.FABRICS, 3, nsid=0x04, dwords=(0, 0x14)))
    assert (response.status, response.result & 1) == (0, 1)


def test_the_queue_head_counts_coalesced_commands_and_wraps(bench):
    bench.call("opf_set_options", drain_timeout_us=60_000_000)
    queue, consumed = bench.queue(bench.tenant(), size=7, opf=True), 1
    for _ in range(6):
        for cid in range(2):
            queue.send(command(FLUSH, cid), flags=TC)
        consumed += 3
        assert queue.call(command(FLUSH, 2), flags=TC | DRAIN)[0].sq_head == consumed % 8


@executes
def test_a_disconnect_mid_window_frees_all_that_it_held(start_target, execute):
    bench = start_target(execute=execute)
    bench.call("opf_set_options", drain_timeout_us=60_000_000)
    tenant = bench.tenant(device=bench.slow_device())
    queue = bench.queue(tenant, opf=True)
    bench.delay("write", 0.3)
    for cid in range(10):
        queue.send(io(WRITE, cid, in_capsule=True), bytes(BLOCK), TC)
    last = queue.encode(raw.COMMAND, io(WRITE, 10, in_capsule=True), bytes(BLOCK))
    queue.sock.sendall(last[:999])
    eventually(lambda: bench.counts(tenant)["buffer_bytes"])
    queue.sock.close()
    eventually(lambda: not bench.counts(tenant)["buffer_bytes"])
    assert bench.counts(tenant)["connections"] == 0
    assert bench.host(tenant).read(0, BLOCK) == bytes(BLOCK)


def test_hosts_killed_under_load_harm_no_other(bench):
    steady, victim = bench.tenant("steady"), bench.tenant("victim")
    bystander = bench.start_load("--seconds=3 --verify", {steady: "--pattern=randrw --depth=32"})
    for size in (4096, 65536) * 3:
        before = bench.counts(victim)["ios"]
        workload = f"--pattern=rw --depth=64 --io-size={size}"
        process = bench.start_load("--seconds=600", {victim: workload})
        eventually(lambda before=before: bench.counts(victim)["ios"] > before + 500)
        os.kill(process.pid, signal.SIGKILL)
        eventually(lambda: not bench.counts(victim)["connections"])
    assert finish_load(bystander)["steady"]["verified"] > 0
    assert bench.counts(victim)["buffer_bytes"] == 0
