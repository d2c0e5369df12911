"""`baseline: alone`: each group by itself, and the rates that are shares of that."""

from collections.abc import Mapping

from nvmeopf.document import KeyPath
from nvmeopf.errors import RunError
from nvmeopf.experiment.devices import device_size, volume_size
from nvmeopf.experiment.group import TIMES
from nvmeopf.experiment.setup import Setup
from nvmeopf.results.records import Measurement
from nvmeopf.spdk.devices import LABEL_SIZE
from nvmeopf.window.rule import WindowCalibration


class NoBaselineError(RunError):
    """A rate or a limit is a share of a measurement that gave no figure."""


def baseline_problem(setup: Setup) -> tuple[KeyPath, str] | None:
    for name, group in setup.tenants.items():
        if group.rate_share and not setup.baseline:
            return ("tenants", name, "rate"), "a percentage needs `baseline: alone`"
    return None


def alone(setup: Setup, name: str, calibration: WindowCalibration | None) -> Setup:
    """One group of an effective setup: on volumes of the same size, with the window that its policy
    gives it now, with no rate that is a share of this very measurement, and with neither our
    scheduler nor stock's limits to hold it back.
    """
    group = setup.tenants[name]
    rate = None if group.rate_share else group.rate
    own = {"rate": rate, "window": group.window_policy or group.window}
    group = group.model_copy(update={**own, "weight": 1, "p99_target": None})
    device = setup.device.model_copy(update={"size": None})
    found = setup.model_copy(update={"tenants": {name: group}, "baseline": None, "device": device})
    found = found.model_copy(update={"scheduler": "none", "calibrate": False, "limits": "none"})
    size = LABEL_SIZE + group.count * volume_size(setup)
    if setup.device.size or size != device_size(found):
        found = found.model_copy(update={"device": device.model_copy(update={"size": size})})
    return found.effective(calibration)


def flat_out(setup: Setup, name: str, calibration: WindowCalibration | None) -> Setup:
    """As alone(), and with no rate, start or stop."""
    return alone(setup.with_groups(rate=None, **dict.fromkeys(TIMES)), name, calibration)


def total_iops(baseline: Measurement, needed_for: str) -> float:
    """Raises NoBaselineError."""
    total = sum(tenant.iops for tenant in baseline.tenants)
    if reason := baseline.invalid_reason or ("" if total else "it finished no I/O"):
        raise NoBaselineError(f"{needed_for} has no baseline: {reason}")
    return total


def rates(setup: Setup, baselines: Mapping[str, Measurement]) -> dict[str, int]:
    """For each tenant of the groups whose rate is a share. Raises NoBaselineError."""
    found = {}
    for name, group in setup.tenants.items():
        if share := group.rate_share:
            total = total_iops(baselines[name], f"the rate of {name}")
            found[name] = max(round(share * total / len(baselines[name].tenants)), 1)
    return found


def with_rates(setup: Setup, given: Mapping[str, int]) -> Setup:
    groups = {
        name: group.model_copy(update={"rate": given.get(name, group.rate)})
        for name, group in setup.tenants.items()
    }
    return setup.model_copy(update={"tenants": groups})
