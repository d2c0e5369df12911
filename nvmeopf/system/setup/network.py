"""Tunes the kernel's network settings and the node's interface, and remembers what they were."""

import os
from pathlib import Path
from typing import Any

from nvmeopf.errors import NodeError
from nvmeopf.system.commands import text_if_any
from nvmeopf.system.hardware import ip
from nvmeopf.system.linux.kernel import output_of
from nvmeopf.system.setup.records import RECORDS, TaskReport, read_record

_SYSCTLS = RECORDS / "sysctls.json"
_LINK = RECORDS / "link.json"
# ip's name for each setting in what it prints.
_SHOWN_AS = {"mtu": "mtu", "txqueuelen": "txqlen"}


def _file(name: str) -> Path:
    return Path("/proc/sys", name.replace(".", "/"))


def _value(name: str) -> str:
    return " ".join(text_if_any(_file(name)).split())


def _set(report: TaskReport, name: str, value: str) -> None:
    old = _value(name)
    if old != value and report.change(f"set {name} from {old} to {value}"):
        try:
            _file(name).write_text(value)
        except OSError as error:
            raise NodeError(f"the kernel refuses {name} = {value}: {error.strerror}") from error


def _at_least(least: str, old: str) -> str:
    pairs = zip(least.split(), old.split(), strict=True)
    return " ".join(max(pair, key=int) for pair in pairs)


def set_sysctls(
    report: TaskReport, exactly: dict[str, str], at_least: dict[str, str]
) -> dict[str, str]:
    """Return the values now in force. Those that we set before and are not named are restored."""
    before, names = read_record(_SYSCTLS), {*exactly, *at_least}
    usable = sorted(name for name in names if os.access(_file(name), os.W_OK))
    if lacking := sorted(exactly.keys() - usable):
        report.notes.append(f"these cannot be set here, and were left out: {', '.join(lacking)}")
    old = {name: before.get(name, _value(name)) for name in usable}
    values = {name: exactly.get(name) or _at_least(at_least[name], old[name]) for name in usable}
    report.write_record(_SYSCTLS, before | old)
    for name, value in (before | values).items():
        if os.access(_file(name), os.W_OK):
            _set(report, name, value)
    if before.keys() - old.keys():
        report.write_record(_SYSCTLS, old)
    return values


def _interface_with(address: str) -> dict[str, Any] | None:
    for each in ip("address", "show"):
        if any(own.get("local") == address for own in each["addr_info"]):
            return each
    return None


def _set_link(report: TaskReport, interface: dict[str, Any], settings: dict[str, int]) -> None:
    name = interface["ifname"]
    for key, value in settings.items():
        old = interface.get(_SHOWN_AS[key], 0)
        if old != value and report.change(f"set {key} of {name} from {old} to {value}"):
            output_of("ip", "link", "set", "dev", name, key, str(value))


def _restore_link(report: TaskReport, before: dict[str, Any], keys: set[str]) -> None:
    named = (each for each in ip("address", "show") if each["ifname"] == before["interface"])
    if interface := _interface_with(before["address"]) or next(named, None):
        _set_link(report, interface, {key: before["old"][key] for key in sorted(keys)})


def set_interface(report: TaskReport, address: str, settings: dict[str, int]) -> None:
    """Set up the interface that has `address`, and restore what `settings` no longer names."""
    before = read_record(_LINK)
    old = before["old"] if before.get("address") == address else {}
    old = {key: value for key, value in old.items() if key in settings}
    if dropped := before.get("old", {}).keys() - old.keys():
        _restore_link(report, before, dropped)
    if not settings:
        return report.write_record(_LINK, {})
    if not (interface := _interface_with(address)):
        raise NodeError(f"no interface has the address {address}")
    old = {key: old.get(key, interface.get(_SHOWN_AS[key], 0)) for key in settings}
    now = {"address": address, "interface": interface["ifname"], "settings": settings, "old": old}
    report.write_record(_LINK, now)
    try:
        return _set_link(report, interface, settings)
    except NodeError:
        # Otherwise each boot would try it again.
        report.write_record(_LINK, {**now, "settings": before.get("settings", {})})
        raise


def set_interface_at_boot(report: TaskReport) -> None:
    if (wanted := read_record(_LINK)).get("settings"):
        set_interface(report, wanted["address"], wanted["settings"])
