"""Which SPDK a running target is built on, by its own account."""

import re
from dataclasses import dataclass
from typing import Any

from nvmeopf.control import rpc
from nvmeopf.control.models import UUID_NQN_PREFIX
from nvmeopf.errors import RpcError
from nvmeopf.node.spdk import PINNED, SUPPORTED

INFO: rpc.Call = ("opf_get_info", {})

_LABEL = "[A-Za-z](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_UUID = "[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_DOMAIN_NQN = rf"nqn\.[0-9]{{4}}-[0-9]{{2}}\.{_LABEL}(?:\.{_LABEL})*:.+"


@dataclass(frozen=True)
class Release:
    spdk: str = PINNED
    has_dhchap: bool = False

    @classmethod
    def from_answer(cls, outcome: Any) -> "Release":
        """To INFO. A data path that is too old for it has only one SPDK."""
        if rpc.is_unknown_method(outcome):
            return cls()
        if isinstance(outcome, RpcError):
            raise outcome
        return cls(outcome["spdk"], outcome["dhchap"])

    @property
    def why_no_dhchap(self) -> str | None:
        if self.has_dhchap:
            return None
        if self.spdk == PINNED:
            return f"it runs SPDK {PINNED}, and DH-HMAC-CHAP needs {' or '.join(SUPPORTED)}"
        return f"its SPDK {self.spdk} was built without OpenSSL 3, which DH-HMAC-CHAP needs"

    def why_not_host(self, hostnqn: str) -> str | None:
        """An installed SPDK takes only the specification's two forms."""
        rest = hostnqn.removeprefix(UUID_NQN_PREFIX)
        if self.spdk == PINNED or re.fullmatch(_DOMAIN_NQN if rest == hostnqn else _UUID, rest):
            return None
        return (
            f"SPDK {self.spdk} does not take the host NQN {hostnqn}, which breaks NVMe's rules. "
            "Give that host one from nvme gen-hostnqn"
        )


def release_of(endpoint: rpc.Endpoint) -> Release:
    return Release.from_answer(*rpc.call_all(endpoint, [INFO], timeout=5))
