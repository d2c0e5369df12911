"""Whole volumes as bytes, and a host whose writes show the instant of a copy."""

import os
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from nvmeopf import Move, NewSnapshot, NewTenant
from nvmeopf.units import KIB, MIB
from tests.support.bench import eventually
from tests.support.home import address_of
from tests.support.hosts.libopf import Host

BLOCK, PIECE = 4096, 128 * KIB


def fill(tenant, data=None):
    """By default, random data that has a stretch of zeros. It is flushed, and returned."""
    if data is None:
        data = os.urandom(PIECE) + bytes(PIECE) + os.urandom(tenant.size_bytes - 2 * PIECE)
    with closing(Host(**address_of(tenant))) as host:
        for at in range(0, len(data), PIECE):
            host.write(at, data[at : at + PIECE])
        host.flush()
    return data


def contents(tenant):
    with closing(Host(**address_of(tenant))) as host:
        return b"".join(host.read(at, PIECE) for at in range(0, tenant.size_bytes, PIECE))


def exported(opf, tenant, snapshot=None):
    with opf.images.read(tenant, snapshot) as (size, chunks):
        data = b"".join(chunks)
    assert len(data) == size
    return data


def snap(home, tenant="a", name="s", **more):
    return home.service.snapshots.create(tenant, NewSnapshot(name=name, **more))


def move(home, name, device, **more):
    return home.service.moves.tenant(name, Move(device=device, **more))


def new_clone(name, source, **more):
    return NewTenant.model_validate({"name": name, "class": "latency", "from": source, **more})


def assert_free_space_is_zero(home, *devices):
    for name in devices:
        free = home.cluster.device(*name.split("/")).free_bytes
        home.add("probe", size=free // MIB * MIB, device=name)
        assert exported(home.service, "probe").count(0) == free // MIB * MIB
        home.tenants.delete("probe")


class Journal:
    """Writes numbered blocks all over an empty volume, each once the one before it has ended."""

    def __init__(self, host):
        self.host, self.blocks, self.count = host, host.info.size // BLOCK, 0

    def _place(self, number):
        return number * 2_654_435_761 % self.blocks

    @staticmethod
    def _block(number):
        return struct.pack("<Q", number) * (BLOCK // 8)

    def image_after(self, count):
        blocks = [bytes(BLOCK)] * self.blocks
        for number in range(max(1, count - self.blocks), count + 1):
            blocks[self._place(number)] = self._block(number)
        return b"".join(blocks)

    def instant_of(self, image):
        """The number of writes that it has. It must have all of those, and no other."""
        last = max(struct.unpack_from("<Q", image, at)[0] for at in range(0, len(image), BLOCK))
        is_one_instant = image == self.image_after(last)
        assert is_one_instant
        return last

    def _write(self, stop):
        while not stop.is_set():
            at, block = self._place(self.count + 1) * BLOCK, self._block(self.count + 1)
            self.host.write(at, block)
            self.count += 1
            assert self.host.read(at, BLOCK) == block
            self.host.requests.clear()
            self.host.completed.clear()

    @contextmanager
    def running(self):
        stop, before = threading.Event(), self.count
        with ThreadPoolExecutor(1) as pool:
            work = pool.submit(self._write, stop)
            try:
                eventually(lambda: self.count > before + 200 or work.done())
                yield self
            finally:
                stop.set()
            work.result()
