"""Hosts that use all that they are offered, and more queues than the target has descriptors."""

import resource
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.bench import eventually
from tests.support.hosts.rawhost import BLOCK, COMMAND, R2T, SET_FEATURES, WRITE, io

NUMBER_OF_QUEUES = 0x07
BUSY = 0x181


@pytest.fixture(autouse=True)
def _many_descriptors():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def write_a_full_queue(queue):
    """127 writes, of which every 32nd is too large for its capsule. Returns their statuses."""
    small, large = bytes(4 * BLOCK), bytes(8 * BLOCK)
    capsules = [
        queue.encode(COMMAND, io(WRITE, cid, blocks=4, in_capsule=True), small)
        if cid % 32
        else queue.encode(COMMAND, io(WRITE, cid, blocks=8))
        for cid in range(127)
    ]
    queue.sock.settimeout(120)
    queue.sock.sendall(b"".join(capsules))
    statuses = []
    while len(statuses) < 127:
        if (pdu := queue.receive()).kind == R2T:
            queue.sock.sendall(queue.data_pdu(pdu, large))
        else:
            statuses.append(pdu.status)
    return statuses


def test_two_hosts_that_fill_all_their_queues_are_slowed_and_lose_nothing(bench):
    tenant, neighbour = bench.tenant(max_iops=1), bench.host(bench.tenant("neighbour"))
    controllers = [bench.controller(tenant) for _ in range(2)]
    queues = [controller.io_queue() for controller in controllers for _ in range(96)]
    with ThreadPoolExecutor(len(queues)) as pool:
        writers = [pool.submit(write_a_full_queue, queue) for queue in queues]
        eventually(lambda: bench.counts(tenant)["ios"] > 4, seconds=60)
        neighbour.write(0, bytes(BLOCK))
        bench.call("opf_tenant_set", subnqn=tenant.subnqn, max_iops=20000)
        assert [writer.result() for writer in writers] == [[0] * 127] * len(queues)


@pytest.fixture
def short(bench):
    """A target that may have 1,024 descriptors."""
    resource.prlimit(bench.target.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    return bench


def test_a_tenant_cannot_take_the_descriptors_that_others_need(short):
    greedy, modest = short.tenant("greedy"), short.tenant("modest")
    offers = []
    while not short.call("opf_queue_limits")["at_limit"]:
        controller = short.controller(greedy)
        offers.append((controller.feature(SET_FEATURES, NUMBER_OF_QUEUES, 0xFF00FF) & 0xFFFF) + 1)
        for _ in range(offers[-1]):
            controller.io_queue()
    assert offers == [127, 127, 127, 31]
    assert short.unconnected_queue().connect(greedy.subnqn, greedy.hosts[0]).status == BUSY
    assert short.queue(modest).read(0) == bytes(BLOCK)
    assert short.call("opf_queue_limits")["at_limit"] == {greedy.subnqn: 416}
    controller.close()
    eventually(lambda: not short.call("opf_queue_limits")["at_limit"])


def test_sockets_that_never_connect_give_way_to_hosts_and_rpcs(short, cleanup):
    tenant = short.tenant()
    short.call("opf_set_options", connect_timeout_ms=600_000)
    connected = short.queue(tenant)
    for _ in range(1200):
        cleanup.enter_context(socket.create_connection(short.where, 20))
    assert short.queue(tenant).read(0) == connected.read(0) == bytes(BLOCK)
    assert short.counts(tenant)["connections"] == 2
