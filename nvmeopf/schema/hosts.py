"""Who may connect to a tenant: hosts by NQN, and source addresses."""

import ipaddress
import re
from contextlib import suppress
from typing import Annotated, Any, Literal
from uuid import NAMESPACE_URL, UUID, uuid4, uuid5

from pydantic import AfterValidator, BeforeValidator, Field

from nvmeopf.schema.base import Input, Output
from nvmeopf.schema.fields import UUID_NQN_PREFIX, Model
from nvmeopf.validation import quote

MAX_HOSTS = 32
MAX_SOURCES = 32

_MAX_NQN = 223
# Real hosts break the specification's other rules. Linux splits its connect options at a comma.
_NQN = r"nqn\.[^\s,]+"


def _nqn(text: str) -> str:
    if not re.fullmatch(_NQN, text) or not text.isprintable():
        raise ValueError(
            f"{quote(text)} is not an NQN such as nqn.2026-01.org.example:host1, "
            "without spaces or commas"
        )
    if (length := len(text.encode())) > _MAX_NQN:
        raise ValueError(f"an NQN has at most {_MAX_NQN} bytes, not {length}")
    return text


def _network(text: str) -> str:
    with suppress(ValueError):
        interface = ipaddress.ip_interface(text)
        if interface.ip == interface.network.network_address and "%" not in text:
            return str(interface.network)
    raise ValueError(f"{quote(text)} is not an IP address, or a network such as 192.0.2.0/24")


Nqn = Annotated[
    str,
    AfterValidator(_nqn),
    Field(json_schema_extra={"pattern": f"^{_NQN}$", "maxLength": _MAX_NQN}),
]
_Networks = Annotated[
    list[Annotated[str, AfterValidator(_network), Field(examples=["192.0.2.0/24"])]],
    Field(max_length=MAX_SOURCES),
]
Sources = Annotated[
    _Networks,
    BeforeValidator(
        lambda value: [] if value in ("any", ["any"]) else value,
        json_schema_input_type=_Networks | Literal["any"],
    ),
]


class Host(Model):
    hostnqn: str
    hostid: UUID

    @classmethod
    def generate(cls, hostid: UUID | None = None) -> "Host":
        hostid = hostid or uuid4()
        return cls(hostnqn=f"{UUID_NQN_PREFIX}{hostid}", hostid=hostid)


class NewHost(Input):
    hostnqn: Nqn | None = None
    """As in the host's /etc/nvme/hostnqn. Left out, it is made from `hostid`."""
    hostid: UUID | None = None
    """As in /etc/nvme/hostid. Left out, it follows from `hostnqn`, or else is new."""

    def resolve(self) -> Host:
        if not self.hostnqn:
            return Host.generate(self.hostid)
        # Linux refuses one host NQN with two IDs, so every tenant must arrive at the same one.
        try:
            derived = UUID(self.hostnqn.removeprefix(UUID_NQN_PREFIX))
        except ValueError:
            derived = uuid5(NAMESPACE_URL, self.hostnqn)
        return Host(hostnqn=self.hostnqn, hostid=self.hostid or derived)


def _host_from_text(value: Any) -> Any:
    """As the command line has it: NQN or `new`, and perhaps a comma and the host's ID."""
    if not isinstance(value, str):
        return value
    hostnqn, comma, hostid = value.partition(",")
    named = {} if hostnqn == "new" else {"hostnqn": hostnqn}
    return named | ({"hostid": hostid} if comma else {})


_HostText = Annotated[str, Field(examples=["new", "nqn.2026-01.org.example:host1"])]
NewHosts = Annotated[
    list[
        Annotated[
            NewHost, BeforeValidator(_host_from_text, json_schema_input_type=NewHost | _HostText)
        ]
    ],
    Field(max_length=MAX_HOSTS),
]


class Connection(Output):
    """A host that is connected to a tenant, from one address."""

    tenant: str
    hostnqn: str
    address: str
    io_queues: int


Disconnected = Annotated[
    list[Connection] | None,
    Field(
        description="The hosts that this request cut off; other answers have none. "
        "Null if the target could not say who was connected."
    ),
]
