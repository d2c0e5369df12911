"""Load of our own on a running oPF target, from its node, and volumes to put it on."""

import errno
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nvmeopf.errors import RpcError, TargetError
from nvmeopf.histogram import Histogram
from nvmeopf.nodes.base import BaseNode
from nvmeopf.schema.fields import SUBNQN_PREFIX
from nvmeopf.schema.hosts import Host
from nvmeopf.spdk import rpc, steps
from nvmeopf.spdk.build import Build
from nvmeopf.spdk.config import listen_address
from nvmeopf.spdk.desired import DesiredTenant, Policy
from nvmeopf.spdk.live import Live, Record, observe
from nvmeopf.spdk.target import TemporaryTarget
from nvmeopf.system.machine import target_cores
from nvmeopf.system.process_group import ProcessGroup, process_group
from nvmeopf.system.workspace import describe_exit

# See docs/reference/volumes.md.
_TEMPORARY = '{"version": 1, "temporary": true}'
_POLICY = Policy(tenant_class="throughput", window=1)
_WAIT_SECONDS = 0.5
# A device that cannot deallocate has to write every zero.
_WIPE_SECONDS = 3600


def is_temporary(volume: Record) -> bool:
    return bool(volume["note"] == _TEMPORARY)


def remove_temporary(endpoint: rpc.Endpoint, device: str, volume: str, live: Live) -> None:
    """However much of it there is."""
    subnqn = SUBNQN_PREFIX + volume
    for call in steps.withdraw(subnqn, live):
        rpc.call(endpoint, *call)
    for left in rpc.call(endpoint, "opf_tenant_list", {"subnqn": subnqn, "histograms": False}):
        guest = {"subnqn": subnqn, "hostnqn": left["hostnqn"] or None}
        rpc.call(endpoint, "opf_tenant_delete", guest)
    try:
        rpc.call(endpoint, "opf_volume_delete", {"bdev": device, "name": volume}, _WIPE_SECONDS)
    except RpcError as error:
        if error.code != -errno.ENOENT:
            raise


@dataclass(frozen=True)
class Rig:
    endpoint: rpc.Endpoint
    node: BaseNode
    # The load generator, on that node.
    program: Path
    address: dict[str, str]
    # The target's, which the generator keeps off.
    cores: Sequence[int]
    # A command that runs the generator in a namespace from which it can reach the target.
    enter: Sequence[str] = ()

    @classmethod
    def of(cls, target: TemporaryTarget, build: Build, enter: Sequence[str] = ()) -> "Rig":
        """`build` is that of the target's node."""
        if target.spec.stack != "opf":
            raise TargetError(f"{target.title} keeps no latencies, and cannot measure a device")
        address = listen_address(target.spec, target.port)
        return cls(target.rpc_socket, target.node, build.load, address, target.spec.cores, enter)

    def call(self, *calls: rpc.Call) -> None:
        for error in rpc.call_in_step(self.endpoint, {None: calls}).values():
            raise error

    @contextmanager
    def temporary_volume(self, device: str, size: int) -> Iterator[DesiredTenant]:
        """In a subsystem with no hosts. If this process is killed, its note tells what it was."""
        own = DesiredTenant(
            name="temporary", device=device, size=size, policy=_POLICY, hosts=(), note=_TEMPORARY
        )
        try:
            self.call(steps.create_volume(own), *steps.export(own, self.address, Live()))
            yield own
        finally:
            with suppress(TargetError):
                remove_temporary(self.endpoint, device, own.volume, observe(self.endpoint, own))

    @contextmanager
    def guest(self, subnqn: str) -> Iterator["Guest"]:
        """A host with a policy and counts of its own, apart from those of the subsystem."""
        host = Host.generate()
        entry = {"subnqn": subnqn, "hostnqn": host.hostnqn}
        admission = {"nqn": subnqn, "host": host.hostnqn}
        try:
            self.call(
                ("opf_tenant_set", {**entry, "class": "throughput", "window": 1}),
                ("nvmf_subsystem_add_host", admission),
            )
            yield Guest(self, subnqn, host)
        finally:
            for call in (("nvmf_subsystem_remove_host", admission), ("opf_tenant_delete", entry)):
                with suppress(TargetError):
                    self.call(call)

    def generate(self, options: Sequence[str]) -> Record:
        """Run the load generator with one tenant, and return that one's results."""
        where = [f"--address={self.address['traddr']}", f"--port={self.address['trsvcid']}"]
        words = [str(self.program), *where, "--tenant=own", *options]
        core = next((each for each in self.node.call(target_cores) if each not in self.cores), None)
        with self.node.hold(process_group) as held:
            held.call(ProcessGroup.add, words, core, {}, list(self.enter))
            # Each of its I/Os has a deadline, so it ends.
            while held.call(ProcessGroup.await_end, timeout=_WAIT_SECONDS) == [None]:
                pass
            (output,) = held.call(ProcessGroup.outputs)
        if output.status:
            raise TargetError(
                f"the load generator {describe_exit(output.status)}: {output.last_words}"
            )
        results: Record = json.loads(output.stdout)["tenants"][0]
        return results


@dataclass(frozen=True)
class Guest:
    """Get one from `Rig.guest()`."""

    rig: Rig
    subnqn: str
    host: Host

    def _latency(self) -> Histogram:
        entries = rpc.call(self.rig.endpoint, "opf_tenant_list", {"subnqn": self.subnqn})
        own = [each for each in entries if each["hostnqn"] == self.host.hostnqn]
        kinds = ("ls_latency", "tc_latency")
        return Histogram.merge(Histogram(**each[kind]) for each in own for kind in kinds)

    def run(self, workload: dict[str, Any]) -> tuple[float, Histogram]:
        """IOPS in the measured time, and the target's latencies of all the I/O.

        The keys are the load generator's options. True stands for a flag.
        """
        given = {"subnqn": self.subnqn, **self.host.model_dump(), "warmup": 0, **workload}
        options = [f"--{key}" + f"={value}" * (value is not True) for key, value in given.items()]
        before = self._latency()
        iops = self.rig.generate(options)["iops"]
        return iops, self._latency().since(before)
