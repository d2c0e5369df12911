"""Measures with a tool whose tenants are the ranks of an MPI job, one job for each target."""

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from nvmeopf.errors import RunError
from nvmeopf.experiment.measuring.launch import Monitor, launch
from nvmeopf.experiment.spec.group import Group
from nvmeopf.experiment.spec.options import ParticleOptions
from nvmeopf.experiment.stacks.mounted import MountedFolder
from nvmeopf.experiment.testbed.nodes import NodeInfo
from nvmeopf.experiment.testbed.pairs import Pair
from nvmeopf.experiment.tools.base import Command, Job, Results
from nvmeopf.experiment.tools.particles import (
    FOLDER,
    Kernel,
    ParticleTool,
    files_tool,
    launcher,
    library,
)
from nvmeopf.files.execute import preloading
from nvmeopf.files.mpi import is_open_mpi
from nvmeopf.files.settings import Tuning, environment
from nvmeopf.files.staging import ProcessReport, Stage, Tally, stage
from nvmeopf.nodes.base import LOCAL, BaseNode
from nvmeopf.nodes.ssh.config import route_to, unattended_options
from nvmeopf.nodes.ssh.node import SshNode
from nvmeopf.results.records import TenantResult
from nvmeopf.schema.fields import DEFAULT_BUDGETS, MAX_DEPTH
from nvmeopf.schema.tenants import Connect
from nvmeopf.system import commands, files
from nvmeopf.system.process_group import READY, START_FILE, ProcessOutput
from nvmeopf.system.workspace import describe_exit

# Rank 0 gets mpirun's standard input, and the others wait for it in MPI_Init.
_AT_START = f'echo "{READY}"; read -r _; exec "$@" </dev/null'
_FEED = f'exec "$@" < <(until [ -e {START_FILE} ] || ! kill -0 $$; do sleep 0.005; done; echo)'


@dataclass(frozen=True)
class Rank:
    node_info: NodeInfo
    core: int
    env: dict[str, str]

    @property
    def host(self) -> str:
        return "localhost" if self.node_info.node.is_local else self.node_info.address


def remote_shell(nodes: dict[str, BaseNode]) -> str:
    """A script that stands in for ssh. MPI knows a node by its address, which SSH may not use."""
    lines = [
        "#!/bin/sh",
        'while [ "${1#-}" != "$1" ]; do shift; done',
        "host=$1; shift",
        "case $host in",
    ]
    for host, node in nodes.items():
        if isinstance(node, SshNode):
            route = route_to(node.destination)
            options = [*unattended_options(route), "-o", "BatchMode=yes"]
            ssh = ["ssh", *options, "-o", "ServerAliveInterval=5", *route.arguments]
            lines.append(f'{shlex.quote(host)}) exec {shlex.join(ssh)} "$@" ;;')
    return "\n".join([*lines, "esac", "exit 255", ""])


def _share_cores(ranks: list[Rank]) -> bool:
    return len({(rank.node_info.resources.boot_id, rank.core) for rank in ranks}) < len(ranks)


def _environment(ranks: list[Rank], agent: Path) -> dict[str, str]:
    """What the user has set comes first."""
    is_alone = all(rank.node_info.node.is_local for rank in ranks)
    settings = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_plm_rsh_agent": str(agent),
        "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
        # Or its daemons leave SSH, and with it their errors are lost.
        "OMPI_MCA_orte_leave_session_attached": "1",
        "PRTE_MCA_plm_ssh_agent": str(agent),
        "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
        "OMPI_MCA_odls_base_sigkill_timeout": "0",
        # A rank that waits for the others must not take their core.
        "OMPI_MCA_mpi_yield_when_idle": str(int(_share_cores(ranks))),
        **({"OMPI_MCA_pml": "ob1", "OMPI_MCA_oob_tcp_if_include": "lo"} if is_alone else {}),
        "HYDRA_LAUNCHER": "ssh",
        "HYDRA_LAUNCHER_EXEC": str(agent),
    }
    return {name: value for name, value in settings.items() if name not in os.environ}


def _context(rank: Rank, words: list[str], *, is_first: bool, takes_turns: bool) -> list[str]:
    """If it `takes_turns` on a core, the library has it sleep while it waits for others, and give
    way to a latency rank from its first I/O on.
    """
    env = rank.env | {"OPF_FILES_SHARES_CORE": str(int(takes_turns))}
    return [
        *("-n", "1", "-wdir", "/", *(["-host", rank.host] if is_open_mpi(launcher()) else [])),
        *("setpriv", "--pdeathsig", "KILL", "taskset", "--cpu-list", str(rank.core)),
        *(["sh", "-c", _AT_START, "rank0"] if is_first else []),
        *("env", *(f"{name}={value}" for name, value in env.items()), *words),
    ]


def mpi_command(ranks: list[Rank], words: list[str], stage: Stage, pair: int) -> Command:
    """It prints READY and waits for START_FILE. Each rank has its own settings."""
    # Open MPI's daemons look for it too, though they never call it.
    script = remote_shell({rank.host: rank.node_info.node for rank in ranks})
    agent = stage.share_text(f"agent{pair}", script, 0o755)
    if is_open_mpi(launcher()):
        options = ["--oversubscribe", "--bind-to", "none"]
    else:
        options = ["-hosts", ",".join(f"{rank.host}:1" for rank in ranks)]
    # MPICH never yields, so a waiting rank must not be favoured there.
    turns = _share_cores(ranks) and is_open_mpi(launcher())
    contexts = [
        _context(rank, words, is_first=rank is ranks[0], takes_turns=turns) for rank in ranks
    ]
    joined = [word for context in contexts for word in (":", *context)][1:]
    command = ["bash", "-c", _FEED, "mpirun", launcher(), *options, *joined]
    return Command(command, env=_environment(ranks, agent))


class FailedJobError(RunError):
    """The ranks' I/O failed, so there is nothing to report of them."""


def as_one_tenant(pair: Pair) -> Pair:
    """The ranks share a file, and so a volume. It has the latency budgets of them all."""
    groups = [member.group for member in pair.members]
    given = (each.latency_budget for each in groups)
    budgets = (
        DEFAULT_BUDGETS[g.tenant_class] if b is None else b
        for g, b in zip(groups, given, strict=True)
    )
    first = max(pair.members, key=lambda member: member.group.tenant_class == "throughput")
    group = first.group.model_copy(update={"latency_budget": min(sum(budgets), MAX_DEPTH)})
    return replace(pair, members=[replace(first, group=group)])


def volume_of(job: Job) -> Connect:
    """A rank has a name of its own, but the volume of its target's one tenant."""
    spec, uuid = job.server.spec, job.tenants[0][0].uuid
    (tenant,) = (each for each in job.server.tenants if each.uuid == uuid)
    host = {"hostnqn": tenant.hosts[0].hostnqn, "hostid": tenant.hosts[0].hostid}
    return Connect(address=spec.address, port=spec.port, subnqn=tenant.subnqn, command=None, **host)


def tuning_of(job: Job, group: Group, *, merge: bool = True) -> Tuning:
    return Tuning(
        rank_class=group.tenant_class,
        merge=merge,
        io_size=group.largest_io,
        depth=group.queue_depth,
        latency_depth=group.queue_depth,
        window=group.chosen_window,
        plain=job.setup.host == "plain",
    )


def _result(name: str, report: ProcessReport, bytes_per_s: float, size: int) -> TenantResult:
    moved = Tally.merge([report.latency, report.throughput])
    return TenantResult(
        name=name,
        opf=report.opf,
        channel=report.channel,
        window=report.window,
        iops=(moved.reads + moved.writes) * bytes_per_s / size,
        bytes_per_s=bytes_per_s,
        reads=moved.reads,
        writes=moved.writes,
        completions=report.completions,
        verified=0,
        errors=0,
        first_error=None,
        latency=moved.latency,
    )


def _without_commands(name: str, bytes_per_s: float) -> TenantResult:
    """A rank on a mounted filesystem, of which only the program's own rate is known."""
    counts = dict.fromkeys(("iops", "completions", "verified", "errors"), 0)
    unknown = dict.fromkeys(("reads", "writes", "first_error"))
    known = {"name": name, "opf": False, "window": 1, "bytes_per_s": bytes_per_s, "latency": {}}
    return TenantResult.model_validate(counts | unknown | known)


def _folder_of(job: Job) -> Path:
    return job.server.path if isinstance(job.server, MountedFolder) else FOLDER


def _check_shared(jobs: list[Job]) -> None:
    for job in jobs:
        if not (node := job.node_info.node).call(files.is_folder, _folder_of(job)):
            first = job.server.spec.node_info.node.name
            raise RunError(
                f"{node.name} does not see a folder that {first} has made: "
                f"{job.setup.mount} is not shared between them"
            )


def format_volumes(jobs: list[Job], staged: Stage, monitor: Monitor) -> None:
    """This also touches all of a memory device, whose first use would be slower."""
    program = staged.share(files_tool())
    envs = (environment(volume_of(job), Tuning()) | job.channel_env("tcp") for job in jobs)
    each = [Command([str(program), "format"], env=env) for env in envs]
    outputs, _ = launch(jobs, each, monitor, measured=False)
    for job, output in zip(jobs, outputs, strict=True):
        if output.status:
            raise FailedJobError(f"{job.ending('opf-files', output)}. {output.stderr_tail}")


@dataclass(frozen=True)
class _Jobs:
    tool: ParticleTool
    # For each target, a job for each rank.
    pairs: list[list[Job]]
    stage: Stage
    monitor: Monitor

    @property
    def options(self) -> ParticleOptions:
        return self.pairs[0][0].setup.options_as(ParticleOptions)

    def _command(self, pair: int, kernel: Kernel, library: Path) -> Command:
        ranks = []
        for job in self.pairs[pair]:
            if isinstance(job.server, MountedFolder):
                ranks.append(Rank(job.node_info, job.cores[0], {}))
                continue
            tuning = tuning_of(job, group := job.tenants[0][1], merge=self.options.merge)
            env = preloading(library, volume_of(job), tuning, FOLDER, self.stage.reports)
            env |= job.channel_env(job.setup.channel_of(group))
            ranks.append(
                Rank(job.node_info, job.cores[0], env | {"OPF_FILES_LABEL": job.tenants[0][0].name})
            )
        return mpi_command(ranks, kernel.words, self.stage, pair)

    def _bytes_per_s(self, first: Job, kernel: Kernel, output: ProcessOutput) -> float:
        try:
            if output.status != 0:
                how = "did not finish" if output.status is None else describe_exit(output.status)
                raise ValueError(f"mpirun {how}")
            results = kernel.results and first.node_info.node.call(
                commands.read_text, kernel.results
            )
            return self.tool.bytes_per_s(output.stdout, results or "")
        except (ValueError, OSError) as error:
            # The cause comes first, and then pages of mpirun's advice.
            complaints = [line for line in output.stderr.splitlines() if line.strip("- ")]
            said = "\n".join(complaints[:8] or output.stdout.splitlines()[-3:])
            raise RunError(f"{self.tool.title} failed: {error}. {said}".strip()) from error

    def run(self, action: str) -> list[TenantResult]:
        preloaded = self.stage.share(library())
        kernels = [
            self.tool.kernel(action, self.options, self.stage, pair, _folder_of(ranks[0]))
            for pair, ranks in enumerate(self.pairs)
        ]
        here = [
            replace(ranks[0], node_info=replace(ranks[0].node_info, node=LOCAL))
            for ranks in self.pairs
        ]
        each = [self._command(pair, kernel, preloaded) for pair, kernel in enumerate(kernels)]
        outputs, _ = launch(here, each, self.monitor, measured=True)
        reports = {report.label: report for _, report in self.stage.take_reports()}
        for name, report in reports.items():
            if report.errors:
                raise FailedJobError(f"{name}: {report.first_error}")
        results = []
        # A job that was cut short must not take the blame for the one that failed.
        for pair in sorted(range(len(outputs)), key=lambda pair: outputs[pair].status is None):
            ranks = self.pairs[pair]
            share = self._bytes_per_s(ranks[0], kernels[pair], outputs[pair]) / len(ranks)
            for name in (job.tenants[0][0].name for job in ranks):
                if isinstance(ranks[0].server, MountedFolder):
                    results.append(_without_commands(name, share))
                    continue
                if name not in reports:
                    raise RunError(
                        f"{self.tool.title} ran, but its rank {name} did not use the volume"
                    )
                results.append(_result(name, reports[name], share, self.options.bytes_per_rank))
        return results


def _place(job: Job) -> tuple[int, int]:
    """A key that sorts a target's ranks by group and then by number."""
    group, _, number = job.tenants[0][0].name.rpartition("-")
    return list(job.setup.tenants).index(group), int(number)


def run_job(tool: ParticleTool, jobs: list[Job], monitor: Monitor) -> Results:
    """There is a job for each rank. To read, the file is written first."""
    pairs: dict[int, list[Job]] = {id(job.server): [] for job in jobs}
    for job in sorted(jobs, key=_place):
        pairs[id(job.server)].append(job)
    order = [job.tenants[0][0].name for ranks in pairs.values() for job in ranks]
    nodes = {job.node_info.node.name: job.node_info.node for job in jobs}
    with stage(list(nodes.values())) as staged:
        running = _Jobs(tool, list(pairs.values()), staged, monitor)
        mounted = [job for job in jobs if isinstance(job.server, MountedFolder)]
        if mounted:
            _check_shared(mounted)
        else:
            format_volumes([ranks[0] for ranks in pairs.values()], staged, monitor)
        results = running.run("write")
        for job in mounted:
            job.node_info.node.call(files.drop_cached, _folder_of(job))
        if jobs[0].tenants[0][1].pattern == "read":
            results = running.run("read")
        elif running.options.verify:
            running.run("read")
    by_name = {result.name: result for result in results}
    return Results([by_name[name] for name in order])
