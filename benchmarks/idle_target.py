"""How much of a core a target and its host take with next to nothing to do. Usage: python THIS"""

import resource
import time
from pathlib import Path

from nvmeopf import RunError, build
from nvmeopf.experiment.measuring.point import running_point
from nvmeopf.experiment.spec.setup import Setup
from nvmeopf.experiment.testbed.nodes import Testbed

SECONDS = 20


def hosts_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    testbed = Testbed.local(build(print))
    group = {"class": "latency", "rate": 1, "arrivals": "closed"}
    settings = {"tenants": {"ls": group}, "seconds": SECONDS, "prepare": "none"}
    settings["options"] = {"busy_poll": "auto"}
    for stack, channel in (("stock", "tcp"), ("opf", "tcp"), ("opf", "shm")):
        setup = Setup.model_validate({**settings, "stack": stack, "channel": channel}).effective()
        setup = setup.with_defaults()
        with running_point(testbed, setup, Path.cwd()) as point:
            (server,) = point.spdk_servers
            for state in ("no host", "one host, one I/O a second"):
                before = server.cpu_times()
                by_hosts = hosts_cpu_seconds()
                if state == "no host":
                    time.sleep(SECONDS)
                elif reason := point.measure()[0].invalid_reason:
                    raise RunError(reason)
                after = server.cpu_times()
                share = after.use_since(before)
                host = (hosts_cpu_seconds() - by_hosts) / (after.clock - before.clock)
                print(f"{stack}, {channel}, {state}: target {share:.1%}, host {host:.1%} of a core")


if __name__ == "__main__":
    main()
