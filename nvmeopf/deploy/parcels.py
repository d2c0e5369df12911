"""The files that nodes are sent. They are kept in the cache, each named by what it holds."""

import base64
import hashlib
import io
import json
import os
import subprocess
import tarfile
import zipfile
from collections.abc import Callable
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from nvmeopf.paths import cache_dir, shipped
from nvmeopf.spdk.build import compiler, pinned_build, source_digest, source_files, spdk_archive
from nvmeopf.system.files import write_whole
from nvmeopf.system.locks import named_lock

_PACKAGE = Path(__file__).resolve().parents[1]
_STEP_SOURCES = ("deploy/steps/*.py", "system/**/*.py", "errors.py", "units.py")
_SHIPPED = ("ansible", "datapath", "experiments")
_NOT_SHIPPED = ("datapath/build/", "datapath/tests/")


def place(name: str) -> Path:
    return cache_dir() / "deploy" / name


def _kept(name: str, make: Callable[[], bytes]) -> Path:
    if not (path := place(name)).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with named_lock(place("lock"), name):
            if not path.exists():
                write_whole(path, make())
    return path


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _zipped(files: dict[str, bytes]) -> bytes:
    """With no dates, so that the same files give the same bytes."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in sorted(files):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, files[name], zipfile.ZIP_DEFLATED)
    return content.getvalue()


@cache
def steps() -> bytes:
    """A zip application, which does at boot what a reboot has undone."""
    found = (path for pattern in _STEP_SOURCES for path in _PACKAGE.glob(pattern))
    files = {f"nvmeopf/{path.relative_to(_PACKAGE)}": path.read_bytes() for path in found}
    empty = dict.fromkeys(("nvmeopf/__init__.py", "nvmeopf/deploy/__init__.py"), b"")
    main = b"from nvmeopf.deploy.steps.main import boot\n\nboot()\n"
    return _zipped({**files, **empty, "__main__.py": main})


def steps_file() -> Path:
    return _kept(f"steps-{_digest(steps())}.pyz", steps)


def _tree(root: Path, under: str) -> dict[str, bytes]:
    names = {f"{under}/{path.relative_to(root)}": path for path in root.rglob("*")}
    return {
        name: path.read_bytes()
        for name, path in names.items()
        if path.is_file()
        and not any(part.startswith(".") or part == "__pycache__" for part in name.split("/"))
        and not name.removeprefix("nvmeopf/shipped/").startswith(_NOT_SHIPPED)
    }


def _constraints() -> Path:
    return shipped("datapath").with_name("requirements.lock")


def _record(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def wheel() -> Path:
    """Of this very copy of nvmeopf. An installed one has no project for a build tool to work on."""
    files, installed = _tree(_PACKAGE, "nvmeopf"), distribution("nvmeopf")
    for folder in _SHIPPED:
        files |= _tree(shipped(folder), f"nvmeopf/shipped/{folder}")
    files["nvmeopf/shipped/requirements.lock"] = _constraints().read_bytes()
    info = f"nvmeopf-{installed.version}.dist-info"
    for name in ("METADATA", "entry_points.txt", "WHEEL"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    record = "".join(_record(name, files[name]) for name in sorted(files)) + f"{info}/RECORD,,\n"
    name = f"{_digest(record.encode())}/nvmeopf-{installed.version}-py3-none-any.whl"
    return _kept(name, lambda: _zipped({**files, f"{info}/RECORD": record.encode()}))


def _as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Whatever the user's name and umask are here."""
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry


def _tar(content: io.BytesIO) -> tarfile.TarFile:
    return tarfile.open(fileobj=content, mode="w:gz", compresslevel=3)


def for_pip(ours: Path, wheels: list[Path]) -> Path:
    """Our wheel, the versions of its dependencies, and any `wheels` of those."""

    def make() -> bytes:
        with tarfile.open(fileobj=(content := io.BytesIO()), mode="w", dereference=True) as archive:
            for path in (*wheels, ours, _constraints()):
                archive.add(path, path.name, filter=_as_root)
        return content.getvalue()

    listing = " ".join(f"{path} {path.stat().st_size}" for path in (ours, *wheels))
    return _kept(f"pip-{_digest(os.fsencode(listing))}.tar", make)


def sources(*, with_spdk: bool = True) -> Path:
    """What a node builds from: src/, and the pinned SPDK's own archive."""

    def make() -> bytes:
        with _tar(content := io.BytesIO()) as archive:
            for path in source_files():
                name = f"src/{path.relative_to(shipped('datapath'))}"
                archive.add(path, name, filter=_as_root)
            if with_spdk:
                archive.add(spdk_archive(), "spdk-source.tar.gz", filter=_as_root)
        return content.getvalue()

    return _kept(f"sources-{source_digest()}{'' if with_spdk else '-alone'}.tar.gz", make)


def own_build(name: str, facts: dict[str, object]) -> Path:
    """This machine's, with `facts` and the compiler in its build.json."""

    def make() -> bytes:
        version = subprocess.check_output([*compiler(), "--version"], text=True).splitlines()[0]
        text = json.dumps({**facts, "compiler": version}, indent=2).encode()
        with _tar(content := io.BytesIO()) as archive:
            for part in sorted(pinned_build().path.iterdir()):
                archive.add(part, part.name, filter=_as_root)
            entry = tarfile.TarInfo("build.json")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text))
        return content.getvalue()

    return _kept(name, make)
