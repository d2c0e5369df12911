"""Runs the load generator against a target from its own node, to measure one of its devices."""

import errno
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nvmeopf.errors import RpcError, TargetError
from nvmeopf.histogram import Histogram
from nvmeopf.schema.fields import SUBNQN_PREFIX
from nvmeopf.schema.hosts import Host
from nvmeopf.spdk import rpc
from nvmeopf.spdk.apply import apply
from nvmeopf.spdk.calls import withdraw
from nvmeopf.spdk.desired import Desired, DesiredTenant, Policy
from nvmeopf.spdk.live import Live, Record, observe
from nvmeopf.spdk.target import BaseTarget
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
    """Remove a temporary volume and its subsystem, however much of them there is."""
    subnqn = SUBNQN_PREFIX + volume
    for call in withdraw(subnqn, live):
        rpc.call(endpoint, *call)
    for left in rpc.call(endpoint, "opf_tenant_list", {"subnqn": subnqn, "histograms": False}):
        entry = {"subnqn": subnqn, "hostnqn": left["hostnqn"] or None}
        rpc.call(endpoint, "opf_tenant_delete", entry)
    try:
        rpc.call(endpoint, "opf_volume_delete", {"bdev": device, "name": volume}, _WIPE_SECONDS)
    except RpcError as error:
        if error.code != -errno.ENOENT:
            raise


@dataclass(frozen=True)
class Prober:
    """Puts load on an oPF target."""

    target: BaseTarget
    # The load generator, on the target's node.
    program: Path

    def call(self, *calls: rpc.Call) -> None:
        for error in rpc.call_in_step(self.target.endpoint, {None: calls}).values():
            raise error

    @contextmanager
    def temporary_volume(self, device: str, size: int) -> Iterator[DesiredTenant]:
        """A volume with no hosts. If this process is killed, its note tells what it was."""
        own = DesiredTenant(
            name="temporary", device=device, size=size, policy=_POLICY, hosts=(), note=_TEMPORARY
        )
        try:
            apply(self.target, Desired(tenants=[own]), Live())
            yield own
        finally:
            with suppress(TargetError):
                endpoint = self.target.endpoint
                remove_temporary(endpoint, device, own.volume, observe(endpoint, own))

    @contextmanager
    def host(self, subnqn: str) -> Iterator["ProbeHost"]:
        """A host with a policy and counts of its own, apart from those of the subsystem."""
        host = Host.generate()
        entry = {"subnqn": subnqn, "hostnqn": host.hostnqn}
        admission = {"nqn": subnqn, "host": host.hostnqn}
        try:
            self.call(
                ("opf_tenant_set", {**entry, "class": "throughput", "window": 1}),
                ("nvmf_subsystem_add_host", admission),
            )
            yield ProbeHost(self, subnqn, host)
        finally:
            for call in (("nvmf_subsystem_remove_host", admission), ("opf_tenant_delete", entry)):
                with suppress(TargetError):
                    self.call(call)

    def generate(self, options: Sequence[str]) -> Record:
        """Run the load generator with one tenant, and return that one's results."""
        node, config = self.target.node, self.target.config
        where = [f"--address={config.address}", f"--port={config.port}"]
        words = [str(self.program), *where, "--tenant=own", *options]
        core = next((each for each in node.call(target_cores) if each not in config.cores), None)
        with node.hold(process_group) as held:
            held.call(ProcessGroup.add, words, core, {}, [])
            # Each of its I/Os has a deadline, so it ends.
            while held.call(ProcessGroup.await_end, timeout=_WAIT_SECONDS) == [None]:
                pass
            (output,) = held.call(ProcessGroup.outputs)
        if output.status:
            raise TargetError(
                f"the load generator {describe_exit(output.status)}: {output.stderr_tail}"
            )
        results: Record = json.loads(output.stdout)["tenants"][0]
        return results


@dataclass(frozen=True)
class ProbeHost:
    """Get one from `Prober.host()`."""

    prober: Prober
    subnqn: str
    host: Host

    def _latency(self) -> Histogram:
        entries = self.prober.target.call("opf_tenant_list", subnqn=self.subnqn)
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
        iops = self.prober.generate(options)["iops"]
        return iops, self._latency().since(before)
