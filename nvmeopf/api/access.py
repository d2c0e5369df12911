"""/v1/tokens and /v1/audit"""

from fastapi import APIRouter

from nvmeopf.api.dependencies import After, Caller, Limit, failures
from nvmeopf.schema.access import AuditEntry, IssuedToken, NewToken, Token
from nvmeopf.schema.base import DEFAULT_PAGE, Page

router = APIRouter(tags=["access"])


@router.post("/tokens", status_code=201, responses=failures(400, 409))
def create_token(service: Caller, new: NewToken) -> IssuedToken:
    """This answer is the only one that has the secret."""
    return service.tokens.create(new)


@router.get("/tokens")
def list_tokens(service: Caller, after: After = None, limit: Limit = DEFAULT_PAGE) -> Page[Token]:
    """The tokens, sorted by name, without their secrets."""
    return service.tokens.page(after, limit)


@router.delete("/tokens/{name}", status_code=204, responses=failures(404))
def revoke_token(service: Caller, name: str) -> None:
    """The token is refused from the next request on."""
    service.tokens.revoke(name)


@router.get("/audit")
def list_audit_entries(
    service: Caller, after: After = None, limit: Limit = DEFAULT_PAGE
) -> Page[AuditEntry]:
    """Every change that was asked for, newest first."""
    return service.audit.page(after, limit)
