"""`stack: opf` and `stack: stock`: our SPDK target, with one transport or the other."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nvmeopf.errors import DeadlineError, RpcError, RunError, TargetError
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
        device_memory=device_size(setup) if setup.device.kind == "memory" else 0,
        max_hosts=setup.connection_count,
        queues_per_host=1 + queues,
        max_depth=max(group.queue_depth for group in groups),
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
    device: DesiredDevice

    def check_alive(self, seconds: float = 0) -> None:
        self.target.check_alive(seconds)

    def cpu_times(self) -> CpuTimes:
        return self.target.node.call(cpu_times, [self.target.process.pid], self.spec.cores)

    def log(self) -> str:
        return self.target.read_log()

    def time_totals(self) -> dict[str, TimeTotals]:
        """By tenant. Stock keeps none."""
        names, found = {tenant.subnqn: tenant.name for tenant in self.tenants}, {}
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
            self.target.call(
                "opf_scheduler_load", bdev=self.device.name, path=str(path), options=options
            )
        except RpcError as error:
            why = str(error).removeprefix("opf_scheduler_load: ")
            raise RunError(f"the scheduler {name} cannot run: {why}") from error

    def provision(self) -> None:
        target, setup, pair = self.target, self.spec.setup, self.spec.pair
        device = TargetDevice(target, self.device)
        count = sum(not member.group.second_device for member in pair.members)
        target.await_launch()
        if pair.scratch:
            devices.check_no_tenants(device, pair.scratch)
        # To erase all of a drive for each measurement could take hours.
        label = device.erase_part(device_size(setup), count)
        if setup.transport.tc_limit:
            target.call("opf_set_tc_limit", bdev=device.name, tc_limit=setup.transport.tc_limit)
        used = [self.device]
        if size := second_device_size(setup):
            used.append(DesiredDevice(name=_SECOND_DEVICE, kind="memory", size=size))
            TargetDevice(target, used[-1]).open()
        for member in pair.members:
            policy = Policy(
                tenant_class=member.group.tenant_class,
                window=member.group.chosen_window,
                latency_budget=member.group.latency_budget,
                weight=member.group.weight,
                p99_target_us=None if setup.plugin else member.group.p99_target_us,
            )
            volume = {"device": device.name, "size": _volume_size(target, label, setup, count)}
            if member.group.second_device:
                volume = {"device": _SECOND_DEVICE, "size": least_volume(setup, second_device=True)}
            tenant = DesiredTenant(name=member.name, policy=policy, note=NOTE, **volume)
            self.tenants.append(
                _with_tls(tenant, key.text) if (key := self.spec.tls_key) else tenant
            )
        if self.spec.tls_key and setup.stack == "stock":
            # The stock transport's port is for TLS or for plain hosts, and never for both.
            where = {"nqn": DISCOVERY_NQN, "listen_address": target.listen_address}
            target.call("nvmf_subsystem_remove_listener", **where)
        apply(target, Desired(devices=used, tenants=self.tenants))
        if setup.plugin:
            self._load_plugin(setup.plugin)


@contextmanager
def spdk_target(spec: ServerSpec) -> Iterator[SpdkServer]:
    setup, node_info, config = spec.setup, spec.node_info, _target_config(spec)
    with ExitStack() as held:
        if spec.pair.scratch:
            device = devices.scratch_device(node_info, setup, spec.pair.scratch)
        else:
            device = held.enter_context(temporary_device(setup, spec.folder))
        known = spec.calibration or (spec.pair.scratch and spec.pair.scratch.spec.calibration)
        # A plug-in takes the place of the fair scheduler, once the device has been measured for it.
        scheduler = "fair" if setup.plugin else setup.scheduler
        device = device.model_copy(update={"scheduler": scheduler, "calibration": known})
        with temporary_target(
            node_info.build, config, spec.link.target_end, node_info.node
        ) as target:
            yield SpdkServer(spec, target=target, device=device)
