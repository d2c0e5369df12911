"""/v1/tenants and /v1/stats"""

from fastapi import APIRouter, Response

from nvmeopf.api.dependencies import After, Caller, Key, Limit, failures
from nvmeopf.schema.base import DEFAULT_PAGE, Page
from nvmeopf.schema.stats import Stats, TenantStats
from nvmeopf.schema.tenants import NewTenant, Tenant, TenantChange

router = APIRouter(tags=["tenants"])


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


@router.get("/tenants")
def list_tenants(service: Caller, after: After = None, limit: Limit = DEFAULT_PAGE) -> Page[Tenant]:
    """By name. A tenant token sees only its own."""
    return service.tenants.page(after, limit)


@router.get("/tenants/{name}", responses=failures(404))
def get_tenant(service: Caller, name: str) -> Tenant:
    """With all that a host needs to connect."""
    return service.tenants.get(name)


@router.patch("/tenants/{name}", responses=failures(400, 404, 409))
def update_tenant(service: Caller, name: str, change: TenantChange) -> Tenant:
    """In force when this answers. A tenant token can only set its window and give things up."""
    return service.tenants.update(name, change)


@router.delete("/tenants/{name}", status_code=204, responses=failures(404))
def delete_tenant(service: Caller, name: str) -> None:
    """Cuts its connections before it answers, revokes its tokens, and **destroys its data**."""
    service.tenants.delete(name)


@router.get("/tenants/{name}/stats", responses=failures(404))
def get_tenant_stats(service: Caller, name: str) -> TenantStats:
    """Counts since its target started."""
    return service.tenant_stats(name)


@router.get("/stats")
def get_stats(service: Caller) -> Stats:
    """The counts of every tenant that the token may see, and their devices' headroom."""
    return service.stats()
