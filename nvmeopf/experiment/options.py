"""An experiment's `options`: the settings of its tool."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, ValidationError

from nvmeopf.schema.fields import AnyCase, Model, Number, Size
from nvmeopf.units import KIB, MIB
from nvmeopf.validation import quote, unknown_key

_PARTICLE_SIZE = 32
_MAX_POLL_US = 1_000_000


class Options(Model):
    """What may be asked of any tool. One that cannot do it says so in its `problem()`."""

    verify: bool = False
    header_digest: bool = False
    data_digest: bool = False

    def in_force(self) -> "Options":
        """Less what its other settings leave without effect."""
        return self

    @property
    def least_volume(self) -> int:
        """What the tool needs for each tenant, whatever its workload."""
        return 0

    def briefly(self) -> "Options":
        """For the smoke scale."""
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
    """Of an MPI job that writes or reads particles."""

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
}


def tool_name(value: Any) -> str:
    if not isinstance(value, str) or value.lower() not in OPTIONS:
        *others, last = map(repr, OPTIONS)
        raise ValueError(f"must be {', '.join(others)} or {last}, not {quote(value)}")
    return value.lower()


def options_for(tool: str, given: Any) -> Options:
    """Less the keys that only other tools have, so that `tool` can be swept."""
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
