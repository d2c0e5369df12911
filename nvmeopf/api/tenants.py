"""/v1/tenants, /v1/stats and /v1/window"""

from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Response

from nvmeopf.api.dependencies import (
    REPRESENTATION,
    After,
    Caller,
    Key,
    Limit,
    OnTarget,
    Prefer,
    failures,
)
from nvmeopf.schema.base import DEFAULT_PAGE, Page
from nvmeopf.schema.copies import Rename
from nvmeopf.schema.hosts import Connection
from nvmeopf.schema.keys import HostKey
from nvmeopf.schema.stats import Stats, TenantStats
from nvmeopf.schema.tenants import Disconnection, NewTenant, Tenant, TenantChange, TenantFilter
from nvmeopf.schema.workload import WindowChoice, Workload

router = APIRouter(tags=["tenants"])
window_router = APIRouter(tags=["window"])

_REMOVED: dict[int | str, dict[str, Any]] = {
    200: {"model": Disconnection, "description": f"With `Prefer: {REPRESENTATION}`."},
    204: {
        "headers": {
            "Disconnected-Hosts": {
                "description": "The NQNs of the hosts that were cut off, if there were any.",
                "schema": {"type": "string"},
            }
        }
    },
}


@router.post("/tenants", status_code=201, responses=failures(400, 409))
def create_tenant(
    service: Caller, new: NewTenant, response: Response, idempotency_key: Key = None
) -> Tenant:
    """Its hosts can connect as soon as this answers.

    A retry never makes a second volume. With the same `Idempotency-Key` it gets the tenant, and
    without one a 409.
    """
    response.headers["Location"] = f"/v1/tenants/{new.name}"
    return service.tenants.create(new, idempotency_key)


class _TenantQuery(TenantFilter):
    after: After = None
    limit: Limit = DEFAULT_PAGE


@router.get("/tenants")
def list_tenants(service: Caller, query: Annotated[_TenantQuery, Query()]) -> Page[Tenant]:
    """The tenants, sorted by name. A tenant token sees only its own."""
    return service.tenants.page(query.after, query.limit, only=query)


@router.get("/tenants/{name}", responses=failures(404))
def get_tenant(service: Caller, name: str) -> Tenant:
    """One tenant, with all that a host needs to connect."""
    return service.tenants.get(name)


@router.patch("/tenants/{name}", responses=failures(400, 404, 409))
def update_tenant(service: Caller, name: str, change: TenantChange) -> Tenant:
    """The change is in force when this answers. `disconnected` names the hosts that it cut off.

    A tenant token can only set its window and give things up.
    """
    return service.tenants.update(name, change)


@router.post("/tenants/{name}/would-disconnect", responses=failures(400, 404, 409))
def preview_disconnection(service: Caller, name: str, change: TenantChange) -> Disconnection:
    """The hosts that a PATCH with this body would cut off. Nothing changes."""
    return service.tenants.would_disconnect(name, change)


@router.delete("/tenants/{name}", status_code=204, responses=_REMOVED | failures(404, 409))
def delete_tenant(
    service: Caller,
    name: str,
    prefer: Prefer = "",
    with_snapshots: Annotated[bool, Query(description="Or else any snapshot gives a 409.")] = False,
) -> Response:
    """Cuts its connections before it answers, revokes its tokens, and **destroys its data**."""
    done = service.tenants.delete(name, with_snapshots=with_snapshots)
    if REPRESENTATION in prefer.lower():
        return Response(done.model_dump_json(), media_type="application/json")
    hosts = sorted({quote(each.hostnqn, safe=":/@") for each in done.disconnected or ()})
    return Response(None, 204, {"Disconnected-Hosts": ", ".join(hosts)} if hosts else None)


@router.post("/tenants/{name}/rename", responses=failures(400, 404, 409))
def rename_tenant(service: Caller, name: str, new: Rename) -> Tenant:
    """It keeps its NQN, its tokens and its snapshots, and its hosts see nothing."""
    return service.tenants.rename(name, new)


@router.post("/tenants/{name}/reveal-keys", responses=failures(404))
def reveal_tenant_keys(service: Caller, name: str) -> Page[HostKey]:
    """The keys of each host that has any, all on one page. The audit log notes who asked."""
    return service.tenants.keys(name)


@router.get("/tenants/{name}/connections", responses=failures(404))
def list_tenant_connections(service: Caller, name: str) -> Page[Connection]:
    """The hosts that are connected now, and from where, all on one page."""
    return service.tenants.connections(name)


@router.get("/tenants/{name}/stats", responses=failures(404))
def get_tenant_stats(service: Caller, name: str) -> TenantStats:
    """The tenant's counts since its target started."""
    return service.tenant_stats(name)


@router.get("/stats")
def get_stats(service: Caller, target: OnTarget = None) -> Stats:
    """The counts of every tenant that the token may see, and their devices' headroom."""
    return service.stats(target=target)


@window_router.get("/window")
def get_window(service: Caller, workload: Annotated[Workload, Query()]) -> WindowChoice:
    """The window that `auto` gives a throughput tenant with this workload, and why."""
    return service.window(workload)


@window_router.post("/window", responses=failures(400))
def ask_window(service: Caller, workload: Workload) -> WindowChoice:
    """The same, with the workload as the body. It changes nothing."""
    return service.window(workload)
