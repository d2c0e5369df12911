"""One file at several sizes: an entry of `scales` is laid over the rest."""

from collections.abc import Collection
from typing import Any

from nvmeopf.document import Document
from nvmeopf.experiment.spec.group import TIMES
from nvmeopf.experiment.spec.setup import Setup, least_size
from nvmeopf.validation import quote, unknown_key

# The built-in scales: the file as it is, and the briefest run that still tries all of it.
FULL, SMOKE = "full", "smoke"

_SMOKE_SECONDS, _SMOKE_WARMUP = 0.1, 0.02
# Without a cluster, more would only crowd this machine.
_SMOKE_PAIRS = 2
_SMOKE_CORES = 2


def _merge(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merge(base.get(key), value) for key, value in over.items()}


def _scales(document: Document, known_keys: Collection[str]) -> dict[str, dict[str, Any]]:
    scales = document.data.get("scales", {})
    if not isinstance(scales, dict):
        raise document.error(("scales",), "must be a mapping of names to what each changes")
    for name, changes in scales.items():
        if not isinstance(changes, dict):
            raise document.error(("scales", name), "must be a mapping of keys to values")
        if name.lower() in (FULL, SMOKE):
            raise document.error(("scales", name), "is built in; choose another name")
        for key in changes:
            if key not in known_keys:
                raise document.error(("scales", name, key), unknown_key(key, list(known_keys)))
    return scales


def at_scale(document: Document, scale: str | None, known_keys: Collection[str]) -> Document:
    """The document with the scale applied. Errors in what the scale sets point at its lines."""
    scales = _scales(document, known_keys)
    data = {key: value for key, value in document.data.items() if key != "scales"}
    if scale in (None, FULL, SMOKE):
        return Document(document.path, data, document.lines)
    if scale not in scales:
        names = ", ".join([FULL, *scales, SMOKE])
        raise document.error(("scales",), f"there is no scale {quote(scale)}, only {names}")
    own = {path[2:]: line for path, line in document.lines.items() if path[:2] == ("scales", scale)}
    return Document(document.path, _merge(data, scales[scale]), document.lines | own)


def briefly(setup: Setup, *, on_cluster: bool = False) -> Setup:
    """A point at the smoke scale."""
    seconds, warmup = min(setup.seconds, _SMOKE_SECONDS), min(setup.warmup, _SMOKE_WARMUP)
    changes: dict[str, Any] = {"warmup": warmup, "samples": 0, "calibrate": False}
    changes["options"] = setup.options.briefly()
    if setup.pairs and not on_cluster:
        changes["pairs"] = min(setup.pairs, _SMOKE_PAIRS)
    changes["target_cores"] = min(setup.target_cores, _SMOKE_CORES)
    if "pairs" in changes or setup.tool == "fio":
        size = setup.device.size or least_size(setup.model_copy(update=changes))
        changes["device"] = setup.device.model_copy(update={"size": size})
    return hurried(setup, seconds).model_copy(update=changes)


_LEAST_INTERVAL = 0.01


def hurried(setup: Setup, seconds: float) -> Setup:
    """The same course of events in fewer seconds."""
    factor, groups = seconds / setup.seconds, {}
    for name, group in setup.tenants.items():
        times = {key: time * factor for key in (*TIMES, "delete") if (time := getattr(group, key))}
        groups[name] = group.model_copy(update=times)
    interval = setup.interval and max(setup.interval * factor, _LEAST_INTERVAL)
    return setup.model_copy(update={"tenants": groups, "seconds": seconds, "interval": interval})
