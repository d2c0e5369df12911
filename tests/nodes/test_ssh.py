"""Nodes over SSH, against a real sshd."""

import itertools
import json
import os
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from nvmeopf.errors import NodeError, UnreachableError
from nvmeopf.experiment.measuring.mpi import remote_shell
from nvmeopf.nodes.fleet import Fleet, in_parallel
from nvmeopf.nodes.ssh.node import SshNode
from nvmeopf.paths import shipped
from nvmeopf.system import commands, drives
from nvmeopf.system.locks import is_taken, named_lock
from nvmeopf.system.machine import free_port
from tests.support.bench import eventually
from tests.support.command import nvmeopf
from tests.support.network import needs_root

pytestmark = needs_root

_NUMBERS = itertools.count(2200)


@pytest.fixture(scope="module")
def network(network):
    for name in ("a", "b", "gate"):
        network.add(name, deployed=False)
    return network


@pytest.fixture(autouse=True)
def configure(network, tmp_path, monkeypatch):
    """Writes the configuration. There is no agent."""
    file = tmp_path / "config"
    monkeypatch.setenv("NVMEOPF_SSH_CONFIG", str(file))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)

    def write(text="", *, with_usual=True):
        usual = f"Include {network.config}" if with_usual else f"IdentityFile {tmp_path}/absent"
        file.write_text(f"{text}\nHost *\n{usual}\n")

    write()
    return write


@pytest.fixture
def agent(network, own_tmp):
    """Starts an ssh-agent with those keys, and returns its socket."""

    def start(*keys):
        path = own_tmp / f"agent{next(_NUMBERS)}"
        command = ["env", "SSH_ASKPASS=false", "ssh-agent", "-D", "-a", path]
        network.spawn(command, stdout=subprocess.DEVNULL)
        eventually(path.exists)
        env = os.environ | {"SSH_AUTH_SOCK": str(path)}
        subprocess.run(["ssh-add", "-q", *keys], check=True, env=env)
        return path

    return start


def keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *arguments], check=True, capture_output=True)


def new_key(path, *options):
    keygen("-N", "", "-f", path, *(options or ["-t", "ed25519"]))
    return path


def public(key):
    return Path(f"{key}.pub").read_text()


def another_sshd(node, *options, **files):
    """Its port. Each of `files` is a keyword, and the contents of the file that it names."""
    port = next(_NUMBERS)
    for keyword, text in files.items():
        node.path(f"/etc/ssh/{keyword}{port}").write_text(text)
        node.path(f"/etc/ssh/{keyword}{port}").chmod(0o600 if keyword == "HostKey" else 0o644)
    words = [f"-o{each}" for each in (*options, *(f"{key}=/etc/ssh/{key}{port}" for key in files))]
    node.sh(shlex.join(["/usr/sbin/sshd", f"-p{port}", f"-E/run/sshd{port}.log", *words]))
    eventually(lambda: "listening" in node.path(f"/run/sshd{port}.log").read_text())
    return port


def says(destination, *command):
    with closing(SshNode("n", destination)) as node:
        return node.run(command or ["hostname"]).stdout.strip()


def ssh_logs_in(host):
    options = ["-F", os.environ["NVMEOPF_SSH_CONFIG"], "-oBatchMode=yes", "-oUpdateHostKeys=no"]
    return not subprocess.run(["ssh", "-n", *options, host, "true"], capture_output=True).returncode


def both_log_in(host="a"):
    """We go first, since ssh may add to the known hosts."""
    return says(host) == "a" and ssh_logs_in(host)


def we_refuse(message, host, error=NodeError):
    with pytest.raises(error, match=message):
        says(host)


def both_refuse(message, host="a"):
    we_refuse(message, host)
    return not ssh_logs_in(host)


def last_login(node):
    return node.log.read_text().rpartition("Accepted publickey")[2].splitlines()[0]


def logins(node):
    return node.log.read_text().count("Accepted publickey")


def test_calls_share_one_connection_and_keep_their_types_and_errors(network, tmp_path):
    before, words = logins(network.nodes["a"]), ["$(id)", "a b", "'\"\\\n", "é", ""]
    file = tmp_path / "file"
    file.write_bytes(os.urandom(1_300_000))
    file.chmod(0o750)
    with Fleet() as fleet:
        node = fleet.node("a", "a")
        assert node.run(["printf", "%s|", *words]).stdout.split("|")[:-1] == words
        echoes = in_parallel(lambda n: fleet.node("a", "a").run(["cat"], str(n)), range(30))
        assert [done.stdout for done in echoes] == [str(n) for n in range(30)]
        assert node.run(["no-such-program"]).status == 127
        assert node.call(drives.drive, "0000:ff:1f.7") is None
        node.put(file, Path("/root/a file"))
        assert network.nodes["a"].path("/root/a file").read_bytes() == file.read_bytes()
        with pytest.raises(FileNotFoundError, match="/absent"):
            node.call(commands.read_text, Path("/absent"))
        with pytest.raises(NodeError, match=r"on the node a: sleep did not finish in 0\.2 s"):
            node.run(["sleep", "60"], timeout=0.2)
    assert network.nodes["a"].sh("stat -c %a '/root/a file'") == "750\n"
    assert logins(network.nodes["a"]) == before + 1
    eventually(lambda: not network.nodes["a"].processes())


def test_a_user_with_sudo_acts_as_root_and_another_as_itself():
    users = [says(f"{user}@a", "id", "-un") for user in ("root", "ops", "guest")]
    assert users == ["root", "root", "guest"]


def test_what_is_held_ends_with_the_connection_which_is_then_made_again():
    locks, holding = Path("/root/locks"), ExitStack()
    with closing(SshNode("a", "a")) as node, closing(SshNode("a", "a")) as witness:
        holding.enter_context(node.hold(named_lock, locks, "x"))
        assert witness.call(is_taken, locks, "x")
        node.close()
        eventually(lambda: not witness.call(is_taken, locks, "x"))
        with pytest.raises(UnreachableError, match="the node a is out of reach"):
            holding.close()
        assert node.run(["hostname"]).stdout == "a\n"


def test_the_key_can_come_from_the_agent(network, configure, agent, monkeypatch):
    configure(f"UserKnownHostsFile {network.known_hosts}", with_usual=False)
    destination = f"root@{network.nodes['a'].address}:22"
    we_refuse(r"log in to the node n: root@.* accepts none of our keys", destination)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(agent(network.key)))
    assert says(destination) == "a"


def test_the_configuration_means_what_it_means_to_ssh(network, configure, tmp_path):
    address = network.nodes["a"].address
    (tmp_path / "key of root at 22").symlink_to(network.key)
    (tmp_path / "known hosts").write_text(f"lab {public(network.folder / 'a.key')}")
    configure(
        f"""Port 22 # lab
        ConnectTimeout 1m
        Match exec false
          User guest
        Match originalhost other user root
          ProxyJump gate
        Host lab-*
          HostName {address} # a
          HostKeyAlias LAB
          UserKnownHostsFile {tmp_path}/absent "{tmp_path}/known hosts"
          IdentityFile "{tmp_path}/key of %u at %p"
        """,
        with_usual=False,
    )
    assert both_log_in("lab-1")
    assert f"for root from {network.address} " in last_login(network.nodes["a"])


def test_a_configuration_that_ssh_refuses_is_refused_in_its_words(configure, tmp_path, monkeypatch):
    configure("\nPrt 22")
    assert both_refuse(f"{tmp_path}/config: line 2: Bad configuration option: prt")
    monkeypatch.setenv("PATH", str(tmp_path))
    we_refuse("apt-get install openssh-client", "a")


def test_keys_are_offered_as_ssh_offers_them(network, configure, agent, tmp_path, monkeypatch):
    known = f"HostName {network.nodes['a'].address}\nUserKnownHostsFile {network.known_hosts}\n"
    wrong = [new_key(tmp_path / f"wrong{number}") for number in range(7)]
    crowded, right = agent(*wrong, network.key), agent(network.key)
    locked = tmp_path / "locked"
    locked.write_bytes(network.key.read_bytes())
    locked.chmod(0o600)
    keygen("-p", "-N", "a passphrase", "-f", locked)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(crowded))
    monkeypatch.setenv("OTHER_AGENT", str(right))
    for text in (
        f"IdentityAgent {right}",
        f"IdentityAgent {agent('-c', wrong[0])}\nIdentityFile {network.key}",
        "IdentityAgent $OTHER_AGENT",
        f"IdentityFile {locked}",
        f"IdentityFile {network.key}.pub\nIdentitiesOnly yes",
    ):
        configure(known + text, with_usual=False)
        assert both_log_in(), text
    for text in (
        "",
        f"IdentityAgent {right}\nIdentitiesOnly yes\nIdentityFile {wrong[0]}",
        f"IdentityAgent none\nIdentityFile {locked}",
        f"IdentityFile {network.key}\nPubkeyAuthentication no",
    ):
        configure(known + text, with_usual=False)
        assert both_refuse("accepts none of our keys"), text


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa -m PKCS8", "rsa -b 2048 -m PEM"])
def test_a_user_certificate_logs_in(network, configure, agent, tmp_path, kind):
    node, authority = network.nodes["a"], new_key(tmp_path / "authority")
    key = new_key(tmp_path / "key", "-t", *kind.split())
    keygen("-s", authority, "-I", "me", "-n", "root", key)
    port = another_sshd(node, TrustedUserCAKeys=public(authority))
    known = f"HostName {node.address}\nPort {port}\nUserKnownHostsFile {network.known_hosts}\n"
    with_certificate = agent(key)
    configure(f"{known}IdentityFile {key}", with_usual=False)
    assert both_log_in()
    certificate = (tmp_path / "key-cert.pub").rename(tmp_path / "elsewhere")
    assert both_refuse("accepts none of our keys")
    for text in (
        f"IdentityFile {key}\nCertificateFile {certificate}",
        f"IdentityAgent {agent(key)}\nCertificateFile {certificate}",
        f"IdentityAgent {with_certificate}",
    ):
        configure(known + text, with_usual=False)
        assert both_log_in(), text


def test_a_server_may_want_two_keys_or_none_but_no_password(network, configure, tmp_path):
    node, second = network.nodes["a"], new_key(tmp_path / "second")
    both = public(network.key) + public(second)
    port = another_sshd(node, "AuthenticationMethods=publickey,publickey", AuthorizedKeysFile=both)
    configure(f"Port {port}\nIdentityFile {second}")
    assert both_log_in()
    port = another_sshd(node, "PasswordAuthentication=yes", "PubkeyAuthentication=no")
    configure(f"Port {port}")
    assert both_refuse("asks for password, and we can log in only with keys")
    node.sh("sed -i 's/^guest:[*]:/guest::/' /etc/passwd /etc/shadow")
    port = another_sshd(node, "PasswordAuthentication=yes", "PermitEmptyPasswords=yes")
    configure(f"Port {port}\nUser guest\nPubkeyAuthentication no")
    assert both_log_in()


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa -b 2048"])
def test_a_host_certificate_is_trusted_only_if_all_of_it_is_right(
    network, configure, tmp_path, kind
):
    node, known = network.nodes["a"], tmp_path / "known"
    key = new_key(tmp_path / "host", "-t", *kind.split())
    authority, stranger = (new_key(tmp_path / name) for name in ("authority", "stranger"))
    known.write_text(f"@cert-authority {network.subnet}.* {public(authority)}")

    def serve(signer, *options):
        keygen("-s", signer, "-I", "a", "-h", *options, key)
        files = {"HostKey": key.read_text(), "HostCertificate": public(f"{key}-cert")}
        configure(f"Port {another_sshd(node, **files)}\nUserKnownHostsFile {known}")

    for wrong in (
        (stranger, "-n", node.address),
        (authority, "-n", "other"),
        (authority, "-n", node.address, "-V", "-2d:-1d"),
    ):
        serve(*wrong)
        assert both_refuse("is not known"), wrong
    serve(authority, "-n", f"other,{node.address}")
    assert both_log_in()
    known.write_text(f"{known.read_text()}@revoked * {public(authority)}")
    assert both_refuse("is revoked")


def test_strict_host_key_checking_decides_about_new_and_changed_keys(
    network, configure, tmp_path, caplog
):
    address, known = network.nodes["a"].address, tmp_path / "known"
    own, other = (public(network.folder / f"{name}.key") for name in "ab")
    known.write_text("# no end of line")
    configure(f"UserKnownHostsFile {known}\nStrictHostKeyChecking accept-new\nHashKnownHosts yes")
    assert says("a") == "a"
    assert f"accepted the new host key of {address}" in caplog.text
    assert address not in known.read_text()
    configure(f"UserKnownHostsFile {known}\nStrictHostKeyChecking yes")
    assert both_log_in()

    known.write_text(f"{address} {other}")
    configure(f"UserKnownHostsFile {known}\nStrictHostKeyChecking accept-new")
    assert both_refuse(f"has changed .* ssh-keygen -R {address} -f {known}")
    configure(f"UserKnownHostsFile {known}\nStrictHostKeyChecking no")
    assert both_log_in()
    assert known.read_text() == f"{address} {other}"
    configure("UserKnownHostsFile /dev/null\nStrictHostKeyChecking no")
    assert both_log_in()
    configure(f"UserKnownHostsFile none\nKnownHostsCommand /bin/echo %H {own}")
    assert both_log_in()


def test_a_host_on_loopback_may_be_exempt_from_the_check(network, configure):
    port = free_port("127.0.0.1")
    forward = f"127.0.0.1:{port}:{network.nodes['a'].address}:22"
    network.spawn(["ssh", "-F", network.config, "-nNL", forward, "gate"])
    configure(f"HostName 127.0.0.1\nPort {port}\nNoHostAuthenticationForLocalhost yes")
    eventually(lambda: ssh_logs_in("a"))
    assert says("a") == "a"
    configure(f"HostName 127.0.0.1\nPort {port}")
    assert both_refuse("is not known")


def test_a_host_key_in_a_list_of_revoked_ones_is_refused(network, configure, tmp_path):
    revoked = tmp_path / "revoked"
    configure(f"RevokedHostKeys {revoked}")
    assert both_refuse("cannot read the RevokedHostKeys")
    for name in "ab":
        key = network.folder / f"{name}.key.pub"
        revoked.write_text(key.read_text())
        assert both_refuse("is revoked") if name == "a" else both_log_in()
        keygen("-k", "-f", revoked, key)
        assert both_refuse("is revoked") if name == "a" else both_log_in()


def test_the_connection_is_made_from_and_to_the_addresses_that_are_asked_for(network, configure):
    node, source = network.nodes["a"], f"{network.subnet}.250"
    subprocess.run(["ip", "address", "add", f"{source}/24", "dev", network.link], check=True)
    configure(f"BindAddress {source}")
    assert says("a") == "a"
    assert f"from {source} " in last_login(node)
    configure(f"BindInterface {network.link}")
    assert both_log_in()
    configure("BindInterface absent0")
    assert both_refuse("the BindInterface absent0 has no address")
    configure("AddressFamily inet6")
    assert both_refuse("out of reach: .*[Aa]ddress family")


def test_only_the_listed_algorithms_are_used_if_we_have_any_of_them(network, configure):
    port = another_sshd(network.nodes["a"], "LogLevel=DEBUG")
    configure(f"Port {port}\nCiphers aes256-ctr\nKexAlgorithms ecdh-sha2-nistp384")
    assert says("a") == "a"
    log = network.nodes["a"].path(f"/run/sshd{port}.log").read_text()
    assert "cipher: aes256-ctr" in log
    assert "algorithm: ecdh-sha2-nistp384" in log
    configure("Ciphers chacha20-poly1305@openssh.com")
    assert both_log_in()


def test_a_proxy_command_may_pass_its_socket_and_its_complaint_is_told(configure, tmp_path):
    script = tmp_path / "pass.py"
    script.write_text(
        "import socket, sys\n"
        "made = socket.create_connection(sys.argv[1:])\n"
        "socket.send_fds(socket.socket(fileno=1), [b'0'], [made.fileno()])\n"
    )
    configure(f"ProxyCommand {sys.executable} {script} %h %p\nProxyUseFdpass yes")
    assert both_log_in()
    configure("ProxyCommand sh -c 'echo no token for %n >&2'")
    assert both_refuse("out of reach: .*no token for a")


def test_a_jump_host_that_the_user_has_open_is_passed_without_a_login(network, configure, own_tmp):
    gate, master = network.nodes["gate"], own_tmp / "master"
    command = ["ssh", "-F", network.config, "-MN", "-S", master, "gate"]
    process = network.spawn(command, stdin=subprocess.DEVNULL)
    eventually(master.exists)
    configure(
        f"Host a\nProxyJump %r@gate\nHost gate\nControlPath {master}\nPubkeyAuthentication no"
    )
    assert both_log_in()
    assert f"from {gate.address} " in last_login(network.nodes["a"])
    process.terminate()
    process.wait()
    assert both_refuse("accepts none of our keys")


def test_ansible_logs_in_where_we_do(network, configure, tmp_path):
    known, file = tmp_path / "known", tmp_path / "cluster.yaml"
    file.write_text(json.dumps({"nodes": {"a": {"ssh": "a"}}, "targets": {}}))
    ping = [sys.executable, "-m", "ansible", "adhoc", "-i", file, "-m", "ping", "a"]
    env = os.environ | {"ANSIBLE_CONFIG": str(shipped("ansible") / "ansible.cfg")}
    env |= {"ANSIBLE_SSH_EXTRA_ARGS": "-S none", "ANSIBLE_HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
    for policy, works in (("ask", False), ("accept-new", True)):
        configure(
            f"Host a\nProxyJump gate\nRemoteCommand tmux\nRequestTTY force\n"
            f"UserKnownHostsFile {known}\nStrictHostKeyChecking {policy}\nBatchMode no"
        )
        done = subprocess.run(ping, env=env, input="", capture_output=True, text=True)
        assert ("pong" if works else "strict checking") in done.stdout, done.stdout + done.stderr
    assert says("a") == "a"
    configure("Prt 22")
    assert "Bad configuration option: prt" in nvmeopf("deploy", file, status=1)[1]


def test_mpi_logs_in_where_we_do(network, configure, tmp_path):
    configure("Host a\nProxyJump gate\nRemoteCommand tmux\nRequestTTY force")
    agent = tmp_path / "agent"
    agent.write_text(remote_shell({"192.0.2.1": SshNode("a", "ops@a:22")}))
    command = ["sh", agent, "-x", "192.0.2.1", "hostname; id -un"]
    assert subprocess.run(command, input=b"", capture_output=True).stdout == b"a\nops\n"
    assert f"from {network.nodes['gate'].address} " in last_login(network.nodes["a"])


def test_nodes_behind_a_jump_host_share_the_connection_to_it(network, configure):
    gate = network.nodes["gate"]
    configure("Host a b\n  ProxyJump gate")
    before = logins(gate)
    with Fleet() as fleet:
        seen = in_parallel(lambda name: fleet.node(name, name).run(["hostname"]).stdout, "ab")
    assert (seen, logins(gate)) == (["a\n", "b\n"], before + 1)
    for name in "ab":
        assert f"from {gate.address} " in last_login(network.nodes[name])

    configure("Host a\n  ProxyJump gate,b")
    assert says("a") == "a"
    configure(f"Host a\n  ProxyCommand ssh -F {network.config} -W %h:%p gate")
    assert (says("a"), logins(gate)) == ("a", before + 3)
    configure(f"Host a\n  Port 1\n  ProxyCommand ssh -F {network.config} -W %h:%p %r@gate")
    assert says("guest@a:22") == "a"
    assert "for guest " in gate.log.read_text()
    configure("Host a\n  ProxyJump b\nHost b\n  ProxyJump a")
    we_refuse("leads in a circle", "a")


def test_only_a_known_host_key_is_accepted(network, configure, tmp_path):
    node, known = network.nodes["a"], tmp_path / "known"
    own, other = (public(network.folder / f"{name}.key") for name in "ab")
    configure(f"UserKnownHostsFile {known}")
    before = logins(node)
    refused = {
        "": "is not known",
        f"{network.nodes['b'].address} {own}": "is not known",
        f"{network.subnet}.*,!{node.address} {own}": "is not known",
        f"@revoked * {own}{node.address} {own}": "is revoked",
        f"{node.address} {other}": "has changed .* ssh-keygen -R",
    }
    for text, message in refused.items():
        known.write_text(text)
        we_refuse(f"the node n: the host key of .*{message}", "a")
        assert known.read_text() == text
    assert logins(node) == before

    for text in (
        f"{network.subnet}.* {own}",
        f"# x\nbad\n{node.address} {other}{node.address} {own}",
    ):
        known.write_text(text)
        assert says("a") == "a"
    known.write_text(f"{node.address} {own}")
    keygen("-H", "-f", known)
    assert node.address not in known.read_text()
    assert says("a") == "a"


def test_a_host_that_refuses_or_never_speaks_is_named(configure):
    configure("ConnectTimeout 1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        destination = f"127.0.0.1:{silent.getsockname()[1]}"
        we_refuse(r"the node n is out of reach: 127\.0\.0\.1 port", destination, UnreachableError)
    we_refuse(r"the node n is out of reach: .*refused", destination, UnreachableError)


def test_a_node_without_python_says_so(network):
    bare = network.add("bare", deployed=False)
    bare.sh("rm -f /usr/bin/python3 /usr/local/bin/python3")
    we_refuse(r"cannot run Python on the node n: .*python3.* not found", "bare")
