"""Tunes the kernel's network settings and the node's interface, and remembers what they were."""

import json
import os
from pathlib import Path
from typing import Any

from nvmeopf.deploy.steps.job import RECORDS, StepRun, recall, text_of
from nvmeopf.errors import NodeError
from nvmeopf.system.linux.kernel import output_of

_SYSCTLS = RECORDS / "sysctls.json"
LINK = RECORDS / "link.json"
# ip's name for each setting in what it prints.
_SHOWN_AS = {"mtu": "mtu", "txqueuelen": "txqlen"}


def _file(name: str) -> Path:
    return Path("/proc/sys", name.replace(".", "/"))


def _set(job: StepRun, name: str, value: str) -> None:
    old = text_of(_file(name))
    if old != value and job.will(f"set {name} from {old} to {value}"):
        try:
            _file(name).write_text(value)
        except OSError as error:
            raise NodeError(f"the kernel refuses {name} = {value}: {error.strerror}") from error


def _at_least(least: str, old: str) -> str:
    pairs = zip(least.split(), old.split(), strict=True)
    return " ".join(max(pair, key=int) for pair in pairs)


def tune_sysctls(job: StepRun, exactly: dict[str, str], at_least: dict[str, str]) -> dict[str, Any]:
    """Returns those `in_force`. Any that we set before and are not named are put back."""
    before, names = recall(_SYSCTLS), {*exactly, *at_least}
    usable = sorted(name for name in names if os.access(_file(name), os.W_OK))
    if lacking := sorted(exactly.keys() - usable):
        job.notes.append(f"these cannot be set here, and were left out: {', '.join(lacking)}")
    old = {name: before.get(name, text_of(_file(name))) for name in usable}
    values = {name: exactly.get(name) or _at_least(at_least[name], old[name]) for name in usable}
    job.remember(_SYSCTLS, before | old)
    for name, value in (before | values).items():
        if os.access(_file(name), os.W_OK):
            _set(job, name, value)
    if before.keys() - old.keys():
        job.remember(_SYSCTLS, old)
    return {"in_force": values}


def _interfaces() -> list[dict[str, Any]]:
    return list(json.loads(output_of("ip", "-json", "address", "show")))


def _interface_with(address: str) -> dict[str, Any] | None:
    for each in _interfaces():
        if any(own.get("local") == address for own in each["addr_info"]):
            return each
    return None


def _set_link(job: StepRun, interface: dict[str, Any], settings: dict[str, int]) -> None:
    name = interface["ifname"]
    for key, value in settings.items():
        old = interface.get(_SHOWN_AS[key], 0)
        if old != value and job.will(f"set {key} of {name} from {old} to {value}"):
            output_of("ip", "link", "set", "dev", name, key, str(value))


def _restore_link(job: StepRun, before: dict[str, Any], keys: set[str]) -> None:
    named = (each for each in _interfaces() if each["ifname"] == before["interface"])
    if interface := _interface_with(before["address"]) or next(named, None):
        _set_link(job, interface, {key: before["old"][key] for key in sorted(keys)})


def tune_link(job: StepRun, address: str, settings: dict[str, int]) -> None:
    """Of the interface that has `address`."""
    before = recall(LINK)
    old = before["old"] if before.get("address") == address else {}
    old = {key: value for key, value in old.items() if key in settings}
    if dropped := before.get("old", {}).keys() - old.keys():
        _restore_link(job, before, dropped)
    if not settings:
        return job.remember(LINK, {})
    if not (interface := _interface_with(address)):
        raise NodeError(f"no interface has the address {address}")
    old = {key: old.get(key, interface.get(_SHOWN_AS[key], 0)) for key in settings}
    now = {"address": address, "interface": interface["ifname"], "settings": settings, "old": old}
    job.remember(LINK, now)
    try:
        return _set_link(job, interface, settings)
    except NodeError:
        # Or each boot would try it again.
        job.remember(LINK, {**now, "settings": before.get("settings", {})})
        raise
