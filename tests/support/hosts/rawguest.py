"""QEMU's and a guest's side of ivshmem (docs/reference/protocol.md), free to do anything wrong."""

import mmap
import os
import socket
import struct
import time

from nvmeopf.units import MIB
from tests.support.hosts.rawhost import BLOCK, FABRICS, command
from tests.support.hosts.rawshm import Region, ask

CLAIM, KEYS = 0xC4, 4096
PENDING, BUSY, POLICY, UNPROVEN, RESOURCES = range(0x700, 0x705)


class Device:
    """This process stands for QEMU, and holds the memory."""

    def __init__(self, path):
        with socket.socket(socket.AF_UNIX) as server:
            server.settimeout(20)
            server.connect(path)
            messages = [socket.recv_fds(server, 8, 1)[:2] for _ in range(3)]
        assert [struct.unpack("<q", number)[0] for number, _ in messages] == [0, 1, -1]
        (self.fd,) = messages[-1][1]
        self.memory = mmap.mmap(self.fd, 0)
        self.magic, self.pid, subnqn = struct.unpack_from("<8sQ224s", self.memory)
        self.subnqn = subnqn.rstrip(b"\0").decode()

    def show_key(self, unit, key):
        self.memory[KEYS + 16 * unit : KEYS + 16 * (unit + 1)] = key

    def close(self):
        self.memory.close()
        os.close(self.fd)


def claim(queue, pid, unit, size):
    """The status, once it is not PENDING."""
    cmd = command(FABRICS, 1, nsid=CLAIM, dwords=(pid, unit, size // BLOCK))
    while (status := queue.call(cmd)[0].status) == PENDING:
        time.sleep(0.001)
    return status


class GuestRegion(Region):
    def __init__(self, queue, device, unit, size):
        self.offer = ask(queue, size)
        device.show_key(unit, self.offer.key)
        assert claim(queue, device.pid, unit, size) == 0
        self.doorbell, self.fd = queue.sock, os.dup(device.fd)
        self.data = BLOCK + 2 * self.offer.ring_size
        self.memory = mmap.mmap(self.fd, self.data + size, offset=unit * MIB)
        self.sent = self.received = 0
