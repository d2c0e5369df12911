"""Chooses the node of each target and tenant of a point, from the cluster's file alone."""

import ipaddress
import itertools
from dataclasses import dataclass

from nvmeopf.document import KeyPath
from nvmeopf.errors import InputError
from nvmeopf.experiment.spec.group import Group
from nvmeopf.experiment.spec.setup import ANY_SCRATCH, Setup, device_size, least_size
from nvmeopf.results.records import HERE
from nvmeopf.schema.cluster import ClusterSpec, DeviceSpec
from nvmeopf.units import format_size


class UnfitError(InputError):
    """A point cannot run where it is asked to."""

    def __init__(self, key: KeyPath, problem: str) -> None:
        super().__init__(problem, ".".join(key))
        self.key = key


@dataclass(frozen=True)
class Member:
    """One tenant of a point, and the node that its tool runs on."""

    name: str
    group_name: str
    group: Group
    node: str


@dataclass(frozen=True)
class Scratch:
    target: str
    name: str
    spec: DeviceSpec

    def __str__(self) -> str:
        return f"{self.target}/{self.name}"


@dataclass(frozen=True)
class Pair:
    """A target of the run's own, and its tenants."""

    node: str
    members: list[Member]
    # The cluster's target whose node it uses.
    target: str | None = None
    scratch: Scratch | None = None

    @property
    def initiators(self) -> list[str]:
        return list(dict.fromkeys(member.node for member in self.members))


def all_scratch(cluster: ClusterSpec) -> list[Scratch]:
    return [
        Scratch(target, name, device)
        for target in sorted(cluster.targets)
        for name, device in sorted(cluster.targets[target].devices.items())
        if device.scratch
    ]


def _first_scratch(cluster: ClusterSpec, wanted: str) -> Scratch:
    known = all_scratch(cluster)
    if found := [each for each in known if wanted in (str(each), ANY_SCRATCH)]:
        return found[0]
    target, _, name = wanted.partition("/")
    if target in cluster.targets and name in cluster.targets[target].devices:
        problem = f"{wanted} is not marked `scratch: true`, and an experiment would destroy it"
    else:
        problem = f"the cluster has no scratch device {name and wanted}".strip()
    others = f". Its scratch devices are {', '.join(map(str, known))}" * bool(known)
    raise UnfitError(("device",), problem + others)


def _targets(cluster: ClusterSpec, setup: Setup) -> dict[str, Scratch | None]:
    """The targets that could serve the point, in the order in which pairs take them."""
    if not (wanted := setup.device.scratch):
        return dict.fromkeys(sorted(cluster.targets))
    first = _first_scratch(cluster, wanted)
    found: dict[str, Scratch | None] = {first.target: first}
    for each in all_scratch(cluster):
        if each.spec.kind == first.spec.kind and (wanted == ANY_SCRATCH or each.name == first.name):
            found.setdefault(each.target, each)
    return found


def _check_counts(setup: Setup, targets: list[str], initiators: list[str]) -> None:
    is_local = setup.stack == "local"
    if not initiators and not is_local:
        raise UnfitError(("tenants",), "every node of the cluster has `initiator: false`")
    served = "targets with such a scratch device" if setup.device.scratch else "targets"
    for what, names in [(served, targets), *[("initiator nodes", initiators)] * (not is_local)]:
        is_one_enough = names is initiators and setup.near_targets is not None
        if (setup.pairs or 1) > len(names) and not is_one_enough:
            has = f"the cluster has {len(names)} ({', '.join(names)})"
            raise UnfitError(("pairs",), f"needs {setup.pairs} {what}, and {has}")


def _members(setup: Setup, pair: int, nodes: list[str]) -> list[Member]:
    near = setup.near_targets
    channel = {} if near is None else {"channel": "shm" if pair < near else "tcp"}
    return [
        Member(name, group_name, group.model_copy(update=channel), node)
        for (name, group_name, group), node in zip(setup.members(pair), itertools.cycle(nodes))
    ]


def _take_partner(free: list[str], node: str) -> str:
    """Where all nodes have targets, each target's tenants are on the next node."""
    partner = min(free, key=lambda name: (name <= node, name == node, name))
    free.remove(partner)
    return partner


def pairs_of(cluster: ClusterSpec | None, setup: Setup) -> list[Pair]:
    """Nodes are taken in order of name, so a cluster's file and its stored form agree."""
    count = setup.pairs or 1
    if cluster is None:
        return [Pair(HERE, _members(setup, index, [HERE])) for index in range(count)]
    targets, free = _targets(cluster, setup), sorted(cluster.initiators())
    _check_counts(setup, list(targets), free)
    pairs = []
    for index, target in enumerate(list(targets)[:count]):
        node = cluster.node_of(target)
        if setup.stack == "local":
            nodes = [node]
        elif setup.near_targets is not None:
            nodes = free[:1]
        else:
            nodes = [_take_partner(free, node)] if setup.pairs else free
        members = _members(setup, index, nodes)
        if setup.stack == "mounted" or index < (setup.near_targets or 0):
            pairs.append(Pair(nodes[0], members))
        else:
            pairs.append(Pair(node, members, target, targets[target]))
    return pairs


def _check_reach(cluster: ClusterSpec, pair: Pair) -> None:
    node = cluster.nodes[pair.node]
    others = [name for name in pair.initiators if cluster.nodes[name].ssh != node.ssh]
    if others and ipaddress.ip_address(node.address).is_loopback:
        problem = f"{others[0]} cannot reach {pair.node} at {node.address}"
        raise UnfitError(("tenants",), f"{problem}: set nodes.{pair.node}.address in the cluster")


def _check_undivided(setup: Setup, pair: Pair) -> None:
    """Each process decides for itself when it has measured enough, and which window is next."""
    places = {(one.node, core) for one in pair.members for core in one.group.cores or [-1]}
    keys: list[KeyPath] = [("samples",)] * bool(setup.samples)
    keys += [
        ("tenants", n, "window") for n, g in setup.tenants.items() if g.window_policy == "scan"
    ]
    if keys and len(places) > 1:
        problem = "needs all of a target's tenants in one process"
        raise UnfitError(keys[0], f"{problem}: on one node, as with `pairs: 1`, and on one core")


def check_scratch_size(setup: Setup, scratch: Scratch, size: int) -> None:
    if (needed := setup.device.size or least_size(setup)) > size:
        problem = f"{scratch} has {format_size(size)}, and {format_size(needed)} is needed"
        raise UnfitError(("device",), problem)


def _with_scratch(setup: Setup, devices: list[Scratch]) -> Setup:
    """Every pair gets as much as the smallest device gives."""
    for each in devices:
        if each.spec.size:
            check_scratch_size(setup, each, each.spec.size)
    sizes = [each.spec.size for each in devices if each.spec.size]
    size = min(device_size(setup), *sizes) if sizes else setup.device.size
    shape = devices[0].spec.model_dump(include={"kind", "profile", "slowdown"})
    device = setup.device.model_copy(update={**shape, "size": size})
    return setup.model_copy(update={"device": device})


def fit_to(cluster: ClusterSpec | None, setup: Setup) -> Setup:
    """The setup with its scratch device's kind and size filled in. Raises UnfitError."""
    if cluster is None and setup.device.scratch:
        raise UnfitError(("device",), "names a cluster's scratch device: run it with --cluster")
    if cluster and setup.device.kind == "file":
        problem = "on a cluster, use memory, or TARGET/DEVICE for one that has `scratch: true`"
        raise UnfitError(("device", "kind"), problem)
    if cluster and setup.link:
        problem = "a link is shaped on one machine, and a cluster has its own network: use none"
        raise UnfitError(("link",), problem)
    pairs = pairs_of(cluster, setup)
    for pair in pairs:
        _check_undivided(setup, pair)
        if cluster and setup.has_fabric:
            _check_reach(cluster, pair)
    devices = [pair.scratch for pair in pairs if pair.scratch]
    return _with_scratch(setup, devices) if devices else setup
