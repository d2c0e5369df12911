"""The Unix socket through which a copy's records pass out of a target, or into it."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_BATCH = 4 * 1024 * 1024
_WAIT_SECONDS, _GAP_SECONDS, _SEND_SECONDS = 1, 0.001, 100


class Stream:
    """Get one from `listening()`. Only the first connection is used."""

    def __init__(self, listener: socket.socket, file: str) -> None:
        self._listener, self._file = listener, file
        self._connection: socket.socket | None = None

    def file(self) -> str:
        """Its path from the target's folder."""
        return self._file

    def accept(self) -> None:
        self._listener.settimeout(_WAIT_SECONDS)
        self._connection = self._listener.accept()[0]

    def read(self) -> bytes | None:
        """What has come, which is nothing after a quiet second, or None at the end."""
        assert self._connection
        parts, size = list[bytes](), 0
        self._connection.settimeout(_WAIT_SECONDS)
        with suppress(TimeoutError):
            while size < _BATCH:
                if not (part := self._connection.recv(_BATCH // 8)):
                    return b"".join(parts) or None
                parts.append(part)
                size += len(part)
                self._connection.settimeout(_GAP_SECONDS)
        return b"".join(parts)

    def write(self, data: bytes) -> None:
        assert self._connection
        self._connection.settimeout(_SEND_SECONDS)
        self._connection.sendall(data)

    def close(self) -> None:
        if self._connection:
            self._connection.close()


@contextmanager
def listening(folder: Path) -> Iterator[Stream]:
    """In a target's folder, which no other user can enter, and whose path may be too long."""
    file, place = f"rpc.sock.{secrets.token_hex(8)}", os.open(folder, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as listener:
        stream = Stream(listener, file)
        try:
            listener.bind(f"/proc/self/fd/{place}/{file}")
            listener.listen(1)
            yield stream
        finally:
            stream.close()
            os.close(place)
            (folder / file).unlink(missing_ok=True)
