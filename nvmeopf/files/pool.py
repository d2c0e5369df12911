"""A pool: several tenants' volumes, on which RocksDB keeps two copies of every file."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import nvmeopf
from nvmeopf.errors import BuildError, ConflictError, InputError, NvmeopfError
from nvmeopf.files.settings import require_host, with_own_keys
from nvmeopf.files.volume import Files, error_for, first_failure
from nvmeopf.schema.base import Output
from nvmeopf.schema.tenants import Tenant
from nvmeopf.spdk.build import build_part, rocksdb_version
from nvmeopf.system.files import make_durable, write_whole

MAX_VOLUMES = 16
_HEAD = "# The volumes of an nvmeopf pool. Whoever can read this can reach them.\nversion = 1\n"
# By their names in HostKey.
_KEY_FIELDS = {"key": "dhchap_key", "ctrl_key": "dhchap_ctrl_key", "tls_key": "tls_key"}


class PoolVolume(Output):
    name: str
    target: str
    state: Literal["current", "stale", "unreachable"]
    problem: str | None
    used_bytes: int
    """How much of the volume belongs to the pool."""
    behind_bytes: int
    """How much must be copied to it, as far as the other volumes have noted."""


class PoolStatus(Output):
    size_bytes: int
    """What files can take: each byte lies on two volumes."""
    owner: str | None
    """The process that has it open."""
    problem: str | None
    """Why this machine could not open it, even without an owner."""
    volumes: list[PoolVolume]

    @property
    def is_whole(self) -> bool:
        return all(each.state == "current" for each in self.volumes)


def pool_text(volumes: Mapping[str, Mapping[str, object]]) -> str:
    """A pool's file, from each volume's fields by its name. A field that is None is left out."""
    sections = (
        f"\n[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in own.items() if value)
        for name, own in volumes.items()
    )
    return _HEAD + "".join(sections)


def _fields(tenant: Tenant) -> dict[str, object]:
    """Its target need not be running, since the pool may have to go on without it."""
    where = require_host(tenant).model_dump(exclude={"command", "tos"})
    own = (each for each in tenant.new_keys if each.hostnqn == tenant.connect.hostnqn)
    keys = {_KEY_FIELDS[kind]: key for each in own for kind, key in each.present().items()}
    return {"target": tenant.target, **where, **keys}


def _fetch(names: Sequence[Tenant | str], notify: Callable[[str], None]) -> list[Tenant]:
    if all(isinstance(each, Tenant) for each in names):
        return [each for each in names if isinstance(each, Tenant)]
    with nvmeopf.Service(notify=notify) as service:
        found = (service.tenants.get(each) if isinstance(each, str) else each for each in names)
        return [with_own_keys(each, service.tenants.keys) for each in found]


def _check_tenants(tenants: Sequence[Tenant]) -> None:
    names = [each.name for each in tenants]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{twice[0]} is named twice")
    if len(names) > MAX_VOLUMES:
        raise InputError(f"a pool has at most {MAX_VOLUMES} volumes")
    if len(targets := {each.target for each in tenants}) < 2:
        where = f", and these are all on {targets.pop()}" if targets else ""
        raise InputError(f"a pool needs tenants on two targets or more{where}")


def _listed(file: Path) -> set[str]:
    """The subsystems in a file that is about to be replaced, which must be one of ours."""
    if file.is_dir():
        raise InputError(f"{file} is a folder")
    if not file.exists() or not file.stat().st_size:
        return set()
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        if text.readline(200).strip() != _HEAD.partition("\n")[0]:
            raise ConflictError(f"{file} exists, and nvmeopf pool create has not written it")
        return set(re.findall(r"^\s*subnqn\s*=\s*(\S+)", text.read(), re.MULTILINE))


def rocksdb_build(notify: Callable[[str], None] = lambda _: None) -> Path:
    """The folder with the plug-in and opf-ycsb, built for the RocksDB that is installed."""
    if not rocksdb_version():
        fix = "sudo apt-get install g++ librocksdb-dev"
        raise BuildError(f"the plug-in needs RocksDB's headers and a C++ compiler: {fix}")
    return build_part("rocksdb", None, notify)


def rocksdb_plugin(notify: Callable[[str], None] = lambda _: None) -> Path:
    """The library that gives RocksDB the URI opf://FILE. It is built if need be."""
    return rocksdb_build(notify) / "lib/libopf-rocksdb.so"


@dataclass(frozen=True)
class Pool(Files):
    """The pool that `file` lists. Each method but `status` needs it to have no other owner."""

    file: Path | str
    notify: Callable[[str], None] = lambda _: None

    @classmethod
    def create(
        cls,
        file: Path | str,
        tenants: Sequence[Tenant | str],
        *,
        erase: bool = False,
        force: bool = False,
        notify: Callable[[str], None] = lambda _: None,
    ) -> "Pool":
        """Make a pool of those tenants' volumes, and write its file.

        If some are a pool already, it keeps its data, and takes in the other volumes and any new
        space. `erase` DESTROYS what those others hold. `force` is as for `repair`.
        """
        file, members = Path(file), _fetch(tenants, notify)
        _check_tenants(members)
        try:
            old, new = _listed(file), {each.connect.subnqn for each in members}
            if old and not old & new:
                raise ConflictError(
                    f"{file} lists none of these tenants, so they would not have its data. Replace "
                    "one target's volumes at a time, or remove the file to begin a new pool"
                )
            if old - new:
                # Its last owner can go on without a volume, and no other machine can.
                with suppress(NvmeopfError):
                    cls(file, notify).list()
            with tempfile.TemporaryDirectory(".partial", ".", file.parent) as folder:
                draft = Path(folder, file.name)
                write_whole(draft, pool_text({each.name: _fields(each) for each in members}), 0o600)
                cls(draft, notify)._tool("create", *["--erase"] * erase, *["--force"] * force)
                draft.replace(file)
            make_durable(file.parent)
        except OSError as error:
            raise InputError(f"cannot write {file}: {error.strerror}") from error
        return cls(file, notify)

    @property
    def name(self) -> str:
        return str(self.file)

    @property
    def uri(self) -> str:
        """What RocksDB takes as its file system."""
        return f"opf://{Path(self.file).absolute()}"

    def _program(self, name: str) -> Path:
        return build_part("pool", None, self.notify) / "bin" / name

    def _start(
        self, words: Sequence[str | Path], source: int
    ) -> subprocess.CompletedProcess[bytes]:
        command = [self._program("opf-pool-files"), *words]
        env = os.environ | {"OPF_POOL": str(self.file)}
        return subprocess.run(command, env=env, stdin=source, capture_output=True)

    def _tool(self, command: str, *options: str) -> bytes:
        words = [self._program("opf-pool"), command, self.file, *options]
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True)
        if not done.returncode:
            return done.stdout
        said = first_failure(done)
        if said.startswith((f"{self.file}:", f"{self.file},", "OPF_POOL_")):
            raise InputError(said)
        raise error_for(said)

    def status(self) -> PoolStatus:
        """What its volumes' labels say now."""
        return PoolStatus.model_validate_json(self._tool("status").decode(errors="replace"))

    def repair(self, *, force: bool = False) -> None:
        """Bring every stale volume up to date.

        With `force`, the caller vouches that the last owner has ended, and that a target which
        cannot be reached has no later data. Any that it does have is lost.
        """
        self._tool("repair", *["--force"] * force)
