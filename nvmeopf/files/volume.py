"""Lists, copies, removes and checks the files on a volume."""

import json
import os
import re
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import nvmeopf
from nvmeopf.errors import (
    ConflictError,
    InputError,
    NoSpaceError,
    NotFoundError,
    NvmeopfError,
    TargetError,
)
from nvmeopf.files.settings import Tuning, carrying_keys, environment, volume_of
from nvmeopf.files.staging import Stage, stage
from nvmeopf.schema.base import Output
from nvmeopf.schema.keys import KEY_KINDS, HostKey
from nvmeopf.schema.tenants import Connect, Tenant
from nvmeopf.spdk.build import build_part
from nvmeopf.validation import quote

_NO_TABLE = 3
_MAX_NAME = 1023
_NOTICE = re.compile(r"nvmeopf: (waiting |the pool goes on without |.* is up to date again$)")
_POOL_CONFLICTS = "--erase", "--force", "different pools", "are listed", "must have"
_REFUSALS = {
    "cannot read ": InputError,
    "cannot write ": InputError,
    "No such file": NotFoundError,
    "File exists": ConflictError,
    "a part of a pool": ConflictError,
    "is out of date": ConflictError,
    "a directory": ConflictError,
    "not empty": ConflictError,
    "is in use": ConflictError,
    **dict.fromkeys(_POOL_CONFLICTS, ConflictError),
    "is full": NoSpaceError,
    "need a volume": NoSpaceError,
}


class VolumeFile(Output):
    name: str
    """A byte that is not UTF-8 is there as `os.fsdecode` gives it."""
    size_bytes: int
    modified: datetime
    state: Literal["closed", "open", "incomplete"]
    """`open` if a program has it open or died so, and `incomplete` if a write to it has failed."""


class FileListing(Output):
    files: list[VolumeFile]
    capacity_bytes: int
    free_bytes: int


class FileProblem(Output):
    text: str
    mended: bool


class FileCheck(Output):
    problems: list[FileProblem]


class NoTableError(ConflictError):
    """The volume has never held files."""


def check_name(name: str) -> str:
    """The name without the slash that a folder's may end in."""
    parts = os.fsencode(name.removesuffix("/")).split(b"/")
    if "\0" in name or any(part in (b"", b".", b"..") or len(part) > _MAX_NAME for part in parts):
        raise InputError(
            f"{quote(name)} is not a name on a volume, like run1/out.h5: it does not begin with a "
            f"slash, and each part has up to {_MAX_NAME} bytes and is neither '.' nor '..'"
        )
    return name.removesuffix("/")


def first_failure(done: subprocess.CompletedProcess[bytes]) -> str:
    """Why one of our programs has failed, past what it has told along the way."""
    lines = done.stderr.decode(errors="replace").splitlines()
    said = (line.removeprefix("nvmeopf: ") for line in lines if not _NOTICE.match(line))
    return next(said, f"{Path(done.args[0]).name} ended with status {done.returncode}")


def error_for(said: str) -> NvmeopfError:
    """The error of the kind that a failure's words show."""
    kinds = (kind for words, kind in _REFUSALS.items() if words in said)
    return next(kinds, TargetError)(said)


class Files(ABC):
    """What the files on a volume and those in a pool have in common."""

    if TYPE_CHECKING:

        @property
        def name(self) -> str:
            """What the command takes to find them."""

    @abstractmethod
    def _start(
        self, words: Sequence[str | Path], source: int
    ) -> subprocess.CompletedProcess[bytes]:
        """Run opf-files on them."""

    def _run(self, *words: str | Path, source: int = subprocess.DEVNULL) -> bytes:
        return self._output(self._start(words, source))

    def _output(self, done: subprocess.CompletedProcess[bytes]) -> bytes:
        if not done.returncode:
            return done.stdout
        said = first_failure(done)
        if done.returncode == _NO_TABLE:
            advice = f"To DESTROY what it holds, for files: nvmeopf files format {self.name}"
            raise NoTableError(
                f"{said}. {advice}"
                if done.args[1] == "prepare"
                else f"{self.name} has no files yet"
            )
        raise error_for(said)

    def prepare(self) -> None:
        """Give a volume a file table if it has none, and reads as zeros to its end."""
        self._run("prepare")

    def format(self) -> None:
        """DESTROY what the volume holds, and give it an empty file table."""
        self._run("format")

    def list(self) -> FileListing:
        """The files, by name. Raises NoTableError, a ConflictError, if it never held files."""
        found = json.loads(os.fsdecode(self._run("list")))
        files = [VolumeFile(size_bytes=each["size"], **each) for each in found["files"]]
        return FileListing(
            files=sorted(files, key=lambda each: each.name),
            capacity_bytes=found["capacity"],
            free_bytes=found["free"],
        )

    def put(self, source: Path | str, name: str, *, replace: bool = False) -> None:
        """Copy a file or a folder to the volume. A file gets its name only once it is whole.

        With `replace`, a folder's files are added to a folder that exists.
        """
        name = check_name(name)
        try:
            descriptor = os.open(source, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"cannot read {source}: {error.strerror}") from error
        try:
            self.prepare()
            self._run("replace" if replace else "put", name, source=descriptor)
        finally:
            os.close(descriptor)

    def get(self, name: str, destination: Path | str, *, replace: bool = False) -> None:
        """Copy a file or a folder from the volume. It gets its name only once it is whole."""
        destination = Path(destination)
        if os.path.lexists(destination) and not (replace and destination.is_file()):
            raise ConflictError(f"{destination} exists")
        try:
            with tempfile.TemporaryDirectory(".partial", ".", destination.parent) as folder:
                self._run("get", check_name(name), Path(folder, "copy").absolute())
                Path(folder, "copy").replace(destination)
        except OSError as error:
            raise InputError(f"cannot write {destination}: {error.strerror}") from error

    def remove(self, name: str, *, recursive: bool = False) -> None:
        """Delete a file or an empty folder. With `recursive`, a folder goes with all it holds."""
        self._run("remove-all" if recursive else "remove", check_name(name))

    def check(self, *, repair: bool = False) -> FileCheck:
        """Look for damage to the file table, and read all free space to see that it is zero.

        To `repair`, no program may be using the volume.
        """
        found = self._run("repair" if repair else "check")
        return FileCheck.model_validate_json(found.decode(errors="replace"))


@dataclass(frozen=True)
class VolumeFiles(Files):
    """The files on a volume. Each method connects anew, and is safe while programs use it."""

    volume: Connect
    # The tenant's, for messages.
    name: str = "TENANT"
    notify: Callable[[str], None] = lambda _: None
    # Those of its host. A key whose variable is set is taken from that file instead.
    keys: HostKey | None = None
    # The kinds of key that its host has no use for. Their variables are meant for another tenant.
    unused_keys: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, tenant: Tenant | str, notify: Callable[[str], None] = lambda _: None
    ) -> "VolumeFiles":
        """Those of a tenant, or of the tenant that has that name in this machine's home."""
        if isinstance(tenant, str):
            with nvmeopf.Service(notify=notify) as service:
                tenant = carrying_keys(service.tenants.get(tenant), service.tenants.keys)
        own = (each for each in tenant.new_keys if each.hostnqn == tenant.connect.hostnqn)
        unused = frozenset(KEY_KINDS) - tenant.usable_keys(tenant.connect.hostnqn or "")
        return cls(volume_of(tenant), tenant.name, notify, next(own, None), unused)

    @property
    def _no_other_keys(self) -> dict[str, str]:
        return {KEY_KINDS[kind][1]: "" for kind in self.unused_keys}

    def share_keys(self, staged: Stage) -> dict[str, str]:
        """Put its keys in files on the stage, and return the variables that name those."""
        keys = self.keys.present() if self.keys else {}
        wanted = {KEY_KINDS[kind][1]: key for kind, key in keys.items()}
        return self._no_other_keys | {
            variable: str(staged.share_secret(key))
            for variable, key in wanted.items()
            if not os.environ.get(variable)
        }

    def _start(
        self, words: Sequence[str | Path], source: int, variables: dict[str, str] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        reconnect = {"OPF_FILES_RECONNECT": os.environ.get("OPF_FILES_RECONNECT", "")}
        with ExitStack() as held:
            keys = (
                self.share_keys(held.enter_context(stage([]))) if self.keys else self._no_other_keys
            )
            return subprocess.run(
                [build_part("files", None, self.notify) / "bin/opf-files", *words],
                env=environment(self.volume, Tuning()) | reconnect | keys | (variables or {}),
                stdin=source,
                capture_output=True,
            )

    def failure_of(self, job: int, *, waits: bool) -> str | None:
        """What a process with that OPF_FILES_JOB has recorded of a failure, on any machine.

        If it `waits`, it does so as long as the job would for a target that is away.
        """
        patience = {} if waits else {"OPF_FILES_RECONNECT": "1"}
        variables = {"OPF_FILES_JOB": str(job)} | patience
        said = self._output(self._start(["failure"], subprocess.DEVNULL, variables))
        return (said.decode(errors="replace").strip() or "a write failed") if said else None
