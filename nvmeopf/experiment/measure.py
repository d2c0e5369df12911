"""One measurement: a fresh target and device, the tenants, and the load generator."""

import json
import os
import select
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nvmeopf.builder.cache import Build
from nvmeopf.control import provision
from nvmeopf.control.models import Policy, TargetSpec, Tenant
from nvmeopf.control.target import Target, running_target
from nvmeopf.errors import RunError
from nvmeopf.experiment.devices import device_size, scratch_device
from nvmeopf.experiment.setup import Group, Setup
from nvmeopf.node.machine import two_cores
from nvmeopf.node.workspace import describe_exit, tail, workspace
from nvmeopf.results.records import TenantResult
from nvmeopf.units import MIB

# Rare, because on two cores our own waking up shows in the tail latency.
_TICK_SECONDS = 0.5
_SLACK_SECONDS = 120
_SLOWEST_FILL = 10 * MIB


def _target_spec(setup: Setup) -> TargetSpec:
    groups = setup.tenants.values()
    return TargetSpec(
        stack=setup.stack,
        core=two_cores()[0],
        execute=setup.execute,
        transport=setup.transport,
        device_memory=device_size(setup) if setup.device.kind == "memory" else 0,
        max_hosts=setup.tenant_count,
        max_depth=max(group.queue_depth for group in groups),
        max_io_size=max(group.io_size for group in groups),
    )


def _add_tenants(target: Target, device: str, setup: Setup) -> list[Tenant]:
    space = provision.describe_device(target, device)
    size = space["free"] // space["extent_size"] // setup.tenant_count * space["extent_size"]
    tenants = []
    for name, _, group in setup.members():
        policy = Policy(
            tenant_class=group.tenant_class,
            window=group.window,
            latency_budget=group.latency_budget,
        )
        tenants.append(Tenant(name=name, device=device, size=size, policy=policy))
        provision.add_tenant(target, tenants[-1])
    return tenants


@contextmanager
def provisioned(build: Build, setup: Setup, folder: Path) -> Iterator[tuple[Target, list[Tenant]]]:
    """A target with the setup's tenants. A file device without a path goes under `folder`."""
    with (
        scratch_device(setup, folder) as device,
        running_target(build, _target_spec(setup)) as target,
    ):
        provision.add_device(target, device, erase=True)
        yield target, _add_tenants(target, device.name, setup)


def _options(values: dict[str, Any]) -> list[str]:
    return [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in values.items()
        if value is not None and value is not False
    ]


def _tenant_options(tenant: Tenant, group: Group) -> list[str]:
    """With no window: the host learns that from the target, as a real tenant's does."""
    values = {
        "tenant": tenant.name,
        "subnqn": tenant.subnqn,
        "hostnqn": tenant.hosts[0].hostnqn,
        "hostid": tenant.hosts[0].hostid,
        "class": group.tenant_class,
        "pattern": group.pattern,
        "read-percent": group.read_percent,
        "io-size": group.io_size,
        "depth": group.queue_depth,
        "rate": group.rate,
    }
    return _options(values)


def _command(build: Build, setup: Setup, target: Target, tenants: list[Tenant]) -> list[str]:
    shared = {
        "address": target.spec.address,
        "port": target.port,
        "seconds": setup.seconds,
        "warmup": setup.warmup,
        "plain": setup.host == "plain",
        "fill": setup.prepare == "fill",
        "verify": setup.options.verify,
        "header-digest": setup.options.header_digest,
        "data-digest": setup.options.data_digest,
    }
    command = [str(build.load), *_options(shared)]
    for tenant, (_, _, group) in zip(tenants, setup.members(), strict=True):
        command += _tenant_options(tenant, group)
    return command


def _wait(process: subprocess.Popen[bytes], setup: Setup, tick: Callable[[], None]) -> int:
    allowed = setup.warmup + setup.seconds + _SLACK_SECONDS + device_size(setup) / _SLOWEST_FILL
    deadline = time.monotonic() + allowed
    # Popen.wait() with a timeout would wake up twenty times a second.
    ended = os.pidfd_open(process.pid)
    try:
        while not select.select([ended], [], [], _TICK_SECONDS)[0]:
            if time.monotonic() > deadline:
                raise RunError(f"the load generator did not finish in {allowed:.0f} s")
            tick()
    finally:
        os.close(ended)
    return process.wait()


def generate_load(
    build: Build,
    setup: Setup,
    target: Target,
    tenants: list[Tenant],
    tick: Callable[[], None] = lambda: None,
) -> list[TenantResult]:
    """Run the setup's workloads, calling `tick` now and then. Failed I/Os are in the results."""
    with workspace() as space:
        output, log = space.path / "load.json", space.path / "load.log"
        command = _command(build, setup, target, tenants)
        process = space.spawn(command, stdout=output, stderr=log, core=two_cores()[1])
        status = _wait(process, setup, tick)
        target.check_alive(patience=1 if status else 0)
        if status in (0, 1):
            with suppress(ValueError):
                found = json.loads(output.read_text())["tenants"]
                return [TenantResult.model_validate(tenant) for tenant in found]
        raise RunError(f"the load generator {describe_exit(status)}. {tail(log, 6)}".strip())
