"""/v1/tokens and /v1/audit"""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from nvmeopf.api.dependencies import REPRESENTATION, After, Caller, Limit, Prefer, failures
from nvmeopf.schema.access import AuditEntry, AuditFilter, IssuedToken, NewToken, Revocation, Token
from nvmeopf.schema.base import DEFAULT_PAGE, Page

router = APIRouter(tags=["access"])

_REVOKED: dict[int | str, dict[str, Any]] = {
    200: {"model": Revocation, "description": f"With `Prefer: {REPRESENTATION}`."}
}


@router.post("/tokens", status_code=201, responses=failures(400, 409))
def create_token(service: Caller, new: NewToken) -> IssuedToken:
    """This answer is the only one that has the secret."""
    return service.tokens.create(new)


@router.get("/tokens")
def list_tokens(service: Caller, after: After = None, limit: Limit = DEFAULT_PAGE) -> Page[Token]:
    """The tokens, sorted by name, without their secrets."""
    return service.tokens.page(after, limit)


@router.delete("/tokens/{name}", status_code=204, responses=_REVOKED | failures(404))
def revoke_token(service: Caller, name: str, prefer: Prefer = "") -> Response:
    """The token is refused from the next request on. The body says what it could have seen."""
    done = service.tokens.revoke(name)
    if REPRESENTATION in prefer.lower():
        return Response(done.model_dump_json(), media_type="application/json")
    return Response(None, 204)


class _AuditQuery(AuditFilter):
    after: After = None
    limit: Limit = DEFAULT_PAGE


@router.get("/audit")
def list_audit_entries(service: Caller, query: Annotated[_AuditQuery, Query()]) -> Page[AuditEntry]:
    """Every change that was asked for, newest first."""
    return service.audit.page(query.after, query.limit, query)
