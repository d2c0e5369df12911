"""Points at which a group runs alone, and the rates and limits that are shares of those.

`baseline: alone` compares each group with itself alone. `limits: fair` sets stock SPDK's rate
limits to each TC tenant's share of what its group reaches alone.
"""

from collections.abc import Mapping

from nvmeopf.errors import RunError
from nvmeopf.experiment.spec.group import TIMES
from nvmeopf.experiment.spec.setup import Setup, device_size, volume_size
from nvmeopf.results.records import Measurement
from nvmeopf.spdk.devices import LABEL_SIZE
from nvmeopf.units import MIB
from nvmeopf.window import WindowCalibration


class NoBaselineError(RunError):
    """A rate or a limit is a share of a measurement that gave no figure."""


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
    """Like alone(), but the group also has no rate, start or stop."""
    return alone(setup.with_groups(rate=None, **dict.fromkeys(TIMES)), name, calibration)


def total_iops(baseline: Measurement, needed_for: str) -> float:
    """Raises NoBaselineError."""
    total = sum(tenant.iops for tenant in baseline.tenants)
    if reason := baseline.invalid_reason or ("" if total else "it finished no I/O"):
        raise NoBaselineError(f"{needed_for} has no baseline: {reason}")
    return total


def rates(setup: Setup, baselines: Mapping[str, Measurement]) -> dict[str, int]:
    """By group, the IOPS a tenant that a percentage comes to. Raises NoBaselineError."""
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


# SPDK takes whole MiB a second, or whole thousands of I/Os.
_IOPS_STEP = 1000


def limited_groups(setup: Setup) -> list[str]:
    groups = setup.tenants.items() if setup.limits == "fair" else ()
    return [name for name, group in groups if group.tenant_class == "throughput"]


def fair_limits(setup: Setup, peaks: Mapping[str, Measurement]) -> dict[str, int]:
    """By group, the bytes a second nearest to one tenant's share that SPDK can be set to.

    Raises NoBaselineError.
    """
    found = {}
    for name, peak in peaks.items():
        size, iops = setup.tenants[name].io_size, total_iops(peak, f"the limit of {name}")
        share = iops * size / (setup.pairs or 1) * setup.fair_share(name)
        choices = [max(round(share / step), 1) * step for step in (MIB, _IOPS_STEP * size)]
        found[name] = min((abs(choice - share), choice) for choice in choices)[1]
    return found
