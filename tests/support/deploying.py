"""nvmeopf deploy, and the commands that follow it, on a `Network`."""

import json
import subprocess
import sys
from contextlib import closing

from packaging.markers import Marker

from nvmeopf.deploy.archives import wheel
from nvmeopf.paths import shipped
from tests.support.command import NVMEOPF, nvmeopf
from tests.support.hosts.libopf import Host

ROOT = shipped("datapath").parent


class Site:
    """A cluster file, and the home of a control machine. `command` is another nvmeopf."""

    def __init__(self, network, folder, targets, command=None, **env):
        self._program = [command] if command else NVMEOPF
        self.network, self.folder, self.file = network, folder, folder / "cluster.yaml"
        self.env = {**network.env, "NVMEOPF_HOME": str(folder / "home"), **env}
        self.nodes, self.targets = network.cluster_nodes(), targets
        self.save()

    def save(self):
        self.file.write_text(json.dumps({"nodes": self.nodes, "targets": self.targets}))

    def keep(self, **variables):
        """For every node and every later run."""
        (self.folder / "group_vars").mkdir(exist_ok=True)
        named = {f"nvmeopf_{name}": value for name, value in variables.items()}
        (self.folder / "group_vars" / "all.yml").write_text(json.dumps(named))

    def run(self, *arguments, status=0):
        return nvmeopf(*arguments, env=self.env, status=status, program=self._program)

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status)[0])

    def deploy(self, *arguments, status=0, **variables):
        """Each node's outcome by its name."""
        given = [f"--extra-vars=nvmeopf_{name}={value}" for name, value in variables.items()]
        outcome = self.json("deploy", self.file, *arguments, *given, status=status)
        return {node["name"]: node for node in outcome["nodes"]}

    def changes(self, *arguments, **variables):
        nodes = self.deploy(*arguments, **variables).values()
        return [f"{node['name']}: {change}" for node in nodes for change in node["changes"]]

    def states(self):
        return {each["name"]: each["state"] for each in self.json("status")["targets"]}

    def add_tenant(self, name):
        return self.json("tenant", "add", name, "--class=latency", "--size=8MiB")


def host_of(tenant):
    """On this machine. `tenant` is as --json or REST gives it."""
    keys = ("address", "port", "subnqn", "hostnqn", "hostid")
    return closing(Host(**{key: tenant["connect"][key] for key in keys}))


def built_wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def pip_install(python, venv, *arguments):
    """Installs nvmeopf in a new venv that any user can read, and returns its command."""
    subprocess.run([python, "-m", "venv", venv], check=True, umask=0o022)
    pip = [venv / "bin/pip", "install", "--quiet", "--constraint", ROOT / "requirements.lock"]
    subprocess.run([*pip, *arguments], check=True, umask=0o022)
    return venv / "bin/nvmeopf"


def dependency_wheels(folder, python_version):
    """For nvmeopf_api_wheels, since no test node reaches an index."""
    lock, pins = folder.with_suffix(".txt"), []
    # pip would read the markers for its own version of Python.
    node = {"python_version": python_version, "python_full_version": f"{python_version}.2"}
    for line in (ROOT / "requirements.lock").read_text().splitlines():
        pin, _, marker = line.partition(" ; ")
        if not marker or Marker(marker).evaluate(node):
            pins.append(pin)
    lock.write_text("\n".join(pins))
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    options = [f"--python-version={python_version}", f"--constraint={lock}", f"--dest={folder}"]
    subprocess.run([*download, *options, wheel()], check=True)
    return folder
