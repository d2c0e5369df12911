"""Lists, copies and removes the files on a volume."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Literal

from nvmeopf.errors import ConflictError, InputError, NoSpaceError, NotFoundError, TargetError
from nvmeopf.files.settings import Tuning, environment, volume_of
from nvmeopf.schema.base import Output
from nvmeopf.schema.tenants import Connect, Tenant
from nvmeopf.spdk.build import build_part
from nvmeopf.validation import quote

_NO_TABLE = 3
_MAX_NAME = 1023
_REFUSALS = {
    "No such file": NotFoundError,
    "File exists": ConflictError,
    "a directory": ConflictError,
    "is full": NoSpaceError,
    "need a volume": NoSpaceError,
}


class VolumeFile(Output):
    name: str
    size_bytes: int
    modified: datetime
    state: Literal["closed", "open", "incomplete"]
    """`open` if a program has it open or died so, and `incomplete` if a write to it has failed."""


class FileListing(Output):
    files: list[VolumeFile]
    capacity_bytes: int
    free_bytes: int


class NoTableError(ConflictError):
    """The volume has never held files."""


def check_name(name: str) -> str:
    is_tidy = all(part not in ("", ".", "..") for part in name.split("/"))
    if not is_tidy or "\0" in name or len(os.fsencode(name)) > _MAX_NAME:
        raise InputError(
            f"{quote(name)} is not a name on a volume, like run1/out.h5: it has up to "
            f"{_MAX_NAME} bytes, and no slash at either end, '.' or '..'"
        )
    return name


@dataclass(frozen=True)
class VolumeFiles:
    """The files on a volume. Each method connects anew, and is safe while programs use it."""

    volume: Connect
    # The tenant's, for messages.
    name: str = "TENANT"
    notify: Callable[[str], None] = lambda _: None

    @classmethod
    def of(cls, tenant: Tenant, notify: Callable[[str], None] = lambda _: None) -> "VolumeFiles":
        return cls(volume_of(tenant), tenant.name, notify)

    def _run(
        self, *words: str, source: IO[bytes] | None = None, sink: IO[bytes] | None = None
    ) -> bytes:
        done = subprocess.run(
            [build_part("files", None, self.notify) / "bin/opf-files", *words],
            env=environment(self.volume, Tuning()),
            stdin=source or subprocess.DEVNULL,
            stdout=sink or subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        if not done.returncode:
            return done.stdout
        said = done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("nvmeopf: ")
        if done.returncode == _NO_TABLE:
            advice = f"To DESTROY what it holds, for files: nvmeopf files format {self.name}"
            raise NoTableError(
                f"{said}. {advice}" if words == ("prepare",) else f"{self.name} has no files yet"
            )
        kinds = (kind for words, kind in _REFUSALS.items() if words in said)
        raise next(kinds, TargetError)(said or f"opf-files ended with status {done.returncode}")

    def prepare(self) -> None:
        """Give a volume a file table if it has none, and reads as zeros to its end."""
        self._run("prepare")

    def format(self) -> None:
        """DESTROY what the volume holds, and give it an empty file table."""
        self._run("format")

    def list(self) -> FileListing:
        """The files, by name. Raises NoTableError, a ConflictError, if it never held files."""
        found = json.loads(self._run("list").decode(errors="replace"))
        files = [VolumeFile(size_bytes=each["size"], **each) for each in found["files"]]
        return FileListing(
            files=sorted(files, key=lambda each: each.name),
            capacity_bytes=found["capacity"],
            free_bytes=found["free"],
        )

    def put(self, source: Path, name: str, *, replace: bool = False) -> None:
        """Copy a file to the volume. It gets its name only once it is whole."""
        try:
            with source.open("rb") as file:
                check_name(name)
                self.prepare()
                self._run("replace" if replace else "put", name, source=file)
        except OSError as error:
            raise InputError(f"cannot read {source}: {error.strerror}") from error

    def get(self, name: str, destination: Path, *, replace: bool = False) -> None:
        """Copy a file from the volume. It gets its name only once it is whole."""
        if os.path.lexists(destination) and not (replace and destination.is_file()):
            raise ConflictError(f"{destination} exists")
        try:
            with tempfile.TemporaryDirectory(".partial", ".", destination.parent) as folder:
                with Path(folder, "copy").open("wb") as file:
                    self._run("get", check_name(name), sink=file)
                    os.fsync(file.fileno())
                Path(folder, "copy").replace(destination)
        except OSError as error:
            raise InputError(f"cannot write {destination}: {error.strerror}") from error

    def remove(self, name: str) -> None:
        self._run("remove", check_name(name))
