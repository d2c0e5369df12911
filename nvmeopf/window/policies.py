"""Window policies of researchers' own, which an experiment names as it names `auto`."""

import re
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from numbers import Integral

from nvmeopf.errors import InputError
from nvmeopf.schema.workload import Workload
from nvmeopf.validation import quote

WindowPolicy = Callable[[Workload], int]

BUILT_IN = ("auto", "adaptive", "scan")

_registered: dict[str, WindowPolicy] = {}


def add_window_policy(name: str, policy: WindowPolicy) -> None:
    """Let experiments that this process runs say `window: NAME`."""
    if name in BUILT_IN or not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        rule = f"be lower-case letters, digits, - and _, and none of {', '.join(BUILT_IN)}"
        raise InputError(f"must {rule}, not {quote(name)}", "name")
    _registered[name] = policy


@cache
def _installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="nvmeopf.window_policies")}


def own_policies() -> list[str]:
    return sorted({*_registered, *_installed()})


def apply_policy(name: str, workload: Workload) -> int:
    window = (_registered.get(name) or _installed()[name].load())(workload)
    if not isinstance(window, Integral) or int(window) < 1:
        raise InputError(f"the policy {name} gave {quote(window)}, and not a whole number from 1")
    return int(window)
