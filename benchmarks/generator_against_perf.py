"""Does our generator drive the stock target at least as fast as SPDK's own perf does?

Both get the same target, volumes, core and workload, turn about. Usage: python THIS [REPEATS]
"""

import re
import statistics
import sys
from pathlib import Path

from nvmeopf import Build, RunError, build
from nvmeopf.control.models import Tenant
from nvmeopf.control.target import Target
from nvmeopf.experiment.measure import generate_load, provisioned
from nvmeopf.experiment.setup import Setup
from nvmeopf.node.machine import two_cores
from nvmeopf.node.workspace import workspace

SECONDS = 2
DEPTH = 128


def perf_iops(built: Build, target: Target, tenants: list[Tenant], pattern: str) -> float:
    command = [str(built.perf), "-q", str(DEPTH), "-o", "4096", "-w", pattern, "-t", str(SECONDS)]
    command += ["-c", hex(1 << two_cores()[1]), "-s", "512"]
    for tenant in tenants:
        # This perf cannot be given a host NQN.
        target.call("nvmf_subsystem_allow_any_host", nqn=tenant.subnqn, allow_any_host=True)
        where = f"traddr:{target.spec.address} trsvcid:{target.port} subnqn:{tenant.subnqn}"
        command += ["-r", f"trtype:TCP adrfam:IPv4 {where}"]
    with workspace() as space:
        log = space.path / "perf.log"
        status = space.spawn(command, stdout=log, env={"SPDK_NO_HUGE": "1"}).wait(SECONDS + 60)
        output = log.read_text()
    total = re.search(r"^Total\s*:\s*([\d.]+)", output, re.MULTILINE)
    if status or not total:
        raise RunError(f"perf failed:\n{output}")
    return float(total[1])


def compare(built: Build, pattern: str, count: int, repeats: int) -> list[tuple[float, float]]:
    """Our IOPS and perf's, for each repeat."""
    group = {"class": "throughput", "count": count, "pattern": pattern, "depth": DEPTH}
    # perf has no warm-up, so neither gets one.
    settings = {"tenants": {"tc": group}, "stack": "stock", "seconds": SECONDS, "warmup": 0}
    setup = Setup.model_validate({**settings, "prepare": "none"}).effective()
    with provisioned(built, setup, Path.cwd()) as (target, tenants):

        def ours() -> float:
            results = generate_load(built, setup, target, tenants)
            if any(result.errors for result in results):
                raise RunError("an I/O failed")
            return sum(result.iops for result in results)

        def theirs() -> float:
            return perf_iops(built, target, tenants, pattern)

        pairs = []
        for repeat in range(repeats):
            found = {tool: tool() for tool in ((theirs, ours) if repeat % 2 else (ours, theirs))}
            pairs.append((found[ours], found[theirs]))
        return pairs


def main() -> None:
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 9
    built = build(print)
    print("| Pattern | Tenants | opf-load KIOPS | perf KIOPS | Ratio (range) |")
    print("|---|--:|--:|--:|--:|")
    for pattern in ("read", "write"):
        for count in (1, 4):
            pairs = compare(built, pattern, count, repeats)
            ours, theirs = (statistics.median(side) / 1000 for side in zip(*pairs, strict=True))
            ratios = [a / b for a, b in pairs]
            ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
            print(f"| {pattern} | {count} | {ours:.0f} | {theirs:.0f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
