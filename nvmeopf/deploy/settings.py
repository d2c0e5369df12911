"""The playbooks' variables. docs/guides/deploy.md has each, with `nvmeopf_` before its name."""

import json
import re
from collections.abc import Mapping
from ipaddress import ip_address
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from nvmeopf.errors import InputError
from nvmeopf.schema.base import Input
from nvmeopf.schema.cluster import SpdkPrefix
from nvmeopf.schema.fields import Period
from nvmeopf.units import parse_size
from nvmeopf.validation import parse, quote, unknown_key

PREFIX = "nvmeopf_"


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text) or not text.isprintable():
            raise ValueError(f"{quote(text)} is not {what}")
        return text

    return AfterValidator(check)


def _list(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _mapping(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError(f"must be a mapping, in JSON, not {quote(value)}") from None


_Path = Annotated[str, _matching("/.*", "an absolute path")]
_SysctlName = Annotated[str, _matching(r"net(\.[A-Za-z0-9_-]+)+", "a sysctl under net")]
_SysctlValue = Annotated[
    str,
    BeforeValidator(lambda value: " ".join(str(value).split())),
    _matching(".+", "a sysctl's value"),
]


class DeploySettings(Input):
    march: Annotated[str, _matching("[a-z0-9][a-z0-9_.-]{0,40}", "a name for -march")] = "nehalem"
    build_on_node: bool = False
    spdk_prefix: SpdkPrefix | None = None
    install_tools: bool = True

    take_drives: Annotated[list[str], BeforeValidator(_list)] = Field(default=[])
    hugepages: Annotated[int, BeforeValidator(parse_size)] | None = None

    tune_network: bool = True
    sysctls: Annotated[dict[_SysctlName, _SysctlValue], BeforeValidator(_mapping)] = Field(
        default={}
    )
    mtu: Annotated[int, Field(ge=1280, le=65536)] | None = None
    txqueuelen: Annotated[int, Field(ge=1, le=2**20)] | None = None

    api_address: Annotated[str, AfterValidator(lambda text: str(ip_address(text)))] = "127.0.0.1"
    api_port: Annotated[int, Field(ge=1, le=65535)] = 8420
    api_tls_cert: _Path | None = None
    api_tls_key: _Path | None = None
    api_tls_client_ca: _Path | None = None
    api_audit_retention: Period | None = None
    api_wheels: _Path | None = None

    stop_targets: bool = False


def read_settings(variables: Mapping[str, Any]) -> DeploySettings:
    """Check the variables whose names start with `nvmeopf_`, and ignore the others."""
    ours = {name: value for name, value in variables.items() if name.startswith(PREFIX)}
    known = [f"{PREFIX}{name}" for name in DeploySettings.model_fields]
    if unknown := [name for name in ours if name not in known]:
        raise InputError(unknown_key(unknown[0], known), unknown[0])
    try:
        return parse(DeploySettings, {name.removeprefix(PREFIX): ours[name] for name in ours})
    except InputError as error:
        raise InputError(error.problem, f"{PREFIX}{error.field}") from error
