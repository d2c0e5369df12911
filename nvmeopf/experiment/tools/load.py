"""`tool: load`: opf-load, with every tenant on one thread."""

from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from nvmeopf.control.models import Tenant
from nvmeopf.document import KeyPath
from nvmeopf.errors import RunError
from nvmeopf.experiment.setup import Group, Setup
from nvmeopf.experiment.tools.base import START_FILE, Command, Job, Output, Results
from nvmeopf.node.machine import two_cores
from nvmeopf.node.workspace import describe_exit
from nvmeopf.units import KIB

# The policies that the host carries out. It learns any other window from the target, as a real
# tenant's host does.
HOST_POLICIES = ("adaptive", "scan")

_RESULTS = TypeAdapter(Results)


def _options(values: dict[str, Any]) -> list[str]:
    return [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in values.items()
        if value is not None and value is not False
    ]


def _command(job: Job, shared: dict[str, Any], tenants: list[dict[str, Any]]) -> Command:
    words = [str(job.build.load)]
    words += _options({"address": job.target.spec.address, "port": job.target.port, **shared})
    for tenant in tenants:
        words += _options(tenant)
    return Command(words, core=two_cores()[1])


def _identity(tenant: Tenant) -> dict[str, Any]:
    host = tenant.hosts[0]
    names = {"subnqn": tenant.subnqn, "hostnqn": host.hostnqn, "hostid": host.hostid}
    return {"tenant": tenant.name, **names}


def _workload(group: Group) -> dict[str, Any]:
    return {
        "class": group.tenant_class,
        "pattern": group.pattern,
        "read-percent": group.read_percent,
        "io-size": group.io_size,
        "depth": group.queue_depth,
        "rate": group.rate,
        "window": group.window_policy if group.window_policy in HOST_POLICIES else None,
    }


def preparations(job: Job) -> list[Command]:
    """What writes the volumes as `prepare` says, whichever tool then measures."""
    small, large = {"io-size": 4 * KIB, "depth": 64}, {"io-size": 128 * KIB, "depth": 4}
    # Stock's buffers are sized for the workload, and a larger write can wait for them for ever.
    fill = {"fill": True, **(large if job.target.spec.max_io_size >= 128 * KIB else small)}
    fragment = {"fragment": True, **small}
    steps = {"none": [], "fill": [fill], "fragment": [fill, fragment]}[job.setup.prepare]
    tenants = [_identity(tenant) for tenant in job.tenants]
    return [_command(job, {"seconds": 0.001, "warmup": 0, **step}, tenants) for step in steps]


class Load:
    title = "the load generator"

    def problem(self, setup: Setup) -> tuple[KeyPath, str] | None:
        for name, group in setup.tenants.items():
            if group.rate and group.window_policy == "scan":
                return ("tenants", name, "rate"), "would give every window of a scan the same speed"
        return None

    def cores(self, setup: Setup) -> list[list[int]]:
        return [[two_cores()[1]]]

    def commands(self, job: Job) -> list[Command]:
        setup = job.setup
        shared = {
            "seconds": setup.seconds,
            "warmup": setup.warmup,
            "samples": setup.samples or None,
            "start-after": START_FILE,
            "plain": setup.host == "plain",
            "verify": setup.options.verify,
            # The fill that verifying needs would undo the preparation's.
            "fragment": setup.options.verify and setup.prepare == "fragment",
            "header-digest": setup.options.header_digest,
            "data-digest": setup.options.data_digest,
        }
        tenants = [_identity(tenant) | _workload(group) for tenant, _, group in job.members()]
        return [_command(job, shared, tenants)]

    def read(self, job: Job, outputs: list[Output]) -> Results:
        (output,) = outputs
        if output.status in (0, 1):
            with suppress(ValueError):
                return _RESULTS.validate_json(output.stdout)
        raise RunError(f"{self.title} {describe_exit(output.status)}. {output.last_words}".strip())
