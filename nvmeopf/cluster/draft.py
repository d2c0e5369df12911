"""Drafts a cluster file from what its nodes have. Nothing on them is changed."""

import ipaddress
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from nvmeopf.errors import InputError, NodeError
from nvmeopf.nodes.fleet import Fleet, in_parallel
from nvmeopf.nodes.ssh.config import parse_destination
from nvmeopf.schema.cluster import check_destination
from nvmeopf.system.drives import Drive
from nvmeopf.system.hardware import Address, Core, Hardware, hardware
from nvmeopf.units import format_speed, round_size


@dataclass(frozen=True)
class Draft:
    # The cluster file. Its comments say what was left out, and why.
    text: str
    # By the node's name in it.
    nodes: dict[str, Hardware]
    # Of each host that is not in it.
    problems: list[str]


def _comment(*facts: object) -> str:
    """A YAML comment. Text from a node must not be able to break out of it."""
    text = ", ".join(str(fact) for fact in facts if fact)
    return "# " + "".join(each if each.isprintable() else " " for each in text)


def _numa(number: int | None) -> str | None:
    return None if number is None else f"NUMA node {number}"


def _key(name: str) -> str:
    """A name as a YAML key, quoted where YAML would take it for a flag or a number."""
    is_plain = not re.fullmatch(r"\d.*|y|n|yes|no|on|off|true|false|null", name, re.IGNORECASE)
    return name if is_plain else json.dumps(name)


def _name(host: str, found: Hardware, taken: Sequence[str]) -> str:
    given = parse_destination(host)[1]
    with suppress(ValueError):
        ipaddress.ip_address(given)
        given = found.hostname
    stem = re.sub(r"[^A-Za-z0-9_-]", "", given.partition(".")[0]).lstrip("_-")[:50] or "node"
    names = (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)


def _ranked(own: Hardware, everyone: Sequence[Hardware]) -> list[Address]:
    """The network that most nodes share, then the fastest. Test beds keep the default route for a
    control network, which experiments must stay off.
    """

    def rank(address: Address) -> tuple[int, int, bool, int]:
        sharers = sum(
            any(
                each.network == address.network and each.ip != address.ip
                for each in other.addresses
            )
            for other in everyone
            if other is not own
        )
        return -sharers, -(address.speed or 0), address.has_default_route, address.network.version

    return sorted(own.addresses, key=rank)


def _node_lines(name: str, host: str, addresses: list[Address]) -> Iterator[str]:
    yield f"  {_key(name)}:"
    yield f"    ssh: {json.dumps(host)}"
    if not addresses:
        yield "    # It has no address but loopback."
    for index, each in enumerate(addresses):
        speed = each.speed and format_speed(each.speed)
        about = _comment(each.interface, speed, f"MTU {each.mtu}", _numa(each.numa_node))
        yield f"    {'# ' * (index > 0)}address: {json.dumps(each.ip)}  {about}"


def _why_left_out(drive: Drive) -> str | None:
    return next(iter(drive.uses or ([] if drive.has_label else drive.contents)), None)


def _cores_for(drives: list[Drive], cores: list[Core]) -> list[int]:
    """For each drive a physical core near it, while one is left for everything else."""
    free = list({core.siblings: core for core in cores[::-1]}.values())
    free.sort(key=lambda core: cores.index(core))
    if len(free) > 1:
        free.remove(min(free, key=lambda core: not re.match(r"0\b", core.siblings)))
    chosen: list[Core] = []
    for drive in drives:
        options = free or sorted(chosen, key=chosen.count)
        chosen.append(min(options, key=lambda core: core.numa_node != drive.numa_node))
        free = [core for core in free if core != chosen[-1]]
    return [core.number for core in chosen]


def _about(drive: Drive) -> list[object]:
    note = (drive.has_label and "has nvmeopf's label: see up --adopt") or (
        drive.is_bound and f"bound to {drive.driver}, so its contents are not known"
    )
    return [drive.model, drive.size and round_size(drive.size), _numa(drive.numa_node), note]


def _left_out_lines(found: Hardware, indent: str) -> Iterator[str]:
    for drive in found.drives:
        if why := _why_left_out(drive):
            yield indent + _comment(f"Left out: {drive.pci}", *_about(drive), why)


def _usable(found: Hardware) -> list[Drive]:
    return [drive for drive in found.drives if not _why_left_out(drive)]


def _target_lines(name: str, found: Hardware) -> Iterator[str]:
    drives = _usable(found)
    cores = _cores_for(drives, found.cores)
    yield from (f"  {_key(name)}:", f"    node: {_key(name)}")
    if cores:
        yield f"    cores: {sorted(set(cores))}"
    yield "    devices:"
    for index, (drive, core) in enumerate(zip(drives, cores, strict=True)):
        device = f'ssd{index}: {{kind: nvme, pci: "{drive.pci}", core: {core}}}'
        yield f"      {device}  {_comment(*_about(drive))}"
    if not drives:
        yield "      disk: {kind: file, size: 10GiB}  # No node has a free NVMe drive."


def write_draft(hosts: dict[str, Hardware]) -> tuple[str, list[str]]:
    """The file, and each host's name in it. A node with a free drive gets a target."""
    names: list[str] = []
    lines = ["# Read this before nvmeopf deploy, which takes these drives from the kernel."]
    lines += ["# Mark a device `scratch: true` to let experiments overwrite it.", "nodes:"]
    for host, found in hosts.items():
        names.append(_name(host, found, names))
        lines += _node_lines(names[-1], host, _ranked(found, list(hosts.values())))
        lines += _left_out_lines(found, "    ")
    nodes = list(zip(names, hosts.values(), strict=True))
    lines.append("targets:")
    for name, found in [node for node in nodes if _usable(node[1])] or nodes[:1]:
        lines += _target_lines(name, found)
    return "\n".join([*lines, ""]), names


def draft_cluster(hosts: Sequence[str]) -> Draft:
    """Each host is [USER@]HOST[:PORT]. Raises NodeError if none can be examined."""
    for host in hosts:
        check_destination(host)
    if not (hosts := list(dict.fromkeys(hosts))):
        raise InputError("name at least one host")
    with Fleet() as fleet:

        def examine(host: str) -> Hardware | str:
            try:
                return fleet.node(host, host).call(hardware)
            except NodeError as error:
                return str(error)

        answers = dict(zip(hosts, in_parallel(examine, hosts), strict=True))
    found = {host: each for host, each in answers.items() if isinstance(each, Hardware)}
    problems = [each for each in answers.values() if isinstance(each, str)]
    if not found:
        raise NodeError("\n".join(problems))
    text, names = write_draft(found)
    return Draft(text, dict(zip(names, found.values(), strict=True)), problems)
