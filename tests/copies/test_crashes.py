"""A kill or a power cut at each step of a copy leaves one whole volume, and leaks no space."""

import itertools
from contextlib import suppress

import pytest

from nvmeopf import Move, NewSnapshot, NvmeopfError
from nvmeopf.units import MIB
from tests.cluster.test_crashes import needs_fuse
from tests.copies.support import assert_free_space_is_zero, contents, exported, fill, move, snap
from tests.support.bench import eventually
from tests.support.home import file_device, target_spec
from tests.support.interruption import interrupted

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def recover(home):
    def is_at_rest():
        if home.cluster.up().problems:
            return False
        targets = home.cluster.status().targets
        volumes = [each for target in targets for each in home.live(target.name).volumes.values()]
        is_busy = any(each.state != "active" or each.copying for each in home.all())
        return not is_busy and not any(each["wiping"] for each in volumes)

    eventually(is_at_rest)
    home.up().assert_consistent()


def snapshots(home):
    return [each.name for each in home.service.snapshots.page("a").items]


class Snapshotting:
    """Each of these has an operation on the tenant "a" of t/d, and checks its outcome."""

    call = "snapshots.create", ("a", NewSnapshot(name="s", device="e"))

    def __init__(self, home):
        self.home = home
        self.tenant = home.add(size=MIB, device="t/d")
        self.data = fill(self.tenant)

    def check_and_undo(self):
        """Returns whether it has taken effect."""
        assert contents(self.tenant) == self.data
        if not snapshots(self.home):
            return False
        assert exported(self.home.service, "a", "s") == self.data
        self.home.service.snapshots.delete("a", "s")
        return True


class Restoring(Snapshotting):
    call = "snapshots.restore", ("a", "s")

    def __init__(self, home):
        super().__init__(home)
        snap(home, device="e")
        self.newer = fill(self.tenant)

    def check_and_undo(self):
        found = contents(self.tenant)
        assert found in (self.data, self.newer)
        assert exported(self.home.service, "a", "s") == self.data
        self.newer = fill(self.tenant)
        return found == self.data


class Moving(Snapshotting):
    call = "moves.tenant", ("a", Move(device="e"))

    def check_and_undo(self):
        tenant = self.home.tenants.get("a")
        assert contents(tenant) == self.data
        self.data = fill(move(self.home, "a", "t/d"))
        return (tenant.target, tenant.device) != ("t", "d")


class Leaving(Moving):
    call = "moves.tenant", ("a", Move(device="u/d"))


class Draining(Moving):
    call = "moves.drain", ("t", "d")

    def __init__(self, home):
        super().__init__(home)
        self.kept = self.data
        snap(home, device="d")

    def check_and_undo(self):
        assert exported(self.home.service, "a", "s") == self.kept
        self.home.service.moves.undrain("t", "d")
        self.home.service.snapshots.delete("a", "s")
        has_moved = super().check_and_undo()
        self.kept = self.data
        snap(self.home, device="d")
        return has_moved


def in_ci(*values):
    return pytest.param(*values, marks=pytest.mark.guard)


@pytest.mark.parametrize(
    ("kind", "victim"),
    [
        *(in_ci(kind, "api") for kind in (Snapshotting, Restoring, Moving, Leaving)),
        *((kind, "t") for kind in (Snapshotting, Restoring, Moving, Leaving, Draining)),
        (Draining, "api"),
        (Leaving, "u"),
    ],
)
def test_a_kill_at_each_step(new_home, kind, victim):
    targets = {"t": target_spec(d=file_device("24MiB"), e=file_device("24MiB"))}
    home = new_home().up(**targets, **({"u": target_spec()} if kind is Leaving else {}))
    trial, outcomes = kind(home), set()
    for step in itertools.count():
        was_cut = interrupted(home, *trial.call, victim, step)
        recover(home)
        outcomes.add(has_taken_effect := trial.check_and_undo())
        if not was_cut:
            break
    assert (has_taken_effect, outcomes) == (True, {False, True})
    assert_free_space_is_zero(home, "t/d", "t/e", *["u/d"] * (kind is Leaving))


@needs_fuse
@pytest.mark.parametrize(
    ("kind", "on_drive"),
    [
        *(in_ci(*each) for each in [(Snapshotting, "e"), (Restoring, "d")]),
        *(in_ci(Moving, device) for device in "de"),
        *((Draining, device) for device in "de"),
    ],
)
def test_a_power_cut_at_each_write(new_home, drive, kind, on_drive):
    devices = dict.fromkeys("de", file_device("24MiB"))
    devices[on_drive] = file_device(size=None, path=drive.path)
    home = new_home().up(erase=[f"t/{on_drive}"], t=target_spec(**devices))
    trial = kind(home)
    part, method = trial.call[0].split(".")
    for step in itertools.count():
        drive.cut_power(after=step, seed=step + 1)
        with suppress(NvmeopfError):
            getattr(getattr(home.service, part), method)(*trial.call[1])
        was_cut = not drive.has_power
        # Once it is acknowledged, nothing may depend on what is still in the cache.
        drive.cut_power()
        home.kill_target()
        drive.restore_power()
        recover(home)
        has_taken_effect = trial.check_and_undo()
        if not was_cut:
            break
    assert has_taken_effect
    assert step >= 4
    assert_free_space_is_zero(home, "t/d", "t/e")
