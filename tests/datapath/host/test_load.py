"""What opf-load sends, and when and where, as the target's volumes show it."""

import signal
import statistics
import subprocess

import pytest

from nvmeopf.histogram import Histogram
from nvmeopf.units import KIB, MIB
from tests.support.bench import finish_load


def blocks_with_data(bench, tenant):
    data = bench.host(tenant).read(0, MIB)
    return [any(data[at : at + 4 * KIB]) for at in range(0, MIB, 4 * KIB)]


def test_scatter_writes_every_other_block_and_clearing_goes_through_the_volume(bench):
    scattered, trimmed, zeroed = (bench.tenant(name, size=MIB) for name in "abc")
    clearing = "--fill --clear-size=384KiB --depth=4"
    workloads = {scattered: "--scatter", trimmed: f"{clearing} --trim-percent=100"}
    bench.load("--seconds=0.05", workloads | {zeroed: f"{clearing} --zeroes-percent=100"})
    assert blocks_with_data(bench, scattered) == [True, False] * 128
    # Two whole ranges fit.
    for tenant in (trimmed, zeroed):
        assert blocks_with_data(bench, tenant) == [False] * 192 + [True] * 64


def test_flushes_and_fua_leave_the_data_right(bench):
    options = "--pattern=randrw --depth=8 --fua --flush-every=1 --verify"
    (result,) = bench.load("--seconds=0.2", {bench.tenant(size=MIB): options}).values()
    assert result["verified"] >= 256
    assert result["flushes"] == pytest.approx(result["writes"], abs=8)


def test_the_longest_latency_counts_an_io_that_outlasts_the_measured_time(bench):
    tenant = bench.tenant(device=bench.slow_device())
    bench.delay("read", 0.5)
    (result,) = bench.load("--seconds=0.2", {tenant: ""}).values()
    assert result["reads"] == 0
    assert result["longest_us"] >= 500_000


def test_it_measures_on_until_the_signal(bench, tmp_path):
    shared = f"--seconds=0.01 --until-signal --start-after={tmp_path}"
    process = bench.start_load(shared, {bench.tenant(): ""})
    assert "Ready" in process.stderr.readline()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.2)
    process.send_signal(signal.SIGUSR1)
    assert finish_load(process)["t"]["errors"] == 0


@pytest.mark.parametrize(
    ("arrivals", "least", "most"),
    [("uniform", 0, 1), ("poisson", 50, 200), ("bursts:10", 500, 2000)],
)
def test_the_counts_of_arrivals_vary_as_their_distribution_says(bench, arrivals, least, most):
    tenants = {bench.tenant(f"t{number}", size=MIB): "" for number in range(40)}
    results = bench.load(f"--seconds=1 --rate=100 --arrivals={arrivals}", tenants).values()
    counts = [result["offered_iops"] for result in results]
    assert statistics.fmean(counts) == pytest.approx(100, rel=0.15)
    assert least <= statistics.variance(counts) <= most


def test_an_open_loop_counts_the_time_that_its_ios_were_overdue(bench):
    device = bench.slow_device()
    opened, closed = (bench.tenant(name, device=device) for name in ("open", "closed"))
    bench.delay("read", 0.1)
    shared = "--seconds=1.5 --class=latency --rate=100 --depth=1"
    results = bench.load(shared, {opened: "", closed: "--arrivals=closed"})
    means = {name: Histogram(**each["latency"]).mean_us for name, each in results.items()}
    assert means["open"] > 3 * means["closed"]
    assert results["open"]["offered_iops"] == pytest.approx(100, rel=0.05)
    assert results["open"]["longest_us"] > 1_000_000
    assert "offered_iops" not in results["closed"]


@pytest.mark.parametrize("exponent", [0.5, 1, 2])
def test_zipfian_writes_reach_as_many_blocks_as_the_distribution_gives(bench, exponent):
    tenants = [bench.tenant(f"t{number}", size=MIB) for number in range(20)]
    shared = f"--seconds=0.3 --rate=1000 --pattern=randwrite --addresses=zipf:{exponent}"
    results = bench.load(shared, dict.fromkeys(tenants, ""))
    weights = [rank**-exponent for rank in range(1, 257)]
    chances = [weight / sum(weights) for weight in weights]
    expected = sum(
        1 - (1 - chance) ** result["writes"] for result in results.values() for chance in chances
    )
    reached = sum(sum(blocks_with_data(bench, tenant)) for tenant in tenants)
    assert reached == pytest.approx(expected, rel=0.1)


def test_the_seed_decides_the_addresses(bench):
    tenant = bench.tenant(size=MIB)

    def first_block(seed):
        bench.load("--seconds=0.05", {tenant: "--zeroes-percent=100"})
        bench.load(f"--seconds=0.2 --seed={seed}", {tenant: "--pattern=randwrite --rate=1"})
        return blocks_with_data(bench, tenant).index(True)

    assert first_block(7) == first_block(7) != first_block(8)


def test_bad_options_are_refused(bench):
    tenant = bench.tenant()
    for options, message in {
        "--operation=reset": "takes io, admin or connect",
        "--operation=admin --depth=31": "a --depth below 31",
        "--operation=connect --pattern=write": "need --operation io",
        "--trim-percent=nan": "a number from 0 to 100",
        "--trim-percent=1 --verify": "--verify cannot go with trims",
        "--trim-percent=1 --clear-size=9MiB": "at most 8388608",
        "--flush-every=1": "need a pattern that writes",
        "--arrivals=poisson": "an open loop needs a --rate",
        "--rate=1 --arrivals=bursts:": "a whole number from 1 to 65536",
        "--addresses=zipf:1.1": "needs a random pattern",
        "--pattern=randread --addresses=zipf:nan": "a number above 0",
        "--window=adaptive": "a number, auto or scan",
    }.items():
        process = bench.start_load("--seconds=0.01", {tenant: options})
        assert message in process.communicate(timeout=30)[1]
        assert process.returncode == 2
