"""A cluster on one machine: a bridge, and nodes that are namespaces with an sshd each.

A node sees this machine's files through an overlay, so what it writes is its own, and has its own
processes. It cannot change the kernel's settings outside its network. All ends with the test's
process, however that ends.
"""

import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from nvmeopf import build
from nvmeopf.nodes.ssh.node import SshNode
from tests.support.bench import eventually
from tests.support.spdk import copy_as_deployed

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="namespaces with an sshd need root")

_NEW_NAMESPACES = ["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"]
_DIES_WITH_US = ["setpriv", "--pdeathsig", "KILL"]
_BOOT = Path(__file__).with_name("boot_node.sh")


def _sh(script, *enter):
    subprocess.run([*enter, "sh", "-ec", script], check=True)


def _keygen(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)


class Network:
    """This machine is on it as `address`. Use it from the main thread, in a `with`.

    Put `env` in the environment of whatever is to log in, which then knows each node by its name.
    """

    def __init__(self):
        self.cleanup = ExitStack()
        # Short, for sockets, and outside what the nodes replace.
        made = tempfile.TemporaryDirectory(prefix="opf-net-", dir="/tmp")
        self.folder = Path(self.cleanup.enter_context(made))
        self.folder.chmod(0o755)
        self.key, self.config = self.folder / "key", self.folder / "ssh_config"
        self.known_hosts = self.folder / "known_hosts"
        self.env = {"NVMEOPF_SSH_CONFIG": str(self.config)}
        self.nodes, self._hosts = {}, 1

    def __enter__(self):
        with ExitStack() as on_error:
            on_error.push(self.cleanup)
            _keygen(self.key)
            self.known_hosts.touch()
            self.config.write_text(
                f"IdentityFile {self.key}\nUserKnownHostsFile {self.known_hosts}\n"
                "IdentitiesOnly yes\nBatchMode yes\n"
            )
            self._make_switch()
            on_error.pop_all()
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def spawn(self, command, **options):
        process = subprocess.Popen([*_DIES_WITH_US, *command], **options)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        return process

    def _make_switch(self):
        """The name of our link to it claims a subnet, from the range for benchmarks."""
        self._switch = self.spawn(["unshare", "--net", "sleep", "infinity"])
        eventually(lambda: Path(f"/proc/{self._switch.pid}/comm").read_text() == "sleep\n")
        self.at_switch = ["nsenter", f"--target={self._switch.pid}", "--net"]
        for number in range(1, 250):
            link = f"ip link add opfnet{number} type veth peer name uplink netns {self._switch.pid}"
            if subprocess.run(link.split(), capture_output=True).returncode == 0:
                break
        self.link, self.subnet = f"opfnet{number}", f"198.19.{number}"
        self.address = f"{self.subnet}.1"
        _sh(f"ip address add {self.address}/24 dev {self.link}; ip link set {self.link} up")
        self.switch("ip link add br0 up type bridge; ip link set uplink master br0 up")

    def switch(self, script):
        """Run it in the namespace of the bridge, br0."""
        _sh(script, *self.at_switch)

    def register(self, name, user="root"):
        """For a new host: its address, and the file of the host key by which we know it."""
        self._hosts += 1
        address, host_key = f"{self.subnet}.{self._hosts}", self.folder / f"{name}.key"
        _keygen(host_key)
        with self.known_hosts.open("a") as file:
            file.write(f"{address} {Path(f'{host_key}.pub').read_text()}")
        with self.config.open("a") as file:
            file.write(f"Host {name}\n  HostName {address}\n  User {user}\n")
        return address, host_key

    def add(self, name, *, user="root", deployed=True, root="/"):
        """The user `ops` has sudo, and `guest` does not. A `deployed` node has today's build.

        `root` is the folder whose files it starts with.
        """
        node = self.nodes[name] = TestNode(self, name, *self.register(name, user), root)
        node.boot()
        if deployed:
            node.install_build()
        return node

    def cluster_nodes(self):
        """As in a cluster file."""
        return {name: {"ssh": name, "address": each.address} for name, each in self.nodes.items()}


@contextmanager
def network_in_environment():
    """A network whose nodes this process, and all that it starts, can log in to."""
    with Network() as network, pytest.MonkeyPatch.context() as patch:
        for name, value in network.env.items():
            patch.setenv(name, value)
        yield network


class BridgedNode:
    """A namespace or a VM. It has a `network`, a `name`, and a `_port` on the bridge."""

    def connect(self):
        """The caller has the network's `env` in its own."""
        node = SshNode(self.name, self.name)
        self.network.cleanup.callback(node.close)
        return node

    def cut_off(self):
        """Packets vanish, and nobody is told."""
        self.network.switch(f"ip link set {self._port} nomaster")

    def reconnect(self):
        self.network.switch(f"ip link set {self._port} master br0")


class TestNode(BridgedNode):
    __test__ = False

    def __init__(self, network, name, address, host_key, root):
        self.network, self.name, self.address, self._root = network, name, address, root
        self._host_key, self._folder = host_key, network.folder / name
        self.log = network.folder / f"{name}.log"
        self._boots = 0

    def boot(self):
        """With the files that it had, but for /run."""
        self._boots += 1
        self._port = f"n{self.address.rpartition('.')[2]}b{self._boots}"
        self._folder.mkdir(exist_ok=True)
        arguments = [self.name, self._folder, self._host_key, f"{self.network.key}.pub"]
        with self.log.open("w") as log:
            self._process = self.network.spawn(
                ["unshare", *_NEW_NAMESPACES, "sh", _BOOT, *arguments, self._root],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            )
        eventually(self._is_listening)
        pid = self._process.pid
        self.init = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
        mac = f"02:00:00:00:00:{int(self.address.rpartition('.')[2]):02x}"
        self.network.switch(
            f"ip link add {self._port} type veth peer name eth0 address {mac} netns {self.init}\n"
            f"ip link set {self._port} master br0 up"
        )
        self.sh(f"ip address add {self.address}/24 dev eth0; ip link set eth0 up")

    def _is_listening(self):
        assert self._process.poll() is None, self.log.read_text()
        return "Server listening" in self.log.read_text()

    @property
    def enter(self):
        """Puts a command on the node, as root and without SSH."""
        return ["nsenter", f"--target={self.init}", "--net", "--mount", "--uts", "--pid", "--root"]

    def sh(self, script, status=0):
        command = [*self.enter, "--wdns=/", "sh", "-ec", script]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def path(self, path):
        """Where this machine sees the node's file. An absolute link on the way leads astray."""
        return Path(f"/proc/{self.init}/root{path}")

    def install_build(self):
        """What the playbooks would, in a moment."""
        copy_as_deployed(self.path(f"/opt/nvmeopf/builds/{build().id}"))
        self.path("/opt/nvmeopf/current").symlink_to(f"builds/{build().id}")

    def processes(self):
        """The names of those that live, but for its init and sshd."""
        found = []
        for stat in self.path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                name, _, rest = stat.read_text().partition("(")[2].rpartition(") ")
                if stat.parent.name != "1" and not name.startswith("sshd") and rest[0] != "Z":
                    found.append(name)
        return sorted(found)

    def crash(self):
        """As a power cut would, with no word to its peers. `boot()` brings it back."""
        self.cut_off()
        os.kill(self.init, signal.SIGKILL)
        self._process.wait()
