"""How much of a core a target and its host take with next to nothing to do. Usage: python THIS"""

import os
import resource
import time
from pathlib import Path

from nvmeopf import build
from nvmeopf.experiment.measure import generate_load, provisioned
from nvmeopf.experiment.setup import Setup

SECONDS = 20


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def hosts_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    built, group = build(print), {"class": "latency", "rate": 1}
    settings = {"tenants": {"ls": group}, "seconds": SECONDS, "prepare": "none"}
    settings["options"] = {"busy_poll": "auto"}
    for stack, channel in (("stock", "tcp"), ("opf", "tcp"), ("opf", "shm")):
        setup = Setup.model_validate({**settings, "stack": stack, "channel": channel}).effective()
        with provisioned(built, setup, Path.cwd()) as (target, tenants):
            for state in ("no host", "one host, one I/O a second"):
                began, used = time.monotonic(), cpu_seconds(target.process.pid)
                by_hosts = hosts_cpu_seconds()
                if state == "no host":
                    time.sleep(SECONDS)
                else:
                    generate_load(built, setup, target, tenants)
                took = time.monotonic() - began
                share = (cpu_seconds(target.process.pid) - used) / took
                host = (hosts_cpu_seconds() - by_hosts) / took
                print(f"{stack}, {channel}, {state}: target {share:.1%}, host {host:.1%} of a core")


if __name__ == "__main__":
    main()
