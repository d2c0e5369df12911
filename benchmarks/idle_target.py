"""How much of a core a target takes with next to nothing to do. Usage: python THIS"""

import os
import time
from pathlib import Path

from nvmeopf import build
from nvmeopf.experiment.measure import generate_load, provisioned
from nvmeopf.experiment.setup import Setup

SECONDS = 20


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    built = build(print)
    for stack in ("stock", "opf"):
        group = {"class": "latency", "rate": 1}
        settings = {"tenants": {"ls": group}, "stack": stack, "seconds": SECONDS, "prepare": "none"}
        setup = Setup.model_validate(settings).effective()
        with provisioned(built, setup, Path.cwd()) as (target, tenants):
            for state in ("no host", "one host, one I/O a second"):
                began, used = time.monotonic(), cpu_seconds(target.process.pid)
                if state == "no host":
                    time.sleep(SECONDS)
                else:
                    generate_load(built, setup, target, tenants)
                share = (cpu_seconds(target.process.pid) - used) / (time.monotonic() - began)
                print(f"{stack}, {state}: {share:.1%} of a core", flush=True)


if __name__ == "__main__":
    main()
