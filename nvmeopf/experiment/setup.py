"""One point of an experiment: its file with every swept key set. See docs/experiments.md."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    PrivateAttr,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from nvmeopf.control.models import (
    MAX_DEPTH,
    AnyCase,
    Execute,
    LatencyBudget,
    Model,
    Number,
    Size,
    TenantClass,
    TransportOptions,
    is_name,
)
from nvmeopf.experiment.knobs import Knobs
from nvmeopf.experiment.options import FioOptions, Options, options_for, tool_name
from nvmeopf.problems import quote
from nvmeopf.schema.window import Workload
from nvmeopf.schema.workload import Depth, IoSize, LinkSpeed, Pattern, Percent, Ratio, ratio_text
from nvmeopf.window import pick_window
from nvmeopf.window.policies import BUILT_IN, apply_policy, own_policies
from nvmeopf.window.rule import Calibration, choose

MAX_TENANTS = 1000
MAX_PAIRS = 100
# As a device, it stands for each target's first scratch device.
ANY_SCRATCH = "scratch"

_IOPS: TypeAdapter[int] = TypeAdapter(Annotated[int, Number, Field(ge=1, le=100_000_000)])


def _parse_window(value: Any) -> int | str | None:
    """A number, or the name of a policy. None is auto."""
    text = "auto" if value is None else str(value).strip().lower().removesuffix(".0")
    if re.fullmatch(r"\d{1,4}", text, re.ASCII) and 1 <= int(text) <= MAX_DEPTH:
        return int(text)
    if text in BUILT_IN or text in own_policies():
        return None if text == "auto" else text
    others = ", ".join([*BUILT_IN[1:], *own_policies()])
    raise ValueError(
        f"must be auto or a number from 1 to {MAX_DEPTH}, or one of {others}, not {quote(value)}"
    )


def _parse_rate(value: Any) -> int | str | None:
    """I/Os a second, or a percentage as text."""
    if not (isinstance(value, str) and value.strip().endswith("%")):
        return None if value is None else _IOPS.validate_python(value)
    number = value.strip()[:-1].strip()
    if not re.fullmatch(r"\d{1,3}(\.\d{1,3})?", number, re.ASCII) or not 0 < float(number) <= 100:
        raise ValueError(f"a percentage must be above 0 and at most 100, not {quote(value)}")
    return f"{float(number):g}%"


def _parse_baseline(value: Any) -> str | None:
    if (text := str(value).lower()) not in ("alone", "none"):
        raise ValueError(f"must be alone or none, not {quote(value)}")
    return None if text == "none" else text


def _parse_cores(value: Any) -> list[int]:
    is_list = isinstance(value, list) and all(type(core) is int and core >= 0 for core in value)
    if not is_list or not 0 < len(value) == len(set(value)):
        raise ValueError(f"must list different cores by number, such as [2, 3], not {quote(value)}")
    return list(value)


def _scratch_name(value: Any) -> str:
    if str(value).lower() == ANY_SCRATCH:
        return ANY_SCRATCH
    names = value.split("/") if isinstance(value, str) else []
    if len(names) != 2 or not all(map(is_name, names)):
        raise ValueError(f"must be TARGET/DEVICE or {ANY_SCRATCH}, not {quote(value)}")
    return str(value)


class Device(Model):
    # A scratch device's comes from its cluster.
    kind: Annotated[Literal["memory", "file", "nvme"], AnyCase] = "memory"
    size: Annotated[Size, Field(gt=0)] | None = None
    path: Path | None = None
    scratch: Annotated[str, BeforeValidator(_scratch_name)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _or_a_scratch_device(cls, given: Any) -> Any:
        if isinstance(given, str):
            if "/" in given or given.lower() == ANY_SCRATCH:
                return {"scratch": _scratch_name(given)}
            raise ValueError(
                f"must be a mapping of keys to values, TARGET/DEVICE or {ANY_SCRATCH}, "
                f"not {quote(given)}"
            )
        if isinstance(given, dict) and given.get("scratch") and given.keys() & {"kind", "path"}:
            raise ValueError("a scratch device has its kind and path from the cluster")
        return given

    @field_validator("kind")
    @classmethod
    def _no_drive_of_its_own(cls, kind: str) -> str:
        if kind == "nvme":
            raise ValueError("a drive must be a cluster's scratch device: write TARGET/DEVICE")
        return kind

    @field_validator("path")
    @classmethod
    def _only_for_files(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        if path and info.data.get("kind") == "memory":
            raise ValueError("only a file device has a path; add kind: file")
        return path.expanduser() if path else None


class Group(Model):
    """Tenants that all run the same workload."""

    tenant_class: TenantClass = Field(alias="class")
    count: Annotated[int, Number, Field(ge=0, le=MAX_TENANTS)] = 1
    pattern: Pattern = "read"
    read_percent: Percent = 50
    io_size: IoSize = 4096
    depth: Depth | None = None
    window: Annotated[int | str | None, PlainValidator(_parse_window)] = None
    rate: Annotated[int | str | None, PlainValidator(_parse_rate)] = None
    latency_budget: LatencyBudget | None = None
    cores: Annotated[list[int], BeforeValidator(_parse_cores)] | None = None
    _window_policy: str | None = PrivateAttr(default=None)

    @property
    def queue_depth(self) -> int:
        return self.depth or (1 if self.tenant_class == "latency" else 128)

    @property
    def rate_share(self) -> float | None:
        """Of what it reaches alone, if its rate is a percentage."""
        return float(self.rate[:-1]) / 100 if isinstance(self.rate, str) else None

    @property
    def window_policy(self) -> str | None:
        """In an effective setup, the policy that gave `window`."""
        return self._window_policy

    @property
    def chosen_window(self) -> int:
        """Unless the setup is effective, the window that it would get if it were alone."""
        if isinstance(self.window, int):
            return min(self.window, self.queue_depth)
        return pick_window(io_size=self.io_size, depth=self.queue_depth)

    def with_window(self, workload: Workload | None, calibration: Calibration | None) -> "Group":
        """With a number for its window; or with none, if there is no workload to coalesce."""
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


# Its earlier name.
LoadOptions = Options
_Options = TypeVar("_Options", bound=Options)


class Setup(Model):
    tenants: dict[str, Group] = Field(min_length=1)
    ratio: Ratio | None = None
    pairs: Annotated[int, Number, Field(ge=1, le=MAX_PAIRS)] | None = None
    device: Device = Device()
    prepare: Annotated[Literal["fill", "none", "fragment"], AnyCase] = "fill"
    stack: Annotated[Literal["opf", "stock", "kernel", "local"], AnyCase] = "opf"
    host: Annotated[Literal["opf", "plain"], AnyCase] = "opf"
    link: LinkSpeed = None
    execute: Execute = "on_arrival"
    transport: TransportOptions = TransportOptions()
    knobs: Knobs = Knobs()
    baseline: Annotated[str | None, PlainValidator(_parse_baseline)] = None
    tool: Annotated[str, BeforeValidator(tool_name)] = "load"
    options: SerializeAsAny[Options] = Field(default=Options(), validate_default=True)
    seconds: Annotated[float, Number, Field(ge=0.01, le=86400)] = 10
    warmup: Annotated[float, Number, Field(ge=0, le=86400)] = 1
    samples: Annotated[int, Number, Field(ge=0, le=100_000_000)] = 0
    deadline: Annotated[float, Number, Field(gt=0, le=1_000_000)] | None = None
    max_skew: Annotated[float, Number, Field(gt=0, le=86400)] | None = None

    @field_validator("tenants", mode="before")
    @classmethod
    def _plain_names(cls, groups: Any) -> Any:
        for name in groups if isinstance(groups, dict) else ():
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
                raise ValueError(
                    f"the group name {name!r} must be up to 40 letters, digits, - and _, "
                    "and start with a letter or digit"
                )
        return groups

    @field_validator("ratio")
    @classmethod
    def _one_group_a_class(
        cls, ratio: tuple[int, int] | None, info: ValidationInfo
    ) -> tuple[int, int] | None:
        if ratio and "tenants" in info.data:
            classes = [group.tenant_class for group in info.data["tenants"].values()]
            for name, count in zip(("latency", "throughput"), ratio, strict=True):
                if classes.count(name) > 1 or (count and name not in classes):
                    raise ValueError(f"needs one {name} group, and there are {classes.count(name)}")
        return ratio

    @field_validator("options", mode="before")
    @classmethod
    def _of_the_tool(cls, given: Any, info: ValidationInfo) -> Options:
        return options_for(info.data["tool"], given) if "tool" in info.data else Options()

    def options_as(self, model: type[_Options]) -> _Options:
        """For the tool whose model that is."""
        assert isinstance(self.options, model)
        return self.options

    @property
    def coalesces(self) -> bool:
        return self.stack == "opf" and self.host == "opf" and not self.has_kernel_host

    @property
    def has_kernel_host(self) -> bool:
        return self.tool == "fio" and self.stack != "local"

    @property
    def has_spdk_target(self) -> bool:
        return self.stack in ("opf", "stock")

    @property
    def tenant_count(self) -> int:
        """On one target."""
        return sum(group.count for group in self.tenants.values())

    def members(self, pair: int = 0) -> list[tuple[str, str, Group]]:
        """Each tenant's name, its group's name, and its group. Names count on from pair to pair."""
        return [
            (f"{name}-{pair * group.count + index}", name, group)
            for name, group in self.tenants.items()
            for index in range(group.count)
        ]

    def _effective_group(self, group: Group) -> Group:
        is_latency = group.tenant_class == "latency"
        changes = {
            "count": self.ratio[0 if is_latency else 1] if self.ratio else group.count,
            "depth": group.queue_depth,
            "read_percent": group.read_percent if group.pattern.endswith("rw") else 50,
            "latency_budget": group.latency_budget if self.stack == "opf" else None,
        }
        return group.model_copy(update=changes)

    def _picker_input(self, group: Group, groups: Collection[Group]) -> Workload | None:
        if not self.coalesces or group.tenant_class == "latency":
            return None
        latency = sum(each.count for each in groups if each.tenant_class == "latency")
        return Workload(
            pattern=group.pattern,
            read_percent=group.read_percent,
            io_size=group.io_size,
            depth=group.queue_depth,
            ratio=ratio_text(latency, sum(each.count for each in groups) - latency),
            link=self.link,
        )

    def _effective_transport(self) -> TransportOptions:
        if not self.has_spdk_target:
            return TransportOptions()
        foreign = ["shared_buffers", "recv_pipe", "c2h_success"]
        foreign = foreign if self.stack == "opf" else ["batch_size", "tc_limit"]
        return self.transport.model_copy(update=dict.fromkeys(foreign))

    def _effective_options(self) -> Options:
        digests = ("header_digest", "data_digest") if self.stack == "local" else ()
        return self.options.in_force().model_copy(update=dict.fromkeys(digests, False))

    def effective(self, calibration: Calibration | None = None) -> "Setup":
        """What would really run, so that setups which differ to no effect are equal."""
        groups = {name: self._effective_group(group) for name, group in self.tenants.items()}
        groups = {
            name: group.with_window(self._picker_input(group, groups.values()), calibration)
            for name, group in groups.items()
            if group.count
        }
        has_latency = any(group.tenant_class == "latency" for group in groups.values())
        options = self._effective_options()
        polls = isinstance(options, FioOptions) and options.poll
        changes = {
            "tenants": groups,
            "samples": self.samples if has_latency else 0,
            "ratio": None,
            "host": "opf" if self.coalesces else "plain",
            "link": None if self.stack == "local" else self.link,
            "execute": self.execute if self.coalesces else "on_arrival",
            "transport": self._effective_transport(),
            "options": options,
            "knobs": self.knobs.in_force(
                host=self.has_kernel_host, polls=polls, target=self.stack == "kernel"
            ),
        }
        return self.model_copy(update=changes)

    def workload(self) -> "Setup":
        """The setup less all that belongs to a stack. Points with one workload are comparable."""
        bare = {"stack": "stock", "transport": TransportOptions(), "knobs": Knobs()}
        return self.model_copy(update=bare).effective()
