"""An experiment's `options`, which are its tool's, and its `knobs`, which are the kernel's."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, ValidationError

from nvmeopf.schema.fields import AnyCase, Model, Number, Size
from nvmeopf.units import KIB, MIB
from nvmeopf.validation import quote, unknown_key

_PARTICLE_SIZE = 32
# A key, and its part of an index and a filter.
_RECORD_OVERHEAD = 48
_MAX_POLL_US = 1_000_000


class Options(Model):
    """What may be asked of any tool. One that cannot do it says so in its `problem()`."""

    verify: bool = False
    header_digest: bool = False
    data_digest: bool = False
    tls: bool = False

    def in_force(self) -> "Options":
        """The options, with those that have no effect reset."""
        return self

    @property
    def least_volume(self) -> int:
        """What the tool needs for each tenant, whatever its workload."""
        return 0

    def briefly(self) -> "Options":
        """The options at the smoke scale."""
        return self


def _parse_busy_poll(value: Any) -> int | str:
    text = str(value).lower()
    if text in ("always", "auto"):
        return text
    if not (re.fullmatch(r"\d{1,7}", text, re.ASCII) and int(text) <= _MAX_POLL_US):
        raise ValueError(f"must be always, auto or 0 to {_MAX_POLL_US} µs, not {quote(value)}")
    return int(text)


class GeneratorOptions(Options):
    zero_copy: bool = True
    busy_poll: Annotated[int | str, PlainValidator(_parse_busy_poll)] = "always"


class DatabaseOptions(GeneratorOptions):
    """The options of each RocksDB database, and of the load generator beside them."""

    records: Annotated[int, Number, Field(ge=100, le=10**10)] = 100_000
    value_size: Annotated[Size, Field(ge=8, le=MIB)] = KIB
    cache: Annotated[Size, Field(ge=1, le=2**40)] = 8 * MIB
    write_buffer: Annotated[Size, Field(ge=64 * KIB, le=2**36)] = 64 * MIB
    sync: bool = False
    limiter: bool = True
    balancer: bool = True
    # A generator that polled would keep a database on its core waiting.
    busy_poll: Annotated[int | str, PlainValidator(_parse_busy_poll)] = 0

    @property
    def data_size(self) -> int:
        return self.records * (self.value_size + _RECORD_OVERHEAD)

    @property
    def pool_size(self) -> int:
        """With what compactions, logs and files that are not yet wiped take beside the data."""
        return 4 * self.data_size + 24 * self.write_buffer + 32 * MIB

    def briefly(self) -> "Options":
        sizes = {"records": min(self.records, 1000), "write_buffer": min(self.write_buffer, MIB)}
        return self.model_copy(update=sizes)


class FioOptions(Options):
    engine: Annotated[Literal["io_uring", "libaio", "psync"], AnyCase] = "io_uring"
    # Only for io_uring.
    poll: bool = False
    register_files: bool = False

    def in_force(self) -> Options:
        if self.engine == "io_uring":
            return self
        return self.model_copy(update={"poll": False, "register_files": False})


class ParticleOptions(Options):
    """The options of an MPI job that writes or reads particles."""

    # Of each rank. 8M is 8 x 2^20.
    particles: Annotated[Size, Field(ge=1, le=2**32)] = MIB
    steps: Annotated[int, Number, Field(ge=1, le=10_000)] = 1
    collective: bool = False
    file_per_rank: bool = False
    merge: bool = True

    @property
    def bytes_per_rank(self) -> int:
        return _PARTICLE_SIZE * self.particles * self.steps

    @property
    def least_volume(self) -> int:
        """With the file table, HDF5's own data, and what a growing file takes in advance."""
        return self.bytes_per_rank * 17 // 16 + self.steps * 16 * KIB + 4 * MIB

    def briefly(self) -> "Options":
        return self.model_copy(update={"particles": min(self.particles, 16 * KIB), "steps": 1})


class Hdf5Options(ParticleOptions):
    # Of one H5Dwrite or H5Dread. Left out: all of a rank's particles.
    call_size: Annotated[Size, Field(ge=4, multiple_of=4)] | None = None
    interleave: Annotated[int, Number, Field(ge=1)] | None = None

    def briefly(self) -> "Options":
        brief = super().briefly()
        assert isinstance(brief, Hdf5Options)
        whole = -(-brief.particles // (self.interleave or 1)) * (self.interleave or 1)
        return brief.model_copy(update={"particles": whole})


# Each tool, with its model.
OPTIONS: dict[str, type[Options]] = {
    "load": GeneratorOptions,
    "perf": Options,
    "fio": FioOptions,
    "hdf5": Hdf5Options,
    "h5bench": ParticleOptions,
    "command": GeneratorOptions,
    "ycsb": DatabaseOptions,
    "db_bench": DatabaseOptions,
}


def tool_name(value: Any) -> str:
    if not isinstance(value, str) or value.lower() not in OPTIONS:
        *others, last = map(repr, OPTIONS)
        raise ValueError(f"must be {', '.join(others)} or {last}, not {quote(value)}")
    return value.lower()


def options_for(tool: str, given: Any) -> Options:
    """Parse a tool's options. Keys of other tools are ignored, so that `tool` can be swept."""
    model = OPTIONS[tool]
    given = given.model_dump() if isinstance(given, Options) else given
    if not isinstance(given, dict):
        return model.model_validate(given)
    for key, value in given.items():
        if not any(key in each.model_fields for each in OPTIONS.values()):
            error = ValueError(unknown_key(str(key), list(model.model_fields)))
            raise ValidationError.from_exception_data(
                "options",
                [{"type": "value_error", "loc": (key,), "input": value, "ctx": {"error": error}}],
            )
    return model.model_validate({key: given[key] for key in model.model_fields if key in given})


# As a number of queues, it stands for one on each of the host's cores.
EACH_CORE = "cores"
# The I/O queues of all kinds that every target gives a controller. Linux's gives one more.
MAX_QUEUES = 127


def _parse_queues(value: Any) -> int | str | None:
    if isinstance(value, str) and value.lower() == EACH_CORE:
        return EACH_CORE
    if value is None or (type(value) is int and 0 <= value <= MAX_QUEUES):
        return value or None
    raise ValueError(f"must be {EACH_CORE} or a number up to {MAX_QUEUES}, not {quote(value)}")


class Knobs(Model):
    """What is left out stays as the node has it."""

    poll_queues: Annotated[int | str | None, PlainValidator(_parse_queues)] = None
    io_queues: Annotated[int, Number, Field(ge=1, le=MAX_QUEUES)] | None = None
    idle_poll_us: Annotated[int, Number, Field(ge=0, le=10_000_000)] | None = None
    socket_priority: Annotated[int, Number, Field(ge=0, le=255)] | None = None
    tos: Annotated[int, Number, Field(ge=0, le=255)] | None = None

    def queues(self, cores: int) -> tuple[int, int]:
        """The I/O queues and poll queues that a host with so many cores asks for.

        A number that was given stays. The others are one for each core, or what there is room for.
        """
        if self.poll_queues == EACH_CORE:
            polled = min(cores, MAX_QUEUES - (self.io_queues or MAX_QUEUES // 2))
        else:
            polled = int(self.poll_queues or 0)
        return self.io_queues or min(cores, MAX_QUEUES - polled), polled

    def in_force(self, *, host: bool, polls: bool, target: bool, is_tcp: bool) -> "Knobs":
        """The knobs that apply, given which sides are the kernel's and whether the tool polls."""
        applies = {
            "poll_queues": host and polls,
            "io_queues": host,
            "idle_poll_us": target and is_tcp,
            "socket_priority": (host or target) and is_tcp,
            "tos": host,
        }
        return self.model_copy(update={key: None for key, does in applies.items() if not does})
