"""The pre-shared key (PSK) of TLS that Linux's keyring holds, as NVMe/TCP derives it from a key.

nvme-cli would derive it too, but takes the key only on its command line.
"""

import base64
import hmac
import zlib

_MAX_CONTEXT = 255
# By a key's length: the hash's name, and its number.
_HASHES = {32: ("sha256", "01"), 48: ("sha384", "02")}


def _expand(secret: bytes, label: str, context: str) -> bytes:
    """HKDF-Extract with no salt, and one block of HKDF-Expand-Label (RFC 8446, section 7.1)."""
    name = _HASHES[len(secret)][0]
    fields = (f"tls13 {label}".encode(), context.encode())
    info = len(secret).to_bytes(2, "big") + b"".join(bytes([len(each)]) + each for each in fields)
    return hmac.digest(hmac.digest(b"", secret, name), info + b"\x01", name)


def keyring_line(key: str, hostnqn: str, subnqn: str) -> str:
    """The identity and the PSK, as `nvme tls-key --import` reads them.

    SPDK's target knows only identities of version 0, but those have no room for two long NQNs.
    """
    prefix, retaining_hash, encoded, _ = key.split(":")
    secret = base64.b64decode(encoded)[:-4]
    name, number = _HASHES[len(secret)]
    retained = secret if retaining_hash == "00" else _expand(secret, "HostNQN", hostnqn)
    context = identity = f"NVMe0R{number} {hostnqn} {subnqn}"
    if len(identity.encode()) > _MAX_CONTEXT:
        digest = hmac.digest(retained, f"{hostnqn} {subnqn} NVMe-over-Fabrics".encode(), name)
        identity = f"NVMe1R{number} {hostnqn} {subnqn} {base64.b64encode(digest).decode()}"
        context = f"{number} {base64.b64encode(digest).decode()}"
    psk = _expand(retained, "nvme-tls-psk", context)
    checked = psk + zlib.crc32(psk).to_bytes(4, "little")
    return f"{identity} {prefix}:{number}:{base64.b64encode(checked).decode()}:"
