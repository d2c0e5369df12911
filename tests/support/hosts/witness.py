"""datapath/tests/witness as a process: a host that checks its data, and keeps a ledger."""

import ctypes as c
import mmap
import subprocess
from functools import cache
from pathlib import Path

from tests.support.bench import eventually

BLOCKS = 512
SIZE = BLOCKS * 4096
EXIT_STALE = 3
_COUNTS = ("completed", "failed", "checked", "sweeps", "reconnects", "has_shm")


class _Ledger(c.Structure):
    _fields_ = (
        *((name, c.c_uint64) for name in _COUNTS),
        *((name, c.c_uint32 * BLOCKS) for name in ("issued", "least", "flushed")),
    )


@cache
def _program():
    datapath = Path(__file__).parents[3] / "datapath"
    subprocess.run(["make", "-s", "-C", datapath, "build/tests/witness"], check=True)
    return datapath / "build/tests/witness"


class Witness:
    def __init__(self, folder, key, tenant, port, flags):
        self.tenant, self.process, self._log = tenant, None, folder / f"{key}.log"
        path, host = folder / f"{key}.ledger", tenant.hosts[0]
        path.write_bytes(bytes(c.sizeof(_Ledger)))
        with path.open("r+b") as file:
            self.ledger = _Ledger.from_buffer(mmap.mmap(file.fileno(), 0))
        names = tenant.subnqn, host.hostnqn, host.hostid
        self._command = [*map(str, (_program(), path, key, flags, "127.0.0.1", port, *names))]

    def start(self):
        """Returns once it has checked all of its volume."""
        sweeps = self.ledger.sweeps
        with self._log.open("w") as log:
            # AddressSanitizer cannot start under the address randomisation of some kernels.
            self.process = subprocess.Popen(["setarch", "-R", *self._command], stderr=log)
        self.until(lambda: self.ledger.sweeps > sweeps)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.last_words

    @property
    def last_words(self):
        return f"{self.tenant.name}: {self._log.read_text()}"

    def until(self, condition):
        def met():
            assert self.process.poll() is None, self.last_words
            return condition()

        eventually(met, seconds=60, pause=0.002)

    def forget_unflushed(self):
        self.ledger.least = self.ledger.flushed
