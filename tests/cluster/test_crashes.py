"""Kills and power cuts at every step: each change is whole or absent, and no data is lost."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from nvmeopf import NewTenant, TargetError, TenantChange
from nvmeopf.units import MIB
from tests.support.bench import eventually
from tests.support.home import address_of
from tests.support.hosts.churn import churn
from tests.support.hosts.libopf import FUA, Host
from tests.support.hosts.rawhost import BLOCK
from tests.support.hosts.verifier import store, undisturbed
from tests.support.interruption import interrupted

pytestmark = [pytest.mark.slow, pytest.mark.guard]

needs_fuse = pytest.mark.skipif(
    not os.access("/dev/fuse", os.R_OK | os.W_OK),
    reason="the drive that loses power needs access to /dev/fuse",
)
victims = pytest.mark.parametrize("victim", ["api", "t"])


def read(tenant, offset, size):
    with closing(Host(**address_of(tenant))) as host:
        return host.read(offset, size)


def filled(home, name, size="1MiB"):
    tenant = home.add(name, size=size)
    with closing(Host(**address_of(tenant))) as host:
        return tenant, store(host)


def recover(home, bystander, data):
    if home.daemon().pid:
        # The call that a killed API left in the target ends long before any new API could start.
        eventually(lambda: not home.cluster.up().problems and settled(home))
    else:
        home.up()
    home.assert_consistent()
    assert home.tenants.get(bystander.name) == bystander
    assert read(bystander, 0, len(data)) == data


def settled(home):
    return not home.cluster.device("t", "d").wiping_bytes


def assert_free_space_is_zero(home):
    free = home.cluster.device("t", "d").free_bytes
    probe = home.add("probe", size=free)
    with closing(Host(**address_of(probe))) as host:
        assert not any(any(host.read(at, BLOCK)) for at in range(0, free, MIB))
    home.tenants.delete("probe")


@victims
def test_a_create_killed_at_each_step_is_whole_or_absent_and_a_retry_makes_one(home, victim):
    bystander = filled(home, "bystander")
    for step in itertools.count():
        new = NewTenant(name=f"n{step}", tenant_class="latency", size=MIB)
        if not interrupted(home, "tenants.create", (new, "key"), victim, step):
            break
        recover(home, *bystander)
        tenant = home.tenants.create(new, "key")
        assert read(tenant, 0, BLOCK) == bytes(BLOCK)
        assert len(home.live().volumes) == step + 2
    assert step >= 10


def test_a_create_that_was_cut_short_is_finished_by_the_same_request_without_a_key(home):
    new = NewTenant(name="a", tenant_class="latency", size=MIB)
    assert interrupted(home, "tenants.create", (new,), "api", 1)
    uuid = home.tenants.get("a").uuid
    assert home.tenants.get("a").state == "creating"
    assert home.tenants.create(new).uuid == uuid
    home.assert_consistent()


def test_a_retry_that_fails_leaves_a_volume_that_may_be_in_use(home):
    new = NewTenant(name="a", tenant_class="latency", size=MIB)
    assert interrupted(home, "tenants.create", (new,), "api", 1)
    home.cluster.down()
    with pytest.raises(TargetError, match="stored, but not yet served"):
        home.tenants.create(new)
    assert home.up().tenants.get("a").state == "active"


@victims
def test_a_grow_killed_at_each_step_has_one_size_or_the_other_and_its_data(home, victim):
    bystander, (tenant, data) = filled(home, "bystander"), filled(home, "a")
    for step in itertools.count():
        size = tenant.size_bytes + MIB
        if not interrupted(home, "tenants.update", ("a", TenantChange(size=size)), victim, step):
            break
        recover(home, *bystander)
        tenant = home.tenants.get("a")
        assert tenant.size_bytes in (size - MIB, size)
        assert read(tenant, 0, len(data)) == data
        assert read(tenant, tenant.size_bytes - BLOCK, BLOCK) == bytes(BLOCK)
    assert step >= 6


@victims
def test_a_delete_killed_at_each_step_leaves_the_tenant_whole_or_its_space_zero(home, victim):
    bystander = filled(home, "bystander")
    for step in itertools.count():
        tenant, data = filled(home, "a")
        if not interrupted(home, "tenants.delete", ("a",), victim, step):
            break
        recover(home, *bystander)
        if tenant in home.all():
            assert read(tenant, 0, len(data)) == data
            home.tenants.delete("a")
        assert_free_space_is_zero(home)
    assert step >= 9


def test_a_host_whose_removal_was_killed_is_cut_off_by_the_reconciler(home):
    for step in itertools.count(1):
        tenant = home.add(f"n{step}", size=MIB)
        host = home.host(tenant)
        if not interrupted(
            home, "tenants.update", (tenant.name, TenantChange(hosts=[])), "api", step
        ):
            break
        eventually(lambda: not home.cluster.up().problems)
        assert host.is_cut_off()
    assert step >= 6


def test_a_server_brings_a_killed_target_back_by_itself(home):
    tenant, data = filled(home, "a")
    server, host = home.serve(), home.host(tenant, reconnect_ms=60_000)
    for _ in range(2):
        home.kill_target()
        assert host.read(0, 4096) == data[:4096]
        eventually(lambda: server.client().cluster.target("t").state == "running")
        assert server.client().tenants.get("a") == tenant
        assert read(tenant, 0, len(data)) == data
    assert "target.restart" in {entry.action for entry in home.service.audit.page().items}


def test_io_goes_on_while_the_api_is_killed_and_the_next_finishes_its_work(home):
    server = home.serve("--workers", 2)
    assert server.http.get("/healthz").json() == {"status": "ok"}
    with undisturbed(home.host(home.add("busy"))):
        server.process.kill()
        new = NewTenant(name="half", tenant_class="latency", size=MIB)
        assert interrupted(home, "tenants.create", (new,), "api", 4)
        # On the same port, which the first one's workers must have let go.
        eventually(lambda: not listens(server))
        client = home.serve(port=server.url.rpartition(":")[2]).client()
        eventually(lambda: client.tenants.get("half").state == "active")
    home.assert_consistent()


def listens(server):
    with suppress(Exception):
        return server.http_as(None).get("/healthz")


def test_concurrent_creates_grows_deletes_and_reconciles_under_io(home):
    server = home.serve()
    with undisturbed(home.host(home.add("busy"))), ThreadPoolExecutor(1) as pool:
        work = pool.submit(churn, [server.client(), home.service], 4)
        while not work.done():
            home.up()
        work.result()
    home.up().assert_consistent()
    assert [tenant.name for tenant in home.all()] == ["busy"]


@needs_fuse
def test_a_power_cut_keeps_flushed_and_fua_writes(drive, home_on_drive):
    tenant = home_on_drive.add()
    host = home_on_drive.host(tenant)
    for make_durable in ("flush", "fua"):
        kept, lost = os.urandom(BLOCK), os.urandom(BLOCK)
        host.write(0, kept, FUA if make_durable == "fua" else 0)
        assert make_durable == "fua" or host.wait(host.submit("flush")) == [0]
        host.write(BLOCK, lost)
        drive.cut_power()
        home_on_drive.kill_target()
        drive.restore_power()
        host = home_on_drive.up().host(tenant)
        # The second block shows that the drive really drops what is not flushed.
        assert host.read(0, 2 * BLOCK) == kept + bytes(BLOCK)


@pytest.mark.parametrize("operation", ["create", "grow", "delete"])
@needs_fuse
def test_a_power_cut_at_each_write_leaves_a_label_that_tells_the_truth(
    drive, home_on_drive, operation
):
    home, bystander = home_on_drive, filled(home_on_drive, "bystander")
    # Notes of several blocks, so that a copy of the label can be torn.
    hosts = [{"hostnqn": f"nqn.2026-01.org.example:{'x' * 150}{index}"} for index in range(32)]
    home.add("wordy", size=MIB, hosts=hosts)
    actions = {
        "create": lambda: home.add("b", size=MIB),
        "grow": lambda: home.set("a", size=2 * MIB),
        "delete": lambda: home.tenants.delete("a"),
    }
    for step in itertools.count():
        _, data = filled(home, "a")
        drive.cut_power(after=step, seed=step + 1)
        with suppress(TargetError):
            actions[operation]()
        was_cut = not drive.has_power
        # Once it is acknowledged, nothing may depend on what is still in the cache.
        drive.cut_power()
        home.kill_target()
        drive.restore_power()
        recover(home, *bystander)
        left = {tenant.name: tenant for tenant in home.all()}
        assert operation == "delete" or read(left["a"], 0, len(data)) == data
        for name in left.keys() & {"a", "b"}:
            home.tenants.delete(name)
        assert_free_space_is_zero(home)
        if not was_cut:
            break
    assert step >= 4
    assert operation != "create" or "b" in left
    assert operation != "grow" or left["a"].size_bytes == 2 * MIB
