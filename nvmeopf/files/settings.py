"""What the library is told, through the environment."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from nvmeopf.errors import ConflictError, TargetError
from nvmeopf.schema.base import Input, Page
from nvmeopf.schema.fields import BLOCK_SIZE, AnyCase, Channel, Number
from nvmeopf.schema.keys import KEY_KINDS, HostKey
from nvmeopf.schema.tenants import Connect, Tenant
from nvmeopf.units import KIB, MIB, parse_size

_Depth = Annotated[int, Number, Field(ge=1, le=1024)]


class Tuning(Input):
    """How a program's I/O goes to its volume."""

    rank_class: Annotated[Literal["auto", "latency", "throughput"], AnyCase] = Field(
        default="auto", alias="class"
    )
    """Of all of a rank's requests. `auto` is latency for metadata, and throughput for the rest."""
    latency_ranks: Annotated[int, Number, Field(ge=0, le=65535)] = 0
    """So many of each node's ranks have the latency class, whatever `class` says."""
    merge: bool = True
    """Whether small accesses are buffered and read ahead from one call to the next."""
    io_size: Annotated[
        int, BeforeValidator(parse_size), Field(ge=BLOCK_SIZE, le=MIB, multiple_of=BLOCK_SIZE)
    ] = 128 * KIB
    """Of the largest command."""
    depth: _Depth = 128
    latency_depth: _Depth = 8
    """In place of `depth`, for a rank of the latency class."""
    window: _Depth | None = None
    """Left out: the tenant's."""
    plain: bool = False
    """Be an ordinary NVMe/TCP host."""
    channel: Channel | None = None
    """Left out: as OPF_CHANNEL says, or else auto."""


def volume_of(tenant: Tenant) -> Connect:
    if tenant.state in ("offline", "failed"):
        stopped = f"its target is not running: run nvmeopf target start {tenant.target}"
        raise TargetError(
            f"the tenant {tenant.name} is {tenant.state}: {tenant.problem or stopped}"
        )
    return require_host(tenant)


def require_host(tenant: Tenant) -> Connect:
    tenant.require_hosts_shown()
    if not tenant.hosts:
        fix = f"nvmeopf tenant set {tenant.name} --add-host new"
        raise ConflictError(f"the tenant {tenant.name} has no host: {fix}")
    return tenant.connect


def with_own_keys(tenant: Tenant, fetch: Callable[[str], Page[HostKey]]) -> Tenant:
    """The tenant with its keys in `new_keys`, if its first host needs any."""
    if not tenant.needed_keys(tenant.connect.hostnqn or ""):
        return tenant
    return tenant.model_copy(update={"new_keys": fetch(tenant.name).items})


def carrying_keys(tenant: Tenant, fetch: Callable[[str], Page[HostKey]]) -> Tenant:
    """The tenant with its keys in `new_keys`, unless variables name those that it needs."""
    needed = tenant.needed_keys(tenant.connect.hostnqn or "")
    for kind in needed:
        tenant.check_key_variable(kind)
    if all(os.environ.get(KEY_KINDS[kind][1]) for kind in needed):
        return tenant
    return with_own_keys(tenant, fetch)


def other_preloads() -> list[str]:
    """What LD_PRELOAD names, but for our library, which it has under another `exec`."""
    named = os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
    return [each for each in named if not Path(each).name.startswith("libopf-preload")]


def environment(volume: Connect, tuning: Tuning) -> dict[str, str]:
    """The library's variables. All are set, so that none is inherited; empty is the default."""
    names = ("address", "port", "subnqn", "hostnqn", "hostid")
    values = {name: getattr(volume, name) for name in names}
    values |= tuning.model_dump(exclude={"channel"})
    texts = {name: int(each) if isinstance(each, bool) else each for name, each in values.items()}
    optional: dict[str, str | None] = {"OPF_CHANNEL": tuning.channel}
    for _, variable in KEY_KINDS.values():
        file = os.environ.get(variable)
        optional[variable] = file and str(Path(file).absolute())
    return {
        f"OPF_FILES_{name.upper()}": "" if each is None else str(each)
        for name, each in texts.items()
    } | {name: value for name, value in optional.items() if value}
