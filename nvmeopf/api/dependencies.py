"""What the routes have in common: the caller, parameters, and the errors that they document."""

from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Header, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from nvmeopf.errors import AuthenticationError, InputError
from nvmeopf.schema.base import MAX_PAGE
from nvmeopf.schema.errors import Failure
from nvmeopf.service import Service
from nvmeopf.validation import unknown_key

ENVIRONMENT_KEY = "NVMEOPF_WORKER_SETTINGS"


class ServerSettings(BaseModel):
    max_request_bytes: int = 256 * 1024
    public_metrics: bool = False
    device_folders: list[Path] = []
    allow_programs: bool = False
    max_failed_logins: int = 20
    audit_retention: timedelta | None = None


_MEANINGS = {
    400: "The body is not JSON.",
    401: "The token is missing, unknown, expired or revoked.",
    403: "The token's role does not allow this.",
    404: "There is no such thing, or none that the token may see.",
    409: "The name or port is taken, the device is full, or its state does not allow this.",
    413: "The request is too large.",
    422: "A value is wrong. `field` says which.",
    429: "The token is wrong, as too many from this address have been.",
    503: "A target or the store is not available.",
}

_bearer = HTTPBearer(auto_error=False, description="From `nvmeopf token create`.")

Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]


def caller(request: Request, credentials: Credentials) -> Service:
    if not credentials:
        raise AuthenticationError("send a token, as in 'Authorization: Bearer TOKEN'")
    service: Service = request.app.state.service
    settings: ServerSettings = request.app.state.settings
    source = request.client.host if request.client else None
    try:
        return service.with_token(
            credentials.credentials,
            settings.device_folders,
            allow_programs=settings.allow_programs,
            source=source,
        )
    except AuthenticationError:
        request.app.state.failed_logins.note(source)
        raise


def failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Failure, "description": _MEANINGS[status]} for status in statuses}


ANY_ROUTE = failures(401, 403, 413, 422, 429, 503)

Caller = Annotated[Service, Depends(caller)]
After = Annotated[str | None, Query(description="The `next` of the page before.")]
OnTarget = Annotated[str | None, Query(description="Only what is on this target.")]
REPRESENTATION = "return=representation"
Prefer = Annotated[str, Header(description=f"`{REPRESENTATION}` asks for an answer with a body.")]
Key = Annotated[
    str | None,
    Header(max_length=255, description="Any text that is unique to this request, such as a UUID."),
]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE, description="The most items in the page.")]


@cache
def _query_schemas(app: FastAPI) -> dict[str, dict[str, dict[str, Any]]]:
    """The schema of each query key, by route and key, from the OpenAPI document."""
    return {
        operation["operationId"]: {
            each["name"]: each["schema"]
            for each in operation.get("parameters", ())
            if each["in"] == "query"
        }
        for path in app.openapi()["paths"].values()
        for operation in path.values()
    }


def _is_list(schema: dict[str, Any]) -> bool:
    return any(each.get("type") == "array" for each in schema.get("anyOf", [schema]))


async def check_query(request: Request) -> None:
    """Refuse a query key that the route would ignore, such as a mistyped filter."""
    query = request.query_params
    known = _query_schemas(request.app)[request.scope["route"].name] if query else {}
    for key in query:
        if not known:
            raise InputError("unknown key; this route takes no query", key)
        if key not in known:
            raise InputError(unknown_key(key, list(known)), key)
        if len(query.getlist(key)) > 1 and not _is_list(known[key]):
            raise InputError("may be given only once", key)
