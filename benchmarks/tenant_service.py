"""Many tenants on one target. Usage: python THIS [PART]...

The parts are registration, restore, restart, idle and scrape.
It works in a folder under the current one, so that the store and the device are on a real disk.
"""

import json
import os
import random
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from nvmeopf import Client, NewTenant, Service, Tenant, build, every
from nvmeopf.api.metrics import exposition
from nvmeopf.errors import RunError
from nvmeopf.store.inventory import MAX_TENANTS
from tests.support.home import Home, file_device, target_spec
from tests.support.hosts.libopf import Host
from tests.support.relaunch import Relauncher
from tests.support.spdk import two_cores

TENANTS = 500
REGISTRATIONS = 1000
WHERE = {"address", "port", "subnqn", "hostnqn", "hostid"}
RESTARTS = 7
PAIRS = 200
SCRAPES = 15
TARGET_CORE, LOAD_CORE = two_cores()
# As Linux hosts have it.
KEEP_ALIVE_MS = 5000


@contextmanager
def connected(tenants: list[Tenant]) -> Iterator[Callable[[], None]]:
    """A libopf host for each. Call the result now and then, for their keep-alives."""
    hosts: list[Host] = []

    def tend() -> None:
        if any(host.call("poll") < 0 for host in hosts):
            raise RunError("an idle host lost its connection")

    with ExitStack() as cleanup:
        for tenant in tenants:
            where = tenant.connect.model_dump(include=WHERE)
            hosts.append(Host(**where, keep_alive_ms=KEEP_ALIVE_MS))
            cleanup.callback(hosts[-1].close)
            if len(hosts) % 50 == 0:
                tend()
        yield tend


def new_tenant(name: str, size: str = "64MiB", device: str = "disk") -> NewTenant:
    tenant_class = "latency" if name.endswith("0") else "throughput"
    return NewTenant(name=name, tenant_class=tenant_class, size=size, device=device)


@contextmanager
def home_with(count: int, size: str = "64MiB") -> Iterator[Home]:
    devices = {"disk": file_device("64GiB"), "ram": {"kind": "memory", "size": "72MiB"}}
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder, ExitStack() as cleanup:
        home = Home(Path(folder), cleanup).up(t=target_spec(**devices) | {"cores": [TARGET_CORE]})
        for index in range(count):
            home.tenants.create(new_tenant(f"t{index}", size))
        yield home


def load_command(tenant: Tenant, *options: str) -> list[str]:
    where = tenant.connect.model_dump(include=WHERE)
    pinned = ["taskset", "--cpu-list", str(LOAD_CORE), str(build().load)]
    return [*pinned, *options, f"--tenant={tenant.name}", *(f"--{k}={v}" for k, v in where.items())]


def time_registrations(client: Client, label: str) -> None:
    times, began, before = [], time.monotonic(), client.tenant_stats("busy").ios
    for index in range(REGISTRATIONS):
        new, start = new_tenant(f"n{index}"), time.monotonic()
        client.tenants.create(new)
        times.append(1000 * (time.monotonic() - start))
        client.tenants.delete(new.name)
    kiops = (client.tenant_stats("busy").ios - before) / (time.monotonic() - began) / 1000
    p50, p99 = (statistics.quantiles(times, n=100)[index] for index in (49, 98))
    print(
        f"registration, {label} ({kiops:.0f} KIOPS): p50 {p50:.0f} ms, p99 {p99:.0f} ms, ", end=""
    )
    print(f"worst {max(times):.0f} ms", flush=True)


def registration() -> None:
    with home_with(TENANTS - 1) as home:
        client = home.serve().client()
        for device, size in (("disk", "1GiB"), ("ram", "64MiB")):
            busy = client.tenants.create(new_tenant("busy", size, device))
            command = load_command(busy, "--seconds=3600", "--pattern=randrw", "--depth=128")
            with subprocess.Popen(command) as load, ExitStack() as end:
                end.callback(load.terminate)
                time_registrations(client, f"load on {device}")
                if load.poll() is not None:
                    raise RunError("the load ended early")
            client.tenants.delete("busy")


def time_restores(service: Service, label: str, restart: Callable[[], object]) -> None:
    tenants, restored, in_use = list(every(service.tenants.page)), [], []
    for _ in range(RESTARTS):
        # At any moment between two looks of the server's.
        time.sleep(1 + random.random())
        pid, began = service.cluster.target("t").pid, time.monotonic()
        assert pid
        os.kill(pid, signal.SIGKILL)
        restart()
        while (target := service.cluster.target("t")).pid == pid or target.state != "running":
            time.sleep(0.05)
        restored.append(time.monotonic() - began)
        with connected(tenants):
            in_use.append(time.monotonic() - began)
    for what, times in (("restored", restored), ("and connected one by one", in_use)):
        print(f"{label}, {what}: median {statistics.median(times):.1f} s, worst {max(times):.1f} s")


def restore() -> None:
    with home_with(TENANTS) as home:
        time_restores(home.service, "up", lambda: home.command("up"))
        home.serve()
        time_restores(home.service, "serve", lambda: None)


def restart() -> None:
    """From the restart's first step until a read has succeeded for each of the tenants."""
    with home_with(TENANTS) as home, ExitStack() as cleanup:
        alone, hosts = Relauncher(home.daemon()), []
        for tenant in home.all():
            where = tenant.connect.model_dump(include=WHERE)
            hosts.append(cleanup.enter_context(closing(Host(**where, reconnect_ms=60_000))))

        def by_itself() -> None:
            home.kill_target()
            alone.start()

        def by_request() -> None:
            home.cluster.restart_target("t")

        for label, way in {"killed": by_itself, "target restart": by_request}.items():
            served, read = [], []
            for _ in range(RESTARTS):
                began = time.monotonic()
                way()
                served.append(time.monotonic() - began)
                waiting = [(host, host.start_read(0, 4096)) for host in hosts]
                while waiting := [each for each in waiting if each[1].status is None]:
                    for host, _ in waiting:
                        host.call("poll")
                read.append(time.monotonic() - began)
                if any(host.requests[-1].status for host in hosts):
                    raise RunError("a read has failed")
            for what, times in (("served", served), ("all have read", read)):
                median = statistics.median(times)
                print(f"{label}, {what}: median {median:.2f} s, worst {max(times):.2f} s")


def busy_iops(tenant: Tenant, pid: int, tend: Callable[[], None]) -> float:
    """Its target runs only meanwhile, so that the two never share their core."""
    command = load_command(tenant, "--warmup=0.1", "--seconds=0.3", "--pattern=read", "--depth=128")
    os.kill(pid, signal.SIGCONT)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as load:
        time.sleep(0.25)
        tend()
        output = load.communicate()[0]
    os.kill(pid, signal.SIGSTOP)
    if load.returncode:
        raise RunError("an I/O failed")
    return float(json.loads(output)["tenants"][0]["iops"])


def idle() -> None:
    with home_with(0) as empty, home_with(TENANTS) as full:
        idlers = full.all()
        sides = [
            (each.tenants.create(new_tenant("busy", device="ram")), each.daemon().pid)
            for each in (empty, full)
        ]
        with connected(idlers) as tend:
            pairs = []
            for repeat in range(PAIRS):
                found = {
                    side: busy_iops(*sides[side], tend) for side in (repeat % 2, 1 - repeat % 2)
                }
                pairs.append((found[0], found[1]))
            os.kill(sides[1][1], signal.SIGCONT)
            if sum(tenant.connections for tenant in full.service.stats().tenants) < TENANTS:
                raise RunError("the idle hosts did not stay connected")
    costs = [100 * (1 - beside / alone) for alone, beside in pairs]
    medians = [statistics.median(random.choices(costs, k=PAIRS)) for _ in range(2000)]
    low, *_, high = statistics.quantiles(medians, n=40)
    alone, beside = (statistics.median(side) / 1000 for side in zip(*pairs, strict=True))
    print(f"busy tenant: {alone:.0f} KIOPS alone, {beside:.0f} beside {TENANTS} idle ones")
    print(f"cost: {statistics.median(costs):.1f}% (95% interval {low:.1f} to {high:.1f})")


def scrape() -> None:
    """Every tenant has had some I/O, so that none has an empty histogram."""
    with home_with(MAX_TENANTS, "1MiB") as home:
        for tenant in home.all():
            with closing(Host(**tenant.connect.model_dump(include=WHERE))) as host:
                host.wait(*(host.start_read(4096 * block, 4096) for block in range(64)))
        viewer, times = home.service.with_token(home.token("viewer", "viewer")), []
        for _ in range(SCRAPES):
            began = time.process_time(), time.monotonic()
            text = exposition(*viewer.scrape(2))
            times.append((time.process_time() - began[0], time.monotonic() - began[1]))
    cpu, whole = map(statistics.median, zip(*times, strict=True))
    print(f"scrape of {len(text.splitlines()):,} lines: {cpu:.2f} s of CPU, {whole:.2f} s in all")


def main() -> None:
    parts = {part.__name__: part for part in (registration, restore, restart, idle, scrape)}
    if set(sys.argv[1:]) - parts.keys():
        sys.exit(__doc__)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for name in ("NVMEOPF_DATABASE_URL", "NVMEOPF_SERVER"):
        os.environ.pop(name, None)
    os.environ["OPF_CHANNEL"] = "tcp"
    build(print)
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
