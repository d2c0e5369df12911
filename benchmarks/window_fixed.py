"""Does `auto` hold up when each window has new connections of its own, and no scan?

The workloads are window-check's, on loopback. Such runs are noisy, and the best of several noisy
figures is too high, so the best window is chosen on half the rounds and judged on the other half.
Usage: python THIS [ROUNDS]
"""

import random
import statistics
import sys
from pathlib import Path

from nvmeopf import Build, RunError, build
from nvmeopf.experiment.measure import generate_load, provisioned
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.sweep import make_plan
from nvmeopf.spdk.apply import apply
from nvmeopf.spdk.desired import Desired, Policy

BRIEF = {"seconds": 0.04, "warmup": 0.02, "prepare": "none"}


def measure(built: Build, scanning: Setup, rounds: int) -> dict[int, list[float]]:
    """Each window's TC IOPS in each round."""
    group = scanning.tenants["tc"].with_window(None, None)
    setup = scanning.model_copy(update={**BRIEF, "tenants": {**scanning.tenants, "tc": group}})
    speeds: dict[int, list[float]] = {2**n: [] for n in range(group.queue_depth.bit_length())}
    with provisioned(built, setup, Path.cwd()) as (target, tenants):
        generate_load(built, setup.model_copy(update={"prepare": "fill"}), target, tenants)
        for _ in range(rounds):
            for window in random.sample(list(speeds), len(speeds)):
                for tenant in tenants[-group.count :]:
                    policy = Policy(tenant_class="throughput", window=window)
                    apply(target, Desired(tenants=[tenant.model_copy(update={"policy": policy})]))
                results = generate_load(built, setup, target, tenants)
                if any(result.errors for result in results):
                    raise RunError("an I/O failed")
                speeds[window].append(sum(result.iops for result in results[-group.count :]))
    return speeds


def loss(speeds: dict[int, list[float]], auto: int, choosing: slice, judging: slice) -> float:
    best = max(speeds, key=lambda window: sum(speeds[window][choosing]))
    return 1 - sum(speeds[auto][judging]) / sum(speeds[best][judging])


def main() -> None:
    rounds, built = int(sys.argv[1]) if len(sys.argv) > 1 else 60, build(print)
    even, odd, every = slice(0, None, 2), slice(1, None, 2), slice(None)
    plain, fair = [], []
    for point in (point for point in make_plan("window-check").points if not point.setup.link):
        speeds, auto = measure(built, point.setup, rounds), point.setup.tenants["tc"].chosen_window
        plain.append(loss(speeds, auto, every, every))
        fair.append((loss(speeds, auto, even, odd) + loss(speeds, auto, odd, even)) / 2)
        top = max(map(sum, speeds.values()))
        curve = " ".join(f"{window}:{sum(each) / top:.0%}" for window, each in speeds.items())
        name = " ".join(str(value) for value in point.labels.values() if value)
        print(f"{name}: auto {auto} loses {plain[-1]:.1%}, or {fair[-1]:.1%}; {curve}", flush=True)
    for name, losses in (("On all rounds", plain), ("Judged apart", fair)):
        print(f"{name}: {statistics.median(losses):.1%} in the median, {max(losses):.1%} at worst")


if __name__ == "__main__":
    main()
