"""libopf.so through ctypes, as an application would call it."""

import ctypes as c
import os
import time
from dataclasses import dataclass
from functools import cache

from nvmeopf import build

LS, TC, FUA = 1, 2, 4
HEADER_DIGEST, DATA_DIGEST, PLAIN, TCP_ONLY, SHM_ONLY, NO_RESEND = 1, 2, 4, 8, 16, 32
CALLBACK = c.CFUNCTYPE(None, c.c_void_p, c.c_int)

_NUMBERS = ("port", "nsid", "depth", "window", "flags", "timeout_ms", "keep_alive_ms", "reserved")
_FACTS = ("block_size", "max_io_size", "depth", "outstanding", "window", "has_opf")


class Options(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        *((name, c.c_char_p) for name in ("address", "subnqn", "hostnqn", "hostid")),
        *((name, c.c_uint32) for name in _NUMBERS),
        ("shm_folder", c.c_char_p),
        ("buffer_size", c.c_uint64),
        ("poll_us", c.c_uint32),
        ("reconnect_ms", c.c_uint32),
        *((name, c.c_char_p) for name in ("key_file", "ctrl_key_file", "tls_key_file")),
    )


class Info(c.Structure):
    _fields_ = (
        ("size", c.c_uint64),
        ("completions", c.c_uint64),
        *((name, c.c_uint32) for name in _FACTS),
        *((name, c.c_uint64) for name in ("credit", "read_headroom", "write_headroom")),
        *((name, c.c_uint64) for name in ("has_shm", "copies")),
        ("why_tcp", c.c_char_p),
        *((name, c.c_uint64) for name in ("reconnects", "is_reconnecting", "session", "has_tls")),
    )


class Sessions(c.Structure):
    _fields_ = (
        *((name, c.c_uint64) for name in ("instance", "age_ms", "count")),
        ("room", c.c_uint64 * 4096),
    )

    @property
    def ids(self):
        return self.room[: self.count]


@cache
def library():
    loaded = c.CDLL(str(build().libopf))
    loaded.opf_error.restype = c.c_char_p
    loaded.opf_alloc.restype = c.c_void_p
    return loaded


def _buffer(data):
    return data if isinstance(data, c.Array) else c.create_string_buffer(bytes(data), len(data))


@dataclass
class Request:
    buffers: list
    ticket: int = -1
    status: int | None = None
    # As its callback saw them.
    reconnects: int = 0

    @property
    def data(self):
        return self.buffers[0].raw


class Host:
    def __init__(self, **options):
        encoded = {k: v if isinstance(v, int) else str(v).encode() for k, v in options.items()}
        self.handle, why = c.c_void_p(), c.create_string_buffer(512)
        given = Options(**{"size": c.sizeof(Options), **encoded})
        rc = library().opf_connect(c.byref(given), c.byref(self.handle), why, c.c_size_t(512))
        if rc:
            raise OSError(-rc, why.value.decode())
        self.requests = []
        # In the order of their callbacks.
        self.completed = []
        self._callback = CALLBACK(self._done)

    def _done(self, index, status):
        request = self.requests[index or 0]
        request.status, request.reconnects = status, self.info.reconnects
        self.completed.append(request)

    def call(self, name, *arguments):
        return getattr(library(), f"opf_{name}")(self.handle, *arguments)

    def alloc(self, size):
        return (c.c_char * size).from_address(self.call("alloc", c.c_size_t(size)))

    def submit(self, name, contents=(), numbers=(), flags=0):
        """Each of `contents` is copied, unless it is from `alloc()`."""
        request = Request([_buffer(data) for data in contents])
        index = c.c_void_p(len(self.requests))
        arguments = (*request.buffers, *map(c.c_uint64, numbers), flags, self._callback, index)
        request.ticket = self.call(name, *arguments)
        if request.ticket < 0:
            raise OSError(-request.ticket, os.strerror(-request.ticket))
        self.requests.append(request)
        return request

    def start_read(self, offset, length, flags=0):
        return self.submit("read", [b"\xaa" * length], (offset, length), flags)

    def start_write(self, offset, data, flags=0):
        return self.submit("write", [data], (offset, len(data)), flags)

    def wait(self, *requests):
        """The statuses of `requests`, once they have them."""
        deadline = time.monotonic() + 60
        while any(request.status is None for request in requests):
            assert time.monotonic() < deadline
            self.call("wait", 1000)
        assert len({id(request) for request in self.completed}) == len(self.completed)
        return [request.status for request in requests]

    def read(self, offset, length, flags=0):
        request = self.start_read(offset, length, flags)
        assert self.wait(request) == [0]
        return request.data

    def write(self, offset, data, flags=0):
        assert self.wait(self.start_write(offset, data, flags)) == [0]

    def flush(self):
        assert self.wait(self.submit("flush")) == [0]

    def is_cut_off(self):
        """Whether a read fails for want of a connection."""
        return self.wait(self.start_read(0, 4096))[0] < 0

    @property
    def info(self):
        info = Info()
        self.call("get_info", c.byref(info), c.c_size_t(c.sizeof(info)))
        return info

    def sessions(self):
        sessions = Sessions()
        if rc := self.call("list_sessions", c.byref(sessions)):
            raise OSError(-rc, os.strerror(-rc))
        return sessions

    def close(self):
        self.call("disconnect")
        self.handle = c.c_void_p()
