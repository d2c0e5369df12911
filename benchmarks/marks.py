"""What a socket priority does on a full link whose queue heeds it. Usage: python THIS"""

import json
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from nvmeopf import RunError, build
from nvmeopf.experiment.measuring.point import running_point
from nvmeopf.experiment.spec.setup import Setup
from nvmeopf.experiment.testbed.nodes import Testbed
from nvmeopf.histogram import Histogram
from nvmeopf.results.records import TenantResult
from nvmeopf.units import MIB

ROUNDS = 7
PRIORITIES = (0, 6)
PACED: dict[str, object] = {"rate": 1000, "arrivals": "closed"}
# The latency tenant's workload, and that of four throughput tenants.
CASES: dict[str, tuple[dict[str, object], dict[str, object]]] = {
    "1,000 reads a second": ({"pattern": "randread", **PACED}, {"pattern": "read"}),
    "1,000 writes a second": ({"pattern": "randwrite", **PACED}, {"pattern": "write"}),
    "reads without a pause": ({"pattern": "randread"}, {"pattern": "read"}),
}


def heed_priorities(end: Sequence[str]) -> None:
    """Puts Linux's strict priority queue behind the shaper at one end of the link."""
    shown = subprocess.check_output([*end, "tc", "-json", "qdisc", "show", "dev", "opf0"])
    parent = f"{json.loads(shown)[0]['handle']}1"
    add = ["tc", "qdisc", "add", "dev", "opf0", "parent", parent, "pfifo_fast"]
    subprocess.run([*end, *add], check=True)


def measure(testbed: Testbed, setup: Setup) -> dict[int, list[list[TenantResult]]]:
    """For each priority of the latency class, the tenants' results in each round."""
    found: dict[int, list[list[TenantResult]]] = defaultdict(list)
    with running_point(testbed, setup, Path.cwd()) as point:
        (server,) = point.spdk_servers
        heed_priorities(server.spec.link.target_end)
        heed_priorities(server.spec.link.host_end)
        for round_number in range(ROUNDS):
            for priority in PRIORITIES[:: -1 if round_number % 2 else 1]:
                server.target.call("opf_set_mark", **{"class": "latency"}, priority=priority)
                measurement = point.measure()[0]
                if measurement.invalid_reason:
                    raise RunError(measurement.invalid_reason)
                found[priority].append(measurement.tenants)
    return found


def spread(rates: list[float]) -> str:
    low, middle, high = (pick(rates) / MIB for pick in (min, statistics.median, max))
    return f"{middle:.1f} MiB/s ({low:.1f}-{high:.1f})"


def main() -> None:
    testbed = Testbed.local(build(print))
    for name, (ls, tc) in CASES.items():
        tenants = {
            "ls": {"class": "latency", **ls},
            "tc": {"class": "throughput", "count": 4, **tc},
        }
        settings = {"stack": "opf", "link": "1Gbps", "seconds": 2, "warmup": 0.2, "prepare": "none"}
        setup = Setup.model_validate({**settings, "tenants": tenants}).effective().with_defaults()
        for priority, rounds in measure(testbed, setup).items():
            latency = Histogram.merge(each[0].latency for each in rounds)
            times = (latency.percentile_us(percent, beyond=10) for percent in (50, 99))
            p50, p99 = ("-" if time is None else f"{time:,.0f}" for time in times)
            own = spread([each[0].bytes_per_s for each in rounds])
            others = spread([sum(one.bytes_per_s for one in each[1:]) for each in rounds])
            print(f"{name}, priority {priority}: p50 {p50} µs, p99 {p99} µs, {own}; TC {others}")


if __name__ == "__main__":
    main()
