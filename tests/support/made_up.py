"""Results that nothing measured, for testing the analysis."""

from itertools import product

from nvmeopf import Build
from nvmeopf.experiment.description import describe_run
from nvmeopf.experiment.runner import make_plan
from nvmeopf.experiment.testbed.nodes import Testbed
from nvmeopf.histogram import Histogram
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.records import Measurement, TenantResult


def histogram(counts):
    """From counts by microseconds."""
    buckets = [(us * 1000 - 1, us * 1000 + 1, count) for us, count in counts.items()]
    return Histogram(sum_ns=sum(us * 1000 * count for us, count in counts.items()), buckets=buckets)


def result(name, iops, counts, error=None):
    fixed = {"opf": True, "window": 32, "reads": 0, "writes": 0, "completions": 1, "verified": 0}
    speed = {"iops": iops, "bytes_per_s": iops * 4096, "latency": histogram(counts)}
    return TenantResult(name=name, errors=int(bool(error)), first_error=error, **speed, **fixed)


def store_run(path, experiment, results_of, **changes):
    """Stores a run in which `results_of(index, point, repeat)` gives the tenants' results, or None
    for a measurement that is missing. `changes` are to its record.
    """
    record = describe_run(make_plan(experiment), Testbed.local(Build(path)))
    folder = ResultFolder(path)
    with folder.recording(record.model_copy(update={"load_core": 99, **changes})):
        for (index, point), repeat in product(enumerate(record.points), range(record.repeats)):
            if tenants := results_of(index, point, repeat):
                folder.add(Measurement(point=index, repeat=repeat, tenants=tenants))
    return folder
