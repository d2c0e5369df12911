"""Calibrates a stored device."""

from datetime import datetime, timezone

from nvmeopf.control.calibration import calibration_from
from nvmeopf.control.live import observe
from nvmeopf.control.measuring import measure
from nvmeopf.control.models import Calibration
from nvmeopf.errors import ConflictError
from nvmeopf.schema.calibration import Calibrated
from nvmeopf.service import fallback
from nvmeopf.service.context import Context
from nvmeopf.service.devices import require_scheduler
from nvmeopf.service.reconcile import reconcile, restore_sharing
from nvmeopf.service.site import Site
from nvmeopf.store.tables import DeviceRow


def _store(context: Context, measured: DeviceRow, calibration: Calibration) -> None:
    with context.lock_cluster():
        with context.database.transaction() as session:
            row = session.get(DeviceRow, (measured.target_name, measured.name))
            if not row or (row.medium, row.uuid) != (measured.medium, measured.uuid):
                raise ConflictError(f"{measured.full_name} was replaced while it was measured")
            row.calibration, row.calibrated = calibration, datetime.now(timezone.utc)
        with fallback.saving_copy(context, fallback.known_spec(context)):
            pass


def calibrate(site: Site, device: DeviceRow, seconds: float) -> Calibrated:
    """Only the device is locked meanwhile, so that the rest of its target can change."""
    context, name = site.context, device.full_name
    if device.scratch:
        raise ConflictError(f"{name} is scratch: its target does not open it")
    if device.problem:
        raise ConflictError(f"device {name}: {device.problem}")
    context.refuse_if_calibrating(name)
    with context.lock_calibration(name):
        # Whoever did not see the lock has finished once this is had.
        with context.lock_target(site.target.name):
            require_scheduler(site)
            restore_sharing(site, device, observe(site.daemon.endpoint))
        context.notify(f"Measuring {name} for about {seconds:g} s")
        points = measure(site.rig(), device.name, seconds)
    calibration = calibration_from(points)
    _store(context, device, calibration)
    reconcile(context, site.target.name)
    return Calibrated(
        target=site.target.name, device=device.name, calibration=calibration, points=points
    )
