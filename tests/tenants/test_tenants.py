"""Tenants through the service layer, checked by what their hosts and the target see."""

import shlex
import struct
import time
from uuid import uuid4

import pytest

from nvmeopf import ConflictError, InputError, NewTenant, NoSpaceError, NotFoundError, TargetError
from nvmeopf.schema.fields import DISCOVERY_NQN
from nvmeopf.units import MIB
from tests.support.bench import eventually, finish_load
from tests.support.home import file_device, target_spec
from tests.support.hosts.rawhost import BLOCK, EVENT_REQUEST, GET_LOG, Queue, command
from tests.support.hosts.verifier import store, undisturbed

INVALID_HOST = 0x184
NQN = "nqn.2026-01.org.example:"


def connect_status(tenant, host=None, source=None):
    """The status of a Connect."""
    queue = Queue(tenant.connect.address, tenant.connect.port, source=source)
    with queue.sock:
        return queue.connect(tenant.connect.subnqn, host or tenant.hosts[0]).status


def test_a_host_finds_the_identity_and_class_that_it_was_promised(home):
    tenant = home.add("db", "latency", "10MiB")
    namespace = home.controller(tenant).identify(1)
    assert struct.unpack_from("<Q", namespace) == (10 * MIB // tenant.block_size,)
    assert namespace[104:120] == tenant.uuid.bytes
    home.host(tenant).read(0, BLOCK)
    assert home.service.tenant_stats("db").ls_ios == 1


@pytest.mark.parametrize("tenant_class", ["latency", "throughput"])
def test_the_default_budgets_are_the_targets_own(home, tenant_class):
    home.call("opf_tenant_set", subnqn="other", **{"class": tenant_class})
    own = home.live().policies["other"]["latency_budget"]
    assert home.add("a", tenant_class).latency_budget == own


def test_every_setting_changes_under_io_and_disturbs_nobody(home):
    tenant, other = home.add("a"), home.add("b")
    changes = [
        {"class": "latency", "weight": 7, "window": 4, "latency_budget": 3},
        {"max_iops": 5000, "max_bytes_per_s": 50 * MIB, "allow": ["127.0.0.0/8"]},
        {"class": "throughput", "window": 16},
    ]
    with undisturbed(home.host(tenant)), undisturbed(home.host(other)):
        for change in changes:
            assert change.items() <= home.set("a", **change).model_dump().items()
            assert change.items() <= home.live().policies[tenant.connect.subnqn].items()
        home.set("a", size="9MiB", add_hosts=[{}])
        reset = home.set("a", window="auto", latency_budget=None, max_iops=None, max_bytes_per_s=0)
    policy = home.live().policies[tenant.connect.subnqn]
    assert (policy["window"], policy["latency_budget"], policy["max_iops"]) == (32, 2, 0)
    assert (reset.weight, reset.max_bytes_per_s, reset.uuid) == (7, None, tenant.uuid)
    assert home.tenants.get("b") == other


@pytest.mark.parametrize("tenant_class", ["latency", "throughput"])
@pytest.mark.parametrize("cap", [{"max_iops": 300}, {"max_bytes_per_s": 300 * BLOCK}])
def test_a_cap_holds_across_all_of_a_tenants_hosts(home, tenant_class, cap):
    tenant, began = home.add("a", tenant_class, hosts=[{}, {}], **cap), time.monotonic()
    for load in [home.start_load("--seconds=0.5", tenant, "--depth=8", host) for host in (0, 1)]:
        assert finish_load(load)["a"]["reads"]
    stats = home.service.tenant_stats("a")
    assert stats.throttled
    # A bound that no slow machine can break. The burst is a twentieth of a second's worth.
    assert stats.ios <= 300 * (time.monotonic() - began + 0.05) + 1


def test_growth_is_announced_keeps_the_data_and_adds_zeros(home):
    tenant, neighbour = home.add("a", size=MIB), home.add("b", size=MIB)
    data = store(home.host(tenant))
    store(home.host(neighbour))
    controller = home.controller(tenant)
    for size in range(2, 8):
        # Stock SPDK miscounts these requests, and then hangs at the next change.
        controller.admin.send(command(EVENT_REQUEST, 1, nsid=0))
        tenant = home.set("a", size=size * MIB)
        assert controller.admin.receive().result >> 16 & 0xFF == 0x04
        controller.admin.call(command(GET_LOG, 2, nsid=0, length=BLOCK, dwords=(4 | 1023 << 16,)))
        assert struct.unpack_from("<Q", controller.identify(1)) == (size * MIB // BLOCK,)
    host = home.host(home.set("a", add_hosts=[{}]), 1)
    assert host.read(0, len(data)) == data
    assert {host.read(at * MIB, MIB) for at in range(1, 7)} == {bytes(MIB)}


def test_hosts_keep_their_own_identity_and_share_the_volume(home):
    hostid, uuid = uuid4(), uuid4()
    hosts = [
        {"hostnqn": f"{NQN}$(id);'x'", "hostid": hostid},
        {"hostnqn": f"nqn.2014-08.org.nvmexpress:uuid:{uuid}"},
        {"hostnqn": f"{NQN}bare"},
    ]
    tenant = home.add("a", hosts=hosts)
    assert [host.hostid for host in tenant.hosts[:2]] == [hostid, uuid]
    only_nqns = [{"hostnqn": each["hostnqn"]} for each in hosts]
    assert home.add("b", hosts=only_nqns).hosts == tenant.hosts
    words = shlex.split(tenant.connect.command)
    assert words[-4:] == ["-q", hosts[0]["hostnqn"], "-I", str(hostid)]
    data = store(home.host(tenant))
    assert home.host(tenant, 2).read(0, len(data)) == data
    assert home.set("a", hosts=only_nqns[:1]).hosts == tenant.hosts[:1]
    with pytest.raises(ConflictError, match=r"add_hosts\.0\.hostid"):
        home.set("a", add_hosts=[{**hosts[0], "hostid": uuid4()}])


def test_a_removed_host_writes_nothing_once_the_call_returns(home):
    tenant = home.add("a", hosts=[{}, {}])
    kept, load = home.host(tenant), home.start_load("--seconds=600", tenant, "--pattern=write", 1)
    eventually(lambda: home.service.tenant_stats("a").bytes_written)
    home.set("a", remove_hosts=[tenant.hosts[1].hostnqn])
    after = home.service.tenant_stats("a")
    assert after.connections == 1
    assert finish_load(load, status=1)["a"]["errors"]
    assert home.service.tenant_stats("a").bytes_written == after.bytes_written
    assert connect_status(tenant, tenant.hosts[1]) == INVALID_HOST
    store(kept)


def test_a_tenant_may_have_no_hosts(home):
    tenant = home.add()
    assert home.set("a", hosts=[]).connect.command is None
    assert connect_status(tenant) == INVALID_HOST


def test_the_allow_list_refuses_other_sources_and_cuts_them(home):
    tenant = home.add()
    host = home.host(tenant)
    home.set("a", allow=["127.0.0.2", "127.0.8.0/21", "::1"])
    assert home.service.tenant_stats("a").connections == 0
    assert host.is_cut_off()
    sources = ["127.0.0.1", "127.0.0.2", "127.0.15.255", "127.0.16.1"]
    statuses = [connect_status(tenant, source=each) for each in sources]
    assert statuses == [INVALID_HOST, 0, 0, INVALID_HOST]
    home.set("a", allow=[])
    assert connect_status(tenant) == 0


def test_a_host_neither_discovers_nor_reaches_another_tenant(home):
    mine, theirs = home.add("mine"), home.add("theirs")
    page = home.controller(mine, DISCOVERY_NQN).discovery_page()
    assert mine.connect.subnqn.encode() in page
    assert b"theirs" not in page
    assert connect_status(theirs, mine.hosts[0]) == INVALID_HOST


def test_a_deleted_tenants_hosts_and_data_never_meet_its_namesake(home):
    hosts = [{"hostnqn": f"{NQN}same"}]
    old = home.add("a", size="56MiB", hosts=hosts)
    load = home.start_load("--seconds=600", old, "--pattern=randwrite --io-size=65536")
    eventually(lambda: home.service.tenant_stats("a").bytes_written > 20 * MIB)
    home.tenants.delete("a")
    new = home.host(home.add("a", size="56MiB", hosts=hosts))
    assert finish_load(load, status=1)["a"]["errors"]
    assert {new.read(at * MIB, MIB) for at in range(56)} == {bytes(MIB)}
    assert connect_status(old) != 0
    home.assert_consistent()


def test_a_volume_that_looks_like_a_device_or_a_volume_store_is_only_data(home):
    tenant = home.add(size="16MiB")
    with (home.path / "devices/t/d.img").open("rb") as device:
        label = device.read(BLOCK)
    host = home.host(tenant)
    for contents in (label, b"SPDKBLOB".ljust(BLOCK, b"\3")):
        host.write(0, contents)
        host.flush()
        home.cluster.down()
        host = home.up(adopt=True).host(tenant)
        assert (host.read(0, BLOCK), home.all()) == (contents, [tenant])


def test_a_clean_restart_then_a_write_then_a_kill_keeps_the_volume(home):
    tenant = home.add()
    home.cluster.down()
    data = store(home.up().host(tenant))
    home.kill_target()
    assert home.tenants.get("a").state == "offline"
    assert home.up().host(tenant).read(0, len(data)) == data


def test_placement_balances_classes_then_space_unless_told(new_home):
    big = target_spec(d=file_device("128MiB"), ram={"kind": "memory", "size": "200MiB"})
    home = new_home().up(big=big, small=target_spec())
    classes = ["latency", "latency", "throughput", "throughput", "latency"]
    placed = [home.add(f"n{index}", each) for index, each in enumerate(classes)]
    assert [tenant.target for tenant in placed] == ["big", "small", "big", "small", "big"]
    assert home.add("large", "latency", "100MiB").target == "big"
    assert home.add("named", target="big").target == "big"
    with pytest.raises(
        NoSpaceError, match="size: no space for 60MiB: the device small/d has 48MiB"
    ):
        home.add("spill", size="60MiB")
    assert home.add("scratch", device="ram").device == "ram"
    home.cluster.stop_target("small")
    assert home.add("around", "latency", MIB).target == "big"
    with pytest.raises(TargetError, match="small is not running"):
        home.add("stopped", target="small")


def test_what_is_refused_changes_nothing(home):
    home.add("a", size="50MiB")
    before = home.snapshot()
    refusals = [
        (ConflictError, "name", lambda: home.add("a")),
        (NoSpaceError, "size", lambda: home.add("b", size="7MiB")),
        (InputError, "target", lambda: home.add("b", target="nowhere")),
        (InputError, "device", lambda: home.add("b", device="nowhere")),
        (NoSpaceError, "size", lambda: home.set("a", size="57MiB", weight=9)),
        (InputError, "size", lambda: home.set("a", size="49MiB", weight=9)),
        (InputError, "remove_hosts.0", lambda: home.set("a", remove_hosts=[f"{NQN}x"])),
        (ConflictError, "add_hosts", lambda: home.set("a", add_hosts=[{}] * 32)),
        (NotFoundError, None, lambda: home.set("b", weight=9)),
        (NotFoundError, None, lambda: home.tenants.delete("\0")),
    ]
    for kind, field, request in refusals:
        with pytest.raises(kind) as caught:
            request()
        assert caught.value.field == field
    assert home.snapshot() == before


def test_when_only_the_target_knows_that_it_is_full_the_change_is_undone(home):
    tenant = home.add("a")
    home.call("opf_volume_create", bdev="d", name="own", size=52 * MIB, uuid=str(uuid4()))
    for request in (lambda: home.add("b"), lambda: home.set("a", size="8MiB", weight=9)):
        with pytest.raises(NoSpaceError, match="size"):
            request()
    assert home.all() == [tenant]
    assert home.live().policies[tenant.connect.subnqn]["weight"] == 1


def test_a_key_makes_a_retry_the_same_tenant_and_nothing_else(home):
    new = NewTenant(name="a", tenant_class="latency", size=MIB)
    assert home.tenants.create(new, "k") == home.tenants.create(new, "k")
    for other, key in ((new, "other"), (new.model_copy(update={"size": 2 * MIB}), "k")):
        with pytest.raises(ConflictError):
            home.tenants.create(other, key)
    assert len(home.live().volumes) == 1


def test_changes_made_while_the_target_is_down_are_in_force_when_it_is_up(home):
    kept, gone = home.add("kept"), home.add("gone", size="52MiB")
    store(home.host(gone))
    home.cluster.down()
    assert home.set("kept", weight=5).state == "offline"
    home.tenants.delete("gone")
    assert home.cluster.device("t", "d").wiping_bytes == 52 * MIB
    home.up().assert_consistent()
    assert home.live().policies[kept.connect.subnqn]["weight"] == 5
    assert home.host(home.add("gone", size="52MiB")).read(0, BLOCK) == bytes(BLOCK)
