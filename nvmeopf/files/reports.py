"""What the library measured in each process that used the volume."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from nvmeopf.histogram import Histogram
from nvmeopf.schema.base import Output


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
    """What OPF_FILES_LABEL said."""
    rank: int
    """-1 outside a parallel job."""
    rank_class: str = Field(alias="class")
    opf: bool
    channel: str = "tcp"
    window: int
    completions: int
    calls: int
    """The program's reads and writes."""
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
    """The command's, or 128 plus the signal that ended it. 1 if it says 0 but lost a write."""
    problem: str | None
    processes: list[ProcessReport]
    latency: Tally
    throughput: Tally
