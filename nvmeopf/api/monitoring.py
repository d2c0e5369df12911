"""/healthz and /metrics"""

from typing import Literal

from fastapi import APIRouter, Request, Response

from nvmeopf.api.dependencies import Credentials, caller, failures
from nvmeopf.api.metrics import exposition
from nvmeopf.schema.base import Output

router = APIRouter(tags=["monitoring"])

_TEXT = {200: {"content": {"text/plain": {"schema": {"type": "string"}}}}}
# Prometheus drops a whole scrape that is late, so one dead node must not hold up the others.
_TARGET_SECONDS = 2


class Liveness(Output):
    status: Literal["ok"]


@router.get("/healthz", responses=failures(503))
def get_health(request: Request) -> Liveness:
    """Whether the API and its store work. It needs no token, and says nothing of targets."""
    request.app.state.service.check_store()
    return Liveness(status="ok")


@router.get("/metrics", response_class=Response, responses=_TEXT | failures(401, 429, 503))
def get_metrics(request: Request, credentials: Credentials) -> Response:
    """For Prometheus, with a viewer token. A tenant token sees only its own."""
    state = request.app.state
    is_public = state.settings.public_metrics and not credentials
    service = state.service if is_public else caller(request, credentials)
    text = exposition(*service.scrape(_TARGET_SECONDS))
    return Response(text, media_type="text/plain; version=0.0.4")
