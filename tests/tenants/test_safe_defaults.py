"""Which hosts need a key when nobody has asked for one."""

import pytest

from nvmeopf import ForbiddenError, NewTenant, TenantChange
from nvmeopf.system.machine import free_port
from tests.support.home import file_device, run_sql
from tests.support.hosts.verifier import undisturbed
from tests.support.network import needs_root

NAMED = "nqn.2026-01.org.example:db1"
FROM_NVME_CLI = "nqn.2014-08.org.nvmexpress:uuid:4c4c4544-0042-4410-8051-b4c04f4d3232"


@pytest.fixture
def exposed(network, new_home):
    """A home whose target listens on a network of namespaces."""
    target = {"port": free_port(network.address), "devices": {"d": file_device()}, "node": "here"}
    return new_home().up(nodes={"here": {"address": network.address}}, t=target)


def warned_of(home):
    return [each.subject for each in home.cluster.doctor().findings if "guesses" in each.problem]


@needs_root
def test_a_named_host_needs_a_key_unless_something_else_guards_it(exposed, keep):
    cases = {
        "named": ({"hosts": [NAMED]}, "dhchap"),
        "uuid": ({"hosts": [FROM_NVME_CLI]}, "dhchap"),
        "anywhere": ({"hosts": [NAMED], "allow": ["0.0.0.0/0"]}, "dhchap"),
        "generated": ({}, "none"),
        "listed": ({"hosts": [NAMED], "allow": ["192.0.2.0/24"]}, "none"),
        "secure": ({"hosts": [NAMED], "tls": True}, "none"),
        "declined": ({"hosts": [FROM_NVME_CLI], "auth": "none"}, "none"),
    }
    made = {name: exposed.add(name, **settings) for name, (settings, _) in cases.items()}
    assert {name: each.auth for name, each in made.items()} == {n: c[1] for n, c in cases.items()}
    with pytest.raises(PermissionError, match="wants the DH-HMAC-CHAP key"):
        exposed.host(made["named"])
    assert exposed.host(made["named"], key_file=keep(made["named"])).read(0, 4096) == bytes(4096)
    assert warned_of(exposed) == ["tenant declined"]
    new = NewTenant(name="by-rest", tenant_class="latency", size="4MiB", hosts=[NAMED])
    assert exposed.serve().client().tenants.create(new).auth == "dhchap"


def test_on_loopback_it_needs_none(home):
    assert home.add(hosts=[NAMED]).auth == "none"
    assert home.set("a", add_hosts=[FROM_NVME_CLI]).new_keys == []
    assert warned_of(home) == []


@needs_root
def test_a_host_that_is_named_later_gets_a_key_and_the_others_go_on(exposed, keep):
    tenant = exposed.add("a")
    with undisturbed(exposed.host(tenant)):
        both = exposed.set("a", add_hosts=[NAMED, "new"])
    assert (both.auth, both.keyed_hosts, both.disconnected) == ("partial", [NAMED], [])
    with pytest.raises(PermissionError):
        exposed.host(both, 1)
    exposed.kill_target()
    exposed.up().host(both, 1, key_file=keep(both))
    exposed.host(both, 2)
    with pytest.raises(ForbiddenError):
        exposed.service.with_token(exposed.token("a", "tenant")).tenants.update(
            "a", TenantChange(auth="none")
        )
    third = exposed.set("a", add_hosts=[FROM_NVME_CLI], auth="none")
    assert (third.new_keys, third.keyed_hosts) == ([], [NAMED])
    assert exposed.set("a", auth="none").keyed_hosts == []


@needs_root
def test_networks_that_add_up_to_every_address_are_no_allow_list(exposed):
    assert exposed.add(hosts=[NAMED], allow=["0.0.0.0/1", "128.0.0.0/1"]).auth == "dhchap"


@needs_root
def test_a_tenant_from_before_stays_as_it_is_and_the_doctor_points_it_out(exposed):
    tenant = exposed.add("old", hosts=[NAMED], auth="none")
    run_sql(exposed.path / "state.db", "UPDATE tenants SET request = NULL")
    assert exposed.set("old", weight=2, hosts=[NAMED]).auth == "none"
    exposed.host(tenant)
    assert warned_of(exposed) == ["tenant old"]
    exposed.set("old", auth="dhchap")
    assert warned_of(exposed) == []
