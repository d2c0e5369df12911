"""Does our generator drive the stock target at least as fast as SPDK's own perf does?

Both get the same target, volumes and workload, turn about. Run it on two cores (`taskset`), or perf
gets one for each tenant. Usage: python THIS [REPEATS]
"""

import statistics
import sys
from pathlib import Path

from nvmeopf import Build, RunError, build
from nvmeopf.experiment.measure import generate_load, provisioned
from nvmeopf.experiment.setup import Setup

SECONDS = 0.5
DEPTH = 128


def compare(built: Build, pattern: str, count: int, repeats: int) -> list[tuple[float, float]]:
    """Our IOPS and perf's, for each repeat."""
    group = {"class": "throughput", "count": count, "pattern": pattern, "depth": DEPTH}
    settings = {"tenants": {"tc": group}, "stack": "stock", "seconds": SECONDS, "warmup": 0.1}
    setup = Setup.model_validate({**settings, "prepare": "none"}).effective()
    with provisioned(built, setup, Path.cwd()) as (target, tenants):

        def iops(tool: str) -> float:
            results = generate_load(built, setup.model_copy(update={"tool": tool}), target, tenants)
            if any(result.errors for result in results):
                raise RunError("an I/O failed")
            return sum(result.iops for result in results)

        pairs = []
        for repeat in range(repeats):
            found = {
                tool: iops(tool) for tool in (("perf", "load") if repeat % 2 else ("load", "perf"))
            }
            pairs.append((found["load"], found["perf"]))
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
