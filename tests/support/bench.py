"""A real target, with shorthand for putting devices, tenants and hosts on it."""

import json
import time
from contextlib import closing, contextmanager

from nvmeopf import build
from nvmeopf.spdk.apply import apply
from nvmeopf.spdk.desired import Desired, DesiredDevice, DesiredTenant, Policy
from nvmeopf.spdk.devices import TargetDevice, find_label
from nvmeopf.spdk.target import temporary_target
from nvmeopf.units import MIB
from tests.support.command import start
from tests.support.hosts.libopf import Host
from tests.support.hosts.rawhost import Controller, Queue


@contextmanager
def running_target(config, enter=()):
    with temporary_target(build(), config, enter) as target:
        target.await_launch()
        yield target


def eventually(condition, seconds=30, pause=0.02):
    """Wait until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
    return found


class Bench:
    def __init__(self, target, cleanup):
        self.target, self.call, self._cleanup = target, target.call, cleanup

    @property
    def where(self):
        return self.target.config.address, self.target.port

    def add_device(self, erase=False, room=None, **settings):
        device = TargetDevice(self.target, DesiredDevice(**settings))
        if room:
            device.erase_part(room)
        else:
            device.open(erase=erase)
        apply(self.target, Desired(devices=[device.desired]))
        return self

    def memory(self, name="ram", size=128 * MIB):
        return self.add_device(kind="memory", name=name, size=size)

    def file(self, path, size=None):
        """Open `path` as the device "disk"; with a size, create and format it."""
        if size:
            with path.open("xb") as file:
                file.truncate(size)
        return self.add_device(kind="file", name="disk", path=path, erase=bool(size))

    def slow_device(self):
        """The device "slow", which is fast until `delay()` says otherwise."""
        self.call("bdev_malloc_create", name="behind", num_blocks=8192, block_size=4096)
        latencies = {f"{at}_{op}_latency": 0 for at in ("avg", "p99") for op in ("read", "write")}
        self.call("bdev_delay_create", name="slow", base_bdev_name="behind", **latencies)
        self.call("opf_device_format", bdev="slow")
        return "slow"

    def delay(self, operation, seconds):
        for kind in (f"avg_{operation}", f"p99_{operation}"):
            latency = {"latency_type": kind, "latency_us": int(seconds * 1e6)}
            self.call("bdev_delay_update_latency", delay_bdev_name="slow", **latency)

    def faulty_device(self):
        """The device "EE_sound", which works until `inject()` says otherwise."""
        self.call("bdev_malloc_create", name="sound", num_blocks=8192, block_size=4096)
        self.call("bdev_error_create", base_name="sound")
        self.call("opf_device_format", bdev="EE_sound")
        return "EE_sound"

    def inject(self, operation, count=1):
        fault = {"io_type": operation, "error_type": "failure", "num": count}
        self.call("bdev_error_inject_error", name="EE_sound", **fault)

    def tenant(self, name="t", tenant_class="throughput", device="ram", size=8 * MIB, **policy):
        volume = {"size": size, "block_size": policy.pop("block_size", 4096)}
        policy = Policy(tenant_class=tenant_class, **policy)
        tenant = DesiredTenant(name=name, device=device, policy=policy, **volume)
        return self.serve(tenant)

    def serve(self, tenant):
        """Its volume is made, unless its device has it."""
        apply(self.target, Desired(tenants=[tenant]))
        return tenant

    def export(self, tenant):
        """Its device must have its volume."""
        self.serve(tenant.model_copy(update={"has_data": True}))
        return self

    def set_policy(self, tenant, policy):
        self.export(tenant.model_copy(update={"policy": policy}))

    def remove(self, tenant):
        apply(self.target, Desired(withdrawn=[tenant.subnqn]))
        self.call("opf_volume_delete", bdev=tenant.device, name=tenant.volume)

    def device(self, name="disk"):
        return find_label(self.target, name)

    def kill(self):
        self.target.process.kill()
        self.target.process.wait()

    def stop(self):
        self.target.process.terminate()
        assert self.target.process.wait(30) == 0, self.target.read_log()[-6000:]

    def counts(self, tenant):
        return self.call("opf_tenant_list", subnqn=tenant.subnqn)[0]

    def device_counts(self, bdev):
        """SPDK's own. Its releases differ in how one bdev is asked for."""
        return next(it for it in self.call("bdev_get_iostat")["bdevs"] if it["name"] == bdev)

    def _address(self, tenant):
        where = {"address": self.target.config.address, "port": self.target.port}
        return {**where, "subnqn": tenant.subnqn, **tenant.hosts[0].model_dump()}

    def host(self, tenant, **options):
        return self._cleanup.enter_context(closing(Host(**{**self._address(tenant), **options})))

    def controller(self, tenant, subnqn=None, hostid=None, **options):
        host = tenant.hosts[0].model_copy(update={"hostid": hostid or tenant.hosts[0].hostid})
        controller = Controller(self.where, subnqn or tenant.subnqn, host, **options)
        return self._cleanup.enter_context(closing(controller))

    def unconnected_queue(self, **options):
        """One that has sent no Connect."""
        queue = Queue(*self.where, **options)
        self._cleanup.enter_context(queue.sock)
        return queue

    def queue(self, tenant, **options):
        return self.controller(tenant).io_queue(**options)

    def start_load(self, shared, workloads):
        """Start opf-load with each tenant of `workloads` and its options."""
        tenants = [(each.name, self._address(each), options) for each, options in workloads.items()]
        return start_load(self._cleanup, shared, tenants)

    def load(self, shared, workloads):
        return finish_load(self.start_load(shared, workloads))


def start_load(cleanup, shared, tenants):
    """Start opf-load. Each tenant is a name, where it connects to, and its options."""
    words = ["--warmup=0", *shared.split()]
    for name, where, options in tenants:
        words += [f"--tenant={name}", *(f"--{key}={value}" for key, value in where.items())]
        words += options.split()
    process = cleanup.enter_context(start(*words, program=[build().load]))
    cleanup.callback(process.kill)
    return process


def finish_load(process, status=0):
    """Each tenant's results by name."""
    output, errors = process.communicate(timeout=120)
    assert process.returncode == status, errors
    return {tenant["name"]: tenant for tenant in json.loads(output)["tenants"]}
