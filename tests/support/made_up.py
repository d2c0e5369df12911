"""Results that nothing measured, for testing the analysis."""

from nvmeopf.histogram import Histogram
from nvmeopf.results.records import TenantResult


def histogram(counts):
    """From counts by microseconds."""
    buckets = [(us * 1000 - 1, us * 1000 + 1, count) for us, count in counts.items()]
    return Histogram(sum_ns=sum(us * 1000 * count for us, count in counts.items()), buckets=buckets)


def result(name, iops, counts, error=None):
    fixed = {"opf": True, "window": 32, "reads": 0, "writes": 0, "completions": 1, "verified": 0}
    speed = {"iops": iops, "bytes_per_s": iops * 4096, "latency": histogram(counts)}
    return TenantResult(name=name, errors=int(bool(error)), first_error=error, **speed, **fixed)
