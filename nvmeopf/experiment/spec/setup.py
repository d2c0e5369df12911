"""One point of an experiment, with every swept key set, and the size of its device.

See docs/reference/experiment-file.md.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from nvmeopf.experiment.spec.external import OUR_SCHEDULERS, RIVALS, SchedulerName
from nvmeopf.experiment.spec.group import Group
from nvmeopf.experiment.spec.options import (
    DatabaseOptions,
    FioOptions,
    GeneratorOptions,
    Knobs,
    Options,
    options_for,
    tool_name,
)
from nvmeopf.schema.fields import (
    BLOCK_SIZE,
    DEFAULT_SCHEDULERS,
    AnyCase,
    Channel,
    DeviceKind,
    Execute,
    Model,
    Number,
    Profile,
    Size,
    Slowdown,
    is_name,
)
from nvmeopf.schema.workload import LinkSpeed, Ratio, Workload, ratio_text
from nvmeopf.spdk.config import TransportOptions
from nvmeopf.spdk.devices import LABEL_SIZE, MIN_EXTENT
from nvmeopf.units import GIB, MIB
from nvmeopf.validation import quote
from nvmeopf.window import WindowCalibration

MAX_PAIRS = 100
# As a device, it stands for each target's first scratch device.
ANY_SCRATCH = "scratch"


def _parse_baseline(value: Any) -> str | None:
    if (text := str(value).lower()) not in ("alone", "peak", "none"):
        raise ValueError(f"must be alone, peak or none, not {quote(value)}")
    return None if text == "none" else text


def _scratch_name(value: Any) -> str:
    if str(value).lower() == ANY_SCRATCH:
        return ANY_SCRATCH
    names = value.split("/") if isinstance(value, str) else []
    if len(names) != 2 or not all(map(is_name, names)):
        raise ValueError(f"must be TARGET/DEVICE or {ANY_SCRATCH}, not {quote(value)}")
    return str(value)


class DeviceSetup(Model):
    # A scratch device's kind comes from its cluster.
    kind: Annotated[DeviceKind, AnyCase] = "memory"
    size: Annotated[Size, Field(gt=0)] | None = None
    path: Path | None = None
    scratch: Annotated[str, BeforeValidator(_scratch_name)] | None = None
    profile: Profile | None = None
    slowdown: Slowdown | None = None
    count: Annotated[int, Number, Field(ge=1, le=16)] | None = None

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
        if what := {"nvme": "a drive", "block": "a block device"}.get(kind):
            raise ValueError(f"{what} must be a cluster's scratch device: write TARGET/DEVICE")
        return kind

    @field_validator("path")
    @classmethod
    def _only_for_files(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        if path and info.data.get("kind") in ("memory", "model"):
            raise ValueError("only a file device has a path; add kind: file")
        return path.expanduser() if path else None

    @field_validator("profile", "slowdown")
    @classmethod
    def _only_for_models(cls, value: Any, info: ValidationInfo) -> Any:
        if value and info.data.get("kind", "model") != "model":
            raise ValueError(f"only a model device has a {info.field_name}; add kind: model")
        return value


_Options = TypeVar("_Options", bound=Options)


Seed = Annotated[int, Number, Field(ge=0, lt=2**64)]


class Setup(Model):
    tenants: dict[str, Group] = Field(min_length=1)
    ratio: Ratio | None = None
    pairs: Annotated[int, Number, Field(ge=1, le=MAX_PAIRS)] | None = None
    near_targets: Annotated[int, Number, Field(ge=0, le=MAX_PAIRS)] | None = None
    target_cores: Annotated[int, Number, Field(ge=1, le=128)] = 1
    device: DeviceSetup = DeviceSetup()
    prepare: Annotated[Literal["fill", "none", "fragment"], AnyCase] = "fill"
    stack: Annotated[Literal["opf", "stock", "kernel", "local", "mounted"], AnyCase] = "opf"
    fabric: Annotated[Literal["tcp", "rdma"], AnyCase] = "tcp"
    mount: Path | None = None
    host: Annotated[Literal["opf", "plain"], AnyCase] = "opf"
    channel: Channel = "tcp"
    link: LinkSpeed = None
    execute: Execute = "on_arrival"
    scheduler: SchedulerName | None = None
    # By the name of each plug-in, so that `scheduler` can be swept.
    scheduler_options: dict[str, dict[str, Annotated[float, Number]]] = Field(default={})
    calibrate: bool = False
    limits: Annotated[Literal["none", "fair"], AnyCase] = "none"
    transport: TransportOptions = TransportOptions()
    knobs: Knobs = Knobs()
    baseline: Annotated[str | None, PlainValidator(_parse_baseline)] = None
    tool: Annotated[str, BeforeValidator(tool_name)] = "load"
    options: SerializeAsAny[Options] = Field(default=Options(), validate_default=True)
    seed: Seed | None = None
    seconds: Annotated[float, Number, Field(ge=0.01, le=86400)] = 10
    warmup: Annotated[float, Number, Field(ge=0, le=86400)] = 1
    interval: Annotated[float, Number, Field(ge=0.01, le=86400)] | None = None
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

    @field_validator("mount")
    @classmethod
    def _same_on_every_node(cls, path: Path | None) -> Path | None:
        if path and not (path.is_absolute() and str(path).isprintable()):
            raise ValueError(f"must be an absolute path, not {quote(str(path))}")
        return path

    @field_validator("scheduler_options", mode="before")
    @classmethod
    def _null_is_none(cls, given: Any) -> Any:
        """A scale can then take the file's options away."""
        return {} if given is None else given

    @field_validator("options", mode="before")
    @classmethod
    def _of_the_tool(cls, given: Any, info: ValidationInfo) -> Options:
        return options_for(info.data["tool"], given) if "tool" in info.data else Options()

    def options_as(self, model: type[_Options]) -> _Options:
        """The options, typed as the model of the point's tool."""
        assert isinstance(self.options, model)
        return self.options

    @property
    def coalesces(self) -> bool:
        return self.stack == "opf" and self.host == "opf" and not self.has_kernel_host

    @property
    def has_kernel_host(self) -> bool:
        return self.tool == "fio" and self.stack != "local"

    @property
    def has_fabric(self) -> bool:
        return self.stack not in ("local", "mounted")

    @property
    def has_spdk_target(self) -> bool:
        return self.stack in ("opf", "stock")

    @property
    def tenant_count(self) -> int:
        """The number on one target."""
        return sum(group.count for group in self.tenants.values())

    @property
    def database_count(self) -> int:
        """The number that one pair runs."""
        return sum(group.count for group in self.tenants.values() if group.workload)

    @property
    def devices_per_target(self) -> int:
        """A pool needs two devices, so a lone target has both."""
        return self.device.count or (2 if self.database_count and (self.pairs or 1) == 1 else 1)

    @property
    def second_device_count(self) -> int:
        return sum(group.count for group in self.tenants.values() if group.second_device)

    @property
    def sharing_count(self) -> int:
        """The most volumes on one device. Every pair's databases have one on each."""
        others = self.tenant_count - self.database_count - self.second_device_count
        return -(-others // self.devices_per_target) + self.database_count * (self.pairs or 1)

    @property
    def deletes(self) -> bool:
        return any(group.delete is not None for group in self.tenants.values())

    @property
    def runs_programs(self) -> bool:
        return any(group.command for group in self.tenants.values())

    @property
    def uses_generator(self) -> bool:
        return isinstance(self.options, GeneratorOptions)

    @property
    def plugin(self) -> str | None:
        """The name of its scheduler, if that is not one of ours."""
        return None if self.scheduler in (None, *OUR_SCHEDULERS) else Path(str(self.scheduler)).stem

    @property
    def plugin_source(self) -> str | None:
        """The C file of its scheduler, if that is the user's."""
        return self.scheduler if self.plugin and self.scheduler not in RIVALS else None

    @property
    def keeps_p99_targets(self) -> bool:
        return self.stack == "opf" and not self.plugin

    @property
    def connection_count(self) -> int:
        """The most that one target has at a time."""
        volumes = self.database_count * (self.pairs or 1) * self.devices_per_target
        return 2 * volumes + sum(
            group.count
            * group.connections
            * (1 + group.queue_depth * (group.operation == "connect"))
            for group in self.tenants.values()
        )

    def channel_of(self, group: Group) -> Channel:
        return (group.channel or self.channel) if self.coalesces else "tcp"

    def fair_share(self, name: str) -> float:
        """The share of its target's device that one tenant of that group is due, by weight."""
        weights = sum(group.count * group.weight for group in self.tenants.values())
        return self.tenants[name].weight / weights

    def members(self, pair: int = 0) -> list[tuple[str, str, Group]]:
        """Each tenant's name, its group's name, and its group. Names count on from pair to pair."""
        return [
            (f"{name}-{pair * group.count + index}", name, group.of_tenant(index))
            for name, group in self.tenants.items()
            for index in range(group.count)
        ]

    def _effective_group(self, group: Group) -> Group:
        is_latency = group.tenant_class == "latency"
        changes = {
            "count": self.ratio[0 if is_latency else 1] if self.ratio else group.count,
            "depth": group.queue_depth,
            "io_size": group.sizes,
            "trace_speed": group.trace_speed if group.trace else 1.0,
            "arrivals": group.open_arrivals or ("closed" if group.rate else None),
            "addresses": group.addresses if group.pattern.startswith("rand") else "uniform",
            "read_percent": group.read_percent if group.pattern.endswith("rw") else 50,
            "clear_size": group.clear_size if group.clears else MIB,
            "latency_budget": group.latency_budget if self.stack == "opf" else None,
            "channel": group.channel if self.coalesces else None,
        }
        return group.model_copy(update=changes)

    def _picker_input(self, group: Group, groups: Collection[Group]) -> Workload | None:
        if not self.coalesces or group.tenant_class == "latency" or not group.does_io:
            return None
        latency = sum(each.count for each in groups if each.tenant_class == "latency")
        return Workload(
            pattern=group.pattern,
            read_percent=group.read_percent,
            io_size=BLOCK_SIZE if group.source else group.mean_io // BLOCK_SIZE * BLOCK_SIZE,
            depth=group.queue_depth,
            ratio=ratio_text(latency, sum(each.count for each in groups) - latency),
            link=self.link,
        )

    def _effective_transport(self) -> TransportOptions:
        if not self.has_spdk_target:
            return TransportOptions()
        only_stock = ["shared_buffers", "recv_pipe", "c2h_success"]
        only_opf = ["batch_size", "tc_limit", "chunk_size", "zero_copy"]
        foreign = only_stock if self.stack == "opf" else only_opf
        foreign += ["tc_limit"] * bool(self.plugin)
        return self.transport.model_copy(update=dict.fromkeys(foreign))

    def _effective_options(self) -> Options:
        of_fabric = ("header_digest", "data_digest", "tls") if not self.has_fabric else ()
        changes = dict.fromkeys(of_fabric, False)
        channels = {self.channel_of(group) for group in self.tenants.values()}
        if isinstance(self.options, GeneratorOptions) and channels == {"tcp"}:
            changes["zero_copy"] = True
        return self.options.in_force().model_copy(update=changes)

    def effective(self, calibration: WindowCalibration | None = None) -> "Setup":
        """What would really run, so that setups which differ to no effect are equal."""
        groups = {name: self._effective_group(group) for name, group in self.tenants.items()}
        groups = {
            name: group.with_window(self._picker_input(group, groups.values()), calibration)
            for name, group in groups.items()
            if group.count
        }
        classes = {group.tenant_class for group in groups.values()}
        options = self._effective_options()
        polls = isinstance(options, FioOptions) and options.poll
        plugin = self.plugin if self.stack == "opf" else None
        changes = {
            "tenants": groups,
            "scheduler_options": {
                name: own for name, own in self.scheduler_options.items() if name == plugin
            },
            "samples": self.samples if "latency" in classes else 0,
            "ratio": None,
            "target_cores": self.target_cores if self.has_spdk_target else 1,
            "host": "opf" if self.coalesces else "plain",
            "channel": self.channel if self.coalesces else "tcp",
            "link": self.link if self.has_fabric else None,
            "fabric": self.fabric if self.has_fabric else "tcp",
            "mount": self.mount if self.stack == "mounted" else None,
            "execute": self.execute if self.coalesces else "on_arrival",
            "scheduler": self.scheduler if self.stack == "opf" else "none",
            "limits": self.limits if self.stack == "stock" and "throughput" in classes else "none",
            "transport": self._effective_transport(),
            "options": options,
            "knobs": self.knobs.in_force(
                host=self.has_kernel_host,
                polls=polls,
                target=self.stack == "kernel",
                is_tcp=self.fabric == "tcp",
            ),
        }
        return self.model_copy(update=changes)

    def with_defaults(self) -> "Setup":
        """Fill in the defaults that depend on the device's kind, once the cluster has given it."""
        device, is_model = self.device, self.device.kind == "model"
        scheduler = self.scheduler or DEFAULT_SCHEDULERS[device.kind]
        changes: dict[str, Any] = {"scheduler": scheduler}
        changes["calibrate"] = self.calibrate and scheduler == "fair"
        if is_model:
            changes["device"] = device.model_copy(update={"profile": device.profile or "clean"})
            changes["prepare"] = self.prepare if "prepare" in self.model_fields_set else "none"
        return self.model_copy(update=changes)

    def with_groups(self, **changes: Any) -> "Setup":
        groups = {name: group.model_copy(update=changes) for name, group in self.tenants.items()}
        return self.model_copy(update={"tenants": groups})

    def workload(self) -> "Setup":
        """The setup less all that belongs to a stack. Points with one workload are comparable."""
        bare = {"stack": "stock", "transport": TransportOptions(), "knobs": Knobs()}
        bare |= {"calibrate": False, "limits": "none", "fabric": "tcp"}
        return self.model_copy(update=bare).with_groups(p99_target=None).effective()


# Together well past any CPU cache, without taking much of a laptop's memory.
_VOLUME_SIZE = 64 * MIB
_MAX_DEFAULT_SIZE = 2 * GIB
# To fill all of a drive before each measurement would take hours.
_SCRATCH_VOLUME_SIZE = GIB
_LEAST_POOL_VOLUME = 32 * MIB


def least_volume(setup: Setup, *, second_device: bool = False) -> int:
    groups = [group for group in setup.tenants.values() if group.second_device == second_device]
    sizes = [
        group.largest_io * (group.queue_depth * group.connections if setup.options.verify else 1)
        for group in groups
    ]
    sizes += [group.clear_size for group in groups if group.clears]
    if isinstance(setup.options, DatabaseOptions):
        volumes = (setup.pairs or 1) * setup.devices_per_target
        sizes.append(max(2 * setup.options.pool_size // volumes, _LEAST_POOL_VOLUME))
    return -(-max([*sizes, setup.options.least_volume]) // MIN_EXTENT) * MIN_EXTENT


def least_size(setup: Setup) -> int:
    return LABEL_SIZE + setup.sharing_count * least_volume(setup)


def device_size(setup: Setup) -> int:
    """What one target's tenants share, with the label. A scratch device may have more, or less."""
    usual = min(_VOLUME_SIZE, _MAX_DEFAULT_SIZE // setup.sharing_count // MIN_EXTENT * MIN_EXTENT)
    usual = _SCRATCH_VOLUME_SIZE if setup.device.scratch else usual
    return setup.device.size or LABEL_SIZE + setup.sharing_count * max(usual, least_volume(setup))


def volume_size(setup: Setup) -> int:
    """Each tenant's equal share of the device."""
    return (device_size(setup) - LABEL_SIZE) // setup.sharing_count // MIN_EXTENT * MIN_EXTENT


def second_device_size(setup: Setup) -> int:
    """With its label. Its volumes are as small as their workloads allow."""
    count = setup.second_device_count
    return count and LABEL_SIZE + count * least_volume(setup, second_device=True)
