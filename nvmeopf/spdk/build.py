"""Builds SPDK and the data path, each into a folder named by the digest of what it is built from.

A folder gets its name in one rename, once it is complete, so whatever is in the cache is whole.
"""

import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from nvmeopf.errors import BuildError
from nvmeopf.paths import cache_dir, expand_user, shipped
from nvmeopf.system.installed import PINNED, InstalledSpdk, installed_spdk, is_plain_path
from nvmeopf.system.machine import usable_cores
from nvmeopf.system.workspace import Workspace, tail, workspace


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "")) or ["cc"]


def is_present(probe: str) -> bool:
    """Whether a program is on the PATH, or the compiler finds a header."""
    if not probe.endswith(".h"):
        return shutil.which(compiler()[0] if probe == "cc" else probe) is not None
    if not is_present("cc"):
        return Path("/usr/include", probe).exists()
    command = [*compiler(), "-E", "-x", "c", "-o", os.devnull, "-"]
    source = f"#include <{probe}>\n"
    return subprocess.run(command, input=source, text=True, capture_output=True).returncode == 0


def listed_packages(listing: Path) -> dict[str, str]:
    """Each package of the data path's `packages.txt`, with what shows that it is there."""
    entries = (line.partition("#") for line in listing.read_text().splitlines())
    return {name.strip(): probe.strip() for name, _, probe in entries if name}


def require_packages(listing: Path) -> None:
    """Raise an error that names every missing package of the data path's `packages.txt`."""
    if "CC" in os.environ and not is_present("cc"):
        raise BuildError(f"CC names {compiler()[0]!r}, which is not installed")
    missing = [name for name, probe in listed_packages(listing).items() if not is_present(probe)]
    if missing:
        raise BuildError(
            f"building needs system packages that are missing: {', '.join(missing)}\n"
            f"Install them with: sudo apt-get install {' '.join(missing)}"
        )


_FOLDERS = ("auth", "core", "host", "os", "schedulers", "target")
_SOURCES = ("Makefile", "*.mk", *(f"{folder}/**/*" for folder in _FOLDERS))
# Settings of a calling make, or for other projects, must not shape a cached build.
_UNSET = ("MAKEFLAGS", "MAKELEVEL", "MFLAGS", "CFLAGS", "CPPFLAGS", "LDFLAGS", "DESTDIR")
_CLEAN_ENV = [word for name in (*_UNSET, "SPDK_PREFIX") for word in ("-u", name)]


@dataclass(frozen=True)
class Build:
    """A finished build. `path` holds bin/, lib/ and include/."""

    path: Path
    # Its target's release.
    spdk: str = PINNED
    # They are SPDK 20.07's, so a build against an installed SPDK may lack `perf` and `opf_perf`.
    has_perf: bool = True

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def target(self) -> Path:
        return self.path / "bin" / "opf-target"

    @property
    def load(self) -> Path:
        return self.path / "bin" / "opf-load"

    @property
    def perf(self) -> Path:
        return self.path / "bin" / "spdk-perf"

    @property
    def opf_perf(self) -> Path:
        return self.path / "bin" / "opf-perf"

    def scheduler(self, name: str) -> Path:
        """A plug-in that comes with nvmeopf."""
        return self.path / "lib" / "schedulers" / f"{name}.so"

    @property
    def libopf(self) -> Path:
        return self.path / "lib" / "libopf.so"


def _files(root: Path, patterns: Iterable[str]) -> list[Path]:
    return sorted(path for pattern in patterns for path in root.glob(pattern) if path.is_file())


def _digest(root: Path, patterns: Iterable[str], context: str = "") -> str:
    digest = hashlib.sha256(context.encode())
    for path in _files(root, patterns):
        digest.update(f"\0{path.relative_to(root)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def source_digest() -> str:
    """A digest of a build's sources. It leaves out the compiler, so all nodes agree on it."""
    return _digest(shipped("datapath"), [*_SOURCES, "spdk/**/*"])


def _toolchain(sources: Path) -> str:
    try:
        version = subprocess.check_output([*compiler(), "--version"], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        require_packages(sources / "packages.txt")
        raise BuildError(f"the compiler does not run: {error}") from error
    return f"{compiler()} {version} {platform.machine()} {platform.libc_ver()}"


@contextmanager
def locked_cache(cache: Path, notify: Callable[[str], None]) -> Iterator[IO[str]]:
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            notify("Waiting for another build")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock


@dataclass
class _Job:
    """Work on the cache, for as long as its lock is held.

    Each step makes only what is missing, since the lock's last holder may have made it.
    """

    cache: Path
    space: Workspace
    lock: IO[str]
    notify: Callable[[str], None]

    def run(self, what: str, *command: str) -> None:
        log = self.cache / "build.log"
        log.write_text("")
        process = self.space.spawn(
            ["env", *_CLEAN_ENV, *command], stdout=log, hold=[self.lock], orphan_signal="TERM"
        )
        if process.wait():
            raise BuildError(f"{what} failed:\n{tail(log, 12)}\nThe whole log is in {log}")

    def make(self, what: str, *arguments: str) -> None:
        jobs = f"-j{len(usable_cores())}"
        self.run(what, "make", jobs, f"CC={shlex.join(compiler())}", *arguments)

    def publish(self, built: Path, destination: Path) -> None:
        incoming = self.cache / "incoming"
        shutil.rmtree(incoming, ignore_errors=True)
        incoming.mkdir()
        moved = Path(shutil.move(built, incoming))
        # After a power cut too, the name must not be there without the contents.
        subprocess.run(["sync", "--file-system", incoming], check=True)
        moved.rename(destination)
        incoming.rmdir()

    def fetch_spdk(self) -> Path:
        archive = self.cache / f"spdk-source-{_digest(shipped('datapath'), ['spdk/pin'])}.tar.gz"
        if not archive.exists():
            self.notify("Getting SPDK's source from Debian's source package")
            given = os.environ.get("NVMEOPF_SPDK_ARCHIVE")
            setting = [f"NVMEOPF_SPDK_ARCHIVE={expand_user(given).absolute()}"] if given else []
            self.run("getting SPDK's source", *setting, "sh", "src/spdk/fetch.sh", "fetched.tar.gz")
            self.publish(self.space.path / "fetched.tar.gz", archive)
        return archive

    def build_spdk(self, destination: Path) -> None:
        if destination.exists():
            return
        archive, work = self.fetch_spdk(), self.space.path
        self.notify("Building SPDK")
        # Checks the digest again: the cached archive may be years old.
        self.run(
            f"checking {archive} (delete it to fetch it again)",
            *(f"NVMEOPF_SPDK_ARCHIVE={archive}", "sh", "src/spdk/fetch.sh", "source.tar.gz"),
        )
        self.make(
            "building SPDK",
            *("-C", "src/spdk", f"ARCHIVE={work}/source.tar.gz"),
            *(f"WORK={work}/tree", f"PREFIX={work}/built"),
        )
        self.publish(work / "built", destination)

    def build_ours(self, destination: Path, what: str, *arguments: str, detail: str = "") -> None:
        """Run the data path's makefile. `detail` follows `what` in the notice."""
        if not destination.exists():
            self.notify(f"Building {what}{detail}")
            self.make(f"building {what}", "-C", "src", "BUILD=../out", *arguments)
            shutil.rmtree(self.space.path / "out" / "obj")
            self.publish(self.space.path / "out", destination)


def _work_parent(cache: Path) -> Path | None:
    """Where to build, unless the path has spaces or the like, which makefiles cannot take."""
    parent = cache / "work"
    if not is_plain_path(parent.resolve()):
        return None
    shutil.rmtree(parent, ignore_errors=True)
    parent.mkdir(exist_ok=True)
    return parent


@contextmanager
def _job(notify: Callable[[str], None] = lambda _: None) -> Iterator[_Job]:
    cache = cache_dir()
    try:
        with locked_cache(cache, notify) as lock, workspace(_work_parent(cache)) as space:
            ignored = shutil.ignore_patterns("build", "tests")
            shutil.copytree(shipped("datapath"), space.path / "src", ignore=ignored)
            yield _Job(cache, space, lock, notify)
    except OSError as error:
        raise BuildError(f"cannot build in {cache}: {error}") from error


def spdk_archive() -> Path:
    """SPDK's pinned source, fetched first if it is not cached. It needs no compiler."""
    with _job() as job:
        return job.fetch_spdk()


def source_files() -> list[Path]:
    """Our own files that a build is made from."""
    return _files(shipped("datapath"), [*_SOURCES, "spdk/**/*"])


def _places() -> tuple[Path, Build]:
    sources, cache = shipped("datapath"), cache_dir()
    spdk = cache / f"spdk-{_digest(sources, ['spdk/**/*'], _toolchain(sources))}"
    return spdk, Build(cache / f"datapath-{_digest(sources, _SOURCES, spdk.name)}")


def can_build() -> bool:
    """Whether the pinned build is cached, or this machine has the packages to make it."""
    try:
        if not _places()[1].path.exists():
            require_packages(shipped("datapath") / "packages.txt")
    except BuildError:
        return False
    return True


def pinned_build(notify: Callable[[str], None] = lambda _: None) -> Build:
    """The build on our own SPDK, whatever the environment says."""
    spdk, result = _places()
    if not result.path.exists():
        require_packages(shipped("datapath") / "packages.txt")
        with _job(notify) as job:
            job.build_spdk(spdk)
            (job.space.path / "spdk").symlink_to(spdk)
            job.build_ours(result.path, "the data path", "SPDK=../spdk")
    return result


def pinned_spdk() -> Path:
    """The folder of our own SPDK, with the headers and libraries that the data path is built on."""
    if not (spdk := _places()[0]).exists():
        with _job() as job:
            job.build_spdk(spdk)
    return spdk


def _place_against(spdk: InstalledSpdk) -> Build:
    sources = shipped("datapath")
    digest = _digest(sources, _SOURCES, f"{_toolchain(sources)} {spdk.fingerprint}")
    return Build(cache_dir() / f"datapath-{digest}", spdk.release, has_perf=False)


def _installed(spdk_prefix: Path | str | None = None) -> InstalledSpdk | None:
    if prefix := spdk_prefix or os.environ.get("NVMEOPF_SPDK_PREFIX"):
        return installed_spdk(Path(os.path.normpath(expand_user(str(prefix)).absolute())))
    return None


def rocksdb_version() -> str | None:
    """That of the headers which the C++ compiler finds, or None if either is missing."""
    command = [*shlex.split(os.environ.get("CXX") or "g++"), "-E", "-P", "-x", "c++", "-"]
    source = "#include <rocksdb/version.h>\nROCKSDB_MAJOR ROCKSDB_MINOR ROCKSDB_PATCH\n"
    try:
        done = subprocess.run(command, input=source, text=True, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return ".".join(done.stdout.split()[-3:])


def _place_of_part(goal: str, wrapper: str | None = None, shown: str = "") -> Path:
    sources = shipped("datapath")
    context = f"{_toolchain(sources)} {wrapper} {rocksdb_version() if goal == 'rocksdb' else shown}"
    return cache_dir() / f"{goal}-{_digest(sources, _SOURCES, context)}"


def current_builds() -> set[Path]:
    """Where today's sources and compiler have their builds, but for those made with a wrapper."""
    spdk, pinned = _places()
    against = {_place_against(found).path} if (found := _installed()) else set()
    return {
        spdk,
        pinned.path,
        *map(_place_of_part, ("files", "mount", "pool", "rocksdb")),
    } | against


def _build_against(spdk: InstalledSpdk, notify: Callable[[str], None]) -> Build:
    sources, result = shipped("datapath"), _place_against(spdk)
    if not result.path.exists():
        require_packages(sources / "packages-installed.txt")
        with _job(notify) as job:
            which = f" against SPDK {spdk.release} in {spdk.prefix}"
            job.build_ours(result.path, "the data path", f"SPDK_PREFIX={spdk.prefix}", detail=which)
    return result


def build(
    notify: Callable[[str], None] = lambda _: None, spdk_prefix: Path | str | None = None
) -> Build:
    """Return the build for today's sources and compiler, making it first if it is not cached.

    `notify` is told of each slow step. The target is built against the SPDK that is installed in
    `spdk_prefix`, or else in NVMEOPF_SPDK_PREFIX, or else against our own.
    """
    found = _installed(spdk_prefix)
    return _build_against(found, notify) if found else pinned_build(notify)


def build_part(
    goal: str,
    wrapper: str | None = None,
    notify: Callable[[str], None] = lambda _: None,
    *,
    before: Callable[[], None] = lambda: None,
) -> Path:
    """The folder of a goal that needs no SPDK, made first if it is not cached.

    `wrapper` is the mpicc or h5pcc to make it with. `before` is called if it must be made.
    """
    try:
        shown = subprocess.check_output([wrapper, "-show"], text=True) if wrapper else ""
    except (OSError, subprocess.CalledProcessError) as error:
        raise BuildError(f"{wrapper} does not run: {error}") from error
    result = _place_of_part(goal, wrapper, shown)
    if result.exists():
        return result
    if not shutil.which("make"):
        raise BuildError("building needs make. Install it with: sudo apt-get install make")
    if is_present("cc") and not is_present("openssl/core_names.h"):
        fix = "sudo apt-get install libssl-dev"
        raise BuildError(f"building needs the headers of OpenSSL 3. Install them with: {fix}")
    before()
    variables = [f"{name}={shlex.quote(wrapper)}" for name in ("MPICC", "H5PCC") if wrapper]
    with _job(notify) as job:
        job.build_ours(result, f"for {goal}", *variables, goal)
    return result
