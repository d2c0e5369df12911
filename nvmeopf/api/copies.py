"""A tenant's snapshots, moves and images, and the draining of a device"""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Annotated, Any

from anyio import from_thread
from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from nvmeopf.api.dependencies import After, Caller, Limit, failures
from nvmeopf.errors import TargetError
from nvmeopf.schema.base import DEFAULT_PAGE, Page
from nvmeopf.schema.copies import Drain, Drained, Move, NewSnapshot, Snapshot
from nvmeopf.schema.status import Device
from nvmeopf.schema.tenants import Tenant

router = APIRouter(tags=["copies"])

_BYTES = "application/octet-stream"
_IMAGE: dict[str, Any] = {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}


@router.post("/tenants/{tenant}/snapshots", status_code=201, responses=failures(400, 404, 409))
def create_snapshot(service: Caller, tenant: str, new: NewSnapshot) -> Snapshot:
    """Answers once it is ready. Until then the tenant's `copying` says how far it has come."""
    return service.snapshots.create(tenant, new)


@router.get("/tenants/{tenant}/snapshots", responses=failures(404))
def list_snapshots(
    service: Caller, tenant: str, after: After = None, limit: Limit = DEFAULT_PAGE
) -> Page[Snapshot]:
    """The tenant's snapshots, sorted by name."""
    return service.snapshots.page(tenant, after, limit)


@router.get("/tenants/{tenant}/snapshots/{name}", responses=failures(404))
def get_snapshot(service: Caller, tenant: str, name: str) -> Snapshot:
    """One snapshot."""
    return service.snapshots.get(tenant, name)


@router.post("/tenants/{tenant}/snapshots/{name}/restore", responses=failures(404, 409))
def restore_snapshot(service: Caller, tenant: str, name: str) -> Tenant:
    """**Replaces the tenant's data** with the snapshot's. No host may be connected."""
    return service.snapshots.restore(tenant, name)


@router.delete("/tenants/{tenant}/snapshots/{name}", status_code=204, responses=failures(404, 409))
def delete_snapshot(service: Caller, tenant: str, name: str) -> None:
    """Destroys the snapshot, or cancels it if it is not yet ready."""
    service.snapshots.delete(tenant, name)


@router.post("/tenants/{name}/move", responses=failures(400, 404, 409))
def move_tenant(service: Caller, name: str, move: Move) -> Tenant:
    """Answers once it is served from that device. The tenant's `copying` shows the progress."""
    return service.moves.tenant(name, move)


@router.post("/targets/{target}/devices/{name}/drain", responses=failures(400, 404, 409))
def drain_device(service: Caller, target: str, name: str, request: Drain | None = None) -> Drained:
    """The device takes nothing new from now on. It answers once all its volumes have moved."""
    return service.moves.drain(target, name, request)


@router.post("/targets/{target}/devices/{name}/undrain", responses=failures(404))
def undrain_device(service: Caller, target: str, name: str) -> Device:
    """The device takes volumes again. None moves back."""
    return service.moves.undrain(target, name)


class _Image(StreamingResponse):
    """It ends the copy, however the answer ends."""

    held: ExitStack

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await run_in_threadpool(self.held.close)


@router.get(
    "/tenants/{name}/image", response_class=_Image, responses={200: _IMAGE} | failures(404, 409)
)
def export_image(
    service: Caller,
    name: str,
    snapshot: Annotated[str | None, Query(description="In place of the volume.")] = None,
) -> _Image:
    """The volume as it is at this instant, as a raw image. A failure cuts the answer short."""
    held = ExitStack()
    size, chunks = held.enter_context(service.images.read(name, snapshot))
    answer = _Image(_in_batches(chunks), headers={"Content-Length": str(size)}, media_type=_BYTES)
    answer.held = held
    return answer


def _in_batches(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Each item costs a change of threads."""
    while batch := b"".join(islice(chunks, 16)):
        yield batch


def _body(request: Request) -> Iterator[bytes]:
    parts = request.stream()

    async def next_part() -> bytes | None:
        return await anext(parts, None)

    try:
        while (part := from_thread.run(next_part)) is not None:
            yield part
    except ClientDisconnect:
        raise TargetError("the image's sender has gone") from None


@router.put(
    "/tenants/{name}/image",
    responses=failures(404, 409),
    openapi_extra={"requestBody": _IMAGE | {"required": True}},
)
def import_image(service: Caller, name: str, request: Request) -> Tenant:
    """**Replaces the tenant's data** with a raw image. No host may be connected."""
    size = request.headers.get("Content-Length")
    return service.images.write(name, _body(request), int(size) if size else None)
