"""`calibrate: true`: each device is measured once in a run, on a target of its own."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from nvmeopf.experiment.devices import NAME
from nvmeopf.experiment.pairs import Pair, pairs_of
from nvmeopf.experiment.placement import placement_of
from nvmeopf.experiment.plan import Plan
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.stacks.base import Order
from nvmeopf.experiment.stacks.spdk import spdk_target
from nvmeopf.experiment.testbed import Testbed
from nvmeopf.results.records import Measurement
from nvmeopf.schema.calibration import DEFAULT_SECONDS, Calibration
from nvmeopf.spdk import calibration
from nvmeopf.spdk.calibration import calibration_from
from nvmeopf.spdk.probe import Prober

_Device = tuple[str, str, str]


def _device(setup: Setup, pair: Pair) -> _Device:
    """The same however much of it is used."""
    return pair.node, str(pair.scratch), setup.device.model_dump_json(exclude={"size", "scratch"})


def _calibrate(bed: Testbed, setup: Setup, pair: Pair, core: int, folder: Path) -> Calibration:
    station, empty = bed.stations[pair.node], replace(pair, members=[])
    port = bed.free_port(pair.node, set())
    order = Order(setup, empty, station, core, station.address, port, [], folder)
    with spdk_target(order) as server:
        server.provision()
        prober = Prober(server.target, station.build.load)
        return calibration_from(calibration.measure(prober, NAME, DEFAULT_SECONDS))


class Calibrations:
    """Those of a run. Its measurements keep them, so a run that resumes has the same."""

    def __init__(self, plan: Plan, kept: Iterable[Measurement]) -> None:
        self._cluster = plan.cluster
        self._known: dict[_Device, Calibration] = {}
        for each in kept:
            devices = self._devices(plan.points[each.point].setup)
            self._known.update(zip(devices, each.calibrations, strict=False))

    def _devices(self, setup: Setup) -> list[_Device]:
        pairs = pairs_of(self._cluster, setup) if setup.calibrate else []
        return [_device(setup, pair) for pair in pairs]

    def seconds_for(self, setups: Iterable[Setup]) -> float:
        devices = {device for setup in setups for device in self._devices(setup)}
        return DEFAULT_SECONDS * len(devices - self._known.keys())

    def of(self, bed: Testbed, setup: Setup, folder: Path) -> list[Calibration]:
        """By pair. A file device without a path goes under `folder`."""
        devices = self._devices(setup)
        for at, device in enumerate(devices):
            if device not in self._known:
                bed.check_turn()
                placed = placement_of(bed, setup)
                where = placed.pairs[at], placed.target_cores[at]
                self._known[device] = _calibrate(bed, setup, *where, folder)
        return [self._known[device] for device in devices]
