"""Renaming tenants, and finding them by their labels."""

import json

import pytest

from nvmeopf import ConflictError, NewToken, Rename
from tests.copies.support import contents, exported, fill, snap
from tests.support.hosts.verifier import undisturbed


def test_a_renamed_tenant_keeps_its_hosts_tokens_and_snapshots(home):
    tenant = home.add()
    data = fill(tenant)
    snap(home)
    token = home.service.tokens.create(NewToken(name="own", role="tenant", tenant="a")).token
    with undisturbed(home.host(tenant)):
        renamed = home.tenants.rename("a", Rename(name="b"))
    assert (renamed.name, renamed.uuid) == ("b", tenant.uuid)
    assert renamed.connect.subnqn == tenant.connect.subnqn
    assert exported(home.service, "b", "s") == data
    successor, client = home.add("a"), home.serve().client(token)
    assert not any(contents(successor))
    assert [each.name for each in client.tenants.page().items] == ["b"]
    with pytest.raises(ConflictError, match="b"):
        home.tenants.rename("a", Rename(name="b"))
    home.assert_consistent()

    spec = home.cluster.spec().model_dump(mode="json")
    home.lose_store()
    home.up(adopt=True, **spec["targets"])
    assert {each.name: each.uuid for each in home.all()} == {"a": successor.uuid, "b": tenant.uuid}


def test_the_list_shows_the_tenants_that_match_every_filter(home):
    home.add("a", labels={"team": "web", "tier": "50% 'gold'"})
    home.add("b", "latency", labels={"team": "web"})
    home.add("c")
    server = home.serve()
    for env in ({}, {"NVMEOPF_SERVER": server.url, "NVMEOPF_TOKEN": server.token}):

        def names(*filters, env=env):
            done = home.invoke("tenant", "list", "--json", *filters, env=env)
            return "".join(each["name"] for each in json.loads(done.stdout))

        assert names("--label=team=web") == "ab"
        assert names("--label=tier") == names("--label=tier=50% 'gold'") == "a"
        assert names("--label=tier=5%") == ""
        assert names("--label=team=web", "--class=latency") == "b"
        assert names("--device=t/d", "--state=active") == "abc"
    home.invoke("tenant", "set", "a", "--remove-label=tier", "--label=zone=1")
    assert home.tenants.get("a").labels == {"team": "web", "zone": "1"}
