"""Turns a cluster file into Ansible's hosts: how to reach each, and what the file asks of it."""

import shlex
from typing import Any

from nvmeopf.errors import InputError
from nvmeopf.nodes.ssh.config import parse_destination, route_to, unattended_options
from nvmeopf.schema.cluster import ClusterSpec, TargetSpec
from nvmeopf.spdk.config import TargetConfig, memory_needed
from nvmeopf.units import MIB

GROUP = "nvmeopf_nodes"

_SSH_OPTIONS = (
    *("ControlMaster=auto", "ControlPersist=60s"),
    *("ServerAliveInterval=15", "ServerAliveCountMax=4"),
)
_CONNECT_SECONDS = 30
# The largest target that an experiment starts on a scratch drive: stock, with all its buffers.
_EXPERIMENT = TargetConfig(stack="stock", core=0, max_hosts=64)


def _connection(ssh: str | None) -> dict[str, Any]:
    if not ssh:
        return {"ansible_connection": "local"}
    user, host, port = parse_destination(ssh)
    words = unattended_options(route_to(ssh), _CONNECT_SECONDS)
    words += [word for option in _SSH_OPTIONS for word in ("-o", option)]
    found = {
        "ansible_connection": "ssh",
        "ansible_host": host,
        "ansible_user": user,
        "ansible_port": port,
        "ansible_ssh_args": shlex.join(words),
        "ansible_host_key_checking": True,
        # Ansible's own name for the socket is the same wherever a configuration sends the host.
        "ansible_control_path": "%(directory)s/%%C",
    }
    return {name: value for name, value in found.items() if value}


def _hugepages(target: TargetSpec) -> dict[str, int]:
    """How many MiB of hugepages the target needs near each of its drives."""
    for_tenants = [device for device in target.devices.values() if not device.scratch]
    memory = sum(device.size or 0 for device in for_tenants if device.kind == "memory")
    core, *more = target.cores or [0]
    config = TargetConfig(core=core, more_cores=tuple(more), device_memory=memory)
    total = -(-memory_needed(config) // MIB)
    drives = [device.pci for device in for_tenants if device.pci]
    scratch = [device.pci for device in target.devices.values() if device.pci and device.scratch]
    return {
        **{pci: -(-total // len(drives)) for pci in drives},
        **dict.fromkeys(scratch, -(-memory_needed(_EXPERIMENT) // MIB)),
    }


def host_names(spec: ClusterSpec) -> dict[str, str]:
    """Each node's name in Ansible. Nodes with the same `ssh` are one host, named for the first."""
    first: dict[str | None, str] = {}
    for name, node in spec.nodes.items():
        if name in ("all", "ungrouped", GROUP) or (name == "localhost" and node.ssh):
            raise InputError("this name means something else to Ansible", f"nodes.{name}")
        first.setdefault(node.ssh, name)
    return {name: first[node.ssh] for name, node in spec.nodes.items()}


def _spdk_prefix(spec: ClusterSpec, nodes: list[str]) -> str | None:
    named = [name for name in nodes if spec.nodes[name].spdk_prefix]
    prefix = spec.nodes[named[0]].spdk_prefix if named else None
    if other := next((name for name in named if spec.nodes[name].spdk_prefix != prefix), None):
        problem = f"{named[0]} is the same machine, and has another"
        raise InputError(problem, f"nodes.{other}.spdk_prefix")
    return prefix


def _cluster_node(spec: ClusterSpec, nodes: list[str]) -> dict[str, Any]:
    targets = {name: each for name, each in spec.targets.items() if spec.node_of(name) in nodes}
    devices = {
        f"{name}/{key}": device
        for name, target in targets.items()
        for key, device in target.devices.items()
    }
    return {
        "address": spec.nodes[nodes[0]].address,
        "spdk_prefix": _spdk_prefix(spec, nodes),
        "is_initiator": any(name in nodes for name in spec.initiators()),
        "has_scratch": any(device.scratch for device in devices.values()),
        "has_api": any(spec.nodes[name].api for name in nodes),
        "drives": {device.pci: name for name, device in devices.items() if device.pci},
        "hugepages": {
            pci: mib for target in targets.values() for pci, mib in _hugepages(target).items()
        },
    }


def hosts(spec: ClusterSpec) -> dict[str, dict[str, Any]]:
    """The inventory variables of each host."""
    names = host_names(spec)
    return {
        host: {
            **_connection(spec.nodes[host].ssh),
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_pipelining": True,
            "cluster_node": _cluster_node(spec, [name for name in names if names[name] == host]),
        }
        for host in dict.fromkeys(names.values())
    }
