"""`stack: opf` and `stack: stock`: our SPDK target, with one transport or the other."""

import itertools
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nvmeopf.errors import DeadlineError, RpcError, RunError, TargetError
from nvmeopf.experiment.spec.group import Group
from nvmeopf.experiment.spec.setup import (
    Setup,
    device_size,
    least_size,
    least_volume,
    second_device_size,
)
from nvmeopf.experiment.stacks import devices
from nvmeopf.experiment.stacks.base import Server, ServerSpec
from nvmeopf.experiment.stacks.devices import temporary_device
from nvmeopf.results.records import P99Seconds
from nvmeopf.schema.fields import DISCOVERY_NQN
from nvmeopf.schema.keys import key_id
from nvmeopf.spdk import calls, rpc
from nvmeopf.spdk.apply import apply
from nvmeopf.spdk.config import TargetConfig
from nvmeopf.spdk.desired import Desired, DesiredDevice, DesiredTenant, Policy
from nvmeopf.spdk.devices import LABEL_SIZE, TargetDevice
from nvmeopf.spdk.live import Record, counts, observe
from nvmeopf.spdk.target import TemporaryTarget, temporary_target
from nvmeopf.system import commands
from nvmeopf.system.cpu import CpuTimes, cpu_times
from nvmeopf.system.linux.slices import NOTE
from nvmeopf.units import KIB, MIB, format_size

_SECOND_DEVICE = "second"
# What a pool can have outstanding on a volume, whatever its database's threads.
_POOL_DEPTH = 128


def _target_config(spec: ServerSpec) -> TargetConfig:
    setup, device = spec.setup, spec.pair.scratch
    groups = setup.tenants.values()
    queues = sum(setup.knobs.queues(spec.host_cores)) if setup.has_kernel_host else 1
    return TargetConfig(
        stack="opf" if setup.stack == "opf" else "stock",
        address=spec.address,
        port=spec.port,
        core=spec.cores[0],
        more_cores=tuple(spec.cores[1:]),
        drives=(device.spec.pci,) if device and device.spec.pci else (),
        execute=setup.execute,
        transport=setup.transport,
        device_memory=device_size(setup)
        * setup.devices_per_target
        * (setup.device.kind == "memory"),
        max_hosts=setup.connection_count,
        queues_per_host=1 + queues,
        max_depth=max(_POOL_DEPTH if group.workload else group.queue_depth for group in groups),
        max_io_size=max(group.largest_io for group in groups),
    )


def _volume_size(target: TemporaryTarget, space: Record, setup: Setup, count: int) -> int:
    """An equal share in whole extents, which on a large drive may be more than was asked for."""
    extent = space["extent_size"]
    wanted = max(device_size(setup) - LABEL_SIZE, count * extent)
    size: int = min(space["free"], wanted) // extent // count * extent
    if size * count < least_size(setup) - LABEL_SIZE:
        has = f"{format_size(space['free'])} in extents of {format_size(extent)}"
        raise RunError(f"the device of {target.title} has {has}: too little for these tenants")
    return size


def _with_tls(tenant: DesiredTenant, key: str) -> DesiredTenant:
    ids = {host.hostnqn: key_id(key) for host in tenant.hosts}
    return tenant.model_copy(update={"tls": True, "tls_key_ids": ids, "keys": {key_id(key): key}})


class TimeTotals(NamedTuple):
    """Our target's running totals for one tenant."""

    ios: int
    device_ns: int
    # In the target, but neither in the device nor moving data.
    other_ns: int


class IoTotals(NamedTuple):
    """What a target has done for one tenant so far."""

    reads: int
    writes: int
    size: int

    def since(self, earlier: "IoTotals") -> "IoTotals":
        return IoTotals(*(now - then for now, then in zip(self, earlier, strict=True)))


@dataclass(frozen=True, kw_only=True)
class SpdkServer(Server):
    target: TemporaryTarget
    devices: list[DesiredDevice]
    # By the name of each database of any pair, its volumes here.
    pools: dict[str, list[DesiredTenant]] = field(default_factory=dict)

    def check_alive(self, seconds: float = 0) -> None:
        self.target.check_alive(seconds)

    def cpu_times(self) -> CpuTimes:
        return self.target.node.call(cpu_times, [self.target.process.pid], self.spec.cores)

    def log(self) -> str:
        return self.target.read_log()

    def time_totals(self) -> dict[str, TimeTotals]:
        """By tenant. Stock keeps none, and a database's latency is not that of its commands."""
        names = {each.subnqn: each.name for each in self.tenants if each.name not in self.pools}
        found = {}
        for each in counts(self.target.endpoint, None, 0) if self.spec.setup.stack == "opf" else ():
            if name := names.get(each["subnqn"]):
                whole = each["ls_latency"]["sum_ns"] + each["tc_latency"]["sum_ns"]
                other = whole - each["device_ns"] - each["transfer_ns"]
                found[name] = TimeTotals(each["ios"], each["device_ns"], other)
        return found

    def io_totals(self, tenant: DesiredTenant) -> IoTotals:
        if self.spec.setup.stack == "opf":
            (own,) = counts(self.target.endpoint, tenant.subnqn, None)
            reads, writes = own["reads"], own["writes"]
        else:
            (own,) = self.target.call("bdev_get_iostat", name=tenant.volume)["bdevs"]
            reads, writes = own["num_read_ops"], own["num_write_ops"]
        return IoTotals(reads, writes, own["bytes_read"] + own["bytes_written"])

    def p99_seconds(self) -> dict[str, P99Seconds]:
        """For each tenant that has a p99 target, how often the target counts it as met."""
        if self.spec.setup.stack != "opf":
            return {}
        names = {tenant.subnqn: tenant.name for tenant in self.tenants}
        return {
            names[each["subnqn"]]: P99Seconds(
                seconds=each["target_seconds"], met=each["target_seconds_met"]
            )
            for each in self.target.call("opf_tenant_list", histograms=False)
            if each["subnqn"] in names and each["p99_target_us"]
        }

    def set_limits(self, limits: Mapping[str, int]) -> None:
        """Hold each tenant to its group's bytes a second, with stock SPDK's own rate limits."""
        for member, tenant in zip(self.spec.pair.members, self.tenants, strict=True):
            if limit := limits.get(member.group_name):
                in_iops = {"rw_ios_per_sec": limit // member.group.mean_io}
                setting = in_iops if limit % MIB else {"rw_mbytes_per_sec": limit // MIB}
                self.target.call("bdev_set_qos_limit", name=tenant.volume, **setting)

    def delete(self, tenant: DesiredTenant, deadline: float) -> float:
        """Delete a tenant as `tenant rm` does. Returns the seconds until its space was wiped."""
        began = time.monotonic()
        apply(
            self.target, Desired(withdrawn=[tenant.subnqn]), observe(self.target.endpoint, tenant)
        )
        try:
            left = max(deadline - time.monotonic(), 0.001)
            rpc.call(self.target.endpoint, *calls.delete_volume(tenant), timeout=left)
        except TargetError as error:
            self.check_alive(1)
            if time.monotonic() < deadline:
                raise
            raise DeadlineError(f"{tenant.name} was not wiped within the deadline") from error
        return time.monotonic() - began

    def send_signal(self, name: str) -> None:
        pid = str(self.target.process.pid)
        self.target.node.run(["sh", "-c", 'kill -s "$0" "$1"', name, pid])

    def own_memory(self) -> int:
        """The most bytes that the target has held so far, less its memory device."""
        file = Path(f"/proc/{self.target.process.pid}/status")
        peak = re.search(r"VmHWM:\s*(\d+)", self.target.node.call(commands.text_if_any, file) or "")
        return max(int(peak[1]) * KIB - self.target.config.device_memory, 0) if peak else 0

    def _load_plugin(self, name: str) -> None:
        setup, node_info = self.spec.setup, self.spec.node_info
        source, options = setup.plugin_source, setup.scheduler_options.get(name, {})
        path = node_info.inputs.plugins[source] if source else node_info.build.scheduler(name)
        try:
            for device in self.devices:
                load = {"bdev": device.name, "path": str(path), "options": options}
                self.target.call("opf_scheduler_load", **load)
        except RpcError as error:
            why = str(error).removeprefix("opf_scheduler_load: ")
            raise RunError(f"the scheduler {name} cannot run: {why}") from error

    def _format(self, desired: DesiredDevice, count: int) -> int:
        """Returns the size of each of `count` volumes."""
        setup, device = self.spec.setup, TargetDevice(self.target, desired)
        if self.spec.pair.scratch:
            devices.check_no_tenants(device, self.spec.pair.scratch)
        # To erase all of a drive for each measurement could take hours.
        label = device.erase_part(device_size(setup), count)
        if limit := setup.transport.tc_limit:
            self.target.call("opf_set_tc_limit", bdev=device.name, tc_limit=limit)
        return _volume_size(self.target, label, setup, count)

    def _tenant(self, name: str, group: Group, device: str, size: int) -> DesiredTenant:
        policy = Policy(
            tenant_class=group.tenant_class,
            window=group.chosen_window,
            latency_budget=group.latency_budget,
            weight=group.weight,
            p99_target_us=None if self.spec.setup.plugin else group.p99_target_us,
        )
        tenant = DesiredTenant(name=name, policy=policy, note=NOTE, device=device, size=size)
        return _with_tls(tenant, key.text) if (key := self.spec.tls_key) else tenant

    def _add_tenants(self, sizes: dict[str, int]) -> None:
        """A database gets a volume on each device, and other tenants take the devices in turn."""
        for each in self.spec.databases:
            self.pools[each.name] = [
                self._tenant(f"{each.name}-{self.spec.port}-{at}", each.group, *place)
                for at, place in enumerate(sizes.items())
            ]
        places = itertools.cycle(sizes.items())
        apart = _SECOND_DEVICE, least_volume(self.spec.setup, second_device=True)
        for each in self.spec.pair.members:
            if each.group.workload:
                first = self.pools[each.name][0]
                tenant = self.pools[each.name][0] = self._tenant(
                    each.name, each.group, first.device, first.size
                )
            else:
                place = apart if each.group.second_device else next(places)
                tenant = self._tenant(each.name, each.group, *place)
            self.tenants.append(tenant)

    def provision(self) -> None:
        target, setup, used = self.target, self.spec.setup, list(self.devices)
        target.await_launch()
        self._add_tenants({each.name: self._format(each, setup.sharing_count) for each in used})
        if size := second_device_size(setup):
            used.append(DesiredDevice(name=_SECOND_DEVICE, kind="memory", size=size))
            TargetDevice(target, used[-1]).open()
        if self.spec.tls_key and setup.stack == "stock":
            # The stock transport's port is for TLS or for plain hosts, and never for both.
            where = {"nqn": DISCOVERY_NQN, "listen_address": target.listen_address}
            target.call("nvmf_subsystem_remove_listener", **where)
        volumes = {each.name: each for each in itertools.chain(self.tenants, *self.pools.values())}
        apply(target, Desired(devices=used, tenants=list(volumes.values())))
        if setup.plugin:
            self._load_plugin(setup.plugin)


@contextmanager
def spdk_target(spec: ServerSpec) -> Iterator[SpdkServer]:
    setup, node_info, config = spec.setup, spec.node_info, _target_config(spec)
    with ExitStack() as held:
        if spec.pair.scratch:
            found = [devices.scratch_device(node_info, setup, spec.pair.scratch)]
        else:
            each = (temporary_device(setup, spec.folder) for _ in range(setup.devices_per_target))
            found = list(map(held.enter_context, each))
        known = spec.calibration or (spec.pair.scratch and spec.pair.scratch.spec.calibration)
        # A plug-in takes the place of the fair scheduler, once the device has been measured for it.
        scheduler = "fair" if setup.plugin else setup.scheduler
        settings = {"scheduler": scheduler, "calibration": known}
        found = [
            device.model_copy(update=settings | {"name": device.name + str(at or "")})
            for at, device in enumerate(found)
        ]
        with temporary_target(
            node_info.build, config, spec.link.target_end, node_info.node
        ) as target:
            yield SpdkServer(spec, target=target, devices=found)
