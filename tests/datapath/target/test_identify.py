"""What Identify, the log pages and the features say, beside what the target then does."""

import os
import struct

import pytest

from nvmeopf import RpcError
from nvmeopf.units import MIB
from tests.support.hosts import rawhost as raw
from tests.support.hosts.rawhost import BLOCK, command, io

SMART, EFFECTS = 0x02, 0x05
TEMPERATURE_THRESHOLD, EVENT_CONFIGURATION = 0x04, 0x0B


def field(data, offset, code="B"):
    return struct.unpack_from(f"<{code}", data, offset)[0]


@pytest.mark.parametrize("block_size", [512, 4096])
def test_a_fused_pair_is_as_long_as_identify_says(bench, block_size):
    controller = bench.controller(bench.tenant(block_size=block_size))
    general, namespace = controller.identify(), controller.identify(1)
    assert (field(general, 522, "H"), field(general, 532, "H")) == (1, 0)
    assert field(namespace, 24) & 0x2
    most, queue = field(namespace, 38, "H") + 1, controller.io_queue()
    assert most * block_size == BLOCK
    for blocks, statuses in ((most + 1, {1: 0x14, 2: 0x09}), (most, {1: 0, 2: 0})):
        size = blocks * block_size
        shape = {"blocks": blocks, "length": size, "in_capsule": True}
        queue.send(io(raw.COMPARE, 1, fuse=1, **shape), bytes(size))
        queue.send(io(raw.WRITE, 2, fuse=2, **shape), b"x" * size)
        assert {(done := queue.finish()[0]).cid: done.status for _ in range(2)} == statuses


def test_compare_is_offered_and_takes_as_much_as_a_read(bench):
    tenant, data = bench.tenant(), os.urandom(MIB)
    controller = bench.controller(tenant)
    assert field(controller.identify(), 520) & 0x1
    assert BLOCK << field(controller.identify(), 77) == MIB
    bench.host(tenant).write(BLOCK, data)
    queue = controller.io_queue()
    for expected, status in ((data, 0), (data[:-1] + bytes([data[-1] ^ 1]), 0x285)):
        queue.send(io(raw.COMPARE, 1, 1, MIB // BLOCK))
        queue.sock.sendall(queue.data_pdu(queue.receive(), expected))
        assert queue.finish()[0].status == status


def test_deallocate_passes_over_empty_ranges_and_names_one_past_the_end(bench):
    queue = bench.queue(bench.tenant(size=MIB))

    def deallocate(*ranges):
        data = b"".join(struct.pack("<4xIQ", blocks, first) for first, blocks in ranges)
        cmd = command(0x09, 1, length=len(data), in_capsule=True, dwords=(len(ranges) - 1, 4))
        return queue.call(cmd, data)[0].status

    assert queue.write(0, b"x" * 2 * BLOCK) == 0
    assert (deallocate((0, 0)), deallocate((0, 0), (1, 1)), deallocate((255, 2))) == (0, 0, 0x80)
    assert queue.read(0, 2) == b"x" * BLOCK + bytes(BLOCK)


def test_the_commands_in_the_effects_log_are_those_that_exist(bench):
    controller = bench.controller(bench.tenant())
    effects, queue = controller.log_page(EFFECTS, 1024, offset=1024), controller.io_queue()
    listed = {opcode for opcode in range(0x7F) if effects[4 * opcode] & 1}
    known = {code for code in range(0x7F) if queue.call(command(code, 1))[0].status != 0x01}
    assert listed == known == {0x00, 0x01, 0x02, 0x05, 0x08, 0x09, 0x0D, 0x0E, 0x11, 0x15}


def test_identify_offers_no_keyed_sgl_and_every_reservation(bench):
    controller = bench.controller(bench.tenant(block_size=512))
    assert field(controller.identify(), 536, "I") == 1 | 1 << 20 | 1 << 21
    namespace = controller.identify(1)
    assert (field(namespace, 31), field(namespace, 130)) == (0xFF, 9)
    assert struct.unpack_from("<4H", namespace, 64) == (7, 7, 7, 7)


def test_the_smart_log_has_the_tenants_own_counts_and_sane_health(bench):
    tenant = bench.tenant("mine")
    bench.host(bench.tenant("theirs")).write(0, bytes(MIB))
    host, controller = bench.host(tenant), bench.controller(tenant)
    for _ in range(3):
        host.write(0, bytes(MIB))
    host.read(0, BLOCK)
    page = controller.log_page(SMART, 512)
    assert struct.unpack_from("<BHBBB", page) == (0, 298, 100, 10, 0)
    assert struct.unpack_from("<Q8xQ8xQ8xQ", page, 32) == (1, 7, 1, 3)
    assert controller.log_page(SMART, 16, offset=48) == page[48:64]

    warning = field(controller.identify(), 266, "H")
    assert controller.feature(raw.GET_FEATURES, TEMPERATURE_THRESHOLD) == warning > 298
    controller.feature(raw.SET_FEATURES, TEMPERATURE_THRESHOLD, 290)
    assert controller.log_page(SMART, 512)[0] == 0x2


def test_a_host_that_asks_is_told_when_its_device_fails_to_write_its_label(bench):
    device = bench.faulty_device()
    tenant = bench.tenant(device=device)
    controller = bench.controller(tenant)
    controller.feature(raw.SET_FEATURES, EVENT_CONFIGURATION, 0xFF)
    bench.inject("flush", 1000)
    with pytest.raises(RpcError, match="cannot write the label"):
        bench.call("opf_volume_update", bdev=device, name=tenant.volume, note="new")
    assert controller.admin.call(command(raw.EVENT_REQUEST, 1, nsid=0))[0].result == 0x020001
    assert controller.log_page(SMART, 512)[0] == 0x4


def test_event_requests_are_as_many_as_identify_says_and_hear_of_growth(bench):
    tenant = bench.tenant()
    controller = bench.controller(tenant)
    admin, most = controller.admin, field(controller.identify(), 259) + 1
    controller.feature(raw.SET_FEATURES, EVENT_CONFIGURATION, 1 << 8)
    for cid in range(1, most + 2):
        admin.send(command(raw.EVENT_REQUEST, cid, nsid=0))
    refused = admin.finish()[0]
    assert (refused.cid, refused.status) == (most + 1, 0x105)
    aborted = admin.call(command(raw.ABORT, 50, nsid=0, dwords=(1 << 16,)))[0]
    assert (aborted.cid, aborted.status, admin.finish()[0].result & 1) == (1, 0x07, 0)
    for size in (16, 24):
        bench.call("opf_volume_update", bdev="ram", name=tenant.volume, size=size * MIB)
        assert admin.finish()[0].result == 0x040002
        assert field(controller.log_page(0x04, BLOCK), 0, "I") == 1
