from contextlib import ExitStack

import pytest

from tests.support.network import network_in_environment
from tests.support.vm import Vm
from tests.vm.drives import HUGE, HUGEPAGES, NEW, OLD, UIO, VFIO, WORN, Machine, in_time


def pytest_collection_modifyitems(items):
    """All are slow: the first to want a VM makes its root, and a processor may be emulated."""
    for item in items:
        if item.path.parent.name == "vm":
            item.add_marker(pytest.mark.slow)
            if not item.get_closest_marker("timeout"):
                item.add_marker(pytest.mark.timeout(1800))


@pytest.fixture
def new_vm(network):
    """Boots machines that last for one test. It takes a name, and the options of `Vm`."""
    made = []

    def boot(name, **options):
        made.append(Vm(network, name, **options))
        return made[-1].boot()

    yield boot
    for vm in made:
        vm.crash()
        del network.nodes[vm.name]


@pytest.fixture(scope="module", params=[UIO, VFIO])
def machine(request, tmp_path_factory):
    with network_in_environment() as network:
        made = Machine(network, tmp_path_factory.mktemp("drives"), request.param)
        yield made
        made.stop_sharing()


@pytest.fixture
def cleanup(machine):
    """The drives are blank."""
    for drive in (OLD, NEW, HUGE, WORN):
        machine.blank(drive)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(machine, cleanup):
    """However a test's own targets end, their hugepages come back."""
    machine.stop_sharing()
    cleanup.callback(in_time, lambda: machine.free_hugepages() == HUGEPAGES)
    return lambda *drives, **settings: machine.start(cleanup, *drives, **settings)
