"""Roles, the life of a token, and the audit log."""

import json
import shlex
from datetime import datetime, timedelta, timezone

import pytest

from nvmeopf import (
    AuditFilter,
    AuthenticationError,
    ForbiddenError,
    InputError,
    NewSnapshot,
    NewToken,
)
from tests.support.bench import eventually
from tests.support.home import run_sql

NAMED = "nqn.2026-01.org.example:db1"
NAMES = {"name": "a", "tenant": "a", "target": "t", "run_id": "1-a", "file": "a.png"}


def routes(server):
    """Each method, with a path to things that exist."""
    for path, methods in server.http.get("/openapi.json").json()["paths"].items():
        name = {"targets": "t", "nodes": "local"}.get(
            (path.split("/")[2:3] and path.split("/")[2]) or ""
        )
        names = NAMES | {"name": "d" if "/devices/" in path else name or "a"}
        yield from ((method.upper(), path.format(**names)) for method in methods)


def test_a_viewer_sees_no_secret_and_changes_nothing(home):
    open_one, keyed = home.add("a"), home.add("b", auth="dhchap", tls=True, hosts=[NAMED])
    home.host(open_one)
    home.token("a", "tenant")
    home.service.snapshots.create("a", NewSnapshot(name="a"))
    problem = f"the store lacks the key of {open_one.connect.hostnqn}, so it stays out"
    server = home.serve()
    viewer = server.http_as(home.token("v", "viewer"))
    bodies = {
        "/v1/tenants": {"name": "c", "class": "latency", "size": "4MiB"},
        "/v1/tenants/a/rename": {"name": "c"},
        "/v1/tenants/a/move": {"device": "d"},
        "/v1/tenants/a/snapshots": {"name": "c"},
        "/v1/targets/t/devices/d": {"size": "1GiB"},
        "/v1/tokens": {"name": "c", "role": "viewer"},
        "/v1/nodes": {"name": "c", "address": "127.0.0.2"},
        "/v1/targets": {
            "name": "c",
            "port": 4999,
            "devices": {"d": {"kind": "memory", "size": "8M"}},
        },
        "/v1/targets/t/devices": {"name": "c", "kind": "memory", "size": "8MiB"},
        "/v1/runs": {"experiment": "quickstart"},
    }
    before, seen = home.snapshot(), {}
    for method, path in routes(server):
        body = None if method in ("GET", "DELETE") else bodies.get(path, {})
        answer = viewer.request(method, path, json=body)
        if answer.status_code != 403:
            assert answer.is_success, (method, path, answer.text)
            seen[method, path] = answer.text
    assert home.snapshot() == before
    assert {key for key in seen if key[0] != "GET"} == {("POST", "/v1/window")}
    wanted = "status", "tenants", "tenants/a/connections", "stats", "devices"
    assert {("GET", f"/v1/{path}") for path in wanted} | {("GET", "/metrics")} <= seen.keys()

    home.cluster.down()
    run_sql(home.path / "state.db", f"UPDATE tenants SET problem = '{problem}'")
    texts = [*seen.values(), *(viewer.get(f"/v1/{path}").text for path in ("status", "tenants"))]
    assert "lacks the key of (hidden)" in texts[-1]
    secrets = [str(open_one.hosts[0].hostid), NAMED, *keyed.new_keys[0].present().values()]
    assert not [secret for secret in secrets if secret in "".join(texts)]


def test_a_token_expires_and_its_last_use_is_known(home):
    token = home.json("token", "create", "v", "--role=viewer", "--expires=90d")
    lasts = datetime.fromisoformat(token["expires"].replace("Z", "+00:00")) - datetime.now(
        timezone.utc
    )
    assert timedelta(days=89, hours=23) < lasts <= timedelta(days=90)
    assert token["last_used"] is None
    home.service.with_token(token["token"])
    assert home.service.tokens.page().items[0].last_used
    brief = home.service.tokens.create(NewToken(name="b", role="admin", expires="1s"))
    eventually(lambda: datetime.now(timezone.utc) > brief.expires)
    with pytest.raises(AuthenticationError, match="expired on"):
        home.service.with_token(brief.token)
    for wrong in ("90", "0d", "soon", "99999999d"):
        errors = home.command("token", "create", "x", "--role=admin", "--expires", wrong, status=2)
        assert "is not a period" in errors[1]


def test_failed_logins_are_limited_and_lock_nobody_out(home):
    server = home.serve()
    stranger = server.http_as("opf_guess")
    answers = [stranger.get("/v1/tenants") for _ in range(22)]
    assert [each.status_code for each in answers] == [401] * 20 + [429] * 2
    assert int(answers[-1].headers["Retry-After"]) > 0
    assert server.http.get("/v1/tenants").status_code == 200
    assert server.log.read_text().count("failed logins from 127.0.0.1") == 1


def test_an_old_store_revives_no_token(home):
    home.add("a")
    revoked, of_removed, kept = home.token("ops"), home.token("a", "tenant"), home.token("kept")
    home.back_up_store()
    home.service.tokens.revoke("ops")
    home.tenants.delete("a")
    home.restore_store()
    for token in (revoked, of_removed):
        with pytest.raises(AuthenticationError):
            home.service.with_token(token)
    home.service.with_token(kept)
    assert [each.name for each in home.service.tokens.page().items] == ["kept"]
    home.service.with_token(home.token("ops"))


def test_a_revocation_says_how_to_replace_what_the_token_could_have_seen(home):
    open_one, keyed = home.add("a"), home.add("b", auth="dhchap")
    tokens = home.serve().client().tokens
    for name in "ab":
        home.token(name, "tenant")
        (exposed,) = tokens.revoke(name).exposed
        assert home.tenants.get(name).connect.hostnqn in exposed.credential
        home.command(*shlex.split(exposed.fix)[1:])
    assert home.tenants.get("a").connect.hostnqn != open_one.connect.hostnqn
    assert home.tenants.keys("b").items[0].key != keyed.new_keys[0].key
    home.token("v", "viewer")
    assert home.command("token", "revoke", "v")[0] == "Revoked v.\n"


def test_a_tenant_token_fetches_only_its_own_keys_and_only_if_it_may(home):
    tenant, _ = home.add("a", tls=True), home.add("b", tls=True)
    own = home.service.with_token(home.token("a", "tenant")).tenants
    assert own.keys("a").items == tenant.new_keys
    with pytest.raises(InputError, match="no tenant"):
        own.keys("b")
    blind = home.json("token", "create", "b", "--role=tenant", "--no-keys")["token"]
    with pytest.raises(ForbiddenError, match="may not fetch keys"):
        home.service.with_token(blind).tenants.keys("b")


def test_the_audit_log_has_sources_and_filters(home):
    home.add("a")
    client = home.serve().client()
    client.tenants.delete("a")
    with pytest.raises(InputError):
        client.tenants.delete("a")

    def found(**only):
        entries = client.audit.page(only=AuditFilter(**only)).items
        return [(each.action, each.outcome, each.source) for each in entries]

    refused, deleted = (("tenant.delete", outcome, "127.0.0.1") for outcome in ("refused", "ok"))
    created = "tenant.create", "ok", None
    assert found(action="tenant") == found(subject="a", since="1h") == [refused, deleted, created]
    assert found(source="127.0.0.1") == found(actor="token:admin0") == [refused, deleted]
    assert found(outcome="refused") == [refused]
    in_an_hour = datetime.now(timezone(timedelta(hours=-11))) + timedelta(hours=1)
    assert found(until="1h") == found(since=in_an_hour) == found(action="ten%") == []
    listed = json.loads(home.invoke("audit", "--json", "--action=tenant.create").stdout)
    assert [each["subject"] for each in listed] == ["a"]
    assert "an age such as 7d" in home.command("audit", "--since=7", status=2)[1]


def test_the_audit_log_is_kept_whole_unless_it_has_a_retention(home):
    def actions():
        return [each.action for each in home.service.audit.page().items]

    run_sql(home.path / "state.db", "UPDATE audit SET time = '2020-01-01 00:00:00.000000'")
    home.add("a")
    home.serve().http.get("/healthz")
    assert "cluster.up" in actions()
    home.serve("--audit-retention=30d")
    eventually(lambda: "cluster.up" not in actions())
    assert {"audit.prune", "tenant.create"} <= set(actions())
