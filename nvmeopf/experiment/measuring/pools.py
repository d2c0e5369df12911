"""Gives each database of a point its pool: a volume on every device of every target."""

import random
from contextlib import ExitStack
from dataclasses import replace

from nvmeopf.errors import RunError
from nvmeopf.experiment.measuring.launch import Monitor, launch
from nvmeopf.experiment.stacks.spdk import SpdkServer
from nvmeopf.experiment.tools.base import Command, Job, JobPool
from nvmeopf.experiment.tools.databases import database_programs, pool_env
from nvmeopf.files.pool import pool_text
from nvmeopf.files.staging import stage


def _text(name: str, servers: list[SpdkServer]) -> str:
    """With only one target, its devices stand for the targets of a real pool."""
    return pool_text(
        {
            tenant.name: {
                "target": f"pair{pair}" if len(servers) > 1 else tenant.device,
                "address": server.spec.address,
                "port": server.spec.port,
                "subnqn": tenant.subnqn,
                **tenant.hosts[0].model_dump(include={"hostnqn", "hostid"}),
                "tls_key": server.spec.tls_key and server.spec.tls_key.text,
            }
            for pair, server in enumerate(servers)
            for tenant in server.pools[name]
        }
    )


def with_pools(
    held: ExitStack, jobs: list[Job], servers: list[SpdkServer], monitor: Monitor
) -> list[Job]:
    """The jobs, with an empty pool for each that has a `workload`."""
    own = {job.tenants[0][0].name: job for job in jobs if job.tenants[0][1].workload}
    if not own:
        return jobs
    staged = held.enter_context(stage(list({job.node_info.node for job in own.values()})))
    tool, *_ = map(staged.share, database_programs())
    for name, job in own.items():
        seed = random.Random(f"{job.setup.seed or 1} {name}").getrandbits(64)
        pool = JobPool(staged.share_secret(_text(name, servers)), staged.path, seed)
        own[name] = replace(job, pool=pool)
    commands = [
        Command(
            [str(tool), "create", str(job.pool and job.pool.file), "--erase"], env=pool_env(job)
        )
        for job in own.values()
    ]
    outputs, _ = launch(list(own.values()), commands, monitor, measured=False)
    for job, output in zip(own.values(), outputs, strict=True):
        if output.status:
            raise RunError(f"{job.ending('opf-pool', output)}. {output.stderr_tail}".strip())
    return [own.get(job.tenants[0][0].name, job) for job in jobs]
