"""Which SPDK a running target is built on, by its own account."""

from dataclasses import dataclass
from typing import Any

from nvmeopf.control import rpc
from nvmeopf.errors import RpcError
from nvmeopf.node.spdk import PINNED, SUPPORTED

INFO: rpc.Call = ("opf_get_info", {})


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


def release_of(endpoint: rpc.Endpoint) -> Release:
    return Release.from_answer(*rpc.call_all(endpoint, [INFO], timeout=5))
