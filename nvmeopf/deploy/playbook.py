"""Runs a playbook on a cluster, and tells how each node fared."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal

from nvmeopf.cluster.file import read_cluster
from nvmeopf.deploy.inventory import host_names
from nvmeopf.deploy.inventory import hosts as inventory
from nvmeopf.deploy.settings import PREFIX, DeploySettings, read_settings
from nvmeopf.errors import InputError, NodeError
from nvmeopf.paths import shipped
from nvmeopf.schema.base import Output
from nvmeopf.system.commands import run
from nvmeopf.system.workspace import workspace
from nvmeopf.validation import quote

_FORKS = 32


class NodeOutcome(Output):
    name: str
    state: Literal["ok", "failed", "unreachable"]
    changes: list[str]
    """The tasks that changed something, or in check mode would."""
    notes: list[str]
    problem: str | None


class Outcome(Output):
    nodes: list[NodeOutcome]


def _chosen_hosts(file: Path, limit: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """The hosts to run on. Raises InputError for any mistake that can be seen from here."""
    cluster = read_cluster(file)
    with cluster.naming_lines():
        hosts = host_names(cluster.spec)
        # Ansible would bury an error in the inventory, or in ssh's configuration, in its own.
        found = inventory(cluster.spec).values()
    if unknown := [name for name in limit if name not in hosts]:
        raise InputError(
            f"{quote(unknown[0])} is none of the nodes ({', '.join(hosts)})", "--limit"
        )
    if unknown := [name for name in variables if not name.startswith((PREFIX, "ansible_"))]:
        is_ours = unknown[0] in DeploySettings.model_fields
        hint = f"; did you mean {PREFIX}{unknown[0]}?" if is_ours else ""
        raise InputError(
            f"{quote(unknown[0])} does not start with {PREFIX} or ansible_{hint}", "-e"
        )
    drives = [name for host in found for name in host["cluster_node"]["drives"].values()]
    if unknown := [name for name in read_settings(variables).take_drives if name not in drives]:
        known = ", ".join(drives) or "there are none"
        raise InputError(f"{quote(unknown[0])} is none of the drives ({known})", "--take")
    return list(dict.fromkeys(hosts[name] for name in limit or hosts))


def _as_yaml(variables: Mapping[str, str]) -> str:
    """Values are marked !unsafe, so that Ansible does not evaluate them as templates."""
    pairs = ([json.dumps(text, ensure_ascii=False) for text in pair] for pair in variables.items())
    return "".join(f"{name}: !unsafe {value}\n" for name, value in pairs) or "{}\n"


@contextmanager
def _own_connections() -> Iterator[Path]:
    """A folder for ssh's shared connections, so that none is inherited or left behind."""
    with workspace(Path("/tmp")) as space:
        try:
            yield space.path
        finally:
            for socket in filter(Path.is_socket, space.path.iterdir()):
                run(["ssh", "-F", "none", "-S", str(socket), "-O", "exit", "node"])


def _run(command: list[str], env: dict[str, str], progress: IO[str]) -> int:
    with subprocess.Popen(command, env=os.environ | env, stdout=progress) as process:
        try:
            return process.wait()
        finally:
            process.terminate()


def run_playbook(
    name: Literal["deploy", "undo"],
    file: Path,
    *,
    limit: Sequence[str] = (),
    variables: Mapping[str, str],
    options: Sequence[str] = (),
    progress: IO[str],
) -> Outcome:
    """`options` are ansible-playbook's, and its output goes to `progress`."""
    hosts, ansible = _chosen_hosts(file, limit, variables), shipped("ansible")
    with _own_connections() as folder:
        (folder / "variables.yml").write_text(_as_yaml(variables), errors="replace")
        (folder / "limit").write_text("\n".join(hosts))
        command = [sys.executable, "-m", "ansible", "playbook", str(ansible / f"{name}.yml")]
        command += [f"--inventory={file.absolute()}", f"--limit=@{folder}/limit", *options]
        command += [f"--extra-vars=@{folder}/variables.yml", f"--forks={min(len(hosts), _FORKS)}"]
        env = {
            "ANSIBLE_CONFIG": str(ansible / "ansible.cfg"),
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(folder),
            "ANSIBLE_LOCAL_TEMP": str(folder / "tmp"),
            # It refuses to start in any other encoding.
            "LC_ALL": "C.UTF-8",
            # Ansible's libraries give warnings that a user can do nothing about.
            "PYTHONWARNINGS": "ignore",
            "NVMEOPF_DEPLOY_SUMMARY": str(folder / "summary.json"),
        }
        status = _run(command, env, progress)
        if not (folder / "summary.json").exists():
            raise NodeError(f"ansible-playbook ended with status {status}")
        outcome = Outcome.model_validate_json((folder / "summary.json").read_text())
    if len(outcome.nodes) < len(hosts) or (status and not any(n.problem for n in outcome.nodes)):
        raise NodeError(f"ansible-playbook ended early, with status {status}")
    return Outcome(nodes=sorted(outcome.nodes, key=lambda node: hosts.index(node.name)))
