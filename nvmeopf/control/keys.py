"""DH-HMAC-CHAP keys, in the text form that NVMe specifies."""

import base64
import hashlib
import re
import secrets
import zlib
from contextlib import suppress

_SECRET_SIZE = 32


def _text(secret: bytes, transform: str = "00") -> str:
    checked = secret + zlib.crc32(secret).to_bytes(4, "little")
    return f"DHHC-1:{transform}:{base64.b64encode(checked).decode()}:"


def new_key() -> str:
    return _text(secrets.token_bytes(_SECRET_SIZE))


def is_key(text: str) -> bool:
    """Whole, by its checksum."""
    with suppress(ValueError):
        if found := re.fullmatch(r"DHHC-1:(0[0-3]):([^:]+):", text):
            secret = base64.b64decode(found[2], validate=True)[:-4]
            return len(secret) in (32, 48, 64) and _text(secret, found[1]) == text
    return False


def key_id(key: str) -> str:
    """What a key goes by wherever it may not be shown. It gives nothing away."""
    return hashlib.sha256(key.encode()).hexdigest()[:16]
