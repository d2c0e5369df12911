"""A TCP relay on loopback that breaks a connection after a given number of bytes."""

import asyncio
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass

# How a connection breaks. With "late" only the host's side ends, and the target gets the rest of
# what the host had sent at `deliver_late()`.
WAYS = ("close", "reset", "late")


@dataclass
class _Cut:
    to_target: bool
    after: int
    way: str


def _end(writer, way="close"):
    if way == "reset":
        with suppress(OSError):
            linger = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        writer.transport.abort()
    writer.close()


class Relay:
    def __init__(self, target_port):
        self._target_port, self._cuts, self._late = target_port, [], []
        self._loop, self._stopped = asyncio.new_event_loop(), asyncio.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def cut(self, after, way="close", to_target=True):
        """Bytes count on all connections together, from the end of any earlier cut."""
        self._cuts.append(_Cut(to_target, after, way))

    @property
    def is_armed(self):
        return bool(self._cuts)

    def deliver_late(self):
        async def deliver():
            while self._late:
                writer, data = self._late.pop()
                writer.write(data)
                with suppress(OSError):
                    await writer.drain()
                writer.close()

        asyncio.run_coroutine_threadsafe(deliver(), self._loop).result()

    def _due(self, data, to_target):
        """The cut that falls in `data`, if any."""
        if not self._cuts or (cut := self._cuts[0]).to_target != to_target:
            return None
        if cut.after < len(data):
            return self._cuts.pop(0)
        cut.after -= len(data)
        return None

    async def _pump(self, reader, host, target, to_target):
        writer = target if to_target else host
        with suppress(OSError):
            while (data := await reader.read(1 << 18)) and not host.is_closing():
                cut = self._due(data, to_target)
                writer.write(data[: cut.after] if cut else data)
                if cut and cut.way == "late":
                    self._late.append((target, data[cut.after :] if to_target else b""))
                    return _end(host, "reset")
                if cut:
                    _end(target, cut.way)
                    return _end(host, cut.way)
                await writer.drain()
        _end(host)
        # Nor does the target hear that the host has left its other connections.
        if self._late and all(target is not each for each, _ in self._late):
            self._late.append((target, b""))
        return None if self._late else _end(target)

    async def _serve(self, from_host, host):
        try:
            from_target, target = await asyncio.open_connection("127.0.0.1", self._target_port)
        except OSError:
            return _end(host, "reset")
        host.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        pumps = (from_host, True), (from_target, False)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(*(self._pump(reader, host, target, up) for reader, up in pumps))
        return None

    async def _run(self):
        server = await asyncio.start_server(self._serve, sock=self._listener)
        await self._stopped.wait()
        server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    @contextmanager
    def running(self):
        thread = threading.Thread(target=self._loop.run_until_complete, args=(self._run(),))
        thread.start()
        try:
            yield self
        finally:
            self._loop.call_soon_threadsafe(self._stopped.set)
            thread.join()
            self._loop.close()
