"""When tenants start and stop, and the step of their timeline."""

from nvmeopf.document import KeyPath
from nvmeopf.experiment.group import TIMES, Group
from nvmeopf.experiment.setup import Setup

_USUAL_INTERVAL = 1.0
# Each has a histogram in the measurement's file.
_MAX_ROWS = 100_000
_LEAST_INTERVAL = 0.01


def _group_problem(setup: Setup, group: Group) -> tuple[str, str] | None:
    if group.stop is not None and group.stop <= (group.start or 0):
        return "stop", f"must be after its start, at {group.start or 0:g} s"
    for key, index in (("start", 0), ("stagger", group.count - 1)):
        if (start := group.of_tenant(index).start or 0) >= setup.seconds:
            return key, f"a tenant would start at {start:g} s, and {setup.seconds:g} s are measured"
    scans = any(each.window_policy == "scan" for each in setup.tenants.values())
    if group.comes_or_goes and (setup.samples or scans):
        key = next(key for key in TIMES if getattr(group, key))
        return key, "needs a fixed length, which `samples` and `window: scan` do not have"
    return None


def times_problem(setup: Setup) -> tuple[KeyPath, str] | None:
    for name, group in setup.tenants.items():
        if found := _group_problem(setup, group):
            return ("tenants", name, found[0]), found[1]
    if setup.interval and setup.interval < (least := _finest(setup)):
        return ("interval",), f"must be at least {least:g} for so many tenants and seconds"
    return None


def _finest(setup: Setup) -> float:
    return setup.seconds * setup.tenant_count / _MAX_ROWS


def with_timelines(setups: list[Setup]) -> list[Setup]:
    """If any has a p99 target or a changing load, all that can have a timeline get one."""
    groups = (group for setup in setups for group in setup.tenants.values())
    if not any(group.p99_target or group.comes_or_goes for group in groups):
        return setups
    return [
        setup.model_copy(update={"interval": max(_USUAL_INTERVAL, _finest(setup))})
        if setup.tool == "load" and not setup.interval
        else setup
        for setup in setups
    ]


def hurried(setup: Setup, seconds: float) -> Setup:
    """The same course of events in fewer seconds."""
    factor, groups = seconds / setup.seconds, {}
    for name, group in setup.tenants.items():
        times = {key: time * factor for key in TIMES if (time := getattr(group, key))}
        groups[name] = group.model_copy(update=times)
    interval = setup.interval and max(setup.interval * factor, _LEAST_INTERVAL)
    return setup.model_copy(update={"tenants": groups, "seconds": seconds, "interval": interval})
