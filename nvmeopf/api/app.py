"""The REST API as an ASGI application: its routes and what checks each request."""

from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline

from nvmeopf.api import access, cluster, copies, monitoring, runs, tenants
from nvmeopf.api.dependencies import ANY_ROUTE, ServerSettings, check_query, failures
from nvmeopf.api.errors import BodyLimit, handle_errors
from nvmeopf.api.logins import FailedLogins
from nvmeopf.service import Service

_DESCRIPTION = """
Hands out NVMe/TCP volumes with a latency or throughput class.

Every error is `{"error": {"code", "message", "field"}}`, and a 4xx has changed nothing.
A query key that a route does not have is refused.
A list is `{"items", "next"}`: pass `next` as `after` for the following page.
A size is a number of bytes, or text such as `"10GiB"`.
"""


def create_app(service: Service, settings: ServerSettings | None = None) -> FastAPI:
    # It serves Swagger UI's files itself, so /docs needs no internet.
    app = FastAPIOffline(
        title="nvmeopf",
        version=version("nvmeopf"),
        description=_DESCRIPTION,
        dependencies=[Depends(check_query)],
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service, app.state.settings = service, settings or ServerSettings()
    app.state.failed_logins = FailedLogins(app.state.settings.max_failed_logins)
    for router in (
        tenants.router,
        copies.router,
        cluster.router,
        tenants.window_router,
        runs.router,
        access.router,
    ):
        app.include_router(router, prefix="/v1", responses=ANY_ROUTE)
    app.include_router(monitoring.router, responses=failures(422))
    app.add_middleware(BodyLimit, max_bytes=app.state.settings.max_request_bytes)
    handle_errors(app)
    return app
