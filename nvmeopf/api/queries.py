"""Refuses a query that a route would otherwise ignore in part."""

from typing import Any

from fastapi import Request

from nvmeopf.errors import InputError
from nvmeopf.validation import unknown_key


def _parameters(request: Request) -> dict[str, dict[str, Any]]:
    """The schema of each query key that the OpenAPI document gives the request's route."""
    name = request.scope["route"].name
    return {
        parameter["name"]: parameter["schema"]
        for path in request.app.openapi()["paths"].values()
        for operation in path.values()
        if operation["operationId"] == name
        for parameter in operation.get("parameters", ())
        if parameter["in"] == "query"
    }


def _is_list(schema: dict[str, Any]) -> bool:
    return any(each.get("type") == "array" for each in schema.get("anyOf", [schema]))


async def check_query(request: Request) -> None:
    """A filter that is ignored would answer with more than was asked for."""
    query = request.query_params
    known = _parameters(request) if query else {}
    for key in query:
        if not known:
            raise InputError("unknown key; this route takes no query", key)
        if key not in known:
            raise InputError(unknown_key(key, list(known)), key)
        if len(query.getlist(key)) > 1 and not _is_list(known[key]):
            raise InputError("may be given only once", key)
