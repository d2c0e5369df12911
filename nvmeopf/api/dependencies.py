"""What the routes ask for."""

from typing import Annotated, Any

from fastapi import Depends, Header, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from nvmeopf.errors import AuthenticationError
from nvmeopf.schema.base import MAX_PAGE
from nvmeopf.schema.errors import Failure
from nvmeopf.service import Service

_MEANINGS = {
    400: "The body is not JSON.",
    401: "The token is missing, unknown or revoked.",
    403: "The token's role does not allow this.",
    404: "There is no such thing, or none that the token may see.",
    409: "The name or port is taken, the device is full, or its state does not allow this.",
    413: "The request is too large.",
    422: "A value is wrong. `field` says which.",
    503: "A target or the store is not available.",
}

_bearer = HTTPBearer(auto_error=False, description="From `nvmeopf token create`.")

Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]


def caller(request: Request, credentials: Credentials) -> Service:
    if not credentials:
        raise AuthenticationError("send a token, as in 'Authorization: Bearer TOKEN'")
    service: Service = request.app.state.service
    return service.with_token(credentials.credentials, request.app.state.settings.device_folders)


def failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Failure, "description": _MEANINGS[status]} for status in statuses}


ANY_ROUTE = failures(401, 403, 413, 422, 503)

Caller = Annotated[Service, Depends(caller)]
After = Annotated[str | None, Query(description="The `next` of the page before.")]
OnTarget = Annotated[str | None, Query(description="Only what is on this target.")]
Key = Annotated[
    str | None,
    Header(max_length=255, description="Any text that is unique to this request, such as a UUID."),
]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE, description="The most items in the page.")]
