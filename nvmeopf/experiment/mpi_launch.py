"""The command that starts one target's ranks. mpirun runs here, and reaches nodes by our SSH."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.experiment.testbed.nodes import NodeInfo
from nvmeopf.experiment.tools.base import Command
from nvmeopf.experiment.tools.particles import launcher
from nvmeopf.files.mpi import is_open_mpi
from nvmeopf.files.staging import Stage
from nvmeopf.nodes.base import BaseNode
from nvmeopf.nodes.ssh.config import route_to, unattended_options
from nvmeopf.nodes.ssh.node import SshNode
from nvmeopf.system.process_group import READY, START_FILE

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
    return len({(rank.node_info.survey.boot_id, rank.core) for rank in ranks}) < len(ranks)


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
    """If it `takes_turns` on a core, it sleeps while it waits for others, and a latency rank has
    the core whenever it wants. Or that one's latency would be the scheduler's time slice.
    """
    env = rank.env | {"OPF_FILES_SHARES_CORE": str(int(takes_turns))}
    gives_way = takes_turns and env["OPF_FILES_CLASS"] != "latency"
    return [
        *("-n", "1", "-wdir", "/", *(["-host", rank.host] if is_open_mpi(launcher()) else [])),
        *("setpriv", "--pdeathsig", "KILL", "taskset", "--cpu-list", str(rank.core)),
        *(["chrt", "--idle", "0"] if gives_way else []),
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
