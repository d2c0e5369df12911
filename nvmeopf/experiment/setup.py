"""One point of an experiment: its file with every swept key set. See docs/experiments.md."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from nvmeopf.control.models import (
    BLOCK_SIZE,
    MAX_DEPTH,
    MAX_IO_SIZE,
    AnyCase,
    Execute,
    LatencyBudget,
    Model,
    Number,
    Size,
    Stack,
    TenantClass,
    TransportOptions,
    Window,
)
from nvmeopf.units import format_size
from nvmeopf.window import pick_window

MAX_TENANTS = 1000

Pattern = Annotated[Literal["read", "write", "rw", "randread", "randwrite", "randrw"], AnyCase]


def _auto_is_none(value: Any) -> Any:
    if isinstance(value, str) and not value.strip().isdecimal():
        if value.lower() != "auto":
            raise ValueError(f"must be auto or a number from 1 to {MAX_DEPTH}, not {value!r}")
        return None
    return value


def _parse_ratio(value: Any) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*:\s*(\d+)\s*", str(value), re.ASCII)
    if not match:
        raise ValueError(f"must be two counts, LS:TC, such as 1:4, not {value!r}")
    return int(match[1]), int(match[2])


class Device(Model):
    kind: Annotated[Literal["memory", "file"], AnyCase] = "memory"
    size: Annotated[Size, Field(gt=0)] | None = None
    path: Path | None = None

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
    read_percent: Annotated[int, Number, Field(ge=0, le=100)] = 50
    io_size: Size = 4096
    depth: Annotated[int, Number, Field(ge=1, le=MAX_DEPTH)] | None = None
    window: Annotated[Window | None, BeforeValidator(_auto_is_none)] = None
    rate: Annotated[int, Number, Field(ge=1, le=100_000_000)] | None = None
    latency_budget: LatencyBudget | None = None

    @field_validator("io_size")
    @classmethod
    def _whole_blocks(cls, size: int) -> int:
        if size % BLOCK_SIZE or not 0 < size <= MAX_IO_SIZE:
            raise ValueError(
                f"must be a multiple of {format_size(BLOCK_SIZE)} up to "
                f"{format_size(MAX_IO_SIZE)}, not {format_size(size)}"
            )
        return size

    @property
    def queue_depth(self) -> int:
        return self.depth or (1 if self.tenant_class == "latency" else 128)

    @property
    def chosen_window(self) -> int:
        wanted = self.window or pick_window(io_size=self.io_size, depth=self.queue_depth)
        return min(wanted, self.queue_depth)


class LoadOptions(Model):
    verify: bool = False
    header_digest: bool = False
    data_digest: bool = False


class Setup(Model):
    tenants: dict[str, Group] = Field(min_length=1)
    ratio: Annotated[tuple[int, int], BeforeValidator(_parse_ratio)] | None = None
    device: Device = Device()
    prepare: Annotated[Literal["fill", "none"], AnyCase] = "fill"
    stack: Stack = "opf"
    host: Annotated[Literal["opf", "plain"], AnyCase] = "opf"
    execute: Execute = "on_arrival"
    transport: TransportOptions = TransportOptions()
    tool: Annotated[Literal["load"], AnyCase] = "load"
    options: LoadOptions = LoadOptions()
    seconds: Annotated[float, Number, Field(ge=0.01, le=86400)] = 10
    warmup: Annotated[float, Number, Field(ge=0, le=86400)] = 1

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

    @property
    def coalesces(self) -> bool:
        return self.stack == "opf" and self.host == "opf"

    @property
    def tenant_count(self) -> int:
        return sum(group.count for group in self.tenants.values())

    def members(self) -> list[tuple[str, str, Group]]:
        """Each tenant's name, its group's name, and its group."""
        return [
            (f"{name}-{index}", name, group)
            for name, group in self.tenants.items()
            for index in range(group.count)
        ]

    def _effective_group(self, group: Group) -> Group:
        is_latency = group.tenant_class == "latency"
        changes = {
            "count": self.ratio[0 if is_latency else 1] if self.ratio else group.count,
            "depth": group.queue_depth,
            "read_percent": group.read_percent if group.pattern.endswith("rw") else 50,
            "window": group.chosen_window if self.coalesces and not is_latency else None,
            "latency_budget": group.latency_budget if self.stack == "opf" else None,
        }
        return group.model_copy(update=changes)

    def effective(self) -> "Setup":
        """What would really run, so that setups which differ to no effect are equal."""
        groups = {name: self._effective_group(group) for name, group in self.tenants.items()}
        is_opf = self.stack == "opf"
        foreign = ["shared_buffers", "recv_pipe", "c2h_success"]
        foreign = foreign if is_opf else ["batch_size", "tc_limit"]
        changes = {
            "tenants": {name: group for name, group in groups.items() if group.count},
            "ratio": None,
            "host": self.host if is_opf else "plain",
            "execute": self.execute if self.coalesces else "on_arrival",
            "transport": self.transport.model_copy(update=dict.fromkeys(foreign)),
        }
        return self.model_copy(update=changes)

    def workload(self) -> "Setup":
        """The setup less all that belongs to a stack. Points with one workload are comparable."""
        bare = self.model_copy(update={"stack": "stock", "transport": TransportOptions()})
        return bare.effective()
