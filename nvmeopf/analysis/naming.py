"""Names for points, from their swept values."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from nvmeopf.results.records import PointRecord
from nvmeopf.results.table import label_text
from nvmeopf.schema.workload import parse_link
from nvmeopf.units import format_speed, parse_size

_STACKS = {"opf": "oPF", "stock": "stock", "kernel": "kernel", "local": "local"}
# These go without saying.
_USUAL = (("execute", "on_arrival"), ("host", "opf"))


def belongs_to_stack(key: str) -> bool:
    first, last = key.split(".")[0], key.split(".")[-1]
    return first in ("stack", "host", "execute", "transport", "knobs") or last in (
        "window",
        "latency_budget",
    )


def canonical(key: str, value: Any) -> str:
    """The same for 4k and 4096, and for 10G and 10Gbps."""
    text = label_text(value).lower()
    with suppress(ValueError):
        return str(parse_link(value) if key == "link" else parse_size(text))
    return text


def short_key(key: str, swept: list[str]) -> str:
    """Its last part, unless that would be ambiguous."""
    ending = key.split(".")[-1]
    is_unique = [each.split(".")[-1] for each in swept].count(ending) == 1
    return ending if is_unique else key.removeprefix("tenants.")


def link_name(point: PointRecord) -> str:
    if not point.has_fabric:
        return "no fabric"
    if point.crosses_nodes:
        return "the cluster's network"
    return f"shaped {format_speed(point.link)}" if point.link else "loopback"


def describe_value(point: PointRecord, key: str, value: Any, swept: list[str]) -> str:
    name = short_key(key, swept)
    if key == "link":
        return link_name(point)
    if key == "stack":
        return _STACKS[point.stack]
    return label_text(value) if name in ("pattern", "execute") else f"{name} {label_text(value)}"


def _describe(point: PointRecord, keys: list[str], swept: list[str]) -> list[str]:
    return [
        describe_value(point, key, point.labels[key], swept)
        for key in keys
        if (point.labels[key] is not None or key == "link")
        and (key, point.labels[key]) not in _USUAL
    ]


def _window(window: int, policy: str | None, *, exact: bool) -> str:
    if policy and exact and policy not in ("adaptive", "scan"):
        return f"window {window} ({policy})"
    return f"window {policy or window}"


def describe_series(point: PointRecord, swept: list[str], *, exact: bool = True) -> str:
    """Unless `exact`, a policy's window goes by the policy alone, whatever it chose here."""
    windows = {(one.window, one.window_policy) for one in point.tenants if one.window}
    settings = [key for key in swept if belongs_to_stack(key) and key != "stack"]
    if len(windows) <= 1:
        settings = [key for key in settings if not key.endswith(".window")]
    words = [_STACKS[point.stack]]
    words += [_window(*each, exact=exact) for each in windows if len(windows) == 1]
    return ", ".join(words + _describe(point, settings, swept))


def describe_point(point: PointRecord, swept: list[str]) -> tuple[str, str]:
    """Names for a point's workload and for its series."""
    workload = _describe(point, [key for key in swept if not belongs_to_stack(key)], swept)
    workload = [f"{point.alone} alone", *workload] if point.alone else workload
    return ", ".join(workload) or "all", describe_series(point, swept)


def describe_rest(point: PointRecord, place: dict[str, Any], shown: Collection[str]) -> str:
    """What tells a point from the others at its `place` in a figure that shows the keys `shown`."""
    swept = list(place)
    words = [] if "stack" in shown else [_STACKS[point.stack]]
    for key in (key for key in swept if key not in shown and key != "stack"):
        if not key.endswith(".window"):
            words += _describe(point, [key], swept)
        elif any(tenant.window for tenant in point.tenants):
            words.append(describe_value(point, key, place[key] or "auto", swept))
    return ", ".join(words) or "all"
