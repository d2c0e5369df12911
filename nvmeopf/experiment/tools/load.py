"""`tool: load`: opf-load, with a node's tenants on one thread unless they name cores."""

from collections import Counter
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from nvmeopf.errors import RunError
from nvmeopf.experiment.spec.group import Group
from nvmeopf.experiment.spec.options import GeneratorOptions
from nvmeopf.experiment.spec.rules import KeyProblem
from nvmeopf.experiment.spec.setup import Setup
from nvmeopf.experiment.testbed.pairs import Member
from nvmeopf.experiment.tools.base import Assignment, Command, Job, Results, Tool, long_options
from nvmeopf.spdk.desired import DesiredTenant
from nvmeopf.system.process_group import START_FILE, ProcessOutput
from nvmeopf.units import KIB

_RESULTS = TypeAdapter(Results)


def parse_results(stdout: str) -> Results | None:
    with suppress(ValueError):
        return _RESULTS.validate_json(stdout)
    return None


def _words(job: Job, shared: dict[str, Any], tenants: list[dict[str, Any]]) -> list[str]:
    where = {"address": job.server.spec.address, "port": job.server.spec.port}
    return [str(job.node_info.build.load), *long_options(where | shared, *tenants)]


def _identity(tenant: DesiredTenant) -> dict[str, Any]:
    host = tenant.hosts[0]
    names = {"subnqn": tenant.subnqn, "hostnqn": host.hostnqn, "hostid": host.hostid}
    return {"tenant": tenant.name, **names}


def _workload(job: Job, group: Group) -> dict[str, Any]:
    return {
        "trace": group.trace and job.node_info.inputs.traces[group.trace, group.largest_io],
        "trace-speed": group.trace and group.trace_speed,
        "class": group.tenant_class,
        "pattern": group.pattern,
        "read-percent": group.read_percent,
        "io-size": group.io_size,
        "depth": group.queue_depth,
        "fua": group.fua,
        "flush-every": group.flush_every,
        "trim-percent": group.trim_percent or None,
        "zeroes-percent": group.zeroes_percent or None,
        "clear-size": group.clear_size if group.clears else None,
        "operation": None if group.operation == "io" else group.operation,
        "rate": group.rate,
        "arrivals": group.arrivals,
        "addresses": None if group.addresses == "uniform" else group.addresses,
        "connections": group.connections if group.connections > 1 else None,
        "start": group.start or None,
        "stop": group.stop,
        # The host learns any other window from the target, as a real tenant's host does.
        "window": "scan" if group.window_policy == "scan" else None,
    }


def preparations(job: Job) -> list[Command]:
    """What writes the volumes as `prepare` says, whichever tool then measures."""
    small, large = {"io-size": 4 * KIB, "depth": 64}, {"io-size": 128 * KIB, "depth": 4}
    # Stock's buffers are sized for the workload, and a larger write can wait for them for ever.
    largest = max(group.largest_io for group in job.setup.tenants.values())
    fill = {"fill": True, **(large if largest >= 128 * KIB else small)}
    first = {"fill": fill, "fragment": fill, "scatter": {"scatter": True, **small}}
    commands = []
    for step in (first, {"fragment": {"fragment": True, **small}}):
        if any(
            (group.prepare or job.setup.prepare) in step for group in job.setup.tenants.values()
        ):
            tenants = [
                _identity(tenant) | step.get(group.prepare or job.setup.prepare, {})
                for tenant, group in job.tenants
            ]
            words = _words(job, {"seconds": 0.001, "warmup": 0}, tenants)
            commands.append(Command(words, core=job.cores[0], env=job.channel_env("tcp")))
    return commands


class Load(Tool):
    title = "the load generator"

    def problem(self, setup: Setup) -> KeyProblem | None:
        if setup.options_as(GeneratorOptions).busy_poll != "always" and setup.connection_count > 1:
            return ("options", "busy_poll"), "needs one tenant with one connection"
        for name, group in setup.tenants.items():
            if group.operation != "io" and setup.options_as(GeneratorOptions).busy_poll != "always":
                return ("options", "busy_poll"), "needs `operation: io`"
            if group.trace and group.window_policy == "scan":
                return ("tenants", name, "trace"), "would give the windows of a scan unlike work"
            if group.rate and group.window_policy == "scan":
                return ("tenants", name, "rate"), "would give every window of a scan the same speed"
        return None

    def divide(self, members: list[Member], spare: list[int]) -> list[Assignment]:
        """A process for each core, and a group's tenants on its cores in turn."""
        by_core: dict[int, list[Member]] = {}
        dealt: Counter[str] = Counter()
        for member in members:
            cores = member.group.cores or spare[:1]
            by_core.setdefault(cores[dealt[member.group_name] % len(cores)], []).append(member)
            dealt[member.group_name] += 1
        return [Assignment([core], own) for core, own in by_core.items()]

    def command(self, job: Job) -> Command:
        setup, options = job.setup, job.setup.options_as(GeneratorOptions)
        shared = {
            "seconds": 0.001 if setup.runs_programs else setup.seconds,
            "warmup": setup.warmup,
            "interval": setup.interval,
            "samples": setup.samples or None,
            "seed": setup.seed,
            "until-signal": setup.deletes or setup.runs_programs,
            "start-after": START_FILE,
            "plain": setup.host == "plain",
            "verify": setup.options.verify,
            # The fill that verifying needs would undo the preparation's.
            "fragment": setup.options.verify and setup.prepare == "fragment",
            "header-digest": setup.options.header_digest,
            "data-digest": setup.options.data_digest,
            "copy": not options.zero_copy,
            "busy-poll": None if options.busy_poll == "always" else options.busy_poll,
        }
        each = [
            _identity(tenant) | _workload(job, group) | {"channel": setup.channel_of(group)}
            for tenant, group in job.tenants
        ]
        return Command(_words(job, shared, each), core=job.cores[0], env=job.channel_env("auto"))

    def read(self, job: Job, output: ProcessOutput) -> Results:
        if output.status in (0, 1) and (results := parse_results(output.stdout)):
            return results
        raise RunError(f"{job.ending(self.title, output)}. {output.stderr_tail}".strip())
