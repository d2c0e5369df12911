"""One measurement: a fresh link, target and device, the tenants, and the tool."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path

from nvmeopf.builder.cache import Build
from nvmeopf.control import provision
from nvmeopf.control.models import Policy, TargetSpec, Tenant
from nvmeopf.control.target import Target, running_target
from nvmeopf.errors import DeadlineError, RunError
from nvmeopf.experiment.devices import device_size, scratch_device
from nvmeopf.experiment.launch import Watch, launch
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.tools import TOOLS
from nvmeopf.experiment.tools.base import Job, Results
from nvmeopf.experiment.tools.load import preparations
from nvmeopf.node.link import Link, shaped_link
from nvmeopf.node.machine import two_cores
from nvmeopf.results.records import CpuUse, Measurement, TenantResult
from nvmeopf.units import GIB, MIB

_NVME_PORT = 4420
_SLACK_SECONDS = 120
_SLOWEST_FILL = 10 * MIB
_SLOWEST_SAMPLES = 20
# What a measurement usually takes around its I/O.
_START_SECONDS = 0.4
_USUAL_FILL = 0.6 * GIB
_PASSES = {"none": 0, "fill": 1, "fragment": 3}


class _UnpreparedError(RunError):
    """An I/O failed before the measurement began."""


def _preparing_seconds(setup: Setup, bytes_per_s: float) -> float:
    passes = _PASSES[setup.prepare] + 2 * setup.options.verify
    return passes * device_size(setup) / min(bytes_per_s, (setup.link or float("inf")) / 8)


def usual_seconds(setup: Setup) -> float:
    """Unless `samples` makes it longer."""
    return _START_SECONDS + _preparing_seconds(setup, _USUAL_FILL) + setup.warmup + setup.seconds


def _allowed_seconds(setup: Setup) -> float:
    slack = _SLACK_SECONDS + 2 * _preparing_seconds(setup, _SLOWEST_FILL)
    return setup.deadline or slack + setup.warmup + setup.seconds + setup.samples / _SLOWEST_SAMPLES


def _target_spec(setup: Setup, link: Link) -> TargetSpec:
    groups = setup.tenants.values()
    return TargetSpec(
        stack=setup.stack,
        address=link.address,
        port=None if setup.link is None else _NVME_PORT,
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
            window=group.window and group.chosen_window,
            latency_budget=group.latency_budget,
        )
        tenants.append(Tenant(name=name, device=device, size=size, policy=policy))
        provision.add_tenant(target, tenants[-1])
    return tenants


@contextmanager
def _job(build: Build, setup: Setup, folder: Path) -> Iterator[Job]:
    with (
        scratch_device(setup, folder) as device,
        shaped_link(setup.link) as link,
        running_target(build, _target_spec(setup, link), link.target_end) as target,
    ):
        provision.add_device(target, device, erase=True)
        yield Job(build, setup, target, _add_tenants(target, device.name, setup), link.host_end)


def _run_tool(job: Job, watch: Watch) -> tuple[Results, CpuUse | None]:
    for command in preparations(job):
        outputs, _ = launch(job, [command], watch, measured=False)
        if reason := TOOLS["load"].read(job, outputs).first_error:
            raise _UnpreparedError(f"preparing the volumes failed: {reason}")
    tool = TOOLS[job.setup.tool]
    outputs, cpu = launch(job, tool.commands(job), watch, measured=True)
    return tool.read(job, outputs), cpu


def measure(
    build: Build, setup: Setup, folder: Path, place: tuple[int, int], tick: Callable[[float], None]
) -> tuple[Measurement, str]:
    """The measurement of a point and repeat, and its transcript. A file device without a path goes
    under `folder`. `tick` is told now and then how far the I/O is, from 0 to 1.
    """
    watch = Watch(_allowed_seconds(setup), tick)
    results, cpu, failure = Results([]), None, None
    with _job(build, setup, folder) as job:
        try:
            results, cpu = _run_tool(job, watch)
        except (DeadlineError, _UnpreparedError) as error:
            failure = str(error)
        watch.transcript += ["The target's log:\n", job.target.log.read_text(errors="replace")]
    measurement = Measurement(
        point=place[0],
        repeat=place[1],
        tenants=results.tenants,
        failure=failure,
        finished=datetime.now(timezone.utc),
        cpu=cpu,
        scan=results.scan,
    )
    return measurement, "".join(watch.transcript)


@contextmanager
def provisioned(build: Build, setup: Setup, folder: Path) -> Iterator[tuple[Target, list[Tenant]]]:
    """A target on loopback with the setup's tenants, for any number of `generate_load()`."""
    with _job(build, setup.model_copy(update={"link": None}), folder) as job:
        yield job.target, job.tenants


def generate_load(
    build: Build,
    setup: Setup,
    target: Target,
    tenants: list[Tenant],
    tick: Callable[[], None] = lambda: None,
) -> list[TenantResult]:
    """Run the setup's workloads, calling `tick` now and then. Failed I/Os are in the results."""
    watch = Watch(_allowed_seconds(setup), lambda _: tick())
    return _run_tool(Job(build, setup, target, tenants), watch)[0].tenants
