"""A volume as a raw image: its bytes in order, read or written as a stream."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from uuid import uuid4

from nvmeopf.errors import InputError, TargetError
from nvmeopf.reconciler.reconcile import reconcile
from nvmeopf.schema.tenants import Tenant
from nvmeopf.spdk.copies import TargetCopy, chunks_in, records_of
from nvmeopf.store import queries
from nvmeopf.store.audit import audited
from nvmeopf.store.context import Context
from nvmeopf.store.tables import TenantRow
from nvmeopf.system.images import ZEROS, in_chunks
from nvmeopf.tenants import placement
from nvmeopf.tenants.copying import (
    copying,
    copying_target,
    refilling,
    refuse_if_copying,
    refuse_if_unfinished,
    require_whole,
)
from nvmeopf.tenants.views import views
from nvmeopf.units import format_size

# How files begin that are often mistaken for raw images, and what makes one of them.
_CONVERT = "convert it with qemu-img convert -O raw"
_NOT_RAW = {
    b"QFI\xfb": f"a qcow2 image: {_CONVERT}",
    b"KDMV": f"a VMDK image: {_CONVERT}",
    b"vhdxfile": f"a VHDX image: {_CONVERT}",
    b"<<< Oracle VM VirtualBox": f"a VDI image: {_CONVERT}",
    b"\x1f\x8b\x08\x00": "compressed: pipe it through gzip -d",
    b"\x1f\x8b\x08\x08": "compressed: pipe it through gzip -d",
    b"\xfd7zXZ\x00": "compressed: pipe it through xz -d",
    b"\x28\xb5\x2f\xfd": "compressed: pipe it through zstd -d",
}
# So many chunks that have come early are kept in memory.
_EARLY_CHUNKS = 256


def _in_order(chunks: Iterable[tuple[int, bytes]]) -> Iterator[bytes]:
    """A chunk comes early when a host is about to overwrite it."""
    early: dict[int, bytes | tuple[int, int]] = {}
    due = 0
    with tempfile.TemporaryFile() as spilled:
        for offset, chunk in chunks:
            early[offset] = chunk
            if len(early) > _EARLY_CHUNKS and offset != due and chunk is not ZEROS:
                early[offset] = spilled.seek(0, 2), spilled.write(chunk)
            while found := early.pop(due, None):
                if isinstance(found, tuple):
                    spilled.seek(found[0])
                    found = spilled.read(found[1])
                due += len(found)
                yield found


def _too_large(row: TenantRow) -> str:
    fix = f"nvmeopf tenant set {row.name} --size SIZE"
    return f"the image is larger than {row.name}'s {format_size(row.size)}: first run {fix}"


def _up_to_size(chunks: Iterable[bytes], row: TenantRow) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        if (size := size + len(chunk)) > row.size:
            raise TargetError(f"the volume is partly overwritten, but {_too_large(row)}")
        yield chunk


def _checked(data: Iterable[bytes], size: int | None, row: TenantRow) -> Iterator[bytes]:
    """Refuses at once whatever shows before the volume is touched."""
    if size and size > row.size:
        raise InputError(_too_large(row))
    chunks = in_chunks(data)
    if not (first := next(chunks, None)):
        raise InputError("the image is empty")
    for magic, problem in _NOT_RAW.items():
        if first.startswith(magic):
            raise InputError(f"the image is not raw, but {problem}")
    if first[257:262] == b"ustar":
        raise InputError("the image is not raw, but a tar archive: pipe it through tar -xO")
    return _up_to_size(itertools.chain([first], chunks), row)


@dataclass(frozen=True)
class ImagesService:
    """Only an admin may use it."""

    _context: Context

    @contextmanager
    def read(
        self, tenant: str, snapshot: str | None = None
    ) -> Iterator[tuple[int, Iterator[bytes]]]:
        """The size and the bytes of a snapshot, or of the volume as it is at this instant."""
        context, subject = self._context, f"{tenant}/{snapshot}" if snapshot else tenant
        with audited(context, "tenant.export", subject):
            row = queries.require(context, tenant)
            context.require_admin()
            source = (
                queries.require_snapshot(context, row, snapshot) if snapshot is not None else row
            )
            if snapshot is None:
                require_whole(row)
                refuse_if_copying(context, row)
                refuse_if_unfinished(context, row)
            target = copying_target(context, source.target_name)
            placement.require_readable(target, source)
            copy = TargetCopy(target.daemon, uuid4())

            def whole(records: Iterator[bytes]) -> Iterator[bytes]:
                yield from _in_order(chunks_in(records))
                copy.wait()

            with copy.sending(source.volume) as records:
                yield source.size, whole(records)

    def write(self, tenant: str, data: Iterable[bytes], size: int | None = None) -> Tenant:
        """Replace the tenant's data with the image, and zeros after it. No host may be connected.

        With `size`, an image that is too large is refused while the old data is still there.
        """
        context = self._context
        with audited(context, "tenant.import", tenant):
            row = queries.require(context, tenant)
            context.require_admin()
            try:
                with copying(context, tenant) as row:
                    refuse_if_unfinished(context, row)
                    chunks = _checked(data, size, row)
                    with refilling(context, row, None) as copy, copy.receiving(row.volume) as write:
                        for records in records_of(chunks):
                            write(records)
            finally:
                # So that the tenant's problem says what to do.
                if (left := queries.find(context, tenant)) and left.filling:
                    reconcile(context, row.target_name)
        return views(context, [queries.require(context, tenant)])[0]
