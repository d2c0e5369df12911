"""DH-HMAC-CHAP and TLS for the raw host. They share no code with the data path."""

import base64
import hashlib
import hmac
import secrets
import socket
import struct
import subprocess
import threading
from contextlib import contextmanager
from functools import cache

from nvmeopf.system.linux.psk import keyring_line
from tests.support.hosts.rawhost import FABRICS, command

AUTHENTICATION_REQUIRED, MUST_AUTHENTICATE = 0x191, 1 << 17
CHALLENGE, REPLY, SUCCESS1, SUCCESS2, FAILURE1 = 0x0101, 0x0201, 0x0301, 0x0401, 0xF100
_SEND, _RECEIVE, _PROTOCOL = 5, 6, 0xE9010100
_TRANSACTION = 7


def secret_of(key):
    return base64.b64decode(key.split(":")[2])[:-4]


@cache
def _ffdhe2048():
    generate = "openssl genpkey -genparam -algorithm DH -pkeyopt group:ffdhe2048"
    listed = subprocess.check_output(f"{generate} | openssl asn1parse", shell=True, text=True)
    return int(listed.splitlines()[1].rpartition(":")[2], 16)


def exchange(queue, message):
    """The target's answer to a message."""
    size = len(message)
    send = command(FABRICS, 9, nsid=_SEND, length=size, in_capsule=True, dwords=(_PROTOCOL, size))
    assert queue.call(send, message)[0].status == 0
    receive = command(FABRICS, 9, nsid=_RECEIVE, length=4096, dwords=(_PROTOCOL, 4096))
    response, answer = queue.call(receive)
    assert response.status == 0
    return answer


def negotiation(hashes=b"\1", groups=b"\1"):
    offer = struct.pack("<BxBB30s30s", 1, len(hashes), len(groups), hashes, groups)
    return struct.pack("<HxxHBB", 0, _TRANSACTION, 0, 1) + offer


def reply_to(challenge, key, hostnqn, subnqn):
    """With SHA-256 and ffdhe2048."""
    own = secrets.randbits(256)
    shared = pow(int.from_bytes(challenge[48:304], "big"), own, _ffdhe2048()).to_bytes(256, "big")
    augmented = hmac.digest(hashlib.sha256(shared).digest(), challenge[16:48], "sha256")
    text = augmented + challenge[12:16] + struct.pack("<HB", _TRANSACTION, 0)
    text += f"HostHost{hostnqn}\0{subnqn}".encode()
    header = struct.pack("<HxxHBxBxHI", REPLY, _TRANSACTION, 32, 0, 256, 0)
    response = hmac.digest(secret_of(key), text, "sha256")
    return header + response + bytes(32) + pow(2, own, _ffdhe2048()).to_bytes(256, "big")


def kind_of(answer):
    return int.from_bytes(answer[:2], "little")


def authenticate(queue, key, hostnqn, subnqn):
    """Whether the target accepts the key."""
    reply = reply_to(exchange(queue, negotiation()), key, hostnqn, subnqn)
    return {SUCCESS1: True, FAILURE1: False}[kind_of(exchange(queue, reply))]


@contextmanager
def tls_tunnel(port, key, hostnqn, subnqn):
    """An address for one plain connection, which OpenSSL's s_client carries on to `port`."""
    identity, _, psk = keyring_line(key, hostnqn, subnqn).rpartition(" ")
    client = ["openssl", "s_client", "-quiet", "-no_ign_eof", "-nocommands", "-tls1_3"]
    client += ["-connect", f"127.0.0.1:{port}", "-psk_identity", identity]
    client += ["-psk", secret_of(psk).hex()]

    def serve():
        with listener.accept()[0] as plain:
            subprocess.run(client, stdin=plain, stdout=plain, stderr=subprocess.DEVNULL)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()
