"""/v1/window"""

from typing import Annotated

from fastapi import APIRouter, Query

from nvmeopf.api.dependencies import Caller, failures
from nvmeopf.schema.workload import WindowChoice, Workload

router = APIRouter(tags=["window"])


@router.get("/window")
def get_window(service: Caller, workload: Annotated[Workload, Query()]) -> WindowChoice:
    """The window that `auto` gives a throughput tenant with this workload, and why."""
    return service.window(workload)


@router.post("/window", responses=failures(400))
def ask_window(service: Caller, workload: Workload) -> WindowChoice:
    """The same, with the workload as the body. It changes nothing."""
    return service.window(workload)
