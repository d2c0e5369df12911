"""A file device grows while it is in use."""

import pytest

from nvmeopf import DeviceChange, InputError
from nvmeopf.units import MIB
from tests.copies.support import contents, fill
from tests.support.home import file_device
from tests.support.hosts.verifier import undisturbed


@pytest.mark.parametrize("way", ["command", "cluster file"])
def test_it_has_the_room_at_once_and_after_a_restart(home, way):
    data, busy = fill(tenant := home.add()), home.add("busy")
    with undisturbed(home.host(busy)):
        if way == "command":
            assert home.invoke("device", "grow", "t/d", "--size=128MiB").exit_code == 0
        else:
            home.up(t={"port": tenant.connect.port, "devices": {"d": file_device("128MiB")}})
    large = home.add("large", size=100 * MIB)
    home.host(large).write(100 * MIB - 4096, b"x" * 4096)
    home.kill_target()
    home.up().assert_consistent()
    assert contents(tenant) == data
    assert home.host(large).read(100 * MIB - 4096, 4096) == b"x" * 4096


def test_it_does_not_shrink(home):
    before = home.snapshot()
    with pytest.raises(InputError, match="cannot shrink from 64"):
        home.cluster.update_device("t", "d", DeviceChange(size=32 * MIB))
    assert home.snapshot() == before
