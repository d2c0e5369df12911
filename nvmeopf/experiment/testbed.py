"""The nodes of a run: what each has, and the run's turn on them."""

import random
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from nvmeopf.errors import BuildError, NodeError
from nvmeopf.nodes.base import LOCAL, BaseNode, Held
from nvmeopf.nodes.fleet import Fleet, in_parallel
from nvmeopf.results.records import HERE
from nvmeopf.schema.cluster import ClusterSpec
from nvmeopf.spdk.build import Build, build, pinned_build, source_digest
from nvmeopf.system.installed import STATE, installed_build
from nvmeopf.system.locks import Turn, turn
from nvmeopf.system.machine import free_port, link_speed
from nvmeopf.system.survey import Survey, standing_cores, survey
from nvmeopf.units import format_speed

_RETRY_SECONDS = 0.2, 0.6


@dataclass(frozen=True)
class Station:
    """A node, as a run has found it."""

    node: BaseNode
    survey: Survey
    build: Build
    address: str = "127.0.0.1"
    # Has the targets/ and devices/ of a cluster's node.
    state: Path | None = None
    # Beside the survey's.
    facts: dict[str, str] = field(default_factory=dict)

    def perf_build(self) -> Build:
        """The build that has perf. This machine makes one when it is first needed."""
        if self.build.has_perf:
            return self.build
        if not self.node.is_local:
            raise BuildError(
                f"the node {self.node.name} has no perf: deploy it with `initiator: true`, and "
                "with nvmeopf_install_tools"
            )
        return pinned_build()


@dataclass(frozen=True)
class Testbed:
    stations: dict[str, Station]
    # None is this machine.
    cluster: ClusterSpec | None = None
    _turns: dict[str, Held[Turn]] = field(default_factory=dict)

    @classmethod
    def of(cls, where: "Testbed | Build") -> "Testbed":
        """A build stands for this machine."""
        return cls({HERE: Station(LOCAL, survey(), where)}) if isinstance(where, Build) else where

    def machine_of(self, node: str) -> str:
        """The first of the nodes that share its kernel."""
        own = self.stations[node].survey.boot_id
        return next(name for name, each in self.stations.items() if each.survey.boot_id == own)

    def free_port(self, node: str, promised: set[int]) -> int:
        """Never that of a standing target, which may only be down for now."""
        standing = self.cluster.targets.values() if self.cluster else ()
        taken = promised | {target.port for target in standing}
        station = self.stations[node]
        while (port := station.node.call(free_port, station.address)) in taken:
            pass
        return port

    def standing_cores(self) -> dict[str, set[int]]:
        """By machine, those of the standing targets that run now."""

        def ask(station: Station) -> list[int]:
            folder = station.state
            return station.node.call(standing_cores, folder / "targets") if folder else []

        found: dict[str, set[int]] = {}
        for name, cores in zip(
            self.stations, in_parallel(ask, self.stations.values()), strict=True
        ):
            found.setdefault(self.machine_of(name), set()).update(cores)
        return found

    def _busy_node(self) -> str | None:
        """Takes every turn or none, so that two runs cannot each hold what the other waits for."""
        # Without a cluster, the runs of different homes do not wait for each other.
        shared = self.cluster is None
        taken = in_parallel(lambda held: held.call(Turn.take, shared=shared), self._turns.values())
        busy = next((name for name, has in zip(self._turns, taken, strict=True) if not has), None)
        if busy:
            in_parallel(lambda held: held.call(Turn.give_back), self._turns.values())
        return busy

    @contextmanager
    def taking_turn(self, notify: Callable[[str], None]) -> Iterator[None]:
        """Two runs at once would measure each other."""
        with ExitStack() as held:
            held.callback(self._turns.clear)
            for name in {
                each.survey.turn_id: name for name, each in self.stations.items()
            }.values():
                self._turns[name] = held.enter_context(self.stations[name].node.hold(turn))
            told: set[str] = set()
            while busy := self._busy_node():
                if busy not in told:
                    notify(f"Waiting for another run on {busy if self.cluster else 'this node'}")
                    told.add(busy)
                time.sleep(random.uniform(*_RETRY_SECONDS))
            yield

    def check_turn(self) -> None:
        """Raises NodeError if a node has been out of reach, and so has let go of it."""
        self._busy_node()


def _installed(node: BaseNode, spdk_prefix: str | None) -> tuple[Build, dict[str, str]]:
    if not (found := node.call(installed_build)):
        raise NodeError(f"the node {node.name} has no data path yet: run nvmeopf deploy")
    is_other = found.sources != source_digest()
    problem = "the data path of another version of nvmeopf" if is_other else None
    if problem := problem or found.why_not_for(spdk_prefix):
        raise NodeError(f"the node {node.name} has {problem}: run nvmeopf deploy")
    return Build(found.path, found.spdk, found.has_perf), {"compiler": found.compiler}


def _station(
    cluster: ClusterSpec, fleet: Fleet, home: Path, notify: Callable[[str], None], name: str
) -> Station:
    address, node = cluster.nodes[name].address, fleet.node(name, cluster.nodes[name].ssh)
    prefix = cluster.nodes[name].spdk_prefix
    built, facts = (build(notify, prefix), {}) if node.is_local else _installed(node, prefix)
    if speed := node.call(link_speed, address):
        facts["link"] = format_speed(speed)
    state = home if node.is_local else STATE
    return Station(node, node.call(survey), built, address, state, {"address": address, **facts})


@contextmanager
def open_testbed(
    cluster: ClusterSpec | None, nodes: Collection[str], home: Path, notify: Callable[[str], None]
) -> Iterator[Testbed]:
    """Only `nodes` are asked, so that one which the run does not use may be down."""
    if cluster is None:
        yield Testbed.of(build(notify))
        return
    with Fleet() as fleet:
        names = sorted(nodes)
        stations = in_parallel(partial(_station, cluster, fleet, home, notify), names)
        yield Testbed(dict(zip(names, stations, strict=True)), cluster)
