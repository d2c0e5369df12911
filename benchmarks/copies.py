"""A copy's speed and its cost to others. Usage: python THIS speed | neighbour | rest NVMEOPF

NVMEOPF is the command of the release to compare with. It works in a folder under the current one.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from nvmeopf import Move, NewSnapshot, Tenant, build
from nvmeopf.histogram import Histogram
from nvmeopf.units import MIB
from tests.support.home import Home, address_of, file_device, model_device, target_spec
from tests.support.spdk import two_cores

ROUNDS = 5
PAIRS = 40
TARGET_CORE, LOAD_CORE = two_cores()
RAM = {"kind": "memory", "size": "640MiB"}
BULK = "--io-size=128k", "--depth=32", "--seconds=1"


@contextmanager
def home_with(**devices: dict[str, Any]) -> Iterator[Home]:
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder, ExitStack() as cleanup:
        yield Home(Path(folder), cleanup).up(t=target_spec(**devices) | {"cores": [TARGET_CORE]})


def load_command(tenant: Tenant, *options: str) -> list[str]:
    where = (f"--{key}={value}" for key, value in address_of(tenant).items())
    pinned = ["taskset", "--cpu-list", str(LOAD_CORE), str(build().load)]
    return [*pinned, "--warmup=0.1", *options, f"--tenant={tenant.name}", *where]


def load(tenant: Tenant, *options: str) -> float:
    """Its I/Os a second."""
    output = subprocess.check_output(load_command(tenant, *options))
    return float(json.loads(output)["tenants"][0]["iops"])


def spread(values: list[float], form: str) -> str:
    low, middle, high = (pick(values) for pick in (min, statistics.median, max))
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


def snapshot_seconds(home: Home, tenant: str, device: str) -> float:
    began = time.monotonic()
    home.service.snapshots.create(tenant, NewSnapshot(name="s", device=device))
    seconds = time.monotonic() - began
    home.service.snapshots.delete(tenant, "s")
    return seconds


def speed() -> None:
    """The other end is memory, so that the device is the limit. Times are of the whole request."""
    devices = {"modelled SSD": model_device("1200MiB"), "file": file_device("2GiB")}
    for name, device in devices.items():
        with home_with(d=device, ram=RAM | {"size": "1100MiB"}) as home:
            own, other = (home.add(each, size="512MiB", device=each) for each in ("d", "ram"))
            for tenant in (own, other):
                load(tenant, "--fill", *BULK)
            cases = {"read": ("d", "ram"), "write": ("ram", "d")}
            peaks, copies = defaultdict(list), defaultdict(list)
            for _ in range(ROUNDS):
                for pattern, ends in cases.items():
                    peaks[pattern].append(load(own, f"--pattern={pattern}", *BULK) / 8)
                    copies[pattern].append(own.size_bytes / MIB / snapshot_seconds(home, *ends))
        for pattern, found in copies.items():
            shares = [copy / peak for copy, peak in zip(found, peaks[pattern], strict=True)]
            rates = f"host {spread(peaks[pattern], '.0f')}, copy {spread(found, '.0f')} MiB/s"
            print(f"{name}, {pattern}: {rates}, share {spread(shares, '.0%')}", flush=True)


def neighbour() -> None:
    """A latency tenant reads 1,000 blocks a second, on the device of a snapshot and its volume."""
    for name, device, target in (
        ("modelled SSD", model_device("640MiB"), "2ms"),
        ("file", file_device("2GiB"), "2ms"),
    ):
        with home_with(d=device) as home:
            quiet, bulk = home.add("quiet", "latency", "64MiB"), home.add("bulk", size="128MiB")
            for tenant in (quiet, bulk):
                load(tenant, "--fill", *BULK)
            command = load_command(quiet, "--seconds=600", "--pattern=randread", "--rate=1000")
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as host, ExitStack() as end:
                end.callback(host.kill)
                for wanted in (None, target):
                    home.set("quiet", p99_target=wanted)
                    print(f"{name}, p99 target {wanted}: {beside_snapshots(home)}", flush=True)


def beside_snapshots(home: Home) -> str:
    idle, busy, seconds = list[Histogram](), list[Histogram](), []

    def so_far() -> Histogram:
        latency: Histogram = home.service.tenant_stats("quiet").ls_latency
        return latency

    for _ in range(ROUNDS):
        before = so_far()
        time.sleep(0.5)
        idle.append((between := so_far()).since(before))
        seconds.append(snapshot_seconds(home, "bulk", "d"))
        busy.append(so_far().since(between))
    alone, beside = (Histogram.merge(each).percentile_us(99, beyond=10) for each in (idle, busy))
    return f"p99 {alone:.0f} µs alone, {beside:.0f} µs beside; {spread(seconds, '.1f')} s a copy"


def rest(older: str) -> None:
    """Our volume has been moved and has a snapshot. The two targets take turns on one core."""
    with home_with(ram=RAM, first=RAM) as home, ExitStack() as end:
        home.add(size="64MiB", device="first")
        home.service.snapshots.create("a", NewSnapshot(name="s"))
        ours = home.service.moves.tenant("a", Move(device="ram"))
        env = os.environ | {"NVMEOPF_HOME": str(home.path / "older"), "PYTHONPATH": ""}

        def run_older(*words: str | Path) -> bytes:
            return subprocess.check_output([older, *words, "--json"], env=env)

        targets = {"t": target_spec(ram=RAM) | {"cores": [TARGET_CORE]}}
        (cluster := home.path / "older.yaml").write_text(json.dumps({"targets": targets}))
        run_older("up", cluster)
        end.callback(run_older, "down")
        added = run_older("tenant", "add", "a", "--class=throughput", "--size=64MiB")
        sides = [ours, Tenant.model_validate_json(added)]
        for pattern in ("randread", "randwrite"):
            options, ratios = (f"--pattern={pattern}", "--depth=128", "--seconds=0.2"), []
            for pair in range(PAIRS):
                iops = {side: load(sides[side], *options) for side in (pair % 2, 1 - pair % 2)}
                ratios.append(iops[0] / iops[1])
            low, middle, high = statistics.quantiles(ratios, n=4)
            print(f"{pattern}: {middle:.3f} of the older (quartiles {low:.3f} to {high:.3f})")


if __name__ == "__main__":
    os.environ["OPF_CHANNEL"] = "tcp"
    match sys.argv[1:]:
        case ["speed"]:
            speed()
        case ["neighbour"]:
            neighbour()
        case ["rest", command]:
            rest(command)
        case _:
            sys.exit(__doc__)
