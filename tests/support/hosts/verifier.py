"""A host that keeps writing and checking its data while a test does other things."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.bench import eventually
from tests.support.hosts.rawhost import BLOCK

_DEPTH = 32


@contextmanager
def undisturbed(host):
    """Fails if any of `host`'s I/O does, or returns wrong data, while the block runs."""
    stop, rounds = threading.Event(), []

    def write_and_verify():
        while not stop.is_set():
            blocks = {index * BLOCK: os.urandom(BLOCK) for index in range(_DEPTH)}
            writes = [host.start_write(*block) for block in blocks.items()]
            assert not any(host.wait(*writes))
            reads = [host.start_read(offset, BLOCK) for offset in blocks]
            assert not any(host.wait(*reads))
            assert [read.data for read in reads] == list(blocks.values())
            host.requests.clear()
            host.completed.clear()
            rounds.append(True)

    def one_more_round():
        seen = len(rounds)
        eventually(lambda: len(rounds) > seen + 1 or work.done())

    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(write_and_verify)
        try:
            one_more_round()
            yield
            one_more_round()
        finally:
            stop.set()
        work.result()


def store(host, offset=0, size=64 * 1024):
    """Write and flush new data, and return it."""
    data = os.urandom(size)
    host.write(offset, data)
    host.flush()
    return data


def is_cut_off(host):
    try:
        return host.wait(host.start_read(0, 4096)) != [0]
    except OSError:
        return True
