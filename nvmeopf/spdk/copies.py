"""A copy on a running target. See docs/reference/copies.md."""

import errno
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from nvmeopf.errors import RpcError, TargetError
from nvmeopf.nodes.base import Held
from nvmeopf.schema.fields import BLOCK_SIZE
from nvmeopf.spdk.live import Record, copies
from nvmeopf.spdk.target import BaseTarget
from nvmeopf.system.images import ZEROS
from nvmeopf.system.streams import Stream, listening
from nvmeopf.units import MIB

OVER = ("done", "failed")

_HEADER = struct.Struct("<QII")
_DATA, _ZEROS, _END = range(3)
_BATCH = 4 * MIB
_BUSY_SECONDS = 0.2


@dataclass(frozen=True)
class TargetCopy:
    target: BaseTarget
    id: UUID

    def start(self, **ends: Any) -> None:
        """It waits while a volume is an end of another copy."""
        while True:
            try:
                self.target.call("opf_copy_start", id=str(self.id), **ends)
            except RpcError as error:
                if error.code != -errno.EBUSY or "subsystem" in error.reason:
                    raise
                time.sleep(_BUSY_SECONDS)
            else:
                return

    @property
    def is_listed(self) -> bool:
        return str(self.id) in copies(self.target.endpoint)

    def state(self) -> str:
        """Raises if it has failed."""
        try:
            found: Record | None = copies(self.target.endpoint).get(str(self.id))
        except TargetError as error:
            lost = f"the target {self.target.folder.name} was lost during the copy"
            raise TargetError(f"{lost}; nvmeopf up finishes or undoes it") from error
        if not found:
            raise TargetError("the copy was cancelled, or its target has restarted")
        if found["state"] == "failed":
            raise RpcError(f"opf_copy_start: {found['problem']}", found["code"])
        return str(found["state"])

    def wait(self, until: Callable[[str], bool] = "done".__eq__) -> None:
        pause = 0.002
        while not until(self.state()):
            # So its end is seen within a twentieth of its time.
            time.sleep(pause := min(pause * 1.05, 0.2))

    def finish(self) -> None:
        self.target.call("opf_copy_finish", id=str(self.id))

    def delete(self) -> None:
        """Cancels it unless it is over."""
        try:
            self.target.call("opf_copy_delete", id=str(self.id))
        except RpcError as error:
            if error.code != -errno.ENOENT:
                raise

    @contextmanager
    def _streaming(self, **ends: Any) -> Iterator[Held[Stream]]:
        try:
            with self.target.node.hold(listening, self.target.folder) as stream:
                self.start(socket=stream.call(Stream.file), **ends)
                stream.call(Stream.accept)
                yield stream
        finally:
            with suppress(TargetError):
                self.delete()

    def _broken(self, error: OSError) -> TargetError:
        """The copy knows better why, unless its target has ended."""
        self.wait(OVER.__contains__)
        return TargetError(f"the copy's stream has broken off: {error}")

    def _read(self, stream: Held[Stream]) -> Iterator[bytes]:
        try:
            while (records := stream.call(Stream.read)) is not None:
                yield records
        except OSError as error:
            raise self._broken(error) from error

    @contextmanager
    def sending(self, volume: str, *, mirror: bool = False) -> Iterator[Iterator[bytes]]:
        """The volume's records, cut anywhere. They may end early: `wait()` then raises."""
        with self._streaming(source=volume, mirror=mirror or None) as stream:
            yield self._read(stream)

    def _write(self, stream: Held[Stream], records: bytes) -> None:
        try:
            stream.call(Stream.write, records)
        except TimeoutError as error:
            raise TargetError("the copy's destination takes no more data") from error
        except OSError as error:
            raise self._broken(error) from error

    @contextmanager
    def receiving(self, volume: str) -> Iterator[Callable[[bytes], None]]:
        """Clears the volume, and gives what takes its records. It is whole if the block ends."""
        with self._streaming(destination=volume) as stream:
            self.wait("preparing".__ne__)
            yield partial(self._write, stream)
            self.wait()


def records_of(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The records of an image, many at a time, from its `in_chunks()`."""
    batch, offset = bytearray(), 0
    for chunk in chunks:
        if chunk != ZEROS[: len(chunk)]:
            padded = chunk + bytes(-len(chunk) % BLOCK_SIZE)
            batch += _HEADER.pack(offset, len(padded), _DATA) + padded
        offset += len(chunk)
        if len(batch) >= _BATCH:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch) + _HEADER.pack(0, 0, _END)


def chunks_in(records: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each chunk with its offset, in the order in which they have come."""
    rest = b""
    for more in records:
        rest, at = rest + more, 0
        while len(rest) - at >= _HEADER.size:
            offset, length, kind = _HEADER.unpack_from(rest, at)
            end = at + _HEADER.size + length * (kind == _DATA)
            if end > len(rest):
                break
            if kind != _END:
                yield offset, rest[at + _HEADER.size : end] or ZEROS[:length]
            at = end
        rest = rest[at:]
