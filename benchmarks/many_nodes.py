"""`up` and `status` on 20 nodes against one. Usage, as root: python THIS

The nodes are namespaces with an sshd each, so they all share this machine's cores.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from nvmeopf import build
from nvmeopf.system.installed import STATE
from tests.support.network import Network, TestNode

SIZES = (1, 20)
ROUNDS = 5


def timed(network: Network, home: Path, *arguments: str | Path) -> float:
    """The seconds that the whole command takes."""
    env = {**os.environ, **network.env, "NVMEOPF_HOME": str(home)}
    began = time.monotonic()
    said = subprocess.check_output([sys.executable, "-m", "nvmeopf", *arguments, "--json"], env=env)
    seconds, status = time.monotonic() - began, json.loads(said)
    assert not status["problems"], status["problems"]
    return seconds


def own_start_up(node: TestNode) -> float:
    """From when its target's process wrote its ID until it made its RPC socket."""
    folder = node.path(STATE / "targets" / node.name)
    return float((folder / "rpc.sock").stat().st_mtime - (folder / "pid").stat().st_mtime)


def one_round(network: Network, nodes: list[TestNode], home: Path) -> dict[str, float]:
    """From nodes with nothing running and no device, to the same."""
    device = {"kind": "file", "size": "1GiB"}
    cluster = {
        "nodes": {node.name: network.cluster_nodes()[node.name] for node in nodes},
        "targets": {node.name: {"node": node.name, "devices": {"d": device}} for node in nodes},
    }
    file = home.with_suffix(".yaml")
    file.write_text(json.dumps(cluster))
    first = timed(network, home, "up", file)
    own = max(map(own_start_up, nodes))
    status, again = timed(network, home, "status"), timed(network, home, "up", file)
    timed(network, home, "down")
    for node in nodes:
        node.sh(f"rm -r {STATE}")
    return {
        "status": status,
        "up, with the targets running": again,
        "first up, less the slowest target's start-up": first - own,
        "first up": first,
        "that start-up": own,
    }


def main() -> None:
    build(print)
    times: dict[tuple[str, int], list[float]] = defaultdict(list)
    with Network() as network:
        nodes = [network.add(f"n{number:02}") for number in range(max(SIZES))]
        for turn in range(ROUNDS):
            for size in SIZES:
                home = network.folder / f"home-{turn}-{size}"
                for what, seconds in one_round(network, nodes[:size], home).items():
                    times[what, size].append(seconds)
    for what in dict.fromkeys(key[0] for key in times):
        few, many = (times[what, size] for size in SIZES)
        ratios = [b / a for a, b in zip(few, many, strict=True)]
        print(
            f"{what}: {statistics.median(few):.2f} s and {statistics.median(many):.2f} s, "
            f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
