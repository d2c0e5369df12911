"""Random calls from several processes through three mounts of one volume, with faults at random.

OPF_SEED repeats the faults, and the calls up to the first crash. Their timing varies.
"""

import os
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import combinations
from threading import Event

import pytest

from nvmeopf import VolumeFiles
from nvmeopf.units import MIB
from tests.files.mounts import Mounted
from tests.files.racer import Racer
from tests.files.twin import Twin
from tests.support.bench import eventually
from tests.support.user import needs_fuse

pytestmark = needs_fuse

FAULTS = ["pause_mount", "restart_target", "kill_mount", "cut_power"]
LOG_SIZE = 1 * MIB
# Before each fault. Four faults then take the log round once, and through a checkpoint more.
LOG_BLOCKS_PER_FAULT = 100


class Trial:
    """`workloads` are twins or racers. While any one mount is away, one of them can go on."""

    def __init__(self, home, drive, folder):
        seed = int(os.environ.get("OPF_SEED") or random.randrange(10**9))
        print(f"OPF_SEED={seed}")
        self.home, self.drive, self.chance = home, drive, random.Random(seed)
        self.tenant = home.add("sim", size="16MiB")
        self.files = VolumeFiles.of(self.tenant)
        self.files.prepare()
        self.workloads, self.faults = [], 0
        self.mounts = [
            Mounted(home.cleanup, self.tenant.connect, folder / f"mount{n}", OPF_CHANNEL=channel)
            for n, channel in enumerate(["tcp", "tcp", "shm"])
        ]

    def fill_log(self, mount, blocks):
        """Each of these links takes a block of the log."""
        link = mount.folder / f"link{self.faults}"
        try:
            while self.log_blocks < blocks and not self.stopping.is_set():
                link.symlink_to("x" * 2047)
                link.unlink()
                self.log_blocks += 1
        except OSError:
            if not self.crashing.is_set():
                raise

    @contextmanager
    def running(self):
        self.stopping, self.crashing, self.log_blocks = Event(), Event(), 0
        # Half of the faults fall while the log grows fast, and so often near a checkpoint.
        filling = self.chance.choice(self.mounts), LOG_BLOCKS_PER_FAULT * self.chance.choice([1, 3])
        with ThreadPoolExecutor(4) as pool:
            self.runs = [
                pool.submit(each.run, self.stopping, self.crashing) for each in self.workloads
            ]
            self.runs.append(pool.submit(self.fill_log, *filling))
            try:
                yield
            except BaseException:
                self.crashing.set()
                for mount in self.mounts:
                    mount.kill()
                raise
            finally:
                self.stopping.set()
        for run in self.runs:
            run.result()

    def wait_for(self, condition):
        """Or raise what has ended a workload's calls."""
        eventually(
            lambda: condition() or any(run.done() and run.result() for run in self.runs), 120
        )

    def await_calls(self, calls, workloads=None):
        goals = {each: each.calls + calls for each in workloads or self.workloads}
        self.wait_for(lambda: all(each.calls >= goal for each, goal in goals.items()))

    def pause_mount(self):
        for mount in self.mounts:
            mount.pause()
            self.await_calls(30, [each for each in self.workloads if mount not in each.mounts])
            mount.resume()
            self.await_calls(10)

    def restart_target(self):
        self.home.kill_target()
        self.home.up()
        self.await_calls(50)

    def kill_mount(self):
        mount = self.chance.choice(self.mounts)
        self.crashing.set()
        mount.kill()
        self.await_calls(30, [each for each in self.workloads if mount not in each.mounts])

    def cut_power(self):
        """The hosts lose power with their target."""
        self.crashing.set()
        self.drive.cut_power(after=self.chance.randrange(20), seed=self.chance.randrange(1, 10**9))
        self.wait_for(lambda: not self.drive.has_power)
        for mount in self.mounts:
            mount.kill()
        self.home.kill_target()
        self.drive.restore_power()
        self.home.up()

    def inject(self, fault, calls):
        print(fault)
        self.faults += 1
        with self.running():
            self.wait_for(lambda: self.log_blocks >= LOG_BLOCKS_PER_FAULT)
            self.await_calls(self.chance.randrange(calls))
            getattr(self, fault)()
        for mount in self.mounts:
            if mount.daemon.returncode is not None:
                mount.start()
        for each in self.workloads:
            each.verify(self.chance.choice(self.mounts), has_lost_power=fault == "cut_power")
        assert self.files.check().problems == []

    def run(self, workloads, rounds, calls):
        """Each round has each fault. Up to `calls` of each workload come before a fault."""
        self.workloads = workloads
        for fault in self.chance.sample(FAULTS * rounds, len(FAULTS) * rounds):
            self.inject(fault, calls)
        print(f"{sum(each.calls for each in workloads)} calls")
        # The root says where in the log the latest checkpoint was made.
        assert struct.unpack_from("<Q", self.home.host(self.tenant).read(0, 4096), 32)[0] > LOG_SIZE


@pytest.fixture
def trial(home_on_drive, drive, tmp_path):
    return Trial(home_on_drive, drive, tmp_path)


@pytest.mark.slow
@pytest.mark.guard
def test_a_volume_acts_as_a_local_folder_through_every_fault(trial, tmp_path):
    rounds, calls = 4, 400
    pairs = enumerate(combinations(trial.mounts, 2))
    twins = [Twin(pair, tmp_path / f"twin{n}", trial.chance.random()) for n, pair in pairs]
    trial.run(twins, rounds, calls)


@pytest.mark.slow
@pytest.mark.guard
def test_files_that_mounts_race_for_show_no_bytes_but_their_own(trial):
    trial.run([Racer(mount, trial.chance.random()) for mount in trial.mounts], rounds=2, calls=200)
