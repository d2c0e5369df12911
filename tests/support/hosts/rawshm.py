"""The host's side of shared memory (docs/reference/protocol.md), free to do anything wrong."""

import mmap
import os
import socket
import struct
from dataclasses import dataclass
from pathlib import Path

from tests.support.hosts.rawhost import BLOCK, COMMAND, FABRICS, Pdu, command, io

SHM, OFFER, SHARED = 2, 0xC2, 0x5B
# In the first page.
COMMANDS_PRODUCED, TARGET_WANTS_DOORBELL = 0, 64
RESPONSES_PRODUCED, HOST_WANTS_DOORBELL = 128, 192
RESPONSE_SIZE = 24


@dataclass
class Offer:
    socket_id: int
    ring_size: int
    refusal: int
    required: int
    key: bytes
    proof: bytes


def ask(queue, size):
    dwords = (size & 0xFFFFFFFF, size >> 32)
    response, data = queue.call(command(FABRICS, 1, nsid=OFFER, length=64, dwords=dwords))
    assert response.status == 0
    return Offer(*struct.unpack("<QIBB18x16s16s", data))


def dial(offer):
    doorbell = socket.socket(socket.AF_UNIX)
    doorbell.settimeout(20)
    doorbell.connect(f"\0nvmeopf-{offer.socket_id:016x}.sock")
    return doorbell


def claim(doorbell, key):
    """The proof, and the descriptors that came with it."""
    doorbell.sendall(key)
    return socket.recv_fds(doorbell, 16, 1)[:2]


def regions(pid, kind="region"):
    """How many that process has mapped. Those of one device count once, as `ivshmem`."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return len({line.split()[4] for line in lines if f"nvmeopf-{kind}" in line})


class Region:
    def __init__(self, queue, size):
        self.offer = ask(queue, size)
        self.doorbell = dial(self.offer)
        proof, (self.fd,) = claim(self.doorbell, self.offer.key)
        assert proof == self.offer.proof
        self.memory = mmap.mmap(self.fd, 0)
        self.data = BLOCK + 2 * self.offer.ring_size
        assert len(self.memory) == self.data + size
        self.sent = self.received = 0

    def set(self, word, value):
        memoryview(self.memory).cast("I")[word // 4] = value & 0xFFFFFFFF

    def get(self, word):
        return memoryview(self.memory).cast("I")[word // 4]

    def put(self, stream):
        for byte in stream:
            self.memory[BLOCK + self.sent % self.offer.ring_size] = byte
            self.sent += 1
        self.set(COMMANDS_PRODUCED, self.sent)
        self.doorbell.sendall(b"!")

    def send(self, opcode, cid, block=0, blocks=1, **fields):
        cmd = bytearray(io(opcode, cid, block, blocks, **fields))
        cmd[39] = SHARED
        self.put(struct.pack("<4BI", COMMAND, 0, 72, 0, 72) + cmd)

    def call(self, opcode, **fields):
        """The status. It sleeps for it, so a missing doorbell is a timeout."""
        self.set(HOST_WANTS_DOORBELL, 1)
        self.send(opcode, 7, **fields)
        assert self.doorbell.recv(1)
        assert self.get(RESPONSES_PRODUCED) == self.received + RESPONSE_SIZE
        size, places = self.offer.ring_size, range(self.received, self.received + RESPONSE_SIZE)
        header = bytes(self.memory[BLOCK + size + at % size] for at in places)
        self.received += RESPONSE_SIZE
        return Pdu(header[0], header[1], header, b"").status

    def await_end(self):
        try:
            while self.doorbell.recv(100):
                pass
        except ConnectionResetError:
            pass

    def close(self):
        self.doorbell.close()
        self.memory.close()
        os.close(self.fd)
