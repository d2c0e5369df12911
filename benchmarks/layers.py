"""Where the target's core goes, by the source file of each sample of Linux's `perf`.

The workload is the reads of the experiment `headline`. Usage: python THIS [RUNS]
"""

import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from nvmeopf import RunError, build
from nvmeopf.experiment.measuring.point import running_point
from nvmeopf.experiment.runner import make_plan
from nvmeopf.experiment.spec.setup import Setup
from nvmeopf.experiment.testbed.nodes import Testbed
from nvmeopf.spdk.config import TransportOptions

# The first whose words are in a sample's line takes it.
LAYERS = {
    "Kernel: zeroing pages": ("post_alloc_hook", "clear_page"),
    "Kernel: copying": ("_copy_from_iter", "_copy_to_iter", "rep_movs"),
    "Kernel: the rest": ("[kernel",),
    "Copying in the target": ("__memmove", "__memcpy"),
    "The volume": ("target/volume/", "target/device/bypass", "core/format/label"),
    "The transport": ("nvmf/tcp.c", "nvme_tcp.h", "sock/", "core/", "target/"),
    "Generic NVMe-oF": ("lib/nvmf/",),
    "Block layer and device": ("bdev", "accel"),
    "Threads, clocks and the rest": ("",),
}


def _shares(samples: Path) -> Counter[str]:
    report = ["perf", "report", "--stdio", "--quiet", "--full-source-path", "--input", str(samples)]
    lines = subprocess.check_output([*report, "--sort=dso,symbol,srcfile"], text=True).splitlines()
    shares: Counter[str] = Counter()
    for line in filter(str.strip, lines):
        layer = next(name for name, words in LAYERS.items() if any(w in line for w in words))
        shares[layer] += round(100 * float(line.partition("%")[0]))
    return shares


def nanoseconds(setup: Setup) -> dict[str, float]:
    """For each I/O, in each layer. The workload must keep the target's core full."""
    with (
        tempfile.TemporaryDirectory() as folder,
        running_point(Testbed.local(build()), setup, Path(folder)) as point,
    ):
        samples, pid = Path(folder) / "samples", point.spdk_servers[0].target.pid
        record = ["perf", "record", "--quiet", f"--output={samples}", f"--pid={pid}"]
        with subprocess.Popen(record) as recording:
            found, _ = point.measure(prepare=False)
            recording.send_signal(signal.SIGINT)
        shares = _shares(samples)
    if found.invalid_reason:
        raise RunError(found.invalid_reason)
    iops = sum(each.iops for each in found.tenants)
    return {layer: shares[layer] / shares.total() * 1e9 / iops for layer in LAYERS}


def main() -> None:
    if not shutil.which("perf"):
        sys.exit("This needs perf: apt-get install linux-perf")
    times = {"seconds": 2, "warmup": 0}
    stock, opf = (each.setup.model_copy(update=times) for each in make_plan("headline").points[:2])
    without = opf.model_copy(update={"transport": TransportOptions(bypass=False)})
    setups = {"Stock": stock, "oPF without the bypass": without, "oPF": opf}
    count = int(sys.argv[1]) if sys.argv[1:] else 5
    runs = [{name: nanoseconds(each) for name, each in setups.items()} for _ in range(count)]
    print(f"| Nanoseconds for each read | {' | '.join(setups)} |\n|---|--:|--:|--:|")
    for layer in LAYERS:
        medians = (statistics.median(run[name][layer] for run in runs) for name in setups)
        print(f"| {layer} | {' | '.join(f'{each:,.0f}' for each in medians)} |")


if __name__ == "__main__":
    main()
