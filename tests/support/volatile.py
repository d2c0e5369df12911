"""A FUSE file, `disk`, on a drive with a write cache that a power cut empties.

Writing "N SEED" to `power` cuts the power after N more writes, discards and flushes. Each unflushed
block then reaches the medium or not, by chance, or never if SEED is 0. Writing "on" restores it.
Reading it gives "on" or "off". Writing "drop" makes the next flush fail and drop the cache, as
Linux does.
"""

import errno
import os
import random
import stat
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import mfusepy

from tests.support.bench import eventually

BLOCK = 4096
SIZE = 24 * 1024 * 1024
KEEP_SIZE = 1


class _Drive(mfusepy.Operations):
    use_ns = True

    def __init__(self, size):
        self.size, self.medium, self.cache = size, {}, {}
        self.is_on, self.countdown, self.seed = True, None, 0
        self.drops_next_sync = False

    def getattr(self, path, fh=None):
        if path == "/":
            return {"st_mode": stat.S_IFDIR | 0o700, "st_nlink": 2}
        if path not in ("/disk", "/power"):
            raise mfusepy.FuseOSError(errno.ENOENT)
        size = self.size if path == "/disk" else 3
        return {"st_mode": stat.S_IFREG | 0o600, "st_nlink": 1, "st_size": size}

    def _cut(self):
        chance = random.Random(self.seed)
        lucky = {at: data for at, data in self.cache.items() if self.seed and chance.random() < 0.5}
        self.medium.update(lucky)
        self.cache, self.is_on, self.countdown = {}, False, None

    def _step(self):
        if self.countdown == 0:
            self._cut()
        if not self.is_on:
            raise mfusepy.FuseOSError(errno.EIO)
        if self.countdown:
            self.countdown -= 1

    def read(self, path, size, offset, fh):
        if path == "/power":
            return (b"on " if self.is_on else b"off")[offset:]
        if not self.is_on:
            raise mfusepy.FuseOSError(errno.EIO)
        starts = range(offset, min(offset + size, self.size), BLOCK)
        return b"".join(self.cache.get(at) or self.medium.get(at, bytes(BLOCK)) for at in starts)

    def write(self, path, data, offset, fh):
        if path == "/disk":
            self._step()
            for start in range(0, len(data), BLOCK):
                self.cache[offset + start] = data[start : start + BLOCK]
        elif data == b"drop":
            self.drops_next_sync = True
        elif data == b"on":
            self.is_on, self.countdown = True, None
        else:
            self.countdown, self.seed = map(int, data.split())
            if not self.countdown:
                self._cut()
        return len(data)

    def fallocate(self, path, mode, offset, size, fh):
        if mode == KEEP_SIZE:
            return 0
        self._step()
        self.cache.update(dict.fromkeys(range(offset, offset + size, BLOCK), bytes(BLOCK)))
        return 0

    def fsync(self, path, datasync, fh):
        self._step()
        if self.drops_next_sync:
            self.cache, self.drops_next_sync = {}, False
            raise mfusepy.FuseOSError(errno.EIO)
        self.medium.update(self.cache)
        self.cache = {}
        return 0


class Volatile:
    def __init__(self, folder):
        self.path, self._power = folder / "disk", folder / "power"

    def _tell(self, text):
        with self._power.open("r+b", buffering=0) as power:
            power.write(text.encode())

    def cut_power(self, after=0, seed=0):
        self._tell(f"{after} {seed}")

    def fail_next_sync(self):
        self._tell("drop")

    def restore_power(self):
        self._tell("on")

    @property
    def has_power(self):
        return self._power.read_text() == "on "


@contextmanager
def volatile_drive(folder, size=SIZE):
    folder.mkdir()
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-m", __name__, folder, str(size)], cwd=root) as server:
        try:
            eventually(lambda: os.path.ismount(folder) or server.poll() is not None)
            assert server.poll() is None, "cannot mount a FUSE file system"
            yield Volatile(folder)
        finally:
            server.terminate()


if __name__ == "__main__":
    # It reports the signal that ends it as an error.
    with suppress(RuntimeError):
        mfusepy.FUSE(_Drive(int(sys.argv[2])), sys.argv[1], foreground=True, nothreads=True)
