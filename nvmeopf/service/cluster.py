"""Nodes, targets and devices: bringing them up and down, and changing them one at a time."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel
from sqlalchemy import update

from nvmeopf.errors import ConflictError, InputError, NotFoundError, UnreachableError
from nvmeopf.node.fleet import in_parallel
from nvmeopf.problems import parse, quote
from nvmeopf.schema import cluster as schema
from nvmeopf.schema.base import DEFAULT_PAGE, Page
from nvmeopf.schema.calibration import Calibrate, Calibrated
from nvmeopf.schema.doctor import Diagnosis
from nvmeopf.service import fallback, layout, status
from nvmeopf.service.audit import audited
from nvmeopf.service.calibrating import calibrate
from nvmeopf.service.context import Context
from nvmeopf.service.converge import wipe_all
from nvmeopf.service.doctor.diagnosis import diagnose
from nvmeopf.service.paging import page_from_all
from nvmeopf.service.placement import inventory
from nvmeopf.service.reconcile import reconcile, record_target
from nvmeopf.service.rollout import roll_out
from nvmeopf.service.site import OUT_OF_REACH, Site
from nvmeopf.store.tables import TargetRow


def _set_should_run(context: Context, names: Collection[str], value: bool) -> None:
    with context.database.transaction() as session:
        session.execute(update(TargetRow).where(TargetRow.name.in_(names)).values(should_run=value))


def _start(context: Context, names: Collection[str], *, adopt: bool = False) -> None:
    _set_should_run(context, names, True)
    in_parallel(partial(reconcile, context, adopt=adopt), names)


def _stop_one(context: Context, name: str) -> None:
    site = Site.named(context, name)
    try:
        daemon = site.daemon
        # Whoever waits for a hung target holds its lock.
        if daemon.pid and not daemon.answers():
            daemon.stop()
        with context.lock_target(name):
            daemon.stop()
            record_target(context, name, problem=None)
    except UnreachableError:
        record_target(context, name, problem=OUT_OF_REACH)


def _stop(context: Context, names: Collection[str]) -> None:
    """A target whose node is out of reach is left to the reconciler, and the status says so."""
    _set_should_run(context, names, False)
    in_parallel(partial(_stop_one, context), names)


def _member(collection: dict[str, Any], kind: str, name: str) -> Any:
    if name not in collection:
        raise NotFoundError(f"there is no {kind} {quote(name)}")
    return collection[name]


def _add(collection: dict[str, Any], kind: str, name: str, new: BaseModel) -> None:
    if name in collection:
        raise ConflictError(f"a {kind} named {name} already exists", "name")
    collection[name] = new.model_dump(exclude={"name"})


@dataclass(frozen=True)
class Cluster:
    """Only for admins."""

    _context: Context

    @contextmanager
    def _changing(self, action: str, subject: str, request: BaseModel | None) -> Iterator[None]:
        with audited(self._context, action, subject, request):
            self._context.require_admin()
            with self._context.lock_cluster():
                yield

    @contextmanager
    def _editing(
        self, action: str, subject: str, request: BaseModel | None = None, within: str = ""
    ) -> Iterator[dict[str, Any]]:
        """The block edits the cluster file. Errors name their field from the key `within` on."""
        with self._changing(action, subject, request):
            edited = fallback.known_spec(self._context).model_dump()
            yield edited
            try:
                _start(self._context, roll_out(self._context, parse(schema.ClusterSpec, edited)))
            except InputError as error:
                field = f"{error.field or ''}.".removeprefix(f"{within}.").rstrip(".")
                raise type(error)(error.problem, field or None) from error

    def up(self, request: schema.Up | None = None) -> schema.Status:
        """Store the cluster, start its targets and restore their tenants.

        If something new does not work, nothing is changed. If something stored does not, all
        else comes up, and the status has its problem.
        """
        context, request = self._context, request or schema.Up()
        with self._changing("cluster.up", "", request):
            spec = request.cluster or fallback.fallback_spec(context)
            roll_out(context, spec, adopt=request.adopt, erase=request.erase, patient=True)
            _start(context, spec.targets, adopt=request.adopt)
        in_parallel(partial(wipe_all, context), spec.targets)
        return self.status()

    def down(self) -> schema.Status:
        """Stop every target of this home, known to the store or not. Files keep their data."""
        context = self._context
        with self._changing("cluster.down", "", None):
            folders = {folder.name for folder in (context.home / "targets").glob("*")}
            _stop(context, sorted(folders | inventory(context).targets.keys()))
        return self.status()

    def status(self) -> schema.Status:
        self._context.require_admin()
        return status.status(self._context)

    def doctor(self, spec: schema.ClusterSpec | None = None) -> Diagnosis:
        """What is wrong with that cluster, or else with the one that `up` would start."""
        self._context.require_admin()
        return diagnose(self._context, spec or fallback.fallback_spec(self._context))

    def spec(self) -> schema.ClusterSpec:
        """The stored cluster, as a cluster file."""
        self._context.require_admin()
        return layout.stored_spec(self._context)

    def nodes(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[schema.Node]:
        nodes = [schema.Node(name=name, **dict(node)) for name, node in self.spec().nodes.items()]
        return page_from_all(nodes, after, limit, lambda node: node.name)

    def node(self, name: str) -> schema.Node:
        return schema.Node(name=name, **dict(_member(self.spec().nodes, "node", name)))

    def add_node(self, new: schema.NewNode) -> schema.Node:
        with self._editing("node.add", new.name, new) as spec:
            _add(spec["nodes"], "node", new.name, new)
        return self.node(new.name)

    def remove_node(self, name: str) -> None:
        with self._editing("node.remove", name) as spec:
            _member(spec["nodes"], "node", name)
            if users := [key for key, target in spec["targets"].items() if target["node"] == name]:
                raise ConflictError(f"the node {name} has targets: {', '.join(users)}")
            del spec["nodes"][name]

    def targets(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[schema.Target]:
        return page_from_all(self.status().targets, after, limit, lambda target: target.name)

    def target(self, name: str) -> schema.Target:
        self._context.require_admin()
        found = inventory(self._context)
        _member(found.targets, "target", name)
        return status.target_view(self._context, found, name)

    def add_target(self, new: schema.NewTarget) -> schema.Target:
        """It is started too."""
        with self._editing("target.add", new.name, new, f"targets.{new.name}") as spec:
            _add(spec["targets"], "target", new.name, new)
        return self.target(new.name)

    def remove_target(self, name: str) -> None:
        """Stop and forget a target that has no tenants. Its files stay."""
        with self._editing("target.remove", name, within=f"targets.{name}") as spec:
            _member(spec["targets"], "target", name)
            del spec["targets"][name]

    def start_target(self, name: str) -> schema.Target:
        with self._changing("target.start", name, None):
            _member(self.spec().targets, "target", name)
            _start(self._context, [name])
        wipe_all(self._context, name)
        return self.target(name)

    def stop_target(self, name: str) -> schema.Target:
        with self._changing("target.stop", name, None):
            _member(self.spec().targets, "target", name)
            _stop(self._context, [name])
        return self.target(name)

    def devices(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[schema.Device]:
        self._context.require_admin()
        found = inventory(self._context)
        views = in_parallel(partial(status.device_views, self._context, found), found.targets)
        devices = [device for each in views for device in each]
        return page_from_all(devices, after, limit, lambda each: f"{each.target}/{each.name}")

    def device(self, target: str, name: str) -> schema.Device:
        devices = {device.name: device for device in self.target(target).devices}
        found: schema.Device = _member(devices, "device", name)
        return found

    def add_device(self, target: str, new: schema.NewDevice) -> schema.Device:
        """Its target is started if it is not running."""
        within = f"targets.{target}.devices.{new.name}"
        with self._editing("device.add", f"{target}/{new.name}", new, within) as spec:
            _add(_member(spec["targets"], "target", target)["devices"], "device", new.name, new)
        return self.device(target, new.name)

    def calibrate(self, target: str, name: str, request: Calibrate | None = None) -> Calibrated:
        """Measure an idle device on a temporary volume, and store and apply the result."""
        context, request = self._context, request or Calibrate()
        with audited(context, "device.calibrate", f"{target}/{name}", request):
            context.require_admin()
            row = _member(inventory(context).targets, "target", target)
            device = _member({each.name: each for each in row.devices}, "device", name)
            return calibrate(Site(context, row), device, request.seconds)

    def remove_device(self, target: str, name: str) -> None:
        """Close and forget a device that has no tenants. Its file stays."""
        within = f"targets.{target}.devices.{name}"
        with self._editing("device.remove", f"{target}/{name}", within=within) as spec:
            devices = _member(spec["targets"], "target", target)["devices"]
            _member(devices, "device", name)
            del devices[name]
