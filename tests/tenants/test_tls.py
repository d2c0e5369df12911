"""Tenants whose traffic is encrypted."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from nvmeopf import ForbiddenError, TenantChange, Up
from nvmeopf.schema.hosts import Host as Identity
from nvmeopf.schema.keys import TLS
from nvmeopf.units import MIB
from tests.support.bench import eventually, finish_load
from tests.support.home import target_spec
from tests.support.hosts.libopf import SHM_ONLY
from tests.support.hosts.rawauth import tls_tunnel
from tests.support.hosts.rawhost import DISCOVERY_NQN, READ, Controller, Queue, io
from tests.support.hosts.relay import Relay
from tests.support.hosts.verifier import is_cut_off, store, undisturbed
from tests.support.network import needs_root

HOST_REFUSED = 0x184
WRONG_KEY = "the target refuses this TLS key for this host"
LONG_NQN = "nqn.2026-01.org.example:" + "h" * 199


@pytest.fixture
def key_file(keep):
    return lambda shown, host=0: keep(shown.new_keys[host].tls_key)


def tunnel(cleanup, tenant, subnqn=None):
    """With the identity of its first host, for `subnqn` or else its own."""
    at, key = tenant.connect, tenant.new_keys[0].tls_key
    return cleanup.enter_context(tls_tunnel(at.port, key, at.hostnqn, subnqn or at.subnqn))


def test_only_a_host_with_its_own_key_gets_in_and_never_in_plain(home, keep, key_file):
    tenant, other = home.add("a", tls=True, hosts=["new", LONG_NQN]), home.add("b", tls=True)
    assert [(each.key, TLS.is_key(each.tls_key)) for each in tenant.new_keys] == [(None, True)] * 2
    for options, error, said in (
        ({}, PermissionError, "or not without TLS"),
        ({"tls_key_file": key_file(tenant, 1)}, PermissionError, WRONG_KEY),
        ({"tls_key_file": key_file(other)}, PermissionError, WRONG_KEY),
        ({"tls_key_file": keep(TLS.new_key()[:-9])}, OSError, "a whole NVMeTLSkey-1 key"),
        ({"tls_key_file": "/nowhere"}, OSError, "cannot read the TLS key file"),
    ):
        with pytest.raises(error, match=said):
            home.host(tenant, **options)
    data = store(home.host(tenant, tls_key_file=key_file(tenant)))
    # Its identity is too long for version 0.
    assert home.host(tenant, 1, tls_key_file=key_file(tenant, 1)).read(0, len(data)) == data
    with pytest.raises(PermissionError, match=WRONG_KEY):
        home.host(home.add("open"), tls_key_file=key_file(tenant))


def test_a_handshake_holds_only_for_the_two_nqns_of_its_identity(home, cleanup):
    tenant = home.add("a", tls=True, hosts=["new", "new"])
    own, sibling = tenant.hosts
    other = home.add("b", tls=True, hosts=[own.model_dump()])
    plain = home.add("c", hosts=[own.model_dump()])
    subnqn = tenant.connect.subnqn
    queue = Queue(*tunnel(cleanup, tenant))
    cleanup.callback(queue.sock.close)
    for claimed in (other.connect.subnqn, plain.connect.subnqn, DISCOVERY_NQN):
        assert queue.connect(claimed, own).status == HOST_REFUSED
    assert queue.connect(subnqn, sibling).status == HOST_REFUSED
    home.set("a", renew_keys=[own.hostnqn])
    assert queue.connect(subnqn, own).status == HOST_REFUSED


def test_discovery_needs_tls_too_and_says_which_subsystem_does(home, cleanup):
    tenant = home.add("a", tls=True)
    plain = Queue(tenant.connect.address, tenant.connect.port)
    cleanup.callback(plain.sock.close)
    assert plain.connect(DISCOVERY_NQN, tenant.hosts[0]).status == HOST_REFUSED
    controller = Controller(tunnel(cleanup, tenant, DISCOVERY_NQN), DISCOVERY_NQN, tenant.hosts[0])
    cleanup.callback(controller.close)
    page = controller.discovery_page()
    entry = page[page.index(tenant.connect.subnqn.encode()) - 256 :]
    requirements, security_type = entry[3], entry[768]
    assert (requirements & 3, security_type) == (1, 2)


@needs_root
@pytest.mark.parametrize("tls", [True, False])
def test_a_capture_shows_no_byte_of_a_tenant_with_tls(home, key_file, tmp_path, tls):
    tenant, marker = home.add("a", tls=tls), b"the tenant's own bytes, 32 long."
    capture = tmp_path / "capture"
    tcpdump = ["tcpdump", "-i", "lo", "-Z", "root", "-U", "-B", "32768", "--immediate-mode"]
    tcpdump += ["-w", capture, f"tcp port {tenant.connect.port}"]
    with subprocess.Popen(tcpdump, stderr=subprocess.PIPE) as process:
        assert b"listening on lo" in process.stderr.readline()
        host = home.host(tenant, **{"tls_key_file": key_file(tenant)} if tls else {})
        for size in (4096, MIB):
            assert host.wait(host.start_write(0, data := marker * (size // len(marker)))) == [0]
            assert host.read(0, size) == data
        eventually(lambda: capture.stat().st_size > 2 * MIB)
        process.terminate()
    seen = capture.read_bytes()
    assert {marker in seen, tenant.serial.encode() in seen} == {not tls}


@pytest.mark.parametrize("io_size", ["4k", "1m"])
def test_classes_windows_and_digests_work_within_it(home, key_file, io_size):
    tenant = home.add("a", tls=True, window=8, size="48MiB")
    options = f"--tls-key-file={key_file(tenant)} --pattern=randrw --io-size={io_size}"
    for more in ("--depth=32 --header-digest --data-digest", "--depth=1 --class=latency"):
        result = finish_load(home.start_load("--seconds=0.4 --verify", tenant, f"{options} {more}"))
        assert (result["a"]["errors"], result["a"]["opf"]) == (0, True)
        assert result["a"]["verified"] > 0
    counts = home.service.tenant_stats("a")
    assert counts.ls_ios > 0
    assert counts.completions < counts.ios


def test_nothing_is_lost_when_the_socket_is_full_at_either_end(home, key_file, cleanup):
    tenant = home.add("a", tls=True, size="48MiB")
    host, data = home.host(tenant, tls_key_file=key_file(tenant)), os.urandom(32 * MIB)
    places = range(0, len(data), MIB)
    os.kill(pid := home.daemon().pid, signal.SIGSTOP)
    writes = [host.start_write(at, data[at : at + MIB]) for at in places]
    host.call("push")
    os.kill(pid, signal.SIGCONT)
    assert set(host.wait(*writes)) == {0}
    reads = [host.start_read(at, MIB) for at in places]
    host.call("push")
    time.sleep(0.3)
    assert set(host.wait(*reads)) == {0}
    assert b"".join(each.data for each in reads) == data


def test_a_host_reconnects_after_a_cut_inside_a_record_and_after_a_restart(home, key_file, cleanup):
    tenant = home.add("a", tls=True, auth="dhchap")
    relay = cleanup.enter_context(Relay(tenant.connect.port).running())
    (key := home.path / "key").write_text(tenant.new_keys[0].key)
    relayed = tenant.model_copy(
        update={"connect": tenant.connect.model_copy(update={"port": relay.port})}
    )
    host = home.host(relayed, tls_key_file=key_file(tenant), key_file=key, reconnect_ms=60000)
    relay.cut(10_000, "reset")
    data = store(host, MIB)
    relay.cut(10_000, to_target=False)
    assert host.read(MIB, len(data)) == data
    home.kill_target()
    home.up()
    assert host.read(MIB, len(data)) == data
    assert host.info.reconnects == 3


def test_a_host_on_the_targets_machine_still_moves_to_shared_memory(home, key_file):
    tenant = home.add("a", tls=True)
    host = home.host(tenant, tls_key_file=key_file(tenant), flags=SHM_ONLY)
    data = store(host)
    assert (host.info.has_shm, host.read(0, len(data))) == (True, data)
    with pytest.raises(PermissionError):
        home.host(tenant, flags=SHM_ONLY)


def test_turning_it_on_cuts_plain_hosts_off_and_only_an_admin_turns_it_off(home, key_file):
    tenant = home.add("a")
    plain = home.host(tenant)
    data = store(plain)
    tenants = home.service.with_token(home.token("a", "tenant")).tenants
    changed = tenants.update("a", TenantChange(tls=True))
    assert [each.hostnqn for each in changed.disconnected] == [tenant.connect.hostnqn]
    assert is_cut_off(plain)
    assert "--tls " in changed.connect.command
    secure = home.host(tenant, tls_key_file=key_file(changed))
    assert secure.read(0, len(data)) == data
    with pytest.raises(ForbiddenError):
        tenants.update("a", TenantChange(tls=False))
    home.set("a", tls=False)
    assert is_cut_off(secure)
    assert home.host(tenant).read(0, len(data)) == data


def test_without_the_store_a_tenant_with_32_long_nqns_still_requires_its_keys(new_home, key_file):
    target, hosts = target_spec(), [f"{LONG_NQN[:-2]}{number:02}" for number in range(32)]
    home = new_home().up(t=target)
    tenant = home.add("a", tls=True, auth="dhchap", hosts=hosts)
    home.cluster.down()
    home.lose_store()
    home.cluster.up(Up(cluster={"targets": {"t": target}}, adopt=True))
    adopted = home.tenants.get("a")
    assert (adopted.tls, adopted.keyed_hosts) == (True, hosts)
    assert "the store lacks the key of" in adopted.problem
    with pytest.raises(PermissionError):
        home.host(tenant)


def test_broken_handshakes_and_records_harm_nobody(home, key_file, cleanup):
    tenant = home.add("a", tls=True)
    home.call("opf_set_options", connect_timeout_ms=500)
    where = tenant.connect.address, tenant.connect.port
    starts = (
        b"\x16",
        b"\x16\x03\x01\x40\x00half",
        b"\x16\x03\x01\x00\x10" + bytes(16),
        b"\x16" * 999,
    )
    with undisturbed(home.host(tenant, tls_key_file=key_file(tenant))):
        for start in starts * 25:
            with socket.create_connection(where) as sock:
                sock.sendall(start)
        with socket.create_connection(where, 20) as silent:
            silent.sendall(starts[1])
            assert silent.recv(100) == b""
        queue = Queue(*tunnel(cleanup, tenant))
        cleanup.callback(queue.sock.close)
        assert queue.connect(tenant.connect.subnqn, Identity.generate()).status == HOST_REFUSED
        assert queue.call(io(READ, 1))[0].status


@pytest.mark.parametrize("mount", [[], ["--no-mount"]], ids=["mount", "preloaded"])
def test_the_file_commands_fetch_the_keys_themselves(home, mount, tmp_path):
    home.add("a", tls=True, auth="dhchap", size="16MiB")
    # It starts OpenSSL itself, and leaves its file open to the end.
    program = "import ssl, os; os.write(os.open('/opf/f', os.O_CREAT | os.O_WRONLY), b'kept')"
    home.command("exec", "--tenant=a", "--mpicc=none", *mount, "--", sys.executable, "-c", program)
    home.command("files", "get", "a", "f", tmp_path / "f")
    assert (tmp_path / "f").read_text() == "kept"
