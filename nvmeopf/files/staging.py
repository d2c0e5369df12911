"""Puts the library where every rank finds it, and collects each rank's report."""

import secrets
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from nvmeopf.histogram import Histogram
from nvmeopf.nodes.base import LOCAL, BaseNode, Held
from nvmeopf.schema.base import Output
from nvmeopf.system.workspace import CommonFolder, common_folder, workspace

MOUNT_LABEL = "opf-mount"


class Tally(Output):
    """The counts of one class's NVMe commands, those for the file table included."""

    reads: int
    writes: int
    read_bytes: int
    written_bytes: int
    latency: Histogram

    @classmethod
    def merge(cls, tallies: Iterable["Tally"]) -> "Tally":
        all_ = list(tallies)
        counts = cls.model_fields.keys() - {"latency"}
        sums = {name: sum(getattr(each, name) for each in all_) for name in counts}
        return cls(latency=Histogram.merge(each.latency for each in all_), **sums)


class ProcessReport(Output):
    version: Literal[1]
    host: str
    label: str | None
    """What OPF_FILES_LABEL said, or "opf-mount" for a mount."""
    rank: int
    """-1 outside a parallel job."""
    rank_class: str = Field(alias="class")
    opf: bool
    channel: str = "tcp"
    window: int
    completions: int
    calls: int
    """The program's reads and writes."""
    copies: int = 0
    """Commands whose data the host copied to or from shared memory."""
    busy_ns: int
    """How long it had a command outstanding."""
    failed_writes: int
    errors: int
    first_error: str | None
    latency: Tally
    throughput: Tally


class ExecResult(Output):
    version: Literal[1] = 1
    status: int
    """The command's, or 128 plus the signal that ended it. 1 if it says 0 despite a `problem`."""
    problem: str | None
    """A write that failed, or a call that could not be served."""
    processes: list[ProcessReport]
    """Those that used the volume. A mount is among them if it served a read or a write."""
    latency: Tally
    throughput: Tally

    @classmethod
    def of(cls, status: int, reports: list[ProcessReport], failure: str | None) -> "ExecResult":
        """Of a job that has ended with `status`. `failure` is one that is known already."""
        failed = [each.first_error for each in reports if each.failed_writes]
        if failed and not failure:
            failure = next(filter(None, failed), "in another rank")
        return cls(
            status=128 - status if status < 0 else status or int(bool(failure)),
            problem=failure and f"I/O on the volume failed: {failure}",
            processes=[r for r in reports if r.label != MOUNT_LABEL or r.calls or r.errors],
            latency=Tally.merge(each.latency for each in reports),
            throughput=Tally.merge(each.throughput for each in reports),
        )


@dataclass(frozen=True)
class Stage:
    """A temporary folder that has the same path on every node of a job."""

    path: Path
    _folders: list[tuple[BaseNode, Held[CommonFolder]]]

    def share(self, file: Path) -> Path:
        """Copy a file to every node, and return its path there."""
        for node, folder in self._folders:
            if folder.call(CommonFolder.is_ours):
                node.put(file, self.path / file.name)
        return self.path / file.name

    def share_text(self, name: str, text: str, mode: int = 0o644) -> Path:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, name)
            file.write_text(text)
            file.chmod(mode)
            return self.share(file)

    def share_secret(self, text: str) -> Path:
        """In a file that no other user can read, or find."""
        return self.share_text(secrets.token_hex(16), text, 0o600)

    @property
    def reports(self) -> Path:
        return self.path / "reports"

    def take_reports(self) -> list[tuple[BaseNode, ProcessReport]]:
        """The reports that were written since the last call, in the order of their ranks."""
        found = []
        for node, folder in self._folders:
            for text in folder.call(CommonFolder.take_reports):
                with suppress(ValidationError):
                    found.append((node, ProcessReport.model_validate_json(text)))
        return sorted(found, key=lambda each: each[1].rank)


@contextmanager
def stage(nodes: Sequence[BaseNode]) -> Iterator[Stage]:
    """Make a stage on this machine and on `nodes`."""
    with workspace(Path("/tmp")) as space, ExitStack() as held:
        # We want only its name, and that it is removed even if we are killed.
        space.path.rmdir()
        path, secret = space.path, secrets.token_hex(16)
        everywhere = sorted([*nodes, LOCAL], key=lambda node: not node.is_local)
        folders = [
            held.enter_context(node.hold(common_folder, path, secret)) for node in everywhere
        ]
        yield Stage(path, list(zip(everywhere, folders, strict=True)))
