"""An experiment's `knobs`: the settings of the Linux kernel's host and target."""

from typing import Annotated, Any

from pydantic import Field, PlainValidator

from nvmeopf.schema.fields import Model, Number
from nvmeopf.validation import quote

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

    def in_force(self, *, host: bool, polls: bool, target: bool) -> "Knobs":
        """Given which sides are the kernel's, and whether the tool polls."""
        applies = {
            "poll_queues": host and polls,
            "io_queues": host,
            "idle_poll_us": target,
            "socket_priority": host or target,
            "tos": host,
        }
        return self.model_copy(update={key: None for key, does in applies.items() if not does})
