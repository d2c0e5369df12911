"""/v1/runs"""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from nvmeopf.api.dependencies import After, Caller, Key, Limit, failures
from nvmeopf.schema.base import DEFAULT_PAGE, Page
from nvmeopf.schema.fields import Name
from nvmeopf.schema.runs import FIGURE_TYPES, NewRun, RunFigure, SubmittedRun

router = APIRouter(tags=["runs"])

# Reports and SVG figures have users' text in them, and a browser shows them as the API's own.
_NO_SCRIPTS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
}

_FOR_BARE_BODY = "For a body that is the experiment itself."
_Setting = Annotated[Name | None, Query(description=_FOR_BARE_BODY)]


def _file(*media_types: str) -> dict[int | str, dict[str, Any]]:
    content = {media_type: {"schema": {"type": "string"}} for media_type in media_types}
    return {200: {"content": content}, **failures(404, 409)}


@router.post("/runs", status_code=202, responses=failures(400, 409))
def submit_run(
    service: Caller,
    new: NewRun,
    response: Response,
    name: _Setting = None,
    scale: _Setting = None,
    idempotency_key: Key = None,
    cluster: Annotated[bool, Query(description=_FOR_BARE_BODY)] = False,
) -> SubmittedRun:
    """Checks the whole experiment, and queues it. It goes on if the client or the server ends.

    The body may also be the experiment itself, as JSON or as `application/yaml`. A retry with the
    same `Idempotency-Key` gets the same run.
    """
    settings = {"name": name, "scale": scale, "cluster": cluster}
    given = {key: value for key, value in settings.items() if value}
    run = service.runs.submit(new.model_copy(update=given), idempotency_key)
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return run


@router.get("/runs")
def list_runs(
    service: Caller, after: After = None, limit: Limit = DEFAULT_PAGE
) -> Page[SubmittedRun]:
    """The submitted runs, oldest first."""
    return service.runs.page(after, limit)


@router.get("/runs/{run_id}", responses=failures(404))
def get_run(service: Caller, run_id: str) -> SubmittedRun:
    """One run, with its state and progress."""
    return service.runs.get(run_id)


@router.post("/runs/{run_id}/cancel", responses=failures(404, 409))
def cancel_run(service: Caller, run_id: str) -> SubmittedRun:
    """Its processes have ended when this answers. Finished measurements are kept."""
    return service.runs.cancel(run_id)


@router.post("/runs/{run_id}/resume", status_code=202, responses=failures(404, 409))
def resume_run(service: Caller, run_id: str) -> SubmittedRun:
    """Puts a cancelled or failed run at the end of the queue, to measure what it lacks."""
    return service.runs.resume(run_id)


@router.delete("/runs/{run_id}", status_code=204, responses=failures(404, 409))
def delete_run(service: Caller, run_id: str) -> None:
    """**Destroys its results.** It must have ended."""
    service.runs.delete(run_id)


@router.get("/runs/{run_id}/results", response_class=Response, responses=_file("text/csv"))
def get_run_results(service: Caller, run_id: str) -> Response:
    """results.csv, with what is finished so far."""
    return Response(service.runs.results(run_id), headers=_NO_SCRIPTS, media_type="text/csv")


@router.get("/runs/{run_id}/report", response_class=Response, responses=_file("text/html"))
def get_run_report(service: Caller, run_id: str) -> Response:
    """The report as one HTML file, once the run has ended."""
    return Response(service.runs.report(run_id), headers=_NO_SCRIPTS, media_type="text/html")


@router.get("/runs/{run_id}/figures", responses=failures(404, 409))
def list_run_figures(service: Caller, run_id: str) -> Page[RunFigure]:
    """All its figures in one page, once the run has ended."""
    return service.runs.figures(run_id)


@router.get(
    "/runs/{run_id}/figures/{file}",
    response_class=Response,
    responses=_file(*FIGURE_TYPES.values()),
)
def get_run_figure(service: Caller, run_id: str, file: str) -> Response:
    """`file` is a figure's name with `.png`, `.pdf` or `.svg`."""
    content = service.runs.figure(run_id, file)
    return Response(content, headers=_NO_SCRIPTS, media_type=FIGURE_TYPES[file.rpartition(".")[2]])
