"""What the target grants a guest, and what it refuses. tests/vm has real guests."""

import fcntl
import os
import random
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from nvmeopf.errors import RpcError
from nvmeopf.spdk.desired import Policy
from nvmeopf.units import MIB
from tests.support.bench import eventually, finish_load
from tests.support.hosts import rawguest, rawshm
from tests.support.hosts.rawguest import BUSY, POLICY, RESOURCES, UNPROVEN, GuestRegion, claim
from tests.support.hosts.rawhost import BLOCK, READ, WRITE
from tests.support.hosts.rawshm import SHM, ask, regions

SIZE = 16 * MIB
INVALID_FIELD, SEQUENCE, SGL_LENGTH = 0x02, 0x0C, 0x0F


class Guest:
    def __init__(self, bench, cleanup, tenant):
        self.bench, self.cleanup, self.tenant = bench, cleanup, tenant
        self.socket = bench.counts(tenant)["ivshmem_socket"]
        self.device = cleanup.enter_context(closing(rawguest.Device(self.socket)))

    def queue(self):
        return self.bench.queue(self.tenant, opf=True, features=SHM)

    def region(self, unit=1, size=2 * MIB):
        made = GuestRegion(self.queue(), self.device, unit, size)
        return self.cleanup.enter_context(closing(made))

    def claim(self, unit=1, size=MIB, pid=None, key_in=None):
        queue = self.queue()
        (key_in or self.device).show_key(unit, ask(queue, BLOCK).key)
        return claim(queue, pid or self.device.pid, unit, size)


@pytest.fixture
def new_guest(bench, cleanup):
    def make(name="t", tenant=None, **settings):
        return Guest(bench, cleanup, tenant or bench.tenant(name, ivshmem=SIZE, **settings))

    return make


def held(bench):
    return regions(bench.target.process.pid, "ivshmem")


def test_a_guest_written_from_the_manual_writes_and_reads(bench, new_guest):
    guest = new_guest()
    device, region, data = guest.device, guest.region(), random.randbytes(MIB)
    assert (device.magic, device.pid) == (b"oPF-ivm1", os.getpid())
    assert (device.subnqn, len(device.memory)) == (guest.tenant.subnqn, SIZE)
    region.memory[region.data : region.data + MIB] = data
    assert region.call(WRITE, block=3, blocks=256) == 0
    eventually(lambda: region.get(rawshm.TARGET_WANTS_DOORBELL))
    assert region.call(READ, block=3, blocks=256, offset=MIB) == 0
    assert region.memory[region.data + MIB :] == data == bench.queue(guest.tenant).read(3, 256)
    assert region.call(READ, offset=2 * MIB) == SGL_LENGTH
    assert bench.counts(guest.tenant)["shm_connections"] == 1
    region.doorbell.close()
    eventually(lambda: (held(bench), bench.counts(guest.tenant)["shm_bytes"]) == (0, 0))


def test_a_claim_needs_the_key_in_memory_that_was_made_for_the_tenant(bench, new_guest):
    guest, stranger = new_guest(), new_guest("stranger")
    assert guest.claim(key_in=stranger.device) == UNPROVEN
    queue = guest.queue()
    assert claim(queue, os.getpid(), 1, MIB) == SEQUENCE
    ask(queue, MIB)
    assert claim(queue, os.getpid(), 1, MIB) == UNPROVEN
    assert guest.claim(pid=bench.target.process.pid) == guest.claim(pid=2**31 - 1) == UNPROVEN
    assert (held(bench), queue.read(0)) == (0, bytes(BLOCK))


def test_two_guests_of_one_tenant_get_memory_of_their_own(new_guest):
    first = new_guest()
    regions_at_unit_1 = first.region(), new_guest(tenant=first.tenant).region()
    for block, region in enumerate(regions_at_unit_1):
        region.memory[region.data] = block + 1
    for block, region in enumerate(regions_at_unit_1):
        assert region.call(WRITE, block=block) == 0
    assert first.queue().read(0, 2)[::BLOCK] == b"\1\2"


def test_a_region_lies_within_the_memory_and_the_tenants_limit(new_guest):
    guest = new_guest()
    assert guest.claim(unit=0) == guest.claim(size=0) == guest.claim(unit=32768) == INVALID_FIELD
    assert guest.claim(unit=15) == guest.claim(unit=32767) == UNPROVEN
    assert guest.claim(size=(2**32 - 1) * BLOCK) == RESOURCES
    assert guest.claim(unit=14) == 0


def test_the_memory_keeps_its_size_and_a_copy_that_could_shrink_is_refused(new_guest, cleanup):
    guest = new_guest()
    with pytest.raises(PermissionError):
        os.ftruncate(guest.device.fd, MIB)
    with pytest.raises(PermissionError):
        fcntl.fcntl(guest.device.fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
    forged = os.memfd_create(f"nvmeopf-ivshmem:{guest.tenant.subnqn}")
    cleanup.callback(os.close, forged)
    os.ftruncate(forged, SIZE)
    queue = guest.queue()
    os.pwrite(forged, ask(queue, MIB).key, rawguest.KEYS + 16)
    assert claim(queue, os.getpid(), 1, MIB) == UNPROVEN


def test_a_region_is_not_granted_again_while_the_device_has_its_buffers(bench, new_guest):
    guest = new_guest(device=bench.slow_device())
    region = guest.region()
    assert guest.claim(unit=3) == BUSY
    bench.delay("read", 5)
    region.send(READ, 1)
    # The read has reached the device once a later command has been answered.
    assert region.call(WRITE, block=1) == 0
    region.doorbell.close()
    eventually(lambda: not bench.counts(guest.tenant)["shm_connections"])
    assert guest.claim() == BUSY
    eventually(lambda: not held(bench))
    assert guest.claim() == 0


def test_an_earlier_queues_commands_are_not_executed_again(bench, new_guest):
    guest = new_guest()
    region = guest.region()
    assert region.call(WRITE) == 0
    region.doorbell.close()
    eventually(lambda: not held(bench))
    guest.queue().write(0, b"new!" * 1024)
    again = guest.region()
    again.doorbell.sendall(b"!")
    assert again.call(READ) == 0
    assert again.memory[again.data : again.data + 4] == b"new!"


def test_nonsense_in_the_memory_harms_nobody_else(bench, new_guest):
    bystander, guest = bench.tenant("bystander"), new_guest()
    load = bench.start_load("--seconds=1", {bystander: "--verify --pattern=randrw --depth=16"})
    region = guest.region()
    guest.device.memory[:] = random.randbytes(SIZE)
    region.put(random.randbytes(4096))
    region.await_end()
    assert finish_load(load)["bystander"]["verified"] > 0
    eventually(lambda: not held(bench))


def test_a_guest_whose_vm_is_killed_loses_its_connections(bench, new_guest, cleanup):
    guest = new_guest()
    vm = cleanup.enter_context(subprocess.Popen(["sleep", "600"], pass_fds=[guest.device.fd]))
    cleanup.callback(vm.kill)
    guest.device.pid = vm.pid
    region = guest.region()
    assert region.call(READ) == 0
    vm.send_signal(signal.SIGKILL)
    region.await_end()
    eventually(lambda: (held(bench), bench.counts(guest.tenant)["connections"]) == (0, 0))


def test_the_setting_starts_resizes_and_stops_the_server(bench, new_guest):
    guest = new_guest()
    bench.set_policy(guest.tenant, Policy(tenant_class="throughput", ivshmem=2 * SIZE))
    assert len(new_guest(tenant=guest.tenant).device.memory) == 2 * SIZE
    with pytest.raises(RpcError, match="power of two"):
        bench.call("opf_tenant_set", subnqn=guest.tenant.subnqn, ivshmem=3 * SIZE)
    bench.set_policy(guest.tenant, Policy(tenant_class="throughput"))
    assert (guest.claim(), Path(guest.socket).exists()) == (POLICY, False)
    other = new_guest("other")
    bench.remove(other.tenant)
    assert not Path(other.socket).exists()
