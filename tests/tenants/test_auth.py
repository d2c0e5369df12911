"""Tenants whose hosts must prove their NQN by DH-HMAC-CHAP."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from nvmeopf import ConflictError, ForbiddenError, InputError, NewTenant, TenantChange, Up
from nvmeopf.schema.hosts import Host as Identity
from nvmeopf.system.linux import connect_script
from nvmeopf.system.linux.fabrics import Login
from nvmeopf.tenants.keys import is_key, new_key
from tests.support.bench import eventually, finish_load
from tests.support.home import target_spec
from tests.support.hosts.libopf import SHM_ONLY
from tests.support.hosts.rawhost import FABRICS, IDENTIFY, WRITE, Queue, command, io
from tests.support.hosts.rawshm import OFFER, SHM
from tests.support.hosts.verifier import store, undisturbed
from tests.support.spdk import PREFIX, needs_installed

AUTHENTICATION_REQUIRED = 0x191
WRONG_KEY = "the target refuses this DH-HMAC-CHAP key for this host"


@pytest.fixture
def keep(tmp_path_factory):
    """Puts a key, or the one that an answer shows, in a new file."""

    def keep(shown):
        file = tmp_path_factory.mktemp("keys") / "key"
        file.write_text(f"{shown if isinstance(shown, str) else shown.new_keys[0].key}\n")
        return file

    return keep


def is_cut_off(host):
    try:
        return host.wait(host.start_read(0, 4096)) != [0]
    except OSError:
        return True


def test_a_target_that_cannot_authenticate_refuses_to_be_asked(new_home, monkeypatch):
    monkeypatch.delenv("NVMEOPF_SPDK_PREFIX", raising=False)
    home = new_home().up()
    home.add("open")
    before = home.snapshot()
    why = r"auth: the target t cannot authenticate hosts: it runs SPDK 20\.07, and DH-HMAC-CHAP"
    with pytest.raises(ConflictError, match=why):
        home.add("locked", auth="dhchap")
    with pytest.raises(ConflictError, match=why):
        home.set("open", auth="dhchap")
    with pytest.raises(InputError, match="has no keys"):
        home.set("open", renew_keys=[before[1][0].connect.hostnqn])
    assert home.snapshot() == before


def test_a_key_is_known_by_its_checksum():
    key = new_key()
    assert is_key(key)
    assert key != new_key()
    damaged = key[:12] + ("B" if key[12] == "A" else "A") + key[13:]
    wrong = [damaged, key[:-1], key.replace(":00:", ":04:"), "", "DHHC-1:00:é:"]
    assert not any(map(is_key, wrong))


def test_a_unit_that_connects_at_boot_does_not_hold_the_key():
    key = new_key()
    login = Login("127.0.0.1", 4420, "nqn.2026-01.a.b:t:1", "nqn.2026-01.a.b:h", "0", key=key)
    script = connect_script.script(login, Path("/dev/x"), persist=True)
    shellcheck = [Path(sys.executable).with_name("shellcheck"), "--severity=warning", "-"]
    subprocess.run(shellcheck, input=script, text=True, check=True)
    start = next(line for line in script.splitlines() if line.startswith("ExecStart="))
    assert key not in start + repr(login)
    command_line = shlex.split(start.replace("$$", "$"))[2]
    assert '--dhchap-secret="$(cat /etc/nvmeopf-keys/t-1.key)"' in command_line


@needs_installed
def test_only_a_host_with_its_own_key_gets_in(home, keep, monkeypatch):
    tenant = home.add("a", auth="dhchap", hosts=[Identity.generate().model_dump() for _ in "12"])
    mine, others = (keep(each.key) for each in tenant.new_keys)
    for options, error, said in (
        ({}, PermissionError, "the target wants the DH-HMAC-CHAP key of nqn"),
        ({"key_file": others}, PermissionError, WRONG_KEY),
        ({"key_file": keep(new_key())}, PermissionError, WRONG_KEY),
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


@needs_installed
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


@needs_installed
def test_a_host_that_has_proved_nothing_can_do_nothing_and_is_dropped(home, keep):
    tenant = home.add("a", auth="dhchap")
    where, nqn = (tenant.connect.address, tenant.connect.port), tenant.connect.subnqn
    owner = home.host(tenant, key_file=keep(tenant))
    data = store(owner)
    home.call("opf_set_options", connect_timeout_ms=1000)
    (controller,) = home.call("nvmf_subsystem_get_controllers", nqn=nqn)

    # As a controller of its own, and then as one more queue of the owner's.
    admin, queue = Queue(*where), Queue(*where, opf=True, features=SHM)
    assert admin.connect(nqn, tenant.hosts[0]).status == 0
    assert queue.connect(nqn, tenant.hosts[0], qid=2, cntlid=controller["cntlid"]).status == 0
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


@needs_installed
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
    eventually(lambda: home.call("keyring_get_keys") == [])
    home.set("a", auth="dhchap")
    home.tenants.delete("a")
    eventually(lambda: home.call("keyring_get_keys") == [])


@needs_installed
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


@needs_installed
def test_a_key_is_shown_once_and_is_nowhere_but_in_the_store(home):
    server = home.serve()
    new = NewTenant(name="a", tenant_class="latency", size="4MiB", auth="dhchap")
    client = server.client()
    (first,) = client.tenants.create(new, "once").new_keys
    assert client.tenants.create(new, "once").new_keys == []
    shown = home.command("tenant", "set", "a", "--renew-key", first.hostnqn)[0]
    (second,) = re.findall(r"DHHC-1:\S+", shown)
    assert is_key(second)
    assert second != first.key

    answers = [
        server.http.get(f"/v1/{path}") for path in ("tenants", "tenants/a", "audit", "cluster")
    ]
    assert all(answer.is_success for answer in answers)
    texts = [answer.text for answer in answers] + [home.invoke("tenant", "show", "a").output]
    dumps = [home.call("nvmf_get_subsystems"), home.call("keyring_get_keys")]
    dumps += [home.call("framework_get_config", name=name) for name in ("nvmf", "keyring")]
    texts += map(json.dumps, dumps)
    assert not [text for text in texts if "DHHC-1:" in text]
    files = [path for path in home.path.rglob("*") if path.is_file()]
    holders = [path for path in files if b"DHHC-1:" in path.read_bytes()]
    assert {path.name for path in holders} <= {"state.db", "state.db-wal"}
    assert {path.stat().st_mode & 0o077 for path in holders} == {0}


@needs_installed
def test_a_tenants_own_token_can_turn_it_on_but_get_no_second_key(home):
    tenant = home.add("a")
    tenants = home.serve().client(home.token("a", "tenant")).tenants
    assert len(tenants.update("a", TenantChange(auth="dhchap")).new_keys) == 1
    for change in ({"auth": "none"}, {"renew_keys": [tenant.connect.hostnqn]}):
        with pytest.raises(ForbiddenError):
            tenants.update("a", TenantChange(**change))


@needs_installed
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


@needs_installed
def test_back_on_an_spdk_without_it_no_host_gets_in(home, keep, monkeypatch):
    tenant = home.add("a", auth="dhchap")
    key = keep(tenant)
    data = store(home.host(tenant, key_file=key))
    home.cluster.down()
    monkeypatch.delenv("NVMEOPF_SPDK_PREFIX")
    (problem,) = home.cluster.up(Up()).problems
    assert "no host is let in, because its target cannot authenticate them" in problem
    for options in ({}, {"key_file": key}):
        with pytest.raises(PermissionError):
            home.host(tenant, **options)

    home.cluster.down()
    monkeypatch.setenv("NVMEOPF_SPDK_PREFIX", PREFIX)
    assert home.up().host(tenant, key_file=key).read(0, len(data)) == data


@needs_installed
def test_connecting_a_kernel_host_needs_the_key_and_never_repeats_it(home, keep):
    tenant = home.add("a", auth="dhchap")
    key = tenant.new_keys[0].key
    for options, said in (
        ([], "--key-file: is needed"),
        (["--key-file", key], "--key-file: cannot read it"),
        (["--key-file", keep(key[:-5])], "does not hold a whole DHHC-1 key"),
    ):
        errors = home.command("tenant", "connect", "a", "--script", *options, status=2)[1]
        assert said in errors
        assert key[10:30] not in errors
    script = home.invoke("tenant", "connect", "a", "--script", "--key-file", keep(key)).stdout
    assert f"--dhchap-secret={key}" in script
