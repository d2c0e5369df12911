"""NVMe reservations, by a host that is written from the specification."""

import struct
from uuid import UUID, uuid4

import pytest

from nvmeopf.units import MIB
from tests.support.bench import eventually
from tests.support.hosts import rawhost as raw
from tests.support.hosts.rawhost import BLOCK, READ, WRITE, command, io
from tests.support.spdk import two_cores

REGISTER, REPORT, ACQUIRE, RELEASE = 0x0D, 0x0E, 0x11, 0x15
CONFLICT, INVALID_FIELD = 0x83, 0x02
WRITE_EXCLUSIVE, EXCLUSIVE, WRITE_REGISTRANTS, REGISTRANTS, WRITE_ALL, ALL = range(1, 7)
PREEMPT, PREEMPT_AND_ABORT, CLEAR, UNREGISTER, REPLACE = 1, 2, 1, 1, 2
FORGET, PERSIST = 2 << 30, 3 << 30
NOTIFICATION_MASK, PERSISTENCE = 0x82, 0x83


class Member:
    """One host of a cluster that shares a volume."""

    def __init__(self, bench, tenant, key):
        self.key, self.hostid = key, UUID(int=key)
        self.controller = bench.controller(tenant, hostid=self.hostid)
        self.queue = self.controller.io_queue()

    def start(self, opcode, dword, other_key=0):
        cmd = command(opcode, 1, length=16, in_capsule=True, dwords=(dword,))
        self.queue.send(cmd, struct.pack("<QQ", self.key, other_key))

    def call(self, opcode, dword, other_key=0):
        self.start(opcode, dword, other_key)
        return self.queue.finish()[0].status

    def register(self, flags=0):
        assert self.call(REGISTER, flags, self.key) == 0
        return self

    def acquire(self, kind, action=0, victim=0):
        return self.call(ACQUIRE, kind << 8 | action, victim)

    def report(self):
        """The type, and whether each key's registrant holds the reservation."""
        response, data = self.queue.call(command(REPORT, 1, length=BLOCK, dwords=(1023, 1)))
        assert response.status == 0
        kind, count = struct.unpack_from("<BH", data, 4)
        entries = struct.iter_unpack("<2xB5xQ16s32x", data[64 : 64 + 64 * count])
        return kind, {key: bool(holds) for holds, key, host in entries if UUID(bytes=host).int}

    def access(self):
        read = self.queue.call(io(READ, 1))[0].status
        write = self.queue.write(0, bytes(BLOCK))
        assert {read, write} <= {0, CONFLICT}
        assert self.queue.flush() == write
        return "r" * (not read) + "w" * (not write)

    def notification(self):
        return self.controller.log_page(0x80, 64)[8]


@pytest.fixture
def members(bench):
    tenant = bench.tenant()
    return [Member(bench, tenant, key) for key in (1, 2, 3)]


def test_each_type_lets_in_whom_it_says(members):
    holder, registrant, stranger = members[0].register(), members[1].register(), members[2]
    expected = {
        WRITE_EXCLUSIVE: ["rw", "r", "r"],
        EXCLUSIVE: ["rw", "", ""],
        WRITE_REGISTRANTS: ["rw", "rw", "r"],
        REGISTRANTS: ["rw", "rw", ""],
        WRITE_ALL: ["rw", "rw", "r"],
        ALL: ["rw", "rw", ""],
    }
    for kind, access in expected.items():
        assert (stranger.acquire(kind), holder.acquire(kind)) == (CONFLICT, 0)
        assert registrant.acquire(kind) == (0 if kind >= WRITE_ALL else CONFLICT)
        assert [each.access() for each in members] == access
        assert stranger.report() == (kind, {1: True, 2: kind >= WRITE_ALL})
        assert holder.call(RELEASE, (kind % 6 + 1) << 8) == INVALID_FIELD
        assert holder.call(RELEASE, kind << 8) == 0
        assert [each.access() for each in members] == ["rw"] * 3


@pytest.mark.parametrize(("flags", "lasts"), [(0, True), (PERSIST, True), (FORGET, False)])
def test_a_reservation_outlives_its_target_unless_the_host_says_not_to(
    start_target, tmp_path, flags, lasts
):
    bench = start_target().file(tmp_path / "disk", 24 * MIB)
    tenant = bench.tenant(device="disk")
    assert Member(bench, tenant, 1).register(flags).acquire(WRITE_EXCLUSIVE) == 0
    bench.kill()
    bench = start_target().file(tmp_path / "disk").export(tenant)
    first, second = (Member(bench, tenant, key) for key in (1, 2))
    assert (first.access(), second.access()) == ("rw", "r" if lasts else "rw")
    assert second.report() == ((WRITE_EXCLUSIVE, {1: True}) if lasts else (0, {}))
    assert first.controller.feature(raw.GET_FEATURES, PERSISTENCE, nsid=1) == lasts
    first.controller.feature(raw.SET_FEATURES, PERSISTENCE, not lasts, nsid=0xFFFFFFFF)
    assert second.controller.feature(raw.GET_FEATURES, PERSISTENCE, nsid=1) == (not lasts)


@pytest.mark.parametrize("action", [PREEMPT, PREEMPT_AND_ABORT])
def test_preempting_ends_only_after_the_victims_write_in_the_device(bench, action):
    tenant = bench.tenant(device=bench.slow_device())
    victim, other = (Member(bench, tenant, key).register() for key in (1, 2))
    assert victim.acquire(WRITE_EXCLUSIVE) == 0
    before = bench.device_counts("behind")["num_write_ops"]
    bench.delay("write", 1)
    victim.queue.send(io(WRITE, 1, in_capsule=True), b"v" * BLOCK)
    eventually(lambda: bench.device_counts("behind")["num_write_ops"] > before)
    bench.delay("write", 0)
    assert other.acquire(EXCLUSIVE, action, victim.key) == 0
    assert bench.device_counts(tenant.volume)["num_write_ops"] == 1
    assert victim.queue.finish()[0].status == 0
    assert (victim.access(), other.report()) == ("", (EXCLUSIVE, {2: True}))


def test_preempt_and_abort_takes_out_a_write_that_waits_for_its_data(members):
    victim, other = members[0].register(), members[1].register()
    victim.queue.send(io(WRITE, 1))
    solicited = victim.queue.receive()
    assert other.acquire(WRITE_EXCLUSIVE, PREEMPT_AND_ABORT, victim.key) == 0
    victim.queue.sock.sendall(victim.queue.data_pdu(solicited, b"v" * BLOCK))
    assert (victim.queue.finish()[0].status, other.queue.read(0)) == (0x07, bytes(BLOCK))


def test_hosts_are_told_what_another_has_done_to_them(members):
    first, second, third = (each.register() for each in members)
    assert first.acquire(WRITE_REGISTRANTS) == 0
    first.controller.admin.send(command(raw.EVENT_REQUEST, 9, nsid=0))
    assert second.acquire(REGISTRANTS, PREEMPT, first.key) == 0
    assert first.controller.admin.finish()[0].result == 0x800006
    assert [each.notification() for each in (*members, first)] == [1, 0, 2, 0]
    first.register().controller.feature(raw.SET_FEATURES, NOTIFICATION_MASK, 1 << 3, nsid=1)
    assert second.call(RELEASE, CLEAR) == 0
    assert [each.notification() for each in members] == [0, 0, 3]
    assert third.report() == (0, {})


def test_they_work_on_a_device_that_the_main_core_does_not_serve(start_target):
    bench = start_target(more_cores=two_cores()[1:]).memory().memory("far", 32 * MIB)
    tenant = bench.tenant(device="far")
    assert bench.device("far")["core"] != bench.device("ram")["core"]
    first, second = (Member(bench, tenant, key).register() for key in (1, 2))
    assert (first.acquire(EXCLUSIVE), second.acquire(EXCLUSIVE, PREEMPT, first.key)) == (0, 0)
    assert (first.access(), second.access(), first.notification()) == ("", "rw", 1)
    assert struct.unpack_from("<Q", second.controller.log_page(0x02, 512), 80) == (1,)


def test_all_registrants_hold_until_the_last_has_gone(members):
    first, second, third = members[0].register(), members[1].register(), members[2]
    assert first.acquire(ALL) == 0
    assert second.acquire(ALL, PREEMPT, victim=77) == CONFLICT
    assert first.call(REGISTER, UNREGISTER) == 0
    assert (first.access(), third.report()) == ("", (ALL, {2: True}))
    # As Linux unregisters.
    assert second.call(REGISTER, REPLACE | PERSIST, 0) == 0
    assert (first.access(), third.report()) == ("rw", (0, {}))


def test_a_fenced_host_cannot_write_by_another_command(members):
    assert members[0].register().acquire(WRITE_EXCLUSIVE) == 0
    queue, block = members[1].queue, bytes(BLOCK)
    queue.send(io(raw.COMPARE, 1, in_capsule=True, fuse=1), block)
    queue.send(io(WRITE, 2, in_capsule=True, fuse=2), b"x" * BLOCK)
    queue.send(io(0x08, 3, length=0))
    ranges = struct.pack("<IIQ", 0, 1, 0)
    queue.send(command(0x09, 4, length=16, in_capsule=True, dwords=(0, 4)), ranges)
    responses = [queue.finish()[0] for _ in range(4)]
    assert {(each.status, each.forbids_retry) for each in responses} == {(CONFLICT, True)}
    assert queue.read(0) == block


def test_a_change_that_cannot_be_recorded_fails_and_other_tenants_are_not_fenced(bench):
    device = bench.faulty_device()
    member = Member(bench, bench.tenant("a", device=device), 1).register()
    bench.inject("flush")
    assert (member.acquire(EXCLUSIVE), member.acquire(EXCLUSIVE)) == (0x06, 0)
    assert Member(bench, bench.tenant("b", device=device), uuid4().int >> 64).access() == "rw"
