"""The archives that the playbooks send to nodes. Each is cached under a digest of its contents."""

import base64
import hashlib
import io
import json
import os
import subprocess
import tarfile
from collections.abc import Callable, Mapping
from importlib.metadata import distribution
from pathlib import Path

from nvmeopf.errors import InputError
from nvmeopf.nodes.agent.zipapp import agent_zipapp, zipped
from nvmeopf.paths import cache_dir, shipped
from nvmeopf.spdk.build import compiler, pinned_build, source_digest, source_files, spdk_archive
from nvmeopf.system.files import write_whole
from nvmeopf.system.locks import named_lock

_PACKAGE = Path(__file__).resolve().parents[1]
_SHIPPED = ("ansible", "datapath", "experiments", "monitoring")
_NOT_SHIPPED = ("datapath/build/", "datapath/tests/")


def cache_folder() -> Path:
    return cache_dir() / "deploy"


def _cached(name: str, make: Callable[[], bytes]) -> Path:
    if not (path := cache_folder() / name).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with named_lock(cache_folder() / "lock", name):
            if not path.exists():
                write_whole(path, make())
    return path


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def agent() -> Path:
    return _cached(f"agent-{_digest(agent_zipapp())}.pyz", agent_zipapp)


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
    """A wheel of this very copy of nvmeopf. An installed copy has no project to build one from."""
    files, installed = _tree(_PACKAGE, "nvmeopf"), distribution("nvmeopf")
    for folder in _SHIPPED:
        files |= _tree(shipped(folder), f"nvmeopf/shipped/{folder}")
    files["nvmeopf/shipped/requirements.lock"] = _constraints().read_bytes()
    info = f"nvmeopf-{installed.version}.dist-info"
    for name in ("METADATA", "entry_points.txt", "WHEEL"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    record = "".join(_record(name, files[name]) for name in sorted(files)) + f"{info}/RECORD,,\n"
    name = f"{_digest(record.encode())}/nvmeopf-{installed.version}-py3-none-any.whl"
    return _cached(name, lambda: zipped({**files, f"{info}/RECORD": record.encode()}))


def _as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Give it the same owner and mode, whatever the user and the umask are here."""
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry


def _tarred(files: Mapping[str, Path | bytes], compresslevel: int = 3) -> bytes:
    """A .tar.gz of those files, folders and contents, each under its key as its name."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz", compresslevel=compresslevel) as archive:
        for name, source in files.items():
            if isinstance(source, Path):
                archive.add(source, name, filter=_as_root)
            else:
                entry = tarfile.TarInfo(name)
                entry.size = len(source)
                archive.addfile(entry, io.BytesIO(source))
    return content.getvalue()


def pip_files(ours: str, wheels_folder: str) -> Path:
    """What pip needs on a node: our wheel, requirements.lock, and any wheels in that folder."""
    wheels = sorted(Path(wheels_folder).glob("*.whl")) if wheels_folder else []
    if wheels_folder and not wheels:
        raise InputError(f"there are no wheels in {wheels_folder}", "nvmeopf_api_wheels")
    files = {path.name: path.resolve() for path in (*wheels, Path(ours), _constraints())}
    listing = " ".join(f"{path} {path.stat().st_size}" for path in files.values())
    # Wheels are compressed already.
    return _cached(f"pip-{_digest(os.fsencode(listing))}.tar.gz", lambda: _tarred(files, 0))


def sources(*, with_spdk: bool) -> Path:
    """What a node builds from: src/, and the pinned SPDK's own archive."""

    def make() -> bytes:
        files = {f"src/{path.relative_to(shipped('datapath'))}": path for path in source_files()}
        return _tarred(files | ({"spdk-source.tar.gz": spdk_archive()} if with_spdk else {}))

    return _cached(f"sources-{source_digest()}{'' if with_spdk else '-alone'}.tar.gz", make)


def own_build(name: str, facts: dict[str, object]) -> Path:
    """The control machine's own build, with `facts` and the compiler in its build.json."""

    def make() -> bytes:
        version = subprocess.check_output([*compiler(), "--version"], text=True).splitlines()[0]
        text = json.dumps({**facts, "compiler": version}, indent=2).encode()
        parts = {part.name: part for part in sorted(pinned_build().path.iterdir())}
        return _tarred({**parts, "build.json": text})

    return _cached(name, make)
