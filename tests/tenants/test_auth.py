"""Tenants whose hosts must prove their NQN by DH-HMAC-CHAP."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from nvmeopf import ForbiddenError, InputError, NewTenant, TenantChange, Up
from nvmeopf.schema.hosts import Host as Identity
from nvmeopf.schema.keys import DHCHAP, TLS
from nvmeopf.system.linux import connect_script
from nvmeopf.system.linux.fabrics import Login
from tests.support.bench import finish_load
from tests.support.home import target_spec
from tests.support.hosts import rawauth
from tests.support.hosts.libopf import SHM_ONLY
from tests.support.hosts.rawauth import AUTHENTICATION_REQUIRED, MUST_AUTHENTICATE, authenticate
from tests.support.hosts.rawhost import (
    DISCOVERY_NQN,
    FABRICS,
    GET_LOG,
    IDENTIFY,
    WRITE,
    Queue,
    command,
    io,
)
from tests.support.hosts.rawshm import OFFER, SHM
from tests.support.hosts.verifier import is_cut_off, store, undisturbed
from tests.support.spdk import needs_installed

WRONG_KEY = "the target refuses this DH-HMAC-CHAP key for this host"


def test_a_key_is_known_by_its_checksum():
    key = DHCHAP.new_key()
    assert DHCHAP.is_key(key)
    assert key != DHCHAP.new_key()
    damaged = key[:12] + ("B" if key[12] == "A" else "A") + key[13:]
    wrong = [damaged, key[:-1], key.replace(":00:", ":04:"), "", "DHHC-1:00:é:"]
    assert not any(map(DHCHAP.is_key, wrong))


def test_a_script_puts_no_key_in_a_command_line_or_a_unit():
    keys = {"key": DHCHAP.new_key(), "ctrl_key": DHCHAP.new_key(), "tls_key": TLS.new_key()}
    login = Login("127.0.0.1", 4420, "nqn.2026-01.a.b:t:1", "nqn.2026-01.a.b:h", "0", **keys)
    script = connect_script.script(login, Path("/dev/x"), persist=True)
    shellcheck = [Path(sys.executable).with_name("shellcheck"), "--severity=warning", "-"]
    subprocess.run(shellcheck, input=script, text=True, check=True)
    assignment = f"keys={shlex.quote(login.secrets())}"
    assert assignment in script
    rest = script.replace(assignment, "") + repr(login) + str(login.command())
    assert not re.search("DHHC-1|NVMeTLSkey-1", rest)


def test_only_a_host_with_its_own_key_gets_in(home, keep, monkeypatch):
    tenant = home.add("a", auth="dhchap", hosts=[Identity.generate().model_dump() for _ in "12"])
    mine, others = (keep(each.key) for each in tenant.new_keys)
    for options, error, said in (
        ({}, PermissionError, "the target wants the DH-HMAC-CHAP key of nqn"),
        ({"key_file": others}, PermissionError, WRONG_KEY),
        ({"key_file": keep(DHCHAP.new_key())}, PermissionError, WRONG_KEY),
        ({"key_file": keep(mine.read_text()[:-9])}, OSError, "does not hold a whole DHHC-1 key"),
        ({"key_file": mine.read_text()}, OSError, "cannot read the key file: No such file"),
    ):
        with pytest.raises(error, match=said) as caught:
            home.host(tenant, **options)
        assert "DHHC-1:" not in str(caught.value)
    data = store(home.host(tenant, key_file=mine))
    monkeypatch.setenv("OPF_DHCHAP_KEY_FILE", str(others))
    assert home.host(tenant, 1).read(0, len(data)) == data
    assert home.host(home.add("open")).read(0, 4096) == bytes(4096)


def test_windows_and_shared_memory_work_after_the_proof(home, keep, monkeypatch):
    monkeypatch.delenv("OPF_CHANNEL")
    tenant = home.add("a", auth="dhchap", window=16)
    file = keep(tenant)
    for channel in ("tcp", "shm"):
        options = f"--key-file={file} --channel={channel} --pattern=randrw --depth=64"
        result = finish_load(home.start_load("--seconds=0.3 --verify", tenant, options))["a"]
        assert (result["errors"], result["window"], result["channel"]) == (0, 16, channel)
        assert result["verified"] > 0
    with pytest.raises(PermissionError):
        home.host(tenant, flags=SHM_ONLY)


def test_a_host_that_has_proved_nothing_can_do_nothing_and_is_dropped(home, keep):
    tenant = home.add("a", auth="dhchap")
    where, nqn = (tenant.connect.address, tenant.connect.port), tenant.connect.subnqn
    owner = home.host(tenant, key_file=keep(tenant))
    data = store(owner)
    home.call("opf_set_options", connect_timeout_ms=1000)

    # As a controller of its own, and then as one more queue of the owner's.
    admin, queue = Queue(*where), Queue(*where, opf=True, features=SHM)
    connected = admin.connect(nqn, tenant.hosts[0])
    assert (connected.status, connected.result & MUST_AUTHENTICATE) == (0, MUST_AUTHENTICATE)
    own, owners = connected.result & 0xFFFF, 1
    assert queue.connect(nqn, tenant.hosts[0], qid=1, cntlid=own).status == 0x182
    assert queue.connect(nqn, tenant.hosts[0], qid=2, cntlid=owners).status == 0
    for asked, request, payload in (
        (admin, command(IDENTIFY, 1, length=4096), b""),
        (admin, command(FABRICS, 1, nsid=0, dwords=(0, 0x14, 0x460001)), b""),
        (queue, io(WRITE, 1, in_capsule=True), bytes(4096)),
        (queue, command(FABRICS, 1, nsid=OFFER, length=64, dwords=(2**20, 0)), b""),
    ):
        response, returned = asked.call(request, payload)
        assert (response.status, returned) == (AUTHENTICATION_REQUIRED, b"")
    for each in (admin, queue):
        assert each.until_closed() == []
        each.sock.close()
    assert "did not authenticate in time" in home.daemon().log.read_text()
    assert owner.read(0, len(data)) == data


def test_a_change_of_keys_cuts_off_those_it_concerns_and_no_others(home, keep):
    tenant = home.add("a")
    unproved, nqn = home.host(tenant), tenant.connect.hostnqn
    data = store(unproved, 2**20)
    first = keep(home.set("a", auth="dhchap"))
    assert is_cut_off(unproved)

    both = home.set("a", add_hosts=[Identity.generate().model_dump()])
    assert [each.hostnqn for each in both.new_keys] == [both.hosts[1].hostnqn]
    old = home.host(tenant, key_file=first)
    with undisturbed(home.host(both, 1, key_file=keep(both))):
        assert home.set("a", window=4).new_keys == []
        assert not is_cut_off(old)
        second = keep(home.set("a", renew_keys=[nqn]))
        assert is_cut_off(old)
    with pytest.raises(PermissionError, match=WRONG_KEY):
        home.host(tenant, key_file=first)
    assert home.host(tenant, key_file=second).read(2**20, len(data)) == data

    assert home.set("a", auth="none").new_keys == []
    assert home.host(tenant).read(2**20, len(data)) == data
    assert home.call("opf_host_list_keys") == []
    with pytest.raises(InputError, match="has no keys"):
        home.set("a", renew_keys=[nqn])
    home.set("a", auth="dhchap")
    home.tenants.delete("a")
    assert home.call("opf_host_list_keys") == []


def test_a_host_proves_its_key_again_to_a_target_that_has_restarted(home, keep):
    tenant = home.add("a", auth="dhchap")
    host = home.host(tenant, key_file=keep(tenant), reconnect_ms=60000)
    data = store(host)
    home.kill_target()
    home.up()
    assert host.read(0, len(data)) == data
    assert host.info.reconnects == 1
    with pytest.raises(PermissionError):
        home.host(tenant)


def test_a_key_is_shown_only_on_request_and_is_kept_only_in_the_store_and_for_its_target(home):
    server = home.serve()
    new = NewTenant(name="a", tenant_class="latency", size="4MiB", auth="dhchap")
    client = server.client()
    (first,) = client.tenants.create(new, "once").new_keys
    assert client.tenants.create(new, "once").new_keys == []
    shown = home.command("tenant", "set", "a", "--renew-key", first.hostnqn)[0]
    (second,) = client.tenants.keys("a").items
    assert re.findall(r"DHHC-1:\S+", shown) == [second.key, second.ctrl_key]
    assert len({first.key, first.ctrl_key, second.key, second.ctrl_key}) == 4
    assert client.audit.page(limit=1).items[0].action == "tenant.keys"

    answers = [
        server.http.get(f"/v1/{path}") for path in ("tenants", "tenants/a", "audit", "cluster")
    ]
    assert all(answer.is_success for answer in answers)
    texts = [answer.text for answer in answers] + [home.invoke("tenant", "show", "a").output]
    dumps = [home.call("nvmf_get_subsystems"), home.call("opf_host_list_keys")]
    dumps.append(home.call("framework_get_config", name="nvmf"))
    texts += map(json.dumps, dumps)
    assert not [text for text in texts if "DHHC-1:" in text]
    files = [path for path in home.path.rglob("*") if path.is_file()]
    holders = [path for path in files if b"DHHC-1:" in path.read_bytes()]
    (saved,) = (path for path in holders if path.name not in ("state.db", "state.db-wal"))
    assert saved.parent == home.daemon().folder / "restore"
    assert re.findall(r'DHHC-1:[^"]+', saved.read_text()) == [second.key, second.ctrl_key]
    assert {path.stat().st_mode & 0o077 for path in holders} == {0}


def test_a_tenants_own_token_can_turn_it_on_but_not_off(home):
    tenant = home.add("a")
    tenants = home.serve().client(home.token("a", "tenant")).tenants
    assert len(tenants.update("a", TenantChange(auth="dhchap")).new_keys) == 1
    for change in ({"auth": "none"}, {"renew_keys": [tenant.connect.hostnqn]}):
        with pytest.raises(ForbiddenError):
            tenants.update("a", TenantChange(**change))


def test_without_the_store_its_hosts_stay_out_until_they_get_new_keys(new_home, keep):
    target = target_spec()
    home = new_home().up(t=target)
    tenant = home.add("a", auth="dhchap")
    lost = keep(tenant)
    data = store(home.host(tenant, key_file=lost))
    home.cluster.down()
    home.lose_store()
    home.cluster.up(Up(cluster={"targets": {"t": target}}, adopt=True))
    assert "the store lacks the key of" in home.tenants.get("a").problem
    for options in ({}, {"key_file": lost}):
        with pytest.raises(PermissionError):
            home.host(tenant, **options)
    renewed = home.set("a", renew_keys=[tenant.connect.hostnqn])
    assert renewed.problem is None
    assert home.host(tenant, key_file=keep(renewed)).read(0, len(data)) == data


def test_the_target_proves_its_own_key_to_a_host_that_asks(home, keep):
    tenant, other = home.add("a", auth="dhchap"), home.add("b", auth="dhchap")
    key, ctrl_key = keep(tenant), keep(tenant.new_keys[0].ctrl_key)
    assert home.host(tenant, key_file=key, ctrl_key_file=ctrl_key).read(0, 4096) == bytes(4096)
    with pytest.raises(PermissionError, match="has not proved the controller key"):
        home.host(tenant, key_file=key, ctrl_key_file=keep(other.new_keys[0].ctrl_key))
    # An impostor could simply not ask.
    with pytest.raises(PermissionError, match="proves no controller key"):
        home.host(home.add("open"), key_file=key, ctrl_key_file=ctrl_key)


def connected(cleanup, tenant, subnqn):
    queue = Queue(tenant.connect.address, tenant.connect.port)
    cleanup.callback(queue.sock.close)
    assert queue.connect(subnqn, tenant.hosts[0]).status == 0
    return queue


def discover(queue):
    """The status, and the start of the log page."""
    enabled = queue.call(command(FABRICS, 1, nsid=0, dwords=(0, 0x14, 0x460001)))[0]
    fetched, page = queue.call(command(GET_LOG, 1, nsid=0, length=4096, dwords=[0x70 | 1023 << 16]))
    assert enabled.status == fetched.status
    return fetched.status, page


def test_discovery_needs_one_of_the_hosts_keys(home, cleanup):
    first = home.add("a", auth="dhchap")
    second = home.add("b", auth="dhchap", hosts=[first.hosts[0].model_dump()])
    stranger, hostnqn = home.add("c", auth="dhchap"), first.connect.hostnqn
    for tenant in (first, second):
        queue = connected(cleanup, first, DISCOVERY_NQN)
        assert discover(queue) == (AUTHENTICATION_REQUIRED, b"")
        assert authenticate(queue, tenant.new_keys[0].key, hostnqn, DISCOVERY_NQN)
        assert tenant.connect.subnqn.encode() in discover(queue)[1]
    home.set("b", renew_keys=[hostnqn])
    assert queue.until_closed() == []

    queue = connected(cleanup, first, DISCOVERY_NQN)
    assert not authenticate(queue, stranger.new_keys[0].key, hostnqn, DISCOVERY_NQN)
    assert queue.until_closed() == []
    queue = connected(cleanup, first, first.connect.subnqn)
    renewed = home.tenants.keys("b").items[0].key
    assert not authenticate(queue, renewed, hostnqn, first.connect.subnqn)
    assert discover(connected(cleanup, home.add("open"), DISCOVERY_NQN))[0] == 0


def test_a_host_with_an_open_tenant_discovers_only_that_without_a_key(home, cleanup):
    keyed = home.add("a", auth="dhchap")
    hosts = [keyed.hosts[0].model_dump()]
    home.add("b", tls=True, hosts=hosts)
    home.add("of-another-host")
    open_one = home.add("c", hosts=hosts)
    status, page = discover(connected(cleanup, keyed, DISCOVERY_NQN))
    assert (status, page[8]) == (0, 1)
    assert re.findall(rb"nqn\.[^\0]+", page) == [open_one.connect.subnqn.encode()]


def test_a_reply_cannot_be_replayed_and_a_host_may_prove_its_key_again(home, cleanup):
    tenant = home.add("a", auth="dhchap")
    subnqn = tenant.connect.subnqn
    identity = tenant.new_keys[0].key, tenant.connect.hostnqn, subnqn
    queue, thief = connected(cleanup, tenant, subnqn), connected(cleanup, tenant, subnqn)
    reply = rawauth.reply_to(rawauth.exchange(queue, rawauth.negotiation()), *identity)
    assert rawauth.kind_of(rawauth.exchange(queue, reply)) == rawauth.SUCCESS1
    assert authenticate(queue, *identity)
    assert len(home.tenants.connections("a").items) == 1
    rawauth.exchange(thief, rawauth.negotiation())
    assert rawauth.kind_of(rawauth.exchange(thief, reply)) == rawauth.FAILURE1
    assert thief.until_closed() == []
    assert "has not proved its DH-HMAC-CHAP key" in home.daemon().log.read_text()


@needs_installed
def test_a_key_in_spdks_own_keyring_lets_nobody_in(home, keep):
    tenant, key = home.add("a"), DHCHAP.new_key()
    host = {"nqn": tenant.connect.subnqn, "host": tenant.connect.hostnqn}
    home.call("opf_key_add", name="k", key=key)
    home.call("nvmf_subsystem_remove_host", **host)
    home.call("nvmf_subsystem_add_host", **host, dhchap_key="k")
    with pytest.raises(ConnectionError):
        home.host(tenant, key_file=keep(key))
    assert "give it with opf_host_set_keys" in home.daemon().log.read_text()


def test_connecting_a_kernel_host_delivers_the_key_and_never_repeats_a_wrong_one(home, keep):
    tenant = home.add("a", auth="dhchap")
    key, other = tenant.new_keys[0].key, DHCHAP.new_key()
    for file, said in ((key, "cannot read it"), (keep(key[:-5]), "does not hold a whole DHHC-1")):
        errors = home.command("tenant", "connect", "a", "--script", "--key-file", file, status=2)[1]
        assert f"--key-file: {said}" in errors
        assert key[10:30] not in errors
    script = home.invoke("tenant", "connect", "a", "--script").stdout
    assert f"dhchap_secret={key},dhchap_ctrl_secret={tenant.new_keys[0].ctrl_key}" in script
    script = home.invoke("tenant", "connect", "a", "--script", "--key-file", keep(other)).stdout
    assert (other in script, key in script) == (True, False)


def test_saved_keys_are_private_and_work(home, tmp_path):
    tenant = home.add("a", auth="dhchap", tls=True)
    files = home.json("tenant", "keys", "a", "--save", tmp_path / "keys")
    assert {Path(file).stat().st_mode & 0o777 for file in files.values()} == {0o600}
    options = zip(("key_file", "ctrl_key_file", "tls_key_file"), files.values(), strict=True)
    assert home.host(tenant, **dict(options)).info.has_tls
    # SPDK's programs take nothing after the key, and ours take a file from any editor.
    assert all(Path(file).read_text().endswith(":") for file in files.values())
    for file in map(Path, files.values()):
        file.write_text(f"{file.read_text()}\r\n", encoding="utf-8-sig")
    home.command("files", "format", "a", "--yes", env=files)


def test_each_hosts_keys_are_saved_in_files_of_their_own(home, tmp_path):
    for host in home.add("a", tls=True, hosts=["new", "new"]).hosts:
        said = home.command("tenant", "keys", "a", "--host", host.hostnqn, "--save", tmp_path / "k")
    assert len(list((tmp_path / "k").iterdir())) == 2
    assert "unset OPF_DHCHAP_KEY_FILE" in said[0]


def test_variables_that_are_left_from_another_tenant_are_never_used(home, tmp_path):
    for name in "ab":
        home.add(name, auth="dhchap", tls=True)
    home.add("open")
    env = home.json("tenant", "keys", "a", "--save", tmp_path)
    home.command("files", "format", "open", "--yes", env=env)
    for words in (["files", "list", "b"], ["tenant", "connect", "b", "--script"]):
        said = home.command(*words, env=env, status=2)[1]
        assert "_KEY_FILE: names a key that is none of b's" in said


def test_the_doctor_knows_of_a_lost_key_before_its_host_is_shut_out(new_home):
    home = new_home().up()
    hostnqn = home.add("a", auth="dhchap").connect.hostnqn
    home.lose_store()
    home.command("up", "--adopt")
    findings = home.cluster.doctor().findings
    assert f"nvmeopf tenant set a --renew-key {hostnqn}" in [each.fix for each in findings]
