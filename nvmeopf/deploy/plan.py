"""What a node is to get, from what it is for, what it has and the variables.

The roles read it as the variable `nvmeopf`.
"""

import hashlib
import ipaddress
from pathlib import Path
from typing import Any

from nvmeopf.deploy import parcels
from nvmeopf.deploy.settings import DeploySettings
from nvmeopf.deploy.steps.survey import COMMAND, system
from nvmeopf.errors import InputError, NodeError
from nvmeopf.paths import shipped
from nvmeopf.spdk.build import can_build, listed_packages, source_digest
from nvmeopf.units import MIB

Facts = dict[str, Any]

_PORTABLE = DeploySettings().march
_PORTABLE_NEEDS = ("ssse3", "sse4_1", "sse4_2", "popcnt")
# The first releases whose libaio has a new name, for its 64-bit time_t.
_T64_SINCE = {"debian": 13, "ubuntu": 24}
_SYSCTL_MINIMA = {
    "net.core.rmem_max": "16777216",
    "net.core.wmem_max": "16777216",
    "net.ipv4.tcp_rmem": "4096 131072 16777216",
    "net.ipv4.tcp_wmem": "4096 16384 16777216",
    "net.core.somaxconn": "4096",
    "net.ipv4.tcp_max_syn_backlog": "4096",
    "net.core.netdev_max_backlog": "8192",
}
_SYSCTLS = {"net.ipv4.tcp_slow_start_after_idle": "0"}


def _check(found: Facts) -> None:
    if found["distribution"] not in _T64_SINCE:
        raise NodeError(f"it runs {found['distribution']}, and not Debian or Ubuntu")
    if found["architecture"] != "x86_64":
        raise NodeError(f"its CPU is {found['architecture']}, and the data path needs x86_64")
    if lacking := [flag for flag in _PORTABLE_NEEDS if flag not in found["cpu_flags"]]:
        raise NodeError(
            f"its CPU lacks {', '.join(lacking)}, which DPDK needs. "
            "A virtual machine may need a newer CPU model"
        )


def _packages(node: Facts, found: Facts) -> list[str]:
    major = found["release"].partition(".")[0]
    is_t64 = not major.isdigit() or int(major) >= _T64_SINCE[found["distribution"]]
    return [
        *("libaio1t64" if is_t64 else "libaio1", "libnuma1", "libuuid1", "iproute2"),
        *["kmod"] * bool(node["drives"]),
        *["python3-venv", "openssh-client"] * node["has_api"],
    ]


def _tools(node: Facts) -> list[str]:
    """Only kernel hosts and some experiments need these."""
    if node["is_initiator"]:
        return ["fio", "kmod", "nvme-cli"]
    return ["fio", "kmod"] if node["has_scratch"] else []


def _missing(packages: list[str], found: Facts) -> list[str]:
    return [name for name in packages if name not in found["packages"]]


def _build_name(found: Facts, march: str) -> str:
    """The same for every node that can share the build."""
    if march == "native":
        cpu = " ".join([found["cpu_model"], *found["cpu_flags"]])
        march += hashlib.sha256(cpu.encode()).hexdigest()[:8]
    release = "".join(filter(lambda each: each.isalnum() or each == ".", found["release"]))
    return f"{source_digest()}-{found['distribution']}{release}-{march}"


def _suits_own_build(found: Facts, settings: DeploySettings) -> bool:
    is_alike = all(found[key] == value for key, value in system().items())
    return is_alike and settings.march == _PORTABLE and not settings.build_on_node and can_build()


def _build_packages(*, has_prefix: bool, has_perf: bool) -> list[str]:
    lists = ["packages.txt"] * has_perf + ["packages-installed.txt"] * has_prefix
    names = [name for each in lists for name in listed_packages(shipped("datapath") / each)]
    # SPDK links it wherever it finds it.
    return list(dict.fromkeys(names + ["libkeyutils-dev"] * has_prefix))


def _build(node: Facts, found: Facts, settings: DeploySettings, *, is_check: bool) -> Facts:
    name, spdk = _build_name(found, settings.march), found.get("spdk")
    is_own = not spdk and _suits_own_build(found, settings)
    # perf comes from the pinned SPDK, which such a node otherwise does without.
    has_perf = not spdk or (node["is_initiator"] and settings.install_tools)
    kind = {key: found[key] for key in system()}
    facts = {"version": 1, "sources": source_digest(), **kind, "march": settings.march}
    if spdk:
        name += f"-spdk{spdk['release']}-{spdk['fingerprint']}{'-perf' * has_perf}"
        facts |= {"spdk": spdk["release"], "spdk_prefix": spdk["prefix"], "has_perf": has_perf}
    archive = parcels.place(f"{name}-{'here' if is_own else 'node'}.tar.gz")
    is_new, sources = name not in found["builds"], None
    if is_new and not is_check and not archive.exists():
        if is_own:
            parcels.own_build(archive.name, facts)
        else:
            sources = str(parcels.sources(with_spdk=has_perf))
    return {
        "name": name,
        "is_new": is_new,
        "archive": str(archive),
        "sources": sources,
        "packages": _missing(_build_packages(has_prefix=bool(spdk), has_perf=has_perf), found),
        "has_perf": has_perf,
        "make": [
            "all",
            *["spdk-host"] * has_perf,
            *([f"SPDK_PREFIX={spdk['prefix']}"] if spdk else []),
        ],
        "march": settings.march,
        "cflags": "-O2 -g" + f" -march={settings.march}" * (settings.march != _PORTABLE),
        "jobs": found["cores"],
        "facts": facts,
    }


def _hugepages(node: Facts, settings: DeploySettings) -> dict[str, int]:
    needs: dict[str, int] = node["hugepages"]
    if settings.hugepages is None:
        return needs
    each = -(-settings.hugepages // (MIB * max(len(needs), 1)))
    return dict.fromkeys(needs, each) if each else {}


def _network(node: Facts, settings: DeploySettings) -> Facts:
    link = settings.model_dump(include={"mtu", "txqueuelen"}, exclude_none=True)
    tuning = {"exactly": _SYSCTLS | settings.sysctls, "at_least": _SYSCTL_MINIMA, "link": link}
    chosen = tuning if settings.tune_network else {key: {} for key in tuning}
    return {"address": node["address"], **chosen}


def _unit_word(text: str) -> str:
    """As one argument in a unit's ExecStart."""
    for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%"), ("$", "$$")):
        text = text.replace(special, escaped)
    return f'"{text}"'


def _wheels(folder: str) -> list[Path]:
    if not (found := sorted(Path(folder).glob("*.whl"))):
        raise InputError(f"there are no wheels in {folder}", "nvmeopf_api_wheels")
    return found


def _api(found: Facts, settings: DeploySettings, *, is_check: bool) -> Facts:
    if found["has_other_command"]:
        raise NodeError(f"{COMMAND} is there and is not ours: remove it, or leave out `api`")
    if not settings.api_tls_cert and (settings.api_tls_key or settings.api_tls_client_ca):
        raise InputError("is needed with the other TLS files", "nvmeopf_api_tls_cert")
    files = {
        "tls-cert": settings.api_tls_cert,
        "tls-key": settings.api_tls_key,
        "tls-client-ca": settings.api_tls_client_ca,
    }
    options = {"host": settings.api_address, "port": settings.api_port, **files}
    wheel, address = parcels.wheel(), ipaddress.ip_address(settings.api_address)
    name = f"{wheel.parent.name}-python{found['python']}"
    loopback = "::1" if address.version == 6 else "127.0.0.1"
    wheels = _wheels(settings.api_wheels) if settings.api_wheels else []
    is_new = name not in found["venvs"]
    return {
        "venv": name,
        "is_new": is_new,
        "parcel": str(parcels.for_pip(wheel, wheels)) if is_new and not is_check else None,
        "wheel": wheel.name,
        "has_wheels": bool(wheels),
        "files": list(filter(None, files.values())),
        "options": [_unit_word(f"--{key}={value}") for key, value in options.items() if value],
        "reached_at": loopback if address.is_unspecified else str(address),
        "port": settings.api_port,
    }


def undo_plan(node: Facts, found: Facts, settings: DeploySettings) -> Facts:
    return {
        "notes": [],
        "has_systemd": found["has_systemd"],
        "had_api": found["has_api"],
        "has_other_command": found["has_other_command"],
        "may_stop_targets": settings.stop_targets,
        "drives": {},
        "take_drives": [],
        "hugepages": {},
        "network": _network(node, DeploySettings(tune_network=False)),
    }


def _left_out(node: Facts, found: Facts) -> list[str]:
    """What a container cannot do."""
    notes = []
    if not found["has_systemd"]:
        notes.append("systemd does not run here, so nothing is restarted, or started at boot")
        if node["has_api"]:
            notes.append("the API is installed but not started: run nvmeopf serve on the node")
    if node["drives"] and not found["can_write_sys"]:
        names = ", ".join(node["drives"].values())
        notes.append(f"/sys is read-only here, so there are no hugepages and no binding of {names}")
    return notes


def deploy_plan(node: Facts, found: Facts, settings: DeploySettings, *, is_check: bool) -> Facts:
    _check(found)
    notes = _left_out(node, found)
    if not found["can_write_sys"]:
        node = {**node, "drives": {}, "hugepages": {}}
    return {
        **undo_plan(node, found, settings),
        "notes": notes,
        "had_drives": found["has_drives"],
        "may_stop_targets": False,
        "api": _api(found, settings, is_check=is_check) if node["has_api"] else {},
        "packages": _missing(_packages(node, found), found),
        "tools": _missing(_tools(node), found) if settings.install_tools else [],
        "build": _build(node, found, settings, is_check=is_check),
        "steps": str(parcels.steps_file()),
        "drives": node["drives"],
        "take_drives": settings.take_drives,
        "hugepages": _hugepages(node, settings),
        "network": _network(node, settings),
    }
