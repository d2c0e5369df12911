"""`up` and `status` on 20 nodes against one. Usage, as root: python THIS

The nodes are namespaces with an sshd each, so they all share this machine's cores.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from nvmeopf import build
from nvmeopf.node.installed import STATE
from tests.support.network import Network, TestNode

SIZES = (1, 20)
ROUNDS = 7


def timed(network: Network, home: Path, *arguments: str | Path) -> tuple[float, list[int]]:
    """The seconds that the whole command takes, and the targets' process IDs."""
    env = {**os.environ, **network.env, "NVMEOPF_HOME": str(home)}
    began = time.monotonic()
    said = subprocess.check_output([sys.executable, "-m", "nvmeopf", *arguments, "--json"], env=env)
    seconds, status = time.monotonic() - began, json.loads(said)
    assert not status["problems"], status["problems"]
    return seconds, [target["pid"] for target in status["targets"]]


def own_start_up(nodes: list[TestNode], commands: list[list[str]]) -> float:
    """The same targets, started all at once with no control plane, until each has its socket."""
    folders = [STATE / "targets" / node.name for node in nodes]
    sockets = [node.path(folder / "rpc.sock") for node, folder in zip(nodes, folders, strict=True)]
    with ExitStack() as running:
        began = time.monotonic()
        for node, folder, command in zip(nodes, folders, commands, strict=True):
            process = subprocess.Popen(
                [*node.enter, f"--wdns={folder}", "env", "SPDK_NO_HUGE=1", *command],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            running.callback(process.wait)
            running.callback(os.killpg, process.pid, signal.SIGKILL)
        while not all(path.exists() for path in sockets):
            assert time.monotonic() < began + 120, "a target did not start"
            time.sleep(0.01)
        return time.monotonic() - began


def one_round(network: Network, nodes: list[TestNode], home: Path) -> dict[str, float]:
    """From nodes with nothing running and no device, to the same."""
    device = {"kind": "file", "size": "1GiB"}
    cluster = {
        "nodes": {node.name: network.cluster_nodes()[node.name] for node in nodes},
        "targets": {node.name: {"node": node.name, "devices": {"d": device}} for node in nodes},
    }
    file = home.with_suffix(".yaml")
    file.write_text(json.dumps(cluster))
    first, pids = timed(network, home, "up", file)
    commands = [
        node.path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
        for node, pid in zip(nodes, pids, strict=True)
    ]
    status, again = timed(network, home, "status")[0], timed(network, home, "up", file)[0]
    timed(network, home, "down")
    own = own_start_up(nodes, commands)
    for node in nodes:
        node.sh(f"rm -r {STATE}")
    return {
        "status": status,
        "up, with the targets running": again,
        "first up, less the targets' start-up": first - own,
        "first up": first,
        "the targets' start-up": own,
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
