"""`limits: fair`: stock SPDK's own rate limits, set to each TC tenant's fair share."""

from collections.abc import Mapping

from nvmeopf.experiment.baselines import total_iops
from nvmeopf.experiment.setup import Setup
from nvmeopf.experiment.stacks.spdk import SpdkServer
from nvmeopf.experiment.tools.base import Job
from nvmeopf.results.records import Measurement
from nvmeopf.units import MIB

# SPDK takes whole MiB a second, or whole thousands of I/Os.
_IOPS_STEP = 1000


def limited_groups(setup: Setup) -> list[str]:
    groups = setup.tenants.items() if setup.limits == "fair" else ()
    return [name for name, group in groups if group.tenant_class == "throughput"]


def fair_limits(setup: Setup, peaks: Mapping[str, Measurement]) -> dict[str, int]:
    """By group, the bytes a second nearest to one tenant's share that SPDK can be set to.

    Raises NoBaselineError.
    """
    found = {}
    for name, peak in peaks.items():
        size, iops = setup.tenants[name].io_size, total_iops(peak, f"the limit of {name}")
        share = iops * size / (setup.pairs or 1) * setup.fair_share(name)
        choices = [max(round(share / step), 1) * step for step in (MIB, _IOPS_STEP * size)]
        found[name] = min((abs(choice - share), choice) for choice in choices)[1]
    return found


def set_limits(jobs: list[Job], limits: Mapping[str, int]) -> None:
    """`limits` is from fair_limits()."""
    for job in jobs:
        for tenant, group in job.tenants:
            if limit := limits.get(tenant.name.rpartition("-")[0]):
                assert isinstance(job.server, SpdkServer)
                in_iops = {"rw_ios_per_sec": limit // group.io_size}
                setting = in_iops if limit % MIB else {"rw_mbytes_per_sec": limit // MIB}
                job.server.target.call("bdev_set_qos_limit", name=tenant.volume, **setting)
