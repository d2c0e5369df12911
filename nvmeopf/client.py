"""The REST API from Python. It has the methods of Service, and raises the same errors."""

import os
import ssl
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import httpx
from pydantic import BaseModel, ValidationError

from nvmeopf.errors import AuthenticationError, InputError, NotFoundError, ServerError
from nvmeopf.schema import cluster
from nvmeopf.schema.access import AuditEntry, AuditFilter, IssuedToken, NewToken, Revocation, Token
from nvmeopf.schema.base import DEFAULT_PAGE, Page
from nvmeopf.schema.calibration import Calibrate, Calibrated
from nvmeopf.schema.copies import Drain, Drained, Move, NewSnapshot, Rename, Snapshot
from nvmeopf.schema.errors import Failure, from_wire
from nvmeopf.schema.fields import is_name
from nvmeopf.schema.hosts import Connection
from nvmeopf.schema.keys import HostKey
from nvmeopf.schema.runs import NewRun, RunFigure, SubmittedRun, is_figure_file
from nvmeopf.schema.stats import Stats, TenantStats
from nvmeopf.schema.status import Device, Diagnosis, Node, Status, Target, Upgrade, UpResult
from nvmeopf.schema.tenants import Disconnection, NewTenant, Tenant, TenantChange, TenantFilter
from nvmeopf.schema.workload import WindowChoice, Workload
from nvmeopf.validation import quote

_Model = TypeVar("_Model", bound=BaseModel)

_RETRY_PAUSES = (0.2, 1)
_WITH_BODY = {"Prefer": "return=representation"}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def _path(kind: str, name: str) -> str:
    """A name such as ".." must not turn into another route."""
    if not is_name(name):
        raise NotFoundError(f"there is no {kind} {quote(name)}")
    return f"/{kind}s/{name}"


def _on(target: str | None) -> dict[str, str]:
    return {} if target is None else {"target": target}


@dataclass(frozen=True)
class _Http:
    """Sends models, and turns answers into models or errors."""

    client: httpx.Client

    def _parse(self, model: type[_Model], response: httpx.Response) -> _Model:
        try:
            return model.model_validate_json(response.content)
        except ValidationError as error:
            status = f"{response.status_code} {response.reason_phrase}"
            raise ServerError(f"{response.url} answered {status}, but not as nvmeopf") from error

    def send(
        self, method: str, path: str, body: BaseModel | None = None, **options: Any
    ) -> httpx.Response:
        content = body.model_dump(mode="json", exclude_unset=True) if body else None
        try:
            response = self.client.request(method, path, json=content, **options)
        except httpx.HTTPError as error:
            raise ServerError(f"no answer from {self.client.base_url}: {error}") from error
        if not response.is_success:
            raise from_wire(self._parse(Failure, response).error)
        return response

    def ask(
        self,
        model: type[_Model],
        method: str,
        path: str,
        body: BaseModel | None = None,
        **options: Any,
    ) -> _Model:
        return self._parse(model, self.send(method, path, body, **options))

    @property
    def patient(self) -> dict[str, Any]:
        """The options of a request that takes as long as a copy does."""
        return {"timeout": httpx.Timeout(None, connect=self.client.timeout.connect)}

    @contextmanager
    def download(self, path: str, params: dict[str, str]) -> Iterator[httpx.Response]:
        try:
            with self.client.stream("GET", path, params=params, **self.patient) as response:
                if not response.is_success:
                    response.read()
                    raise from_wire(self._parse(Failure, response).error)
                yield response
        except httpx.HTTPError as error:
            raise ServerError(f"no whole answer from {self.client.base_url}: {error}") from error

    def create(
        self, model: type[_Model], path: str, new: BaseModel, key: str | None, **options: Any
    ) -> _Model:
        options["headers"] = {"Idempotency-Key": key or str(uuid4())}
        for pause in _RETRY_PAUSES:
            try:
                return self.ask(model, "POST", path, new, **options)
            except ServerError:
                time.sleep(pause)
        return self.ask(model, "POST", path, new, **options)

    def page(
        self, model: type[_Model], path: str, after: str | None, limit: int, **filters: Any
    ) -> _Model:
        return self.ask(model, "GET", path, params={"after": after or "", "limit": limit} | filters)


@dataclass(frozen=True)
class _Resource:
    """A group of routes, such as those under /tenants."""

    _http: _Http


class TenantsClient(_Resource):
    def create(self, new: NewTenant, idempotency_key: str | None = None) -> Tenant:
        """Tries again if the answer is lost, which never makes a second volume."""
        options = self._http.patient if new.source else {}
        return self._http.create(Tenant, "/tenants", new, idempotency_key, **options)

    def get(self, name: str) -> Tenant:
        return self._http.ask(Tenant, "GET", _path("tenant", name))

    def keys(self, name: str) -> Page[HostKey]:
        return self._http.ask(Page[HostKey], "POST", f"{_path('tenant', name)}/reveal-keys")

    def connections(self, name: str) -> Page[Connection]:
        return self._http.ask(Page[Connection], "GET", f"{_path('tenant', name)}/connections")

    def page(
        self,
        after: str | None = None,
        limit: int = DEFAULT_PAGE,
        *,
        target: str | None = None,
        only: TenantFilter | None = None,
    ) -> Page[Tenant]:
        filters = only.model_dump(mode="json", exclude_none=True) if only else {}
        return self._http.page(Page[Tenant], "/tenants", after, limit, **filters | _on(target))

    def rename(self, name: str, new: Rename) -> Tenant:
        return self._http.ask(Tenant, "POST", f"{_path('tenant', name)}/rename", new)

    def update(self, name: str, change: TenantChange) -> Tenant:
        return self._http.ask(Tenant, "PATCH", _path("tenant", name), change)

    def would_disconnect(self, name: str, change: TenantChange) -> Disconnection:
        path = f"{_path('tenant', name)}/would-disconnect"
        return self._http.ask(Disconnection, "POST", path, change)

    def delete(self, name: str, *, with_snapshots: bool = False) -> Disconnection:
        path = _path("tenant", name) + "?with_snapshots=true" * with_snapshots
        return self._http.ask(Disconnection, "DELETE", path, headers=_WITH_BODY)


class SnapshotsClient(_Resource):
    def create(self, tenant: str, new: NewSnapshot) -> Snapshot:
        path = f"{_path('tenant', tenant)}/snapshots"
        return self._http.ask(Snapshot, "POST", path, new, **self._http.patient)

    def get(self, tenant: str, name: str) -> Snapshot:
        return self._http.ask(Snapshot, "GET", _path("tenant", tenant) + _path("snapshot", name))

    def page(
        self, tenant: str, after: str | None = None, limit: int = DEFAULT_PAGE
    ) -> Page[Snapshot]:
        return self._http.page(Page[Snapshot], f"{_path('tenant', tenant)}/snapshots", after, limit)

    def restore(self, tenant: str, name: str) -> Tenant:
        path = f"{_path('tenant', tenant)}{_path('snapshot', name)}/restore"
        return self._http.ask(Tenant, "POST", path, **self._http.patient)

    def delete(self, tenant: str, name: str) -> None:
        self._http.send("DELETE", _path("tenant", tenant) + _path("snapshot", name))


class MovesClient(_Resource):
    def tenant(self, name: str, move: Move) -> Tenant:
        path = f"{_path('tenant', name)}/move"
        return self._http.ask(Tenant, "POST", path, move, **self._http.patient)

    def drain(self, target: str, device: str, request: Drain | None = None) -> Drained:
        path = f"{_path('target', target)}{_path('device', device)}/drain"
        return self._http.ask(Drained, "POST", path, request or Drain(), **self._http.patient)

    def undrain(self, target: str, device: str) -> Device:
        path = f"{_path('target', target)}{_path('device', device)}/undrain"
        return self._http.ask(Device, "POST", path)


class ImagesClient(_Resource):
    @contextmanager
    def read(
        self, tenant: str, snapshot: str | None = None
    ) -> Iterator[tuple[int, Iterator[bytes]]]:
        params = {} if snapshot is None else {"snapshot": snapshot}
        with self._http.download(f"{_path('tenant', tenant)}/image", params) as response:
            yield int(response.headers["Content-Length"]), response.iter_bytes()

    def write(self, tenant: str, data: Iterable[bytes], size: int | None = None) -> Tenant:
        headers = {"Content-Type": "application/octet-stream"}
        headers |= {} if size is None else {"Content-Length": str(size)}
        options = {"content": data, "headers": headers, **self._http.patient}
        return self._http.ask(Tenant, "PUT", f"{_path('tenant', tenant)}/image", **options)


class ClusterClient(_Resource):
    def up(self, request: cluster.Up | None = None) -> UpResult:
        return self._http.ask(UpResult, "POST", "/cluster/up", request or cluster.Up())

    def down(self) -> Status:
        return self._http.ask(Status, "POST", "/cluster/down")

    def status(self) -> Status:
        return self._http.ask(Status, "GET", "/status")

    def doctor(self, spec: cluster.ClusterSpec | None = None) -> Diagnosis:
        if spec:
            raise InputError("a server examines only its stored cluster; leave the file out")
        return self._http.ask(Diagnosis, "GET", "/doctor")

    def spec(self) -> cluster.ClusterSpec:
        return self._http.ask(cluster.ClusterSpec, "GET", "/cluster")

    def nodes(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Node]:
        return self._http.page(Page[Node], "/nodes", after, limit)

    def node(self, name: str) -> Node:
        return self._http.ask(Node, "GET", _path("node", name))

    def add_node(self, new: cluster.NewNode) -> Node:
        return self._http.ask(Node, "POST", "/nodes", new)

    def remove_node(self, name: str) -> None:
        self._http.send("DELETE", _path("node", name))

    def targets(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Target]:
        return self._http.page(Page[Target], "/targets", after, limit)

    def target(self, name: str) -> Target:
        return self._http.ask(Target, "GET", _path("target", name))

    def add_target(self, new: cluster.NewTarget) -> Target:
        return self._http.ask(Target, "POST", "/targets", new)

    def remove_target(self, name: str) -> None:
        self._http.send("DELETE", _path("target", name))

    def start_target(self, name: str) -> Target:
        return self._http.ask(Target, "POST", f"{_path('target', name)}/start")

    def stop_target(self, name: str) -> Target:
        return self._http.ask(Target, "POST", f"{_path('target', name)}/stop")

    def restart_target(self, name: str) -> Target:
        return self._http.ask(Target, "POST", f"{_path('target', name)}/restart")

    def restart_outdated(self) -> Upgrade:
        return self._http.ask(Upgrade, "POST", "/cluster/upgrade", **self._http.patient)

    def target_connections(self, name: str) -> Page[Connection]:
        return self._http.ask(Page[Connection], "GET", f"{_path('target', name)}/connections")

    def devices(
        self, after: str | None = None, limit: int = DEFAULT_PAGE, *, target: str | None = None
    ) -> Page[Device]:
        return self._http.page(Page[Device], "/devices", after, limit, **_on(target))

    def device(self, target: str, name: str) -> Device:
        path = _path("target", target) + _path("device", name)
        return self._http.ask(Device, "GET", path)

    def add_device(self, target: str, new: cluster.NewDevice) -> Device:
        return self._http.ask(Device, "POST", f"{_path('target', target)}/devices", new)

    def update_device(self, target: str, name: str, change: cluster.DeviceChange) -> Device:
        path = _path("target", target) + _path("device", name)
        return self._http.ask(Device, "PATCH", path, change)

    def calibrate(self, target: str, name: str, request: Calibrate | None = None) -> Calibrated:
        """The client's timeout starts when the measuring should have ended."""
        path, request = _path("target", target) + _path("device", name), request or Calibrate()
        usual = self._http.client.timeout
        timeout = httpx.Timeout(usual.read and usual.read + request.seconds, connect=usual.connect)
        return self._http.ask(Calibrated, "POST", f"{path}/calibrate", request, timeout=timeout)

    def remove_device(self, target: str, name: str) -> None:
        self._http.send("DELETE", _path("target", target) + _path("device", name))


class RunsClient(_Resource):
    def submit(self, new: NewRun, idempotency_key: str | None = None) -> SubmittedRun:
        """Tries again if the answer is lost, which never makes a second run."""
        return self._http.create(SubmittedRun, "/runs", new, idempotency_key)

    def get(self, run_id: str) -> SubmittedRun:
        return self._http.ask(SubmittedRun, "GET", _path("run", run_id))

    def page(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[SubmittedRun]:
        return self._http.page(Page[SubmittedRun], "/runs", after, limit)

    def cancel(self, run_id: str) -> SubmittedRun:
        return self._http.ask(SubmittedRun, "POST", f"{_path('run', run_id)}/cancel")

    def resume(self, run_id: str) -> SubmittedRun:
        return self._http.ask(SubmittedRun, "POST", f"{_path('run', run_id)}/resume")

    def delete(self, run_id: str) -> None:
        self._http.send("DELETE", _path("run", run_id))

    def results(self, run_id: str) -> str:
        return self._http.send("GET", f"{_path('run', run_id)}/results").text

    def report(self, run_id: str) -> str:
        return self._http.send("GET", f"{_path('run', run_id)}/report").text

    def figures(self, run_id: str) -> Page[RunFigure]:
        return self._http.ask(Page[RunFigure], "GET", f"{_path('run', run_id)}/figures")

    def figure(self, run_id: str, file: str) -> bytes:
        if not is_figure_file(file):
            raise NotFoundError(f"there is no figure {quote(file)}")
        return self._http.send("GET", f"{_path('run', run_id)}/figures/{file}").content


class TokensClient(_Resource):
    def create(self, new: NewToken) -> IssuedToken:
        return self._http.ask(IssuedToken, "POST", "/tokens", new)

    def page(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Token]:
        return self._http.page(Page[Token], "/tokens", after, limit)

    def revoke(self, name: str) -> Revocation:
        return self._http.ask(Revocation, "DELETE", _path("token", name), headers=_WITH_BODY)


class AuditClient(_Resource):
    def page(
        self, after: str | None = None, limit: int = DEFAULT_PAGE, only: AuditFilter | None = None
    ) -> Page[AuditEntry]:
        filters = only.model_dump(mode="json", exclude_none=True) if only else {}
        return self._http.page(Page[AuditEntry], "/audit", after, limit, **filters)


def _tls(ca_file: Path | None, certificate: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if certificate:
            context.load_cert_chain(certificate)
    except OSError as error:
        files = " or ".join(str(file) for file in (ca_file, certificate) if file)
        raise InputError(f"cannot use {files} for TLS: {error}") from error
    return context


def _base_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(f"{url.rstrip('/').removesuffix('/v1')}/v1")
    except (httpx.InvalidURL, UnicodeError) as error:
        raise InputError(str(error), "server") from error
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
        raise InputError(f"{quote(url)} is not a URL such as http://127.0.0.1:8420", "server")
    return parsed


class Client:
    """A server at `url`. `token` defaults to NVMEOPF_TOKEN.

    `ca_file` is trusted in place of the system's authorities. `certificate` is a PEM file with
    the client's certificate and key, for a server that asks for one.
    """

    def __init__(
        self,
        url: str,
        token: str | None = None,
        *,
        ca_file: Path | None = None,
        certificate: Path | None = None,
        timeout: float = 300,
    ) -> None:
        base = _base_url(url)
        token = (token or os.environ.get("NVMEOPF_TOKEN", "")).strip()
        if not token or not token.isascii() or not token.isprintable():
            raise AuthenticationError("a server needs a token: set NVMEOPF_TOKEN")
        http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token}"},
            verify=_tls(ca_file, certificate),
            timeout=httpx.Timeout(timeout, connect=10),
            # Through a proxy, a loopback address would name the proxy's own machine.
            trust_env=base.host not in _LOOPBACK,
        )
        self._http = _Http(http)
        self.tenants = TenantsClient(self._http)
        self.snapshots = SnapshotsClient(self._http)
        self.moves = MovesClient(self._http)
        self.images = ImagesClient(self._http)
        self.cluster = ClusterClient(self._http)
        self.runs = RunsClient(self._http)
        self.tokens = TokensClient(self._http)
        self.audit = AuditClient(self._http)

    def stats(self, *, target: str | None = None) -> Stats:
        return self._http.ask(Stats, "GET", "/stats", params=_on(target))

    def tenant_stats(self, name: str) -> TenantStats:
        return self._http.ask(TenantStats, "GET", f"{_path('tenant', name)}/stats")

    def window(self, workload: Workload) -> WindowChoice:
        return self._http.ask(WindowChoice, "POST", "/window", workload)

    def close(self) -> None:
        self._http.client.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
