"""Nodes over SSH, against a real sshd."""

import os
import socket
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from nvmeopf.errors import NodeError, UnreachableError
from nvmeopf.node import commands, drives
from nvmeopf.node.fleet import Fleet, in_parallel
from nvmeopf.node.locks import is_taken, named_lock
from nvmeopf.node.ssh import SshNode
from tests.support.bench import eventually
from tests.support.network import Network, needs_root

pytestmark = needs_root


@pytest.fixture(scope="module")
def network():
    with Network() as made:
        for name in ("a", "b", "gate"):
            made.add(name, deployed=False)
        yield made


@pytest.fixture
def configure(network, tmp_path, monkeypatch):
    """Writes ~/.ssh/config in a new home, with no agent."""
    (tmp_path / ".ssh").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("NVMEOPF_SSH_CONFIG", "SSH_AUTH_SOCK"):
        monkeypatch.delenv(name, raising=False)

    def write(text="", *, with_usual=True):
        usual = f"\nHost *\nInclude {network.config}\n" * with_usual
        (tmp_path / ".ssh/config").write_text(text + usual)

    write()
    return write


def says(destination, *command):
    with closing(SshNode("n", destination)) as node:
        return node.run(command or ["hostname"]).stdout.strip()


def logins(node):
    return node.log.read_text().count("Accepted publickey")


@pytest.mark.usefixtures("configure")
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
        assert node.get(Path("/root/a file")) == file.read_bytes()
        with pytest.raises(FileNotFoundError, match="/absent"):
            node.call(commands.read_text, Path("/absent"))
        with pytest.raises(NodeError, match=r"on the node a: sleep did not finish in 0\.2 s"):
            node.run(["sleep", "60"], timeout=0.2)
    assert network.nodes["a"].sh("stat -c %a '/root/a file'") == "750\n"
    assert logins(network.nodes["a"]) == before + 1
    eventually(lambda: not network.nodes["a"].processes())


@pytest.mark.usefixtures("configure")
def test_a_user_with_sudo_acts_as_root_and_another_as_itself():
    users = [says(f"{user}@a", "id", "-un") for user in ("root", "ops", "guest")]
    assert users == ["root", "root", "guest"]


@pytest.mark.usefixtures("configure")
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


def test_the_key_can_come_from_the_agent(network, configure, tmp_path, monkeypatch):
    configure(f"UserKnownHostsFile {network.known_hosts}", with_usual=False)
    destination = f"root@{network.nodes['a'].address}:22"
    with pytest.raises(NodeError, match=r"log in to the node n: root@.* accepts none of our keys"):
        says(destination)
    agent = network.folder / "agent"
    network.spawn(["ssh-agent", "-D", "-a", agent], stdout=subprocess.DEVNULL)
    eventually(agent.exists)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(agent))
    subprocess.run(["ssh-add", "-q", network.key], check=True)
    assert says(destination) == "a"


def test_nodes_behind_a_jump_host_share_the_connection_to_it(network, configure):
    gate = network.nodes["gate"]
    configure("Host a b\n  ProxyJump gate")
    before = logins(gate)
    with Fleet() as fleet:
        seen = in_parallel(lambda name: fleet.node(name, name).run(["hostname"]).stdout, "ab")
    assert (seen, logins(gate)) == (["a\n", "b\n"], before + 1)
    for name in "ab":
        last = network.nodes[name].log.read_text().rpartition("Accepted publickey")[2]
        assert f"from {gate.address} " in last.splitlines()[0]

    configure("Host a\n  ProxyJump gate,b")
    assert says("a") == "a"
    configure(f"Host a\n  ProxyCommand ssh -F {network.config} -W %h:%p gate")
    assert (says("a"), logins(gate)) == ("a", before + 3)
    configure(f"Host a\n  Port 1\n  ProxyCommand ssh -F {network.config} -W %h:%p %r@gate")
    assert says("guest@a:22") == "a"
    assert "for guest " in gate.log.read_text()
    configure("Host a\n  ProxyJump b\nHost b\n  ProxyJump a")
    with pytest.raises(NodeError, match="leads in a circle"):
        says("a")


def test_only_a_known_host_key_is_accepted(network, configure, tmp_path):
    node, known = network.nodes["a"], tmp_path / "known"
    own, other = ((network.folder / f"{name}.key.pub").read_text() for name in "ab")
    configure(f"UserKnownHostsFile {known}\nStrictHostKeyChecking no")
    before = logins(node)
    refused = {
        "": "is not known",
        f"{network.nodes['b'].address} {own}": "is not known",
        f"{network.subnet}.*,!{node.address} {own}": "is not known",
        f"@revoked * {own}{node.address} {own}": "is not known",
        f"{node.address} {other}": "has changed .* ssh-keygen -R",
    }
    for text, message in refused.items():
        known.write_text(text)
        with pytest.raises(NodeError, match=f"the node n: the host key of .*{message}"):
            says("a")
        assert known.read_text() == text
    assert logins(node) == before

    for text in (
        f"{network.subnet}.* {own}",
        f"# x\nbad\n{node.address} {other}{node.address} {own}",
    ):
        known.write_text(text)
        assert says("a") == "a"
    known.write_text(f"{node.address} {own}")
    subprocess.run(["ssh-keygen", "-q", "-H", "-f", known], check=True, capture_output=True)
    assert node.address not in known.read_text()
    assert says("a") == "a"


def test_a_host_that_refuses_or_never_speaks_is_named(configure):
    configure("ConnectTimeout 1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        destination = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(
            UnreachableError, match=r"the node n is out of reach: 127\.0\.0\.1 port"
        ):
            says(destination)
    with pytest.raises(UnreachableError, match=r"the node n is out of reach: .*refused"):
        says(destination)


@pytest.mark.usefixtures("configure")
def test_a_node_without_python_says_so(network):
    bare = network.add("bare", deployed=False)
    bare.sh("rm -f /usr/bin/python3 /usr/local/bin/python3")
    with pytest.raises(NodeError, match=r"cannot run Python on the node n: .*python3.* not found"):
        says("bare")
