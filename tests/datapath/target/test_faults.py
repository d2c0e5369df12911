"""Faults at random, while every tenant checks all that it reads. OPF_SEED repeats their order."""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from itertools import count
from pathlib import Path
from uuid import uuid4

import pytest

from nvmeopf.spdk.copies import TargetCopy
from nvmeopf.spdk.desired import Policy
from nvmeopf.spdk.live import observe
from nvmeopf.units import MIB
from tests.datapath.cores.support import OTHER, add_memory, cores_of, needs_two_cores
from tests.support.bench import eventually
from tests.support.hosts import libopf, relay, witness
from tests.support.restartable import Restartable
from tests.support.spdk import two_cores
from tests.support.volatile import volatile_drive

DIGESTS = libopf.HEADER_DIGEST | libopf.DATA_DIGEST
# Each one's class, device and flags. The hosts named "far" are behind a relay.
TENANTS = {
    "far": ("throughput", "disk", libopf.TCP_ONLY),
    "far-digests": ("latency", "cached", libopf.TCP_ONLY | DIGESTS),
    "near": ("throughput", "cached", libopf.SHM_ONLY),
    "near-ls": ("latency", "disk", libopf.SHM_ONLY),
    "direct": ("latency", "disk", libopf.TCP_ONLY),
    "unlucky": ("throughput", "EE_weak", libopf.TCP_ONLY),
}
# Of each hundred.
FAULTS = {
    "cut": 29,
    "kill_host": 12,
    "freeze_host": 12,
    "fail_device": 12,
    "change_tenant": 12,
    "add_and_delete_tenant": 7,
    "move": 4,
    "snapshot": 4,
    "kill_during_move": 2,
    "kill_target": 3,
    "stop_target": 1,
    "cut_power": 2,
}
# A core opens a ring for each file, and two listeners for shared memory, when it first needs them.
OPENED_ON_DEMAND = 5


def under_leak_sanitizer():
    """A target that leaks then fails when it is stopped."""
    library = subprocess.check_output(["cc", "-print-file-name=liblsan.so"], text=True).strip()
    return ["setarch", "-R", "env", f"LD_PRELOAD={library}"]


class Trial:
    def __init__(self, folder, cleanup, seed, more_cores):
        self.folder, self.cleanup, self.rng = folder, cleanup, random.Random(seed)
        self.drive = cleanup.enter_context(volatile_drive(folder / "drive"))
        enter = under_leak_sanitizer()
        self.bench = Restartable(folder, cleanup, self._open_devices, enter, more_cores=more_cores)
        self.keys, self.hosts, self.relays = count(1), {}, {}
        for name, (tenant_class, device, flags) in TENANTS.items():
            tenant = self.bench.tenant(name, tenant_class, device, witness.SIZE)
            port = self.bench.target.port
            if name.startswith("far"):
                self.relays[name] = cleanup.enter_context(relay.Relay(port).running())
                port = self.relays[name].port
            self.hosts[name] = self._host(tenant, port, flags)
        self.usual = self._holdings()

    def _open_devices(self, bench, is_first):
        """Small devices keep any further core taken meanwhile, so that it is spare in the end."""
        small = [f"small{index}" for index in range(3 * len(bench.target.config.more_cores))]
        for name in small:
            add_memory(bench, name, 10 * MIB, core=OTHER)
        bench.file(self.folder / "disk", 64 * MIB if is_first else None)
        bench.add_device(kind="file", name="cached", path=self.drive.path, erase=is_first)
        with (self.folder / "weak").open("ab") as file:
            file.truncate(16 * MIB)
        bench.call("opf_file_open", name="weak", path=str(self.folder / "weak"))
        bench.call("bdev_error_create", base_name="weak")
        bench.call("opf_device_format" if is_first else "opf_device_open", bdev="EE_weak")
        for name in small:
            bench.call("bdev_malloc_delete", name=name)
        self._follow_moves(bench)

    @staticmethod
    def _follow_moves(bench):
        """Waits until the devices have each tenant's volume once, and nothing else."""
        volumes = sorted(tenant.volume for tenant in bench.tenants.values())

        def settled():
            listed = [it for device in bench.call("opf_device_list") for it in device["volumes"]]
            return sorted(each["name"] for each in listed) == volumes

        eventually(settled)
        live = observe(bench.target.endpoint)
        for name, tenant in bench.tenants.items():
            device = live.device_of(tenant.volume)
            bench.tenants[name] = tenant.model_copy(update={"device": device})

    def _host(self, tenant, port, flags):
        host = witness.Witness(self.folder, next(self.keys), tenant, port, flags)
        self.cleanup.callback(host.kill)
        host.start()
        return host

    def _holdings(self):
        """The target's sockets and regions, once the last RPC's socket has closed."""
        process = Path(f"/proc/{self.bench.target.process.pid}")

        def look():
            time.sleep(0.02)
            descriptors = list((process / "fd").iterdir())
            return len(descriptors), (process / "maps").read_text().count("memfd:")

        return eventually(lambda: (first := look()) == look() and first)

    def _await_departure(self, host):
        """A new process knows nothing of the writes that the old one left on their way."""
        eventually(lambda: not self.bench.counts(host.tenant)["connections"], pause=0.002)
        self.bench.call("opf_evict", subnqn=host.tenant.subnqn)

    def expect_progress(self, hosts):
        for host, before in [(host, host.ledger.completed) for host in hosts]:
            host.until(lambda: host.ledger.completed > before + 12)  # noqa: B023

    def expect_no_leak(self):
        descriptors, regions = self.usual
        most = descriptors + OPENED_ON_DEMAND * len(self.bench.target.config.more_cores), regions
        eventually(lambda: all(map(int.__le__, self._holdings(), most)))

    # Each fault returns the hosts that may notice it.

    def cut(self):
        name = self.rng.choice(list(self.relays))
        host, link = self.hosts[name], self.relays[name]
        before, sweeps = host.ledger.reconnects, host.ledger.sweeps
        # Half of the time again, while it connects or sends its requests anew.
        for limit in (200_000, self.rng.choice((3_000, 20_000)))[: self.rng.randint(1, 2)]:
            way, to_target = self.rng.choice(relay.WAYS), self.rng.random() < 0.5
            link.cut(self.rng.randrange(limit), way, to_target)
        host.until(lambda: not link.is_armed and host.ledger.reconnects > before)
        host.until(lambda: host.ledger.sweeps > sweeps)
        self.expect_progress([host])
        link.deliver_late()
        self.expect_progress([host])
        return [host]

    def kill_host(self):
        host = self.rng.choice(list(self.hosts.values()))
        host.kill()
        self._await_departure(host)
        host.start()
        return [host]

    def freeze_host(self):
        host = self.rng.choice(list(self.hosts.values()))
        host.process.send_signal(signal.SIGSTOP)
        self.expect_progress(other for other in self.hosts.values() if other is not host)
        host.process.send_signal(signal.SIGCONT)
        return []

    def fail_device(self):
        host, number = self.hosts["unlucky"], self.rng.randint(1, 8)
        before, operation = host.ledger.failed, self.rng.choice(("read", "write", "flush"))
        fault = {"io_type": operation, "error_type": "failure", "num": number}
        self.bench.call("bdev_error_inject_error", name="EE_weak", **fault)
        host.until(lambda: host.ledger.failed > before)
        fault |= {"io_type": "clear", "num": 0}
        self.bench.call("bdev_error_inject_error", name="EE_weak", **fault)
        self.expect_progress([host])
        return [host]

    def change_tenant(self):
        policy = Policy(
            tenant_class=self.rng.choice(("latency", "throughput")),
            window=self.rng.choice((1, 3, 32)),
            latency_budget=self.rng.randint(0, 8),
            weight=self.rng.randint(1, 8),
        )
        tenant = self.rng.choice(list(self.bench.tenants.values()))
        self.bench.set_policy(tenant, policy)
        # This pauses its subsystem twice.
        guest = {"nqn": tenant.subnqn, "host": "nqn.2026-12.org.nvmeopf:guest"}
        self.bench.call("nvmf_subsystem_add_host", **guest)
        self.bench.call("nvmf_subsystem_remove_host", **guest)
        return []

    def add_and_delete_tenant(self):
        """It gets the extents of the one before it, and must find zeros there."""
        tenant = self.bench.tenant("guest", "throughput", "disk", witness.SIZE)
        flags = self.rng.choice((libopf.TCP_ONLY, libopf.SHM_ONLY, libopf.PLAIN))
        host = self._host(tenant, self.bench.target.port, flags)
        self.expect_progress([host])
        self.bench.remove(tenant)
        assert host.process.poll() is None or flags == libopf.PLAIN, host.last_words
        host.kill()
        return []

    def _start_move(self):
        """One tenant stays on each device, since a power cut waits for a write."""
        others = {"disk": "cached", "cached": "disk"}
        tenant = self.bench.tenants[self.rng.choice(("far", "far-digests", "near-ls"))]
        copy = TargetCopy(self.bench.target, uuid4())
        copy.start(source=tenant.volume, bdev=others[tenant.device])
        return copy

    def move(self):
        copy = self._start_move()
        copy.wait()
        copy.delete()
        self._follow_moves(self.bench)
        return []

    def snapshot(self):
        source = self.bench.tenants[self.rng.choice(sorted(set(TENANTS) - {"unlucky"}))]
        where, copy = {"bdev": "disk", "name": "snapshot"}, TargetCopy(self.bench.target, uuid4())
        self.bench.call("opf_volume_create", **where, size=source.size, uuid=str(uuid4()))
        copy.start(source=source.volume, destination="snapshot")
        copy.wait()
        copy.delete()
        self.bench.call("opf_volume_delete", **where)
        return []

    def kill_during_move(self):
        def end():
            self._start_move()
            time.sleep(self.rng.uniform(0, 0.1))
            self.bench.kill()

        return self._restart(end)

    def _restart(self, end, may_be_stale=False):
        self.expect_no_leak()
        hosts = list(self.hosts.values())
        end()
        sweeps = [host.ledger.sweeps for host in hosts]
        self.bench.start()
        for host, before in zip(hosts, sweeps, strict=True):
            eventually(lambda: host.ledger.sweeps > before or host.process.poll())  # noqa: B023
            if may_be_stale and host.process.poll() == witness.EXIT_STALE:
                host.forget_unflushed()
                host.start()
        self.expect_progress(hosts)
        self.usual = tuple(map(max, self.usual, self._holdings()))
        return hosts

    def kill_target(self):
        return self._restart(self.bench.kill)

    def stop_target(self):
        return self._restart(self.bench.stop)

    def cut_power(self):
        def end():
            self.drive.cut_power(self.rng.randrange(20), self.rng.randrange(3))
            eventually(lambda: not self.drive.has_power, pause=0.002)
            self.bench.kill()
            self.drive.restore_power()
            self.bench.reboot()

        return self._restart(end, may_be_stale=True)

    def inject(self, fault):
        def troubles():
            ledgers = {name: host.ledger for name, host in self.hosts.items()}
            return {name: (each.failed, each.reconnects) for name, each in ledgers.items()}

        before = troubles()
        noticing = {host.tenant.name for host in getattr(self, fault)()}
        self.expect_progress(self.hosts.values())
        harmed = {name for name, now in troubles().items() if now != before[name]}
        assert harmed <= noticing, f"{fault} harmed a bystander"


LONG = [pytest.mark.slow, pytest.mark.timeout(3600)]


@pytest.mark.parametrize(
    ("hundreds", "cores"),
    [
        (1, 1),
        pytest.param(1, 2, marks=[needs_two_cores, pytest.mark.slow, pytest.mark.guard]),
        pytest.param(10, 1, marks=LONG),
        pytest.param(10, 2, marks=[needs_two_cores, *LONG]),
    ],
)
def test_no_fault_costs_data_or_harms_a_bystander(tmp_path, cleanup, hundreds, cores):
    seed = int(os.environ.get("OPF_SEED") or random.randrange(10**9))
    print(f"OPF_SEED={seed}")
    trial = Trial(tmp_path, cleanup, seed, two_cores()[1:cores])
    faults = list(Counter(FAULTS).elements()) * hundreds
    trial.rng.shuffle(faults)
    for fault in faults:
        trial.inject(fault)
    trial.expect_no_leak()
    serving = {core for host in trial.hosts.values() for core in cores_of(trial.bench, host.tenant)}
    assert len(serving) == cores
    for host in trial.hosts.values():
        host.stop()
        assert any(host.ledger.flushed)
    trial.bench.stop()
    ledgers = [host.ledger for host in trial.hosts.values()]
    ios, blocks = sum(each.completed for each in ledgers), sum(each.checked for each in ledgers)
    print(f"{len(faults):,} faults, {ios:,} requests, {blocks:,} blocks checked")
