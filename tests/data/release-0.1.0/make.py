"""Writes a home into the working folder, and what its writer says of it. See README.md."""

import json
import time
from pathlib import Path

from tests.support.libopf import Host

import nvmeopf
from nvmeopf import NewRun, NewTenant, NewToken, Service, TenantChange, Up, VolumeFiles, every
from tests.support.home import address_of

MIB = 1 << 20
DEVICES = {
    "disk": {"kind": "file", "size": "32MiB", "calibration": {"command_cost": 4096}},
    "ram": {"kind": "memory", "size": "16MiB"},
    "spare": {"kind": "model", "size": "16MiB", "profile": "fragmented", "scratch": True},
}
EXPERIMENT = """\
tenants:
  ls: {class: latency, pattern: randread}
  tc: {class: throughput, count: 2, io_size: 16KiB}
device: {size: 64MiB}
sweep: {stack: [stock, opf]}
seconds: 0.2
warmup: 0.05
repeats: 2
"""


def numbered(name, size):
    """Each 4 KiB says whose it is and where it belongs."""
    blocks = (f"{name} {block};".encode() * 4096 for block in range(-(-size // 4096)))
    return b"".join(block[:4096] for block in blocks)[:size]


def add_tenants(service):
    def add(name, tenant_class, size, device="disk", **more):
        new = NewTenant(name=name, tenant_class=tenant_class, size=size, device=device, **more)
        return service.tenants.create(new)

    add("logs", "throughput", "2MiB", weight=3, window=16, max_bytes_per_s="500MiB")
    add("gone", "throughput", "1MiB")
    hosts = [{}, {"hostnqn": "nqn.2026-01.org.example:db2"}]
    more = {"p99_target": "50ms", "allow": ["127.0.0.0/8"], "max_iops": 90000, "channel": "tcp"}
    add("db", "latency", "2MiB", hosts=hosts, **more)
    add("sim", "throughput", "8MiB", pattern="write", io_size="128KiB", depth=32)
    add("cache", "latency", "1MiB", device="ram")
    # Its volume is now in two parts, with others between them.
    service.tenants.update("logs", TenantChange(size="4MiB"))
    service.tenants.delete("gone")
    for tenant in map(service.tenants.get, ("logs", "db")):
        # The last MiB is never written.
        host, data = Host(**address_of(tenant)), numbered(tenant.name, tenant.size_bytes - MIB)
        for offset in range(0, len(data), 65536):
            host.write(offset, data[offset : offset + 65536])
        host.close()


def add_files(files):
    for name, size in {"old": 70_000, "run1/out.h5": 300_001, "empty": 0, "größe.txt": 5}.items():
        Path("source").write_bytes(numbered(name, size))
        files.put(Path("source"), name)
    files.remove("old")


def dump(items):
    return [item.model_dump(mode="json") for item in items]


with Service(Path("home").absolute()) as service:
    service.cluster.up(Up(cluster={"targets": {"t": {"port": 24420, "devices": DEVICES}}}))
    add_tenants(service)
    files = VolumeFiles.of(service.tenants.get("sim"))
    add_files(files)
    roles = {"ops": {"role": "admin"}, "left": {"role": "admin"}}
    roles["own"] = {"role": "tenant", "tenant": "db"}
    secrets = {
        name: service.tokens.create(NewToken(name=name, **roles[name])).token for name in roles
    }
    service.tokens.revoke("left")
    run = service.runs.submit(NewRun(experiment=EXPERIMENT, name="two-stacks"))
    while not service.runs.get(run.id).has_ended:
        time.sleep(0.2)
    said = {
        "cluster": service.cluster.spec().model_dump(mode="json", exclude_none=True),
        "devices": dump(service.cluster.target("t").devices),
        "tenants": dump(every(service.tenants.page)),
        "files": files.list().model_dump(mode="json"),
        "secrets": secrets,
        "tokens": dump(every(service.tokens.page)),
        "runs": dump(every(service.runs.page)),
        "rows": json.loads(nvmeopf.load(f"home/runs/{run.id}/results").to_json(orient="records")),
    }
    service.cluster.down()
    said["audit"] = dump(every(service.audit.page))
text = json.dumps(said, indent=1).replace(f"{Path.cwd()}/home/devices/", "")
Path("said.json").write_text(text)
