"""Names for points, from their swept values."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from nvmeopf.results.records import PointRecord
from nvmeopf.results.table import label_text
from nvmeopf.schema.workload import parse_link
from nvmeopf.units import format_size, format_speed, parse_size

_STACKS = {"opf": "oPF"} | {name: name for name in ("stock", "kernel", "local", "mounted")}
# These go without saying.
_USUAL = (("execute", "on_arrival"), ("host", "opf"))
_OF_THE_STACK = (
    "stack",
    "fabric",
    "mount",
    "host",
    "execute",
    "channel",
    "transport",
    "knobs",
    "scheduler",
    "scheduler_options",
    "calibrate",
    "limits",
)
_ENDINGS_OF_THE_STACK = ("window", "latency_budget", "p99_target", "channel", "zero_copy")
# Their values say enough.
_BARE = ("pattern", "execute", "case", "group")


def listed(clauses: list[str]) -> str:
    """As in "a, b, and c"."""
    return ", and ".join(filter(None, (", ".join(clauses[:-1]), *clauses[-1:])))


def belongs_to_stack(key: str) -> bool:
    first, last = key.split(".")[0], key.split(".")[-1]
    return first in _OF_THE_STACK or last in _ENDINGS_OF_THE_STACK


def is_moot(point: PointRecord, key: str) -> bool:
    """Whether the key is a setting of another stack than the point's."""
    if key == "limits":
        return point.stack != "stock"
    is_of_opf = key in ("host", "execute", "calibrate") or key.startswith("scheduler")
    return point.stack != "opf" and (is_of_opf or key.endswith(_ENDINGS_OF_THE_STACK))


def canonical(key: str, value: Any) -> str:
    """A swept value in one spelling, which is equal for 4k and 4096, or 10G and 10Gbps."""
    text = label_text(value).lower()
    with suppress(ValueError):
        return str(parse_link(value) if key == "link" else parse_size(text))
    return text


def short_key(key: str, swept: list[str]) -> str:
    """The last part of a dotted key, unless that would be ambiguous."""
    ending = key.split(".")[-1]
    is_unique = [each.split(".")[-1] for each in swept].count(ending) == 1
    return ending if is_unique else key.removeprefix("tenants.")


def link_name(point: PointRecord) -> str:
    if not point.has_fabric:
        return "no fabric"
    if point.crosses_nodes:
        return "the cluster's network"
    return f"shaped {format_speed(point.link)}" if point.link else "loopback"


def describe_device(point: PointRecord) -> str:
    return f"modelled {point.modelled_ssd}" if point.modelled_ssd else point.setup["device"]["kind"]


def describe_tenant(point: PointRecord, index: int) -> str:
    """A tenant that is the only one of its group needs no number."""
    tenant = point.tenants[index]
    is_only = sum(one.group == tenant.group for one in point.tenants) == 1
    return tenant.group if is_only else tenant.name


def describe_value(point: PointRecord, key: str, value: Any, swept: list[str]) -> str:
    name = short_key(key, swept)
    if key == "link":
        return link_name(point)
    if key == "stack":
        return _STACKS[point.stack]
    if key == "device.profile" and point.modelled_ssd:
        return f"{point.modelled_ssd} model"
    return label_text(value) if name in _BARE else f"{name} {label_text(value)}"


def _setting(point: PointRecord, key: str, swept: list[str]) -> str | None:
    """Words for a swept value, or None if it is the usual one or has no effect."""
    value = point.labels.get(key)
    if key == "limits":
        return "rate limits" if point.has_limits else None
    if key == "calibrate":
        return "calibrated" if point.setup.get(key) else None
    if key == "near_targets" and "case" in swept:
        return None
    if key == "options.zero_copy":
        return None if point.setup["options"].get("zero_copy", True) else "one copy"
    if key.endswith("channel") and point.stack != "opf":
        return None
    if key == "scheduler":
        return f"scheduler {point.scheduler}" if point.scheduler and not point.alone else None
    if key.endswith(".p99_target") and (
        not point.keeps_p99_targets or str(value).lower() == "none"
    ):
        return None
    if (value is None and key != "link") or (key, value) in _USUAL:
        return None
    return describe_value(point, key, value, swept)


def _describe(point: PointRecord, keys: list[str], swept: list[str]) -> list[str]:
    return [words for key in keys if (words := _setting(point, key, swept))]


def _window(window: int, policy: str | None, *, exact: bool) -> str:
    if policy and exact:
        return f"window {window} ({policy})"
    return f"window {policy or window}"


def describe_series(point: PointRecord, swept: list[str], *, exact: bool = True) -> str:
    """Unless `exact`, a policy's window goes by the policy alone, whatever it chose here."""
    windows = {
        _window(one.window, one.window_policy, exact=exact and one.has_fixed_window)
        for one in point.tenants
        if one.window and not one.is_apart
    }
    settings = [
        key for key in dict.fromkeys([*swept, "limits"]) if belongs_to_stack(key) and key != "stack"
    ]
    if len(windows) <= 1:
        settings = [key for key in settings if not key.endswith(".window")]
    words = [_STACKS[point.stack]]
    words += windows if len(windows) == 1 else []
    return ", ".join(words + _describe(point, settings, swept))


def _describe_baseline(point: PointRecord) -> str:
    """A saturating baseline is named for its kind of I/O, and its TC limit is its whole depth."""
    tenant = point.tenants[0]
    kind = f"{tenant.pattern}-{format_size(tenant.io_size)}"
    if point.is_ramp:
        return f"{kind} ramp"
    if point.alone == kind and point.setup["transport"].get("tc_limit") == tenant.depth:
        return f"{kind} saturating"
    return f"{point.alone} alone"


def describe_point(point: PointRecord, swept: list[str]) -> tuple[str, str]:
    """Names for a point's workload and for its series."""
    workload = _describe(point, [key for key in swept if not belongs_to_stack(key)], swept)
    workload = [_describe_baseline(point), *workload] if point.alone else workload
    return ", ".join(workload) or "all", describe_series(point, swept)


def describe_rest(point: PointRecord, place: dict[str, Any], shown: Collection[str]) -> str:
    """What tells a point from the others at its `place` in a figure that shows the keys `shown`."""
    swept = list(place)
    words = [] if "stack" in shown else [_STACKS[point.stack]]
    for key in (key for key in dict.fromkeys([*swept, "limits"]) if key not in (*shown, "stack")):
        if not key.endswith(".window"):
            words += _describe(point, [key], swept)
        elif any(tenant.window for tenant in point.tenants):
            words.append(describe_value(point, key, place[key] or "auto", swept))
    return ", ".join(dict.fromkeys(words)) or "all"
