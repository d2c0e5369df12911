"""Looks for differences between the store and a target, without holding up anyone's change."""

import time

from nvmeopf.control import rpc, steps
from nvmeopf.control.live import observe
from nvmeopf.errors import TargetError
from nvmeopf.service.context import Context
from nvmeopf.service.converge import scheduler_steps, steps_for
from nvmeopf.service.devices import LiveDevice
from nvmeopf.service.reconcile import (
    device_problem,
    strays,
    temporary_volumes,
    tenants_of,
    unknown_volumes,
)
from nvmeopf.service.site import Site
from nvmeopf.service.windows import Picker
from nvmeopf.store.tables import TargetRow


def drift(context: Context, target: TargetRow) -> set[str]:
    """Names of what differs. With no lock held, that includes any change that is under way."""
    site, devices = Site(context, target), {row.name: row for row in target.devices}
    daemon = site.daemon
    rows, live = tenants_of(context, target.name), observe(daemon.endpoint)
    found, address = strays(rows, live), daemon.listen_address
    found |= {"the automatic windows"} if Picker(context, target).is_outdated else set()
    for device in target.served_devices:
        found |= unknown_volumes(device, rows, live).keys() ^ device.unknown_volumes.keys()
        label = live.devices.get(device.name)
        if not label or device_problem(LiveDevice(site, device), label):
            found.add(device.name)
        is_off = scheduler_steps(device, live) or temporary_volumes(device, live)
        if is_off and not context.is_calibrating(device.full_name):
            found.add(f"the scheduler of {device.name}")
    for row in rows:
        # Lets requests have the interpreter.
        time.sleep(0.001)
        try:
            if row.problem or steps_for(row, devices[row.device_name], address, live):
                found.add(row.volume)
        except (TargetError, KeyError):
            found.add(row.volume)
    rpc.call(daemon.endpoint, *steps.evict(None))
    return found
