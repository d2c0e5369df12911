"""Pools on real targets, and RocksDB's programs on them."""

import os
import signal
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from nvmeopf import Pool, rocksdb_plugin
from tests.copies.support import exported
from tests.support.bench import eventually
from tests.support.home import file_device, target_spec

PROGRAMS = Path(__file__).with_name("programs")
_BUILT = tempfile.TemporaryDirectory(prefix="opf-rocksdb-")


@cache
def compiled(name):
    program = Path(_BUILT.name, name)
    source = PROGRAMS / f"{name}.cc"
    subprocess.run(["g++", "-std=c++17", source, "-o", program, "-lrocksdb"], check=True)
    return program


def with_plugin(env=None):
    return os.environ | {"LD_PRELOAD": str(rocksdb_plugin())} | (env or {})


def run(*command, env=None, succeeds=True):
    """Returns its output. If it is to fail, its errors follow that."""
    words = list(map(str, command))
    done = subprocess.run(
        words, env=with_plugin(env), capture_output=True, text=True, errors="replace"
    )
    said = done.stdout + done.stderr
    assert (done.returncode == 0) == succeeds, said[-3000:]
    return done.stdout if succeeds else said


class Site:
    """A home with the targets a, b and so on, and a pool of a tenant of the same name on each."""

    def __init__(self, home, names="ab", size="49MiB", devices=None, **settings):
        devices = devices or {name: file_device("128MiB") for name in names}
        erase = [f"{name}/d" for name in names if devices[name].get("path")]
        self.home = home.up(erase=erase, **{name: target_spec(d=devices[name]) for name in names})
        for name in names:
            home.add(name, "latency", size, device=f"{name}/d", **settings)
        self.file = home.path / "db.pool"
        self.pool = self.create(*names)

    def create(self, *names, **options):
        tenants = [self.home.tenants.get(name) for name in names]
        return Pool.create(self.file, tenants, **options)

    def states(self):
        return {each.name: each.state for each in self.pool.status().volumes}

    def await_whole(self):
        eventually(lambda: self.pool.status().is_whole, seconds=90, pause=0.2)

    def signal_target(self, name, number):
        os.kill(self.home.daemon(name).pid, number)

    def db_bench(self, *options, **more):
        return run("db_bench", f"--fs_uri={self.pool.uri}", "--db=/db", *options, **more)

    def ldb(self, *words, db="/db", **more):
        return run("ldb", f"--fs_uri={self.pool.uri}", f"--db={db}", *words, **more)

    def count(self, **more):
        """How many of the writes of `numbers` the database has, all of which are checked."""
        return int(run(compiled("numbers"), self.pool.uri, **more).splitlines()[-1])

    def refusal(self, **more):
        return run(compiled("numbers"), self.pool.uri, succeeds=False, **more)

    def writer(self, sync_every=50, env=None):
        return Writer(self, sync_every, env)

    def assert_sound(self):
        """Of a pool of two, whose mirrors lie alike on both."""
        assert self.ldb("checkconsistency", db="/numbers").strip() == "OK"
        assert self.pool.check().problems == []
        first, second = (exported(self.home.service, name)[2**20 :] for name in "ab")
        assert first == second


class Writer:
    """`numbers`, as it writes."""

    def __init__(self, site, sync_every, env):
        folder = Path(tempfile.mkdtemp(dir=site.home.path))
        self._output, self._errors = folder / "output", folder / "errors"
        with self._output.open("w") as output, self._errors.open("w") as errors:
            self.process = subprocess.Popen(
                [compiled("numbers"), site.pool.uri, str(sync_every)],
                env=with_plugin(env),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
            )
        site.home.cleanup.callback(self.kill)
        self.advance(1)

    @property
    def errors(self):
        return self._errors.read_text()

    def progress(self):
        """How many writes have returned, and how many of those are synced."""
        lines = self._output.read_text().split("\n")[1:-1]
        return tuple(map(int, lines[-1].split())) if lines else (0, 0)

    def advance(self, writes=1500):
        goal = self.progress()[0] + writes

        def has_reached():
            assert self.process.poll() is None, self.errors
            return self.progress()[0] >= goal

        eventually(has_reached, seconds=90)

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.communicate()
        return self.progress()

    def close(self):
        self.process.communicate(timeout=90)
        assert self.process.returncode == 0, self.errors
        return self.progress()[0]
