"""The REST API of a real server: access, errors, paging, metrics and TLS."""

import json
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

import nvmeopf
from nvmeopf import NewDevice, NewSnapshot, NewTenant, TenantChange, every
from nvmeopf.units import MIB
from tests.support.home import file_device, target_spec
from tests.support.hosts.rawhost import BLOCK

NEW = {"name": "db", "class": "latency", "size": "4MiB"}
BUCKET = "tenant_latency_seconds_bucket"


@pytest.fixture
def server(home):
    return home.serve()


def refusal(response):
    assert set(response.json()["error"]) == {"code", "message", "field"}
    return response.status_code, response.json()["error"]["field"]


def test_a_tenants_life(home, server):
    assert server.url.startswith("http://127.0.0.1:")
    created = server.http.post("/v1/tenants", json=NEW)
    path, tenant = created.headers["Location"], home.tenants.get("db")
    assert (created.status_code, created.json()) == (201, tenant.model_dump(mode="json"))
    assert server.http.get(path).json() == created.json()
    host = home.host(tenant)
    changed = server.http.patch(path, json={"class": "throughput", "size": 8 * MIB}).json()
    assert (changed["class"], changed["size_bytes"]) == ("throughput", 8 * MIB)
    assert server.http.delete(path).status_code == 204
    assert host.is_cut_off()
    assert refusal(server.http.get(path)) == (404, None)


def test_lists_are_filtered_by_target(new_home):
    home = new_home().up(t=target_spec(), u=target_spec())
    for name, target in zip("abcd", "tutu", strict=True):
        home.add(name, target=target)
    server = home.serve()
    client = server.client()
    first = server.http.get("/v1/tenants?target=u&limit=1").json()
    assert ([each["name"] for each in first["items"]], first["next"]) == (["b"], "b")
    for way in (client, home.service):
        assert [each.name for each in way.tenants.page("b", target="u").items] == ["d"]
        assert [each.target for each in way.cluster.devices(target="u").items] == ["u"]
        stats = way.stats(target="t")
        assert ([each.name for each in stats.tenants], stats.targets) == (["a", "c"], {"t": True})
    listed = json.loads(home.invoke("tenant", "list", "--target=t", "--json").stdout)
    assert [each["name"] for each in listed] == ["a", "c"]
    for path in ("tenants", "devices", "stats"):
        for name in ("v", "", "%00"):
            assert refusal(server.http.get(f"/v1/{path}?target={name}")) == (422, "target")
    own = server.http_as(home.token("a", "tenant"))
    assert "(there are: t)" in own.get("/v1/tenants?target=u").text


def test_a_body_takes_the_command_lines_words(home, server):
    nqn, hostid = "nqn.2026-01.org.example:h", "6f1c7a52-0b7e-4d0c-9a55-3f5f1f0c2d11"
    limits = {"max_iops": 5, "max_bytes_per_s": "1MiB", "latency_budget": 3, "allow": ["::1"]}
    new = {**NEW, **limits, "device": "t/d", "hosts": [f"{nqn},{hostid}"], "depth": 4}
    assert server.http.post("/v1/tenants", json=new).json()["hosts"] == [
        {"hostnqn": nqn, "hostid": hostid}
    ]
    change = dict.fromkeys(("max_iops", "max_bytes_per_s", "p99_target"), "none")
    change |= dict.fromkeys(("latency_budget", "pattern", "io_size", "depth"), "auto")
    change |= {"add_hosts": ["new", f"{nqn}2"], "allow": ["any"]}
    found = server.http.patch("/v1/tenants/db", json=change).json()
    assert [host["hostnqn"][:11] for host in found["hosts"]] == [nqn[:11], "nqn.2014-08", nqn[:11]]
    assert [found[key] for key in (*limits, "depth")] == [None, None, 8, [], None]
    bad = server.http.patch("/v1/tenants/db", json={"add_hosts": ["old"]})
    assert refusal(bad) == (422, "add_hosts.0.hostnqn")


def test_the_doctor_accepts_stored_devices_outside_the_device_folders(new_home, tmp_path):
    home = new_home().up(t=target_spec(d=file_device(path=tmp_path / "outside.img")))
    diagnosis = home.serve().client().cluster.doctor()
    assert [each for each in diagnosis.findings if each.severity == "error"] == []


def test_racing_retries_make_one_volume(home, server):
    def post(key):
        return server.http.post("/v1/tenants", json=NEW, headers={"Idempotency-Key": key})

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(post, ["same"] * 8))
    assert {(each.status_code, each.text) for each in answers} == {(201, answers[0].text)}
    assert refusal(post("other")) == (409, "name")
    assert len(home.live().volumes) == 1


def test_bad_input_names_its_field_and_changes_nothing(home, server):
    home.add("a")
    before = home.snapshot()
    bad = {
        "name": ["", "a b", "../x", "x" * 64, "db\n", "é", "\0", None, 5],
        "class": ["fast", None],
        "size": [0, -4096, 1000, "10GB", "lots", True, 2**70, "1e999", None, [1]],
        "weight": [0, 1001, "2", True, 1.5],
        "window": [0, 1025, "big"],
        "max_iops": [-1, 2**63],
        "max_bytes_per_s": [-1, "fast"],
        "target": ["nowhere"],
        "colour": ["red"],
    }
    for field, values in bad.items():
        for value in values:
            answer = server.http.post("/v1/tenants", json={**NEW, field: value})
            assert refusal(answer) == (422, field), value
    nqns = ["host1", "nqn.2026-01.org.x:a,b", "nqn.a b", "nqn.2026-01.x:" + "a" * 210]
    changes = [
        *(({"hosts": [{"hostnqn": nqn}]}, "hosts.0.hostnqn") for nqn in nqns),
        ({"hosts": [{"hostnqn": "nqn.2026-01.x:\u200b"}]}, "hosts.0.hostnqn"),
        ({"add_hosts": [{"hostid": "7"}]}, "add_hosts.0.hostid"),
        *(({"allow": [text]}, "allow.0") for text in ("a.b", "10.0.0.1/8", "::/129", "fe80::1%lo")),
        *(({key: None}, key) for key in ("class", "size", "weight", "hosts", "allow")),
        ({"name": "b"}, "name"),
    ]
    for change, field in changes:
        assert refusal(server.http.patch("/v1/tenants/a", json=change)) == (422, field), change
    assert refusal(server.http.post("/v1/tenants", json={**NEW, "size": "1GiB"})) == (409, "size")
    assert home.snapshot() == before


def test_every_error_has_the_one_shape(server):
    def post(content, kind="application/json"):
        return server.http.post("/v1/tenants", content=content, headers={"Content-Type": kind})

    answers = [
        (post("{"), 400),
        (post(b"\xff\xfe\xfd"), 400),
        (post("[" * 100_000), 400),
        (post("[]"), 422),
        (post(""), 422),
        (post("name=db", "application/x-www-form-urlencoded"), 422),
        (post('{"name": "\\ud800", "class": "latency", "size": NaN}'), 422),
        (post('{"\\ud800": 1}'), 422),
        (post(" " * 300_000), 413),
        (post(iter([b" " * 100_000] * 3)), 413),
        (server.http.get("/v1/nothing"), 404),
        (server.http.put("/v1/tenants"), 405),
        (server.http.get("/v1/tenants?limit=0"), 422),
        (server.http.get("/v1/audit?after=x"), 422),
    ]
    assert [refusal(answer)[0] for answer, _ in answers] == [status for _, status in answers]


def test_pages_skip_nothing_when_items_come_and_go(home, server):
    for name in "abcde":
        home.add(name, size=MIB)
    first = server.http.get("/v1/tenants?limit=2").json()
    home.tenants.delete("a")
    rest = server.http.get("/v1/tenants", params={"after": first["next"], "limit": 3}).json()
    assert [item["name"] for item in first["items"] + rest["items"]] == list("abcde")
    assert rest["next"] is None


def routes(server):
    """Each operation under /v1 with a body that is valid, aimed at things that exist."""
    bodies = {
        "/v1/tenants": NEW,
        "/v1/tenants/{name}/rename": {"name": "n"},
        "/v1/tenants/{name}/move": {"device": "d"},
        "/v1/tenants/{tenant}/snapshots": {"name": "n"},
        "/v1/targets/{target}/devices/{name}": {"size": "1GiB"},
        "/v1/nodes": {"name": "n"},
        "/v1/targets": {"name": "n", "port": 1},
        "/v1/targets/{target}/devices": {"name": "n", "kind": "file", "size": "16MiB"},
        "/v1/tokens": {"name": "n", "role": "admin"},
        "/v1/runs": {"experiment": "quickstart", "scale": "smoke"},
    }
    names = {"name": "t", "tenant": "t", "target": "t", "run_id": "t", "file": "t.png"}
    for path, methods in server.http.get("/openapi.json").json()["paths"].items():
        for method in methods if path.startswith("/v1") else ():
            yield method, path.format(**names), bodies.get(path, {})


def test_no_route_works_without_a_token_and_few_with_a_tenants(home):
    home.add("t")
    home.service.snapshots.create("t", NewSnapshot(name="t"))
    server = home.serve("--max-failed-logins=1000")
    tenant, before = server.http_as(home.token("t", "tenant")), home.snapshot()
    strangers, allowed = [server.http_as(None), server.http_as("opf_guess")], set()
    for method, path, body in routes(server):
        for stranger in strangers:
            assert refusal(stranger.request(method, path, json=body)) == (401, None)
        if (answer := tenant.request(method, path, json=body)).status_code != 403:
            allowed.add(f"{answer.status_code} {method} {path}")
    reads = ["tenants", "tenants/t", "tenants/t/stats", "tenants/t/connections", "stats", "window"]
    reads += ["tenants/t/snapshots", "tenants/t/snapshots/t"]
    others = {"200 patch /v1/tenants/t", "200 post /v1/window"}
    others |= {f"200 post /v1/tenants/t/{last}" for last in ("would-disconnect", "reveal-keys")}
    assert allowed == {*others, *(f"200 get /v1/{path}" for path in reads)}
    assert home.snapshot() == before


def test_a_tenant_sees_only_itself_and_can_only_give_things_up(home, server):
    home.add("me", weight=5, max_iops=1000, max_bytes_per_s=MIB, latency_budget=1, allow=["::1"])
    home.add("other")
    me = server.http_as(home.token("me", "tenant"))
    for path in ("/v1/tenants", "/v1/stats", "/metrics"):
        assert '"me"' in me.get(path).text
        assert '"other"' not in me.get(path).text
    for method, path in (("GET", ""), ("GET", "/stats"), ("PATCH", ""), ("DELETE", "")):
        assert refusal(me.request(method, f"/v1/tenants/other{path}", json={})) == (404, None)
    gains = {
        "class": ["latency"],
        "size": ["8MiB"],
        "weight": [6],
        "latency_budget": [2, None],
        "max_iops": [1001, 0, None],
        "max_bytes_per_s": ["2MiB", None],
        "allow": [[]],
        "hosts": [[{}]],
    }
    for field, values in gains.items():
        for value in values:
            assert refusal(me.patch("/v1/tenants/me", json={field: value})) == (403, field)
    home.set("me", tenant_class="latency", latency_budget=None)
    refused = me.patch("/v1/tenants/me", json={"latency_budget": 8})
    assert refusal(refused) == (403, "latency_budget")
    less = {"weight": 4, "max_iops": 999, "window": 8, "latency_budget": 0, "hosts": []}
    assert less.items() <= me.patch("/v1/tenants/me", json=less).json().items()


def test_tokens_are_stored_hashed_and_end_with_revocation_or_their_tenant(home, server):
    home.add("a")
    secrets = [home.token("ops"), home.token("a", "tenant")]
    clients = [server.client(secret) for secret in secrets]
    assert [client.tenants.get("a").name for client in clients] == ["a", "a"]
    stored = b"".join(file.read_bytes() for file in [*home.path.glob("state.db*"), server.log])
    assert not any(secret[4:].encode() in stored for secret in secrets)
    server.client().tokens.revoke("ops")
    home.tenants.delete("a")
    home.add("a")
    for client in clients:
        with pytest.raises(nvmeopf.AuthenticationError):
            client.tenants.get("a")


def test_the_audit_log_has_who_asked_for_what_and_how_it_ended(home, server):
    server.http.post("/v1/tenants", json=NEW)
    server.http_as(home.token("db", "tenant")).patch("/v1/tenants/db", json={"weight": 9})
    refused, _, created = server.client().audit.page(limit=3).items
    assert (created.actor, created.action) == ("token:admin0", "tenant.create")
    assert created.subject == "db"
    assert (created.outcome, created.request["size"]) == ("ok", 4 * MIB)
    assert (refused.actor, refused.outcome) == ("token:db", "refused")
    assert refused.request == {"weight": 9}
    older = server.client().audit.page(after=str(created.id)).items
    assert older[-1].action == "cluster.up"


def test_an_admin_token_reaches_files_only_in_the_device_folders(home, tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    (precious := tmp_path / "precious").write_bytes(b"x" * 16 * MIB)
    (allowed / "link").symlink_to(precious)
    http = home.serve("--device-folder", allowed).http
    spec = http.get("/v1/cluster").json()
    for path in (precious, allowed / "link", allowed / "../precious", "../../precious"):
        spec["targets"]["t"]["devices"]["e"] = {"kind": "file", "path": str(path)}
        answer = http.post("/v1/cluster/up", json={"cluster": spec, "erase": ["t/e"]})
        assert refusal(answer) == (403, "targets.t.devices.e.path")
    assert precious.read_bytes() == b"x" * 16 * MIB
    device = {"name": "e", "kind": "file", "path": str(allowed / "new"), "size": "1MiB"}
    assert refusal(http.post("/v1/targets/t/devices", json=device)) == (422, "size")
    assert http.post("/v1/targets/t/devices", json={**device, "size": "16MiB"}).status_code == 201


def scrape(http):
    samples = {}
    for family in text_string_to_metric_families(http.get("/metrics").raise_for_status().text):
        for name, labels, value, *_ in family.samples:
            samples[name.removeprefix("nvmeopf_"), labels.get("tenant"), labels.get("le")] = value
    return samples


def test_metrics_count_what_hosts_did_and_forget_a_deleted_tenant(home, server):
    # More than one page of the target's.
    home.cluster.add_device("t", NewDevice(name="big", kind="file", size="1GiB"))
    tenants = [home.add(f"n{index}", "latency", MIB) for index in range(70)]
    host = home.host(tenants[-1])
    for _ in range(5):
        host.write(0, bytes(2 * BLOCK))
        host.read(0, BLOCK)
    found = scrape(server.http)
    expected = {"ios_total": 10, "connections": 1}
    expected |= {"read_bytes_total": 5 * BLOCK, "written_bytes_total": 10 * BLOCK}
    assert {name: found[f"tenant_{name}", "n69", None] for name in expected} == expected
    buckets = [value for key, value in found.items() if key[:2] == (BUCKET, "n69")]
    assert buckets == sorted(buckets)
    assert buckets[-2:] == [10, 10]
    assert found["tenant_latency_seconds_sum", "n69", None] > 0
    home.tenants.delete("n69")
    assert {key[1] for key in scrape(server.http)} == {None, *(f"n{index}" for index in range(69))}
    assert refusal(server.http_as(None).get("/metrics")) == (401, None)
    home.cluster.down()
    assert scrape(home.serve("--public-metrics").http_as(None))["target_up", None, None] == 0


def test_tls_with_and_without_client_certificates(home, tmp_path):
    authority = trustme.CA()
    ca, own, theirs = (tmp_path / name for name in ("ca", "own", "theirs"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(theirs)
    server = home.serve("--tls-cert", own)
    assert server.client(ca_file=ca).cluster.target("t").state == "running"
    with pytest.raises(nvmeopf.ServerError, match="CERTIFICATE_VERIFY_FAILED"):
        server.client().cluster.status()
    mutual = home.serve("--tls-cert", own, "--tls-client-ca", ca)
    assert mutual.client(ca_file=ca, certificate=theirs).tenants.page().items == []
    with pytest.raises(httpx.TransportError):
        mutual.http_as(mutual.token, verify=ssl.create_default_context(cafile=ca)).get("/healthz")
    assert "--tls-cert" in home.command("serve", "--port", 0, "--tls-cert", ca, status=2)[1]


def test_the_client_gives_what_the_service_does(home, server):
    client = server.client()
    new = NewTenant(name="a", tenant_class="latency", size=MIB, max_iops=5)
    tenant = client.tenants.create(new)
    assert list(every(client.tenants.page)) == home.all() == [tenant]
    assert client.tenants.update("a", TenantChange(weight=2)).max_iops == 5
    assert client.tenants.update("a", TenantChange(max_iops=None)).max_iops is None
    reads = {"status": (), "spec": (), "nodes": (), "targets": (), "devices": ()}
    for method, names in {**reads, "node": ["local"], "target": "t", "device": "td"}.items():
        ours, theirs = (getattr(each.cluster, method)(*names) for each in (home.service, client))
        assert ours.model_dump() == theirs.model_dump()
    with pytest.raises(nvmeopf.NoSpaceError, match=r"^size: no space") as caught:
        client.tenants.update("a", TenantChange(size="1GiB"))
    assert caught.value.field == "size"
    with pytest.raises(nvmeopf.NotFoundError):
        client.tenants.delete("../targets/t")
