"""How the API refuses a request. Every error is answered as a Failure."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import compile_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nvmeopf.api.logins import WINDOW_SECONDS
from nvmeopf.errors import InputError, NvmeopfError, TooLargeError
from nvmeopf.schema.errors import Failure, Problem, to_wire
from nvmeopf.validation import first_problem

_IMPORT = re.compile("PUT /v1/tenants/[^/]+/image")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": str(WINDOW_SECONDS)}}


def _respond(status: int, failure: Failure, headers: Mapping[str, str] | None = None) -> Response:
    # As ASCII, since a user's text may not be valid Unicode.
    return Response(json.dumps(failure.model_dump()), status, headers, "application/json")


def _http_failure(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    code = "internal" if status == 500 else HTTPStatus(status).name.lower()
    return _respond(status, Failure(error=Problem(code=code, message=message)), headers)


def _error_response(error: NvmeopfError) -> Response:
    status, failure = to_wire(error)
    return _respond(status, failure, _HEADERS.get(status))


def _invalid(error: RequestValidationError) -> Response:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return _http_failure(400, f"the body is not JSON: {first['ctx']['error']}")
    where, problem = first_problem(None, error.errors())
    if where == ("body",) and first["type"] != "value_error":
        problem = "the body must be a JSON object, with 'Content-Type: application/json'"
    return _error_response(InputError(problem, ".".join(where[1:]) or None))


def _allowed(request: Request) -> dict[str, str]:
    """Starlette would name only the methods of the first route with this path."""
    paths = request.app.openapi()["paths"].items()
    found = (methods for path, methods in paths if compile_path(path)[0].match(request.url.path))
    return {"Allow": ", ".join(next(found, ["get"])).upper()}


async def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error, NvmeopfError):
        return _error_response(error)
    if isinstance(error, RequestValidationError):
        return _invalid(error)
    if isinstance(error, HTTPException):
        headers = _allowed(request) if error.status_code == 405 else error.headers
        return _http_failure(error.status_code, error.detail, headers)
    return _http_failure(500, "the server failed; its log says how")


def handle_errors(app: FastAPI) -> None:
    for kind in (NvmeopfError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _handle)


@dataclass
class BodyLimit:
    """Refuses a large request before anything parses it.

    It counts the bytes that arrive, since a chunked request declares no length. An image is read
    as a stream, and only once its sender is known.
    """

    app: ASGIApp
    max_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or _IMPORT.fullmatch(f"{scope['method']} {scope['path']}"):
            return await self.app(scope, receive, send)
        declared = int(dict(scope["headers"]).get(b"content-length", 0))
        body, more = bytearray(), True
        while more and max(declared, len(body)) <= self.max_bytes:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message["body"]
            more = message.get("more_body", False)
        if max(declared, len(body)) > self.max_bytes:
            error = TooLargeError(f"a request's body may have at most {self.max_bytes} bytes")
            return await _error_response(error)(scope, receive, send)
        unread = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self.app(scope, replay, send)
