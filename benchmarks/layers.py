"""Where the target's core goes, by the source file of each sample of Linux's `perf`."""

import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from nvmeopf import RunError, build
from nvmeopf.experiment.measure import repeatable
from nvmeopf.experiment.setup import Setup

# The first whose words are in a sample's line takes it.
LAYERS = {
    "Kernel: zeroing pages": ("post_alloc_hook", "clear_page"),
    "Kernel: copying": ("_copy_from_iter", "_copy_to_iter", "rep_movs"),
    "Kernel: the rest": ("[kernel",),
    "Copying in the target": ("__memmove", "__memcpy"),
    "The volume": ("target/volume", "target/bypass", "core/label"),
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
    if not shutil.which("perf"):
        raise RunError("this table needs perf: apt-get install linux-perf")
    with (
        tempfile.TemporaryDirectory() as folder,
        repeatable(build(), setup, Path(folder)) as (target, load),
    ):
        samples = Path(folder) / "samples"
        record = ["perf", "record", "--quiet", f"--output={samples}", f"--pid={target.process.pid}"]
        with subprocess.Popen(record) as recording:
            iops = sum(each.iops for each in load(setup))
            recording.send_signal(signal.SIGINT)
        shares = _shares(samples)
    return {layer: shares[layer] / shares.total() * 1e9 / iops for layer in LAYERS}
