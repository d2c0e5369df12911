"""Which cores each process of a point gets. Nodes that share a kernel share its cores."""

from collections import Counter
from dataclasses import dataclass

from nvmeopf.experiment.pairs import Member, Pair, UnfitError, pairs_of
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.testbed import Testbed
from nvmeopf.experiment.tools import tool_named

# A machine, and a core's number there.
_Core = tuple[str, int]


@dataclass(frozen=True)
class Process:
    """One of the tool's."""

    pair: int
    node: str
    cores: list[int]
    members: list[Member]


@dataclass(frozen=True)
class Placement:
    pairs: list[Pair]
    # One for each pair.
    target_cores: list[int]
    processes: list[Process]

    def cores(self) -> dict[str, set[int]]:
        """By node."""
        found: dict[str, set[int]] = {}
        for pair, core in zip(self.pairs, self.target_cores, strict=True):
            found.setdefault(pair.node, set()).add(core)
        for process in self.processes:
            found.setdefault(process.node, set()).update(process.cores)
        return found


def _reserved(bed: Testbed) -> set[_Core]:
    """The standing targets' cores, by the cluster alone, so that a resumed run gets the same."""
    found: set[_Core] = set()
    for node, station in bed.stations.items():
        if cluster := bed.cluster:
            own = [each for name, each in cluster.targets.items() if cluster.node_of(name) == node]
            cores = [core for target in own for core in target.cores or ()]
            cores += station.survey.best_cores[: sum(not target.cores for target in own)]
            found |= {(bed.machine_of(node), core) for core in cores}
    return found


class _Dealer:
    def __init__(self, bed: Testbed, pairs: list[Pair]) -> None:
        self._bed, self._reserved = bed, _reserved(bed)
        self._with_tools = {bed.machine_of(node) for pair in pairs for node in pair.initiators}
        self._targets: set[_Core] = set()
        self._uses: Counter[_Core] = Counter()
        for member in (member for pair in pairs for member in pair.members):
            key = "tenants", member.group_name, "cores"
            self._check(member.node, member.group.cores or [], key)
            self.take(member.node, member.group.cores or [])

    def _check(self, node: str, cores: list[int], key: tuple[str, ...]) -> None:
        usable = self._bed.stations[node].survey.usable_cores
        if missing := set(cores) - set(usable):
            where = f"on {node}" if self._bed.cluster else "here"
            known = ", ".join(map(str, usable))
            raise UnfitError(key, f"there is no core {min(missing)} to use {where}, only {known}")

    def _best(self, node: str) -> list[_Core]:
        machine = self._bed.machine_of(node)
        cores = [(machine, core) for core in self._bed.stations[node].survey.best_cores]
        return sorted(cores, key=self._reserved.__contains__)

    def _demand(self, core: _Core) -> tuple[int, bool]:
        return self._uses[core], core in self._reserved

    def take(self, node: str, cores: list[int]) -> None:
        self._uses.update((self._bed.machine_of(node), core) for core in cores)

    def target_core(self, pair: Pair) -> int:
        machine, cores = self._bed.machine_of(pair.node), self._best(pair.node)
        if pair.scratch and (named := pair.scratch.spec.core) is not None:
            self._check(pair.node, [named], ("device",))
            cores = [(machine, named)]
        elif machine in self._with_tools and len(cores) > 1:
            # However many targets there are, one core is left to their tools.
            cores.remove(max(reversed(cores), key=lambda core: core not in self._targets))
        chosen = min(cores, key=self._demand)
        self._targets.add(chosen)
        self._uses[chosen] += 1
        return chosen[1]

    def spare(self, node: str, least: int) -> list[int]:
        """Those that are least in demand, and then others, if there are any, to make `least`."""
        cores = self._best(node)
        ranked = sorted([c for c in cores if c not in self._targets] or cores, key=self._demand)
        equal = sum(self._demand(core) == self._demand(ranked[0]) for core in ranked)
        return [core for _, core in ranked[: max(equal, least)]]


def placement_of(bed: Testbed, setup: Setup) -> Placement:
    """Raises UnfitError."""
    pairs = pairs_of(bed.cluster, setup)
    dealer = _Dealer(bed, pairs)
    target_cores = [dealer.target_core(pair) for pair in pairs]
    processes = []
    for index, pair in enumerate(pairs):
        for node in pair.initiators:
            members = [member for member in pair.members if member.node == node]
            spare = dealer.spare(node, len({member.group_name for member in members}))
            for share in tool_named(setup.tool).divide(members, spare):
                dealer.take(node, share.cores)
                processes.append(Process(index, node, share.cores, share.members))
    return Placement(pairs, target_cores, processes)
