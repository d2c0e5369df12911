"""A latency tenant's p99 while 100 hosts keep connecting, with no key, with a key and with TLS.

Each of those hosts connects again as soon as it has got in. With two cores, the hosts and the
target's worker share the core of the latency tenant's own host.

Usage: python THIS [ROUNDS]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from nvmeopf import Tenant, build
from nvmeopf.histogram import Histogram
from nvmeopf.system.machine import split_cores
from tests.support.home import Home, address_of, target_spec

HOSTS = 100
SECONDS = 1
CASES: dict[str, dict[str, Any] | None] = {
    "Nobody": None,
    "With no key": {},
    "With a key each way": {"auth": "dhchap"},
    "With TLS": {"tls": True},
}
TARGET_CORE, OTHER_CORES = split_cores()


def start_load(
    tenant: Tenant, core: int, *options: str, env: dict[str, str] | None = None
) -> "subprocess.Popen[bytes]":
    where = (f"--{key}={value}" for key, value in address_of(tenant).items())
    command = ["taskset", "--cpu-list", str(core), str(build().load), "--warmup=0.1", *options]
    command += ["--channel=tcp", f"--tenant={tenant.name}", *where]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | (env or {}))


def result_of(load: "subprocess.Popen[bytes]") -> dict[str, Any]:
    result: dict[str, Any] = json.loads(load.communicate()[0])["tenants"][0]
    if load.returncode:
        sys.exit(f"{result['name']} failed: {result['first_error']}")
    return result


def measure(quiet: Tenant, crowd: Tenant | None, keys: dict[str, str]) -> tuple[Histogram, float]:
    """The latency tenant's latency, and how many hosts got in each second."""
    connect = f"--seconds={SECONDS + 0.6}", "--operation=connect", f"--depth={HOSTS}"
    hosts = crowd and start_load(crowd, OTHER_CORES[-1], *connect, env=keys)
    time.sleep(0.3)
    reads = f"--seconds={SECONDS}", "--pattern=randread", "--depth=1"
    latency = Histogram(**result_of(start_load(quiet, OTHER_CORES[0], *reads))["latency"])
    return latency, result_of(hosts)["iops"] if hosts else 0


def main(rounds: str = "15") -> None:
    measured, in_target = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        target = target_spec(ram={"kind": "memory", "size": "128MiB"}) | {"cores": [TARGET_CORE]}
        home = Home(Path(folder), cleanup).up(t=target)
        quiet, crowds = home.add("quiet", "latency", "64MiB"), {}
        for number, (case, settings) in enumerate(CASES.items()):
            crowd = None if settings is None else home.add(f"crowd{number}", **settings)
            keys = (
                home.json("tenant", "keys", f"crowd{number}", "--save", folder) if settings else {}
            )
            crowds[case] = crowd, keys
        for _ in range(int(rounds)):
            for case, crowd_and_keys in crowds.items():
                before = home.service.tenant_stats("quiet").ls_latency
                measured[case].append(measure(quiet, *crowd_and_keys))
                in_target[case].append(home.service.tenant_stats("quiet").ls_latency.since(before))
    print(
        "| Who connects | Hosts a second | p99, µs | Against nobody | p99.9, µs | In the target |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    alone = None
    for case, found in measured.items():
        latency = Histogram.merge(each for each, _ in found)
        p99, p999 = (latency.percentile_us(percent, beyond=10) or 0 for percent in (99, 99.9))
        inside = Histogram.merge(in_target[case]).percentile_us(99.9, beyond=10) or 0
        alone, rate = alone or p99, sum(rate for _, rate in found) / len(found)
        cells = f"{rate:,.0f} | {p99:.0f} | {p99 / alone:.2f} | {p999:,.0f} | {inside:,.0f}"
        print(f"| {case} | {cells} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
