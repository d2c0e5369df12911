"""Each paper's main figure, and its claims as ratios between two cases of an experiment."""

from dataclasses import dataclass

from nvmeopf.analysis.metrics import METRICS, metric_for
from nvmeopf.analysis.summary import PointSummary
from nvmeopf.experiment.evaluation.outcome import ClaimResult
from nvmeopf.results.records import MetricName


@dataclass(frozen=True)
class Claim:
    metric: MetricName
    case: str
    against: str
    claimed: str
    # Of the points, if the experiment sweeps that.
    pattern: str | None = None

    def result(self, summaries: list[PointSummary]) -> ClaimResult:
        """With no summaries, it has only the claim."""
        points = {
            one.point.labels["case"]: one
            for one in summaries
            if self.pattern in (None, one.point.tenants[0].pattern) and not one.invalid_reason
        }
        pair = [points[case] for case in (self.case, self.against) if case in points]
        metric = metric_for(self.metric, pair)
        what = f"{metric.name}{f', {self.pattern}' * bool(self.pattern)}: {self.case}"
        spreads = [spread for one in pair if (spread := metric.of(one)) and spread.low]
        ratio = low = high = None
        if len(spreads) == 2:
            ours, other = spreads
            ratio = ours.median / other.median
            low, high = ours.low / other.high, ours.high / other.low
        is_lower = self.metric == "ls_tail" and metric is not METRICS["ls_p9999"]
        caveat = " (too few reads for p99.99)" if is_lower else ""
        return ClaimResult(
            what=f"{what} over {self.against}{caveat}",
            claimed=self.claimed,
            ratio=ratio,
            low=low,
            high=high,
        )


@dataclass(frozen=True)
class Paper:
    # Of its file in experiments/evaluation.
    name: str
    title: str
    figure: str
    claims: list[Claim]
    cautions: tuple[str, ...] = ()


_ORIGINAL = "original oPF"
_READS = "1.50x at 100 Gbps, and 2.94x at 10 Gbps"

PAPERS = [
    Paper(
        "opf",
        "NVMe-oPF: Designing Efficient Priority Schemes for NVMe-over-Fabrics with Multi-Tenancy "
        "Support",
        "Figure 7",
        [
            Claim("tc_iops", _ORIGINAL, "stock", _READS, "read"),
            Claim("tc_iops", "default", "stock", _READS, "read"),
            Claim("tc_iops", _ORIGINAL, "stock", "1.33x at 100 Gbps", "write"),
            Claim("ls_tail", _ORIGINAL, "stock", "0.71x for p99.99", "read"),
            Claim("ls_tail", "default", "stock", "0.71x for p99.99", "read"),
        ],
    ),
    Paper(
        "oaf",
        "NVMe-oAF: Towards Adaptive NVMe-oF for IO-Intensive Workloads on HPC Cloud",
        "Figure 11",
        [
            Claim("bandwidth", "shared memory", "stock", "7.1x at 10 Gbps"),
            Claim("tc_mean", "shared memory", "stock", "0.24x at 10 Gbps"),
        ],
    ),
    Paper(
        "gimbal",
        "Gimbal: Enabling Multi-tenant Storage Disaggregation on SmartNIC JBOFs",
        "Figure 6",
        [
            Claim("tc_bandwidth", "fair", "ReFlex", "2.4x", "randread"),
            Claim("tc_bandwidth", "fair", "ReFlex", "6.6x", "write"),
        ],
        ("ReFlex has the paper's write cost of 9, which was not measured on this device.",),
    ),
    Paper(
        "thesis",
        "Performance Characterization Study of NVMe Storage Over TCP",
        "Figure 5.1",
        [Claim("ls_p99", "kernel", "local", "1.27x at 100 Gbps")],
    ),
    Paper(
        "light-weight",
        "Implementation of Light-weight I/O Stack for NVMe-over-Fabrics",
        "Figures 3 and 5",
        [
            Claim("ls_mean", "bypass", "block layer", "Down to 0.78x, in Linux's RDMA target"),
            Claim("target_cpu", "bypass", "block layer", "Down to 0.76x, in Linux's RDMA target"),
        ],
    ),
]
