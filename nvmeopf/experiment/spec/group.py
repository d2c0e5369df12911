"""A group of an experiment: tenants that all run the same workload."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    PrivateAttr,
    TypeAdapter,
    ValidationInfo,
    field_validator,
)

from nvmeopf.experiment.spec.distributions import Addresses, Arrivals, IoSizes, size_shares
from nvmeopf.experiment.spec.external import InputFile, Program, TraceSpeed
from nvmeopf.schema.fields import (
    BLOCK_SIZE,
    MAX_DEPTH,
    AnyCase,
    Channel,
    LatencyBudget,
    Model,
    Number,
    P99Target,
    Size,
    TenantClass,
)
from nvmeopf.schema.tenants import Weight
from nvmeopf.schema.workload import Depth, Pattern, Percent, Workload
from nvmeopf.units import KIB, MIB, parse_duration
from nvmeopf.validation import quote
from nvmeopf.window import BUILT_IN, WindowCalibration, apply_policy, choose, own_policies

MAX_TENANTS = 1000
MAX_CONNECTIONS = 128
# The keys that say when its tenants run.
TIMES = ("start", "stop", "stagger")
# The keys that only the load generator can carry out.
LOAD_ONLY = (
    *("connections", *TIMES, "fua", "flush_every", "trim_percent", "zeroes_percent"),
    *("operation", "delete", "prepare", "second_device", "addresses", "trace"),
)
# Each of these gives a group its I/O, in place of a pattern.
SOURCES = ("trace", "job_file", "command", "workload")
# The default `io_size` with one of those. Every target takes so much in one command.
LARGEST_FROM_SOURCE = 128 * KIB
# An admin queue has no room for the usual depth of a TC tenant.
_DEPTH_WITHOUT_IO = 16
_DATABASE_THREADS = 4

_Seconds = Annotated[float, Number, Field(ge=0, le=86400)]
_Share = Annotated[float, Number, Field(ge=0, le=100)]
_OrNone = BeforeValidator(lambda value: None if str(value).lower() == "none" else value)
_IOPS: TypeAdapter[int] = TypeAdapter(Annotated[int, Number, Field(ge=1, le=100_000_000)])


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _parse_window(value: Any) -> int | str | None:
    """A number, or the name of a policy. None is auto."""
    text = "auto" if value is None else str(value).strip().lower().removesuffix(".0")
    if re.fullmatch(r"\d{1,4}", text, re.ASCII) and 1 <= int(text) <= MAX_DEPTH:
        return int(text)
    if text in BUILT_IN or text in own_policies():
        return None if text == "auto" else text
    others = " or ".join([*BUILT_IN[1:], *own_policies()])
    raise ValueError(
        f"must be auto or a number from 1 to {MAX_DEPTH}, or else {others}, not {quote(value)}"
    )


def _parse_rate(value: Any) -> int | str | None:
    """I/Os a second, or a percentage as text."""
    if not (isinstance(value, str) and value.strip().endswith("%")):
        return None if value is None else _IOPS.validate_python(value)
    number = value.strip()[:-1].strip()
    if not re.fullmatch(r"\d{1,3}(\.\d{1,3})?", number, re.ASCII) or not 0 < float(number) <= 100:
        raise ValueError(f"a percentage must be above 0 and at most 100, not {quote(value)}")
    return f"{float(number):g}%"


def _parse_cores(value: Any) -> list[int]:
    texts = [str(core) for core in value] if isinstance(value, list) else []
    cores = [int(text) for text in texts if re.fullmatch(r"[0-9]{1,5}", text)]
    if not 0 < len(texts) == len(set(cores)):
        raise ValueError(f"must list different cores by number, such as [2, 3], not {quote(value)}")
    return cores


class Group(Model):
    """Tenants that all run the same workload."""

    tenant_class: TenantClass = Field(alias="class")
    count: Annotated[int, Number, Field(ge=0, le=MAX_TENANTS)] = 1
    pattern: Pattern = "read"
    read_percent: Percent = 50
    io_size: IoSizes = 4096
    depth: Depth | None = None
    window: Annotated[int | str | None, PlainValidator(_parse_window)] = None
    rate: Annotated[int | str | None, PlainValidator(_parse_rate)] = None
    arrivals: Arrivals | None = None
    addresses: Addresses = "uniform"
    trace: InputFile | None = None
    trace_speed: TraceSpeed = 1.0
    job_file: InputFile | None = None
    command: Program | None = None
    workload: Annotated[str, BeforeValidator(_lower), Field(max_length=40)] | None = None
    latency_budget: LatencyBudget | None = None
    cores: Annotated[list[int], BeforeValidator(_parse_cores)] | None = None
    weight: Weight = 1
    connections: Annotated[int, Number, Field(ge=1, le=MAX_CONNECTIONS)] = 1
    start: _Seconds | None = None
    stop: _Seconds | None = None
    stagger: _Seconds | None = None
    p99_target: Annotated[P99Target | None, _OrNone] = None
    channel: Channel | None = None
    fua: bool = False
    flush_every: Annotated[int, Number, Field(ge=1, le=1_000_000_000)] | None = None
    trim_percent: _Share = 0
    zeroes_percent: _Share = 0
    clear_size: Annotated[Size, Field(gt=0, multiple_of=BLOCK_SIZE)] = MIB
    operation: Annotated[Literal["io", "admin", "connect"], AnyCase] = "io"
    delete: _Seconds | None = None
    prepare: Annotated[Literal["fill", "none", "fragment", "scatter"], AnyCase] | None = None
    second_device: bool = False
    neighbour: bool = False
    _window_policy: str | None = PrivateAttr(default=None)

    @field_validator("p99_target")
    @classmethod
    def _only_for_latency(cls, target: str | None, info: ValidationInfo) -> str | None:
        if target and info.data.get("tenant_class") == "throughput":
            raise ValueError("is only for the class latency")
        return target

    @property
    def p99_target_us(self) -> int | None:
        return parse_duration(self.p99_target) if self.p99_target else None

    @property
    def source(self) -> str | None:
        """The key that gives it its I/O, unless that is its pattern."""
        return self.first_in_use(*SOURCES)

    @property
    def sizes(self) -> int | str:
        """Its `io_size`, with the default that suits its source."""
        is_given = "io_size" in self.model_fields_set or not self.source
        return self.io_size if is_given else LARGEST_FROM_SOURCE

    @property
    def largest_io(self) -> int:
        return max(size_shares(self.sizes))

    @property
    def mean_io(self) -> int:
        return round(sum(size * share for size, share in size_shares(self.sizes).items()))

    @property
    def comes_or_goes(self) -> bool:
        return any(getattr(self, key) for key in TIMES)

    @property
    def clears(self) -> bool:
        return bool(self.trim_percent or self.zeroes_percent)

    @property
    def does_io(self) -> bool:
        return self.operation == "io" and self.delete is None

    def first_in_use(self, *keys: str) -> str | None:
        """The first of these keys that is not at its default."""
        fields = type(self).model_fields
        changed = (key for key in keys if getattr(self, key) != fields[key].default)
        # To start at 0 is to start as usual.
        return next((key for key in changed if key not in TIMES or getattr(self, key)), None)

    def of_tenant(self, index: int) -> "Group":
        """The group with one tenant's times. `stagger` moves those given, or else the start."""
        if not self.stagger:
            return self
        later = index * self.stagger
        if self.stop is None:
            times = {"start": (self.start or 0) + later}
        else:
            times = {"stop": self.stop + later}
            times |= {} if self.start is None else {"start": self.start + later}
        return self.model_copy(update={**times, "stagger": None})

    @property
    def queue_depth(self) -> int:
        if self.workload:
            return self.depth or _DATABASE_THREADS
        usual = 128 if self.does_io else _DEPTH_WITHOUT_IO
        is_shallow = self.tenant_class == "latency" and not (self.open_arrivals or self.source)
        return self.depth or (1 if is_shallow else usual)

    @property
    def open_arrivals(self) -> str | None:
        """Its arrivals, if it is an open loop. Without a rate, no group is."""
        arrivals = self.arrivals or ("uniform" if self.tenant_class == "latency" else "closed")
        return arrivals if self.rate and arrivals != "closed" else None

    @property
    def rate_share(self) -> float | None:
        """If its rate is a percentage, that as a fraction of what the group reaches alone."""
        return float(self.rate[:-1]) / 100 if isinstance(self.rate, str) else None

    @property
    def window_policy(self) -> str | None:
        """In an effective setup, the policy that gave `window`."""
        return self._window_policy

    @property
    def chosen_window(self) -> int | None:
        """In an effective setup, its window, or None if its tenants do not coalesce."""
        return self.window if isinstance(self.window, int) else None

    def with_window(
        self, workload: Workload | None, calibration: WindowCalibration | None
    ) -> "Group":
        """The group with its window as a number, or as None if it does not coalesce."""
        policy, window = None, None
        if workload and isinstance(self.window, int):
            policy, window = self.window_policy, self.window
        elif workload and (policy := str(self.window or "auto")) in BUILT_IN:
            window = choose(workload, calibration).window
        elif workload and policy:
            window = apply_policy(policy, workload)
        group = self.model_copy(update={"window": window and min(window, self.queue_depth)})
        group._window_policy = policy
        return group
