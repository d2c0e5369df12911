"""A host's keys, in the text formats of NVMe."""

import base64
import hashlib
import re
import secrets
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from nvmeopf.errors import InputError
from nvmeopf.schema.base import Output

_SECRET_SIZE = 32


@dataclass(frozen=True)
class KeyFormat:
    """A prefix, the number of a hash, and in base64 a secret with its checksum."""

    prefix: str
    # The one in new keys.
    usual_hash: str

    def text_of(self, hash_number: str, secret: bytes) -> str:
        checked = secret + zlib.crc32(secret).to_bytes(4, "little")
        return f"{self.prefix}:{hash_number}:{base64.b64encode(checked).decode()}:"

    def new_key(self) -> str:
        return self.text_of(self.usual_hash, secrets.token_bytes(_SECRET_SIZE))

    def is_key(self, text: str) -> bool:
        """Whether the text is a whole key, by its checksum."""
        with suppress(ValueError):
            if found := re.fullmatch(rf"{self.prefix}:(0[0-3]):([^:]+):", text):
                secret = base64.b64decode(found[2], validate=True)[:-4]
                return len(secret) in (32, 48, 64) and self.text_of(found[1], secret) == text
        return False


DHCHAP = KeyFormat("DHHC-1", "00")
# Only with a hash can a target tell how a release of nvme-cli has derived its PSK from the key.
TLS = KeyFormat("NVMeTLSkey-1", "01")


def key_id(key: str) -> str:
    """What a key goes by wherever it may not be shown. It gives nothing away."""
    return hashlib.sha256(key.encode()).hexdigest()[:16]


def ctrl_key_name(host_key_id: str) -> str:
    """What the controller key that was made together with that host key is stored under."""
    return f"{host_key_id}:ctrl"


# By each key of HostKey: its format, and the variable in which our hosts look for its file.
KEY_KINDS = {
    "key": (DHCHAP, "OPF_DHCHAP_KEY_FILE"),
    "ctrl_key": (DHCHAP, "OPF_DHCHAP_CTRL_KEY_FILE"),
    "tls_key": (TLS, "OPF_TLS_KEY_FILE"),
}


def read_key(kind: str, file: Path, field: str) -> str:
    """No error names the file, since a key may have been given in its place."""
    key_format = KEY_KINDS[kind][0]
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as text:
            key = text.read(1000).strip()
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", field) from None
    if not key_format.is_key(key):
        raise InputError(f"does not hold a whole {key_format.prefix} key in UTF-8", field)
    return key


class HostKey(Output):
    """Some of one host's keys. The others are null."""

    hostnqn: str
    key: str | None = Field(default=None, repr=False)
    """What the host proves by DH-HMAC-CHAP, as `nvme connect --dhchap-secret` takes it."""
    ctrl_key: str | None = Field(default=None, repr=False)
    """What the target proves to a host that asks, as `--dhchap-ctrl-secret` takes it."""
    tls_key: str | None = Field(default=None, repr=False)
    """For TLS, in NVMe's PSK interchange format."""

    def present(self) -> dict[str, str]:
        """Those that are not null, by their names in KEY_KINDS."""
        return self.model_dump(include=set(KEY_KINDS), exclude_none=True)
