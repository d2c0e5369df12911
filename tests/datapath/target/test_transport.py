"""Standard NVMe/TCP at the target, and hosts that break it."""

import os
import socket
import struct
import time
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest

from nvmeopf.schema.hosts import Host
from nvmeopf.units import MIB
from tests.support.bench import eventually
from tests.support.hosts import rawhost as raw
from tests.support.hosts.rawhost import BLOCK, COMMAND, FABRICS, READ, WRITE, command, io
from tests.support.spdk import PREFIX, sleeps_of

TRANSPORT_ERROR = 0x022


# The four faults of SPDK 20.07's own TCP transport


def test_a_write_whose_last_bytes_come_late_completes(bench):
    queue, data = bench.queue(bench.tenant()), os.urandom(BLOCK)
    pdu = queue.encode(COMMAND, io(WRITE, 1, in_capsule=True), data)
    queue.sock.sendall(pdu[:-3])
    time.sleep(0.3)
    queue.sock.sendall(pdu[-3:])
    assert queue.receive().status == 0
    assert queue.read(0) == data


def test_a_write_that_carries_less_than_it_says_ends_the_connection_and_writes_nothing(bench):
    tenant = bench.tenant()
    queue = bench.queue(tenant)
    short = queue.encode(COMMAND, io(WRITE, 1, in_capsule=True), b"x" * 512)
    whole = queue.encode(COMMAND, io(WRITE, 2, 1, in_capsule=True), b"y" * BLOCK)
    queue.sock.sendall(short + whole)
    assert [pdu.kind for pdu in queue.until_closed()][-1:] == [raw.C2H_TERM]
    assert bench.host(tenant).read(0, 2 * BLOCK) == bytes(2 * BLOCK)


def test_a_host_that_announces_writes_and_sends_no_data_holds_up_no_other(bench):
    mute, other = bench.tenant("mute"), bench.tenant("other")
    controller = bench.controller(mute)
    for queue in [controller.io_queue() for _ in range(6)]:
        for cid in range(120):
            queue.send(io(WRITE, cid, blocks=32))
    eventually(lambda: bench.counts(mute)["buffer_bytes"] == 4 * MIB)
    workload = "--pattern=rw --depth=32 --io-size=131072 --timeout=10"
    assert bench.load("--seconds=0.3 --verify", {other: workload})["other"]["writes"] > 0

    bench.call("opf_set_options", stall_timeout_ms=200)
    eventually(lambda: bench.counts(mute)["connections"] == 0)
    assert bench.counts(mute)["buffer_bytes"] == 0


@pytest.mark.parametrize("size", [BLOCK, 32 * BLOCK])
def test_a_read_from_a_null_device_never_returns_another_tenants_bytes(bench, size):
    bench.call("bdev_null_create", name="null", num_blocks=8192, block_size=BLOCK)
    bench.call("opf_device_format", bdev="null")
    writer = bench.host(bench.tenant("writer"))
    reader = bench.host(bench.tenant("reader", device="null"))
    marker = b"a secret marker!" * (size // 16)
    assert writer.wait(*[writer.start_write(0, marker) for _ in range(16)]) == [0] * 16
    reads = [reader.start_read(0, size) for _ in range(16)]
    assert reader.wait(*reads) == [0] * 16
    assert {read.data for read in reads} == {bytes(size)}


# Transfers


@pytest.mark.parametrize("digests", [0, 1, 2, 3])
def test_a_write_by_r2t_in_several_pdus_and_pieces(bench, digests):
    queue, data = bench.queue(bench.tenant(), digests=digests), os.urandom(16 * BLOCK)
    queue.send(io(WRITE, 9, blocks=16))
    r2t = queue.receive()
    assert (r2t.kind, r2t.cid, r2t.field(12, "I"), r2t.field(16, "I")) == (raw.R2T, 9, 0, len(data))
    stream = queue.data_pdu(r2t, data[:5000], flags=0) + queue.data_pdu(r2t, data[5000:], 5000)
    for at in range(0, len(stream), 997):
        queue.sock.sendall(stream[at : at + 997])
    assert queue.receive().status == 0
    assert queue.read(0, 16) == data


def test_data_is_aligned_as_the_host_asks(bench):
    queue = bench.queue(bench.tenant(), alignment=15)
    queue.send(io(READ, 1))
    pdu = queue.receive()
    assert (pdu.kind, pdu.field(3, "B"), len(pdu.data)) == (raw.C2H_DATA, 64, BLOCK)


def test_data_at_an_offset_in_its_capsule(bench):
    queue, data = bench.queue(bench.tenant()), os.urandom(BLOCK)
    assert queue.call(io(WRITE, 1, in_capsule=True, offset=16), bytes(16) + data)[0].status == 0
    assert queue.read(0) == data


def test_an_oversize_buffer_moves_only_the_blocks_named(bench):
    first, second = bench.tenant("first", size=MIB), bench.tenant("second", size=MIB)
    queue, last = bench.queue(first), MIB // BLOCK - 1
    write = io(WRITE, 1, last, length=2 * BLOCK, in_capsule=True)
    assert queue.call(write, b"x" * 2 * BLOCK)[0].status == 0
    assert queue.call(io(READ, 2, last, length=4 * BLOCK))[1] == b"x" * BLOCK
    assert bench.host(second).read(0, BLOCK) == bytes(BLOCK)


@pytest.mark.parametrize("in_capsule", [True, False])
def test_a_bad_data_digest_fails_one_command_and_not_the_connection(bench, in_capsule):
    queue, write = bench.queue(bench.tenant(), digests=3), io(WRITE, 1, in_capsule=in_capsule)
    if in_capsule:
        pdu = queue.encode(COMMAND, write, b"x" * BLOCK)
    else:
        queue.send(write)
        pdu = queue.data_pdu(queue.receive(), b"x" * BLOCK)
    queue.sock.sendall(pdu[:100] + b"y" + pdu[101:])
    assert queue.receive().status == TRANSPORT_ERROR
    assert queue.read(0) == bytes(BLOCK)


@pytest.mark.parametrize(
    ("cmd", "status"),
    [
        (io(READ, 1, length=2 * MIB), 0x00F),
        (io(READ, 1, length=512), 0x00F),
        (io(READ, 1, length=0), 0x00F),
        (io(READ, 1, in_capsule=True), 0x011),
        (io(READ, 1, nsid=7), 0x00B),
        (command(0x83, 1, length=BLOCK), 0x001),
        (command(FABRICS, 1, nsid=1), 0x00C),
    ],
)
def test_a_bad_command_fails_alone(bench, cmd, status):
    queue = bench.queue(bench.tenant())
    response, data = queue.call(cmd)
    assert (response.status, data) == (status, b"")
    assert queue.read(0) == bytes(BLOCK)


# Broken streams


def h2c(queue, cid, offset, length, carried):
    fields = struct.pack("<HHII4x", cid, cid, offset, length)
    return queue.encode(raw.H2C_DATA, fields, b"x" * carried)


BROKEN = {
    "unknown type": lambda q: struct.pack("<4BI", 0x33, 0, 24, 0, 24),
    "wrong header length": lambda q: struct.pack("<4BI", COMMAND, 0, 200, 0, 200),
    "shorter than its header": lambda q: struct.pack("<4BI", COMMAND, 0, 72, 0, 8),
    "data inside its header": lambda q: struct.pack("<4BI", COMMAND, 0, 72, 8, 99) + bytes(91),
    "second ICReq": lambda q: q.encode(raw.IC_REQ, bytes(120)),
    "a target's PDU": lambda q: q.encode(raw.RESPONSE, bytes(16)),
    "oversize capsule": lambda q: struct.pack("<4BI", COMMAND, 0, 72, 72, 2**32 - 1) + bytes(64),
    "capsule offset wraps": lambda q: q.encode(
        COMMAND, io(WRITE, 2, in_capsule=True, offset=2**64 - 16), b"x" * BLOCK
    ),
    "data for no command": lambda q: h2c(q, 99, 0, BLOCK, BLOCK),
    "data offset wraps": lambda q: h2c(q, 1, 2**32 - 512, BLOCK, BLOCK),
    "data past the end": lambda q: h2c(q, 1, 0, 2 * BLOCK, 2 * BLOCK),
    "data shorter than said": lambda q: h2c(q, 1, 0, BLOCK, 512),
    "more than the queue holds": lambda q: b"".join(
        q.encode(COMMAND, io(WRITE, cid)) for cid in range(2, 20)
    ),
}


def test_each_broken_stream_ends_only_its_own_connection(bench):
    tenant = bench.tenant()
    host = bench.host(tenant)
    for name, make in BROKEN.items():
        queue = bench.queue(tenant, size=7)
        queue.send(io(WRITE, 1))
        assert queue.receive().kind == raw.R2T
        queue.sock.sendall(make(queue))
        assert [pdu.kind for pdu in queue.until_closed()] == [raw.C2H_TERM], name
        assert host.read(0, 2 * BLOCK) == bytes(2 * BLOCK), name


def test_a_bad_header_digest_ends_the_connection(bench):
    queue = bench.queue(bench.tenant(), digests=1)
    pdu = queue.encode(COMMAND, command(raw.FLUSH, 1))
    queue.sock.sendall(pdu[:20] + b"\x01" + pdu[21:])
    (termination,) = queue.until_closed()
    assert (termination.kind, termination.field(8)) == (raw.C2H_TERM, 3)


# Connections and controllers


def test_a_connection_that_never_connects_is_closed(bench):
    bench.tenant()
    bench.call("opf_set_options", connect_timeout_ms=1000)
    for wire in (raw.Wire(socket.create_connection(bench.where)), raw.Queue(*bench.where)):
        with wire.sock:
            assert wire.until_closed() == []


def test_only_a_whole_connect_is_taken_first(bench):
    tenant, queue = bench.tenant(), bench.unconnected_queue()
    assert queue.call(io(READ, 1))[0].status == 0x00C
    assert queue.call(command(FABRICS, 1, nsid=1))[0].status == 0x002
    unterminated = command(FABRICS, 1, nsid=1, length=1024, in_capsule=True)
    assert queue.call(unterminated, b"n" * 1024)[0].status == 0x182
    assert queue.connect(tenant.subnqn, tenant.hosts[0]).status == 0


def test_an_admin_capsule_may_carry_8_kib(bench):
    admin = bench.controller(bench.tenant()).admin
    vendor = command(0xC1, 1, nsid=0, length=8192, in_capsule=True)
    assert admin.call(vendor, bytes(8192))[0].status == 0x001
    assert len(admin.call(command(raw.IDENTIFY, 2, nsid=0, length=4096, dwords=(1,)))[1]) == 4096


def test_an_io_queue_cannot_join_another_hosts_controller(bench):
    tenant, intruder = bench.tenant(), Host.generate()
    bench.call("nvmf_subsystem_add_host", nqn=tenant.subnqn, host=intruder.hostnqn)
    controller, queue = bench.controller(tenant), bench.unconnected_queue()
    refusal = queue.connect(tenant.subnqn, intruder, qid=1, cntlid=controller.cntlid)
    assert (refusal.status, refusal.forbids_retry) == (0x182, False)


def test_a_host_may_try_again_for_a_tenant_that_is_not_yet_restored(bench):
    bench.tenant()
    queue = bench.unconnected_queue()
    refusal = queue.connect("nqn.2026-01.org.example:later", Host.generate())
    assert (refusal.status, refusal.forbids_retry) == (0x182, False)


def test_io_queues_end_with_their_admin_queue(bench):
    tenant = bench.tenant()
    controller = bench.controller(tenant)
    queue = controller.io_queue()
    controller.admin.sock.close()
    assert queue.until_closed() == []
    assert bench.counts(tenant)["connections"] == 0


def test_keep_alive_keeps_libopf_and_its_lack_ends_a_controller(bench):
    tenant = bench.tenant()
    host = bench.host(tenant, keep_alive_ms=1000)
    silent = bench.controller(tenant, keep_alive_ms=1000)
    silent.io_queue()
    assert silent.admin.call(command(raw.KEEP_ALIVE, 1, nsid=0))[0].status == 0
    # SPDK rounds the timeout up to 10 s, and looks that often.
    eventually(lambda: host.call("wait", 300) or bench.counts(tenant)["connections"] == 1, 60)
    assert host.read(0, BLOCK) == bytes(BLOCK)
    assert silent.admin.until_closed() == []


def test_discovery_lists_a_hosts_own_subsystem_as_tcp(bench):
    tenant = bench.tenant("mine")
    bench.tenant("theirs")
    controller = bench.controller(tenant, subnqn=raw.DISCOVERY_NQN)
    page = controller.discovery_page()
    (count,) = struct.unpack_from("<Q", page, 8)
    entries = [page[1024 * number :][:1024] for number in range(1, count + 1)]
    listed = [entry[256:512].rstrip(b"\0").decode() for entry in entries]
    # An installed SPDK lists the discovery subsystem's own listener too.
    assert listed == ([raw.DISCOVERY_NQN, tenant.subnqn] if PREFIX else [tenant.subnqn])
    # TCP, and no word on a secure channel: any other makes nvme-cli ask Linux for TLS.
    assert {(entry[0], entry[3]) for entry in entries} == {(3, 0)}
    # An installed SPDK refuses an offset past the end.
    assert controller.discovery_page(8192) == (b"" if PREFIX else bytes(4096))


def test_commands_that_spdk_miscounted_do_not_hang_the_next_change(bench):
    tenant = bench.tenant()
    controller = bench.controller(tenant)
    # On an I/O queue this opcode is Verify. On the admin queue the fifth is one too many.
    assert controller.io_queue().call(command(raw.EVENT_REQUEST, 1))[0].status == 0x001
    for cid in range(5):
        controller.admin.send(command(raw.EVENT_REQUEST, cid, nsid=0))
    assert controller.admin.receive().status == 0x105
    assert bench.call("nvmf_subsystem_add_host", nqn=tenant.subnqn, host=Host.generate().hostnqn)


def test_an_idle_target_sleeps(bench):
    """How little CPU that takes is a benchmark's to say. Here: it gives up the core at all."""
    host = bench.host(bench.tenant())
    host.read(0, BLOCK)

    reactor = Path(f"/proc/{bench.target.process.pid}")
    before = sleeps_of(reactor)
    eventually(lambda: sleeps_of(reactor) > before + 300)
    assert host.read(0, BLOCK) == bytes(BLOCK)


def test_a_reservation_report_stays_in_its_buffer_whoever_has_left(bench):
    register, report = 0x0D, 0x0E
    tenant, keys = bench.tenant(), range(1, 81)
    for key in keys:
        with closing(bench.controller(tenant, hostid=uuid4())) as controller:
            registering = command(register, 1, length=16, in_capsule=True)
            assert controller.io_queue().call(registering, struct.pack("<8xQ", key))[0].status == 0
    queue = bench.queue(tenant)
    for length in (64, BLOCK, 2 * BLOCK):
        response, data = queue.call(command(report, 1, length=length, dwords=(2**20, 1)))
        assert (response.status, len(data)) == (0, length)
        assert struct.unpack_from("<H", data, 5) == (len(keys),)
    assert {struct.unpack_from("<Q", data, 64 * key + 8)[0] for key in keys} == set(keys)
