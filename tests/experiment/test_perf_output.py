"""Reading perf's output. tests/datapath/host/test_spdk_host.py does so for live runs too.

The files are output of opf-perf and of unpatched v20.07 against our target, except current.txt,
which has made-up numbers in the layout that the source of `spdk_nvme_perf` prints.
"""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from nvmeopf import RunError
from nvmeopf.experiment.perf_output import parse_perf
from nvmeopf.units import MIB

WHOLE = ["opf-perf", "v20.07", "current"]


def sample(name):
    return (Path(__file__).parents[1] / "data" / "perf" / f"{name}.txt").read_text()


def without_line(text, pattern):
    shorter = re.sub(rf"^{pattern}.*\n", "", text, count=1, flags=re.M)
    assert shorter != text
    return shorter


def assert_refused(text, message, **options):
    with pytest.raises(RunError, match=message):
        parse_perf(text, **options)


def test_current_perf():
    db, backup = parse_perf(sample("current"))
    assert db.subnqn == "nqn.2026-12.org.nvmeopf:db:0123456789ab"
    assert db.device == f"TCP (addr:127.0.0.1 subnqn:{db.subnqn}) NSID 1"
    assert (db.core, db.iops, db.ios, db.errors) == (2, 20000, 40000, 0)
    assert (backup.core, backup.iops, backup.ios) == (10, 100000, 200000)
    assert db.bytes_per_s == pytest.approx(78.12 * MIB)
    assert db.latency.buckets == [
        (19968, 20096, 30000),
        (24960, 25088, 9990),
        (99840000, 100352000, 10),
    ]
    assert (db.first_error, db.opf, db.window, db.completions) == (None, None, None, None)


@pytest.mark.parametrize("name", WHOLE)
def test_each_tenant_gets_its_own_histogram(name):
    rows = parse_perf(sample(name), histograms=True)
    assert len({row.subnqn for row in rows}) == 2
    for row in rows:
        middles = sum((low + high) / 2 * count for low, high, count in row.latency.buckets)
        assert middles / row.ios / 1000 == pytest.approx(row.mean_us, rel=0.01)
        assert row.latency.mean_us == pytest.approx(row.mean_us)
        assert row.bytes_per_s == pytest.approx(row.iops * 4096, rel=0.02)


def test_our_perf_says_how_it_coalesced():
    for row in parse_perf(sample("opf-perf")):
        assert (row.opf, row.window, row.ios) == (True, 4, 4 * row.completions)


def test_a_local_drive_has_no_subsystem():
    text = re.sub(r"TCP \(addr.*?(?= from| with)", "PCIE (0000:5e:00.0) NSID 1", sample("current"))
    assert [(row.subnqn, row.core) for row in parse_perf(text)] == [(None, 2), (None, 10)]


@pytest.mark.parametrize("name", WHOLE)
def test_a_terminal_and_harmless_logs_change_nothing(name):
    text = sample(name).replace("workers.\n", "workers.\n    20000 IOPS,    78.12 MiB/s\r")
    text += "nvme_ctrlr.c: 828:nvme_ctrlr_shutdown: *ERROR*: ctrlr 127.0.0.1 get_cc() failed\n"
    assert parse_perf(text.replace("\n", "\r\n")) == parse_perf(sample(name))


@pytest.mark.parametrize("name", WHOLE)
def test_every_prefix_is_refused(name):
    text = sample(name)
    for length in range(len(text)):
        assert_refused(text[:length], "cut short", histograms=True)


@pytest.mark.parametrize("name", WHOLE)
def test_unless_it_is_the_whole_output_of_a_run_with_fewer_options(name):
    text, accepted = sample(name), {}
    for length in range(len(text)):
        with suppress(RunError):
            accepted[length] = parse_perf(text[:length])
    ends = [] if name == "opf-perf" else [text.index("Summary lat"), text.index("Latency hist")]
    plain = [replace(row, latency=None, ios=None) for row in parse_perf(text)]
    assert accepted == dict.fromkeys(ends, plain)


def test_failures_that_v20_07_counted_as_iops_are_refused():
    assert_refused(sample("v20.07-failed"), r"Read completed with error \(sct=0, sc=6\)")


@pytest.mark.parametrize("name", WHOLE)
@pytest.mark.parametrize(
    "line",
    [
        "Message suppressed 9 times: Write completed with error (sct=0, sc=8)",
        "starting I/O failed: -6",
        "*ERROR*: CQ transport error -6 (No such device or address) on qpair id 1",
        "spdk_nvme_perf: errors occurred",
    ],
)
def test_a_failure_that_no_row_counts_is_named(name, line):
    assert_refused(f"{sample(name)}{line}\n", re.escape(line))


@pytest.mark.parametrize("name", WHOLE)
def test_a_namespace_without_a_result_is_refused(name):
    text = sample(name)
    skipped = "WARNING: Some requested NVMe devices were skipped"
    idle = "Associating /dev/idle with lcore 7"
    assert_refused(f"{idle}\n{text}", "no result for /dev/idle on core 7")
    assert_refused(f"{skipped}\n{text}", "skipped a namespace")
    assert_refused(without_line(text, "TCP "), "damaged")


def test_a_histogram_that_misses_ios_is_refused():
    assert_refused(without_line(sample("opf-perf"), r" *[\d.]+ - "), "wrong number of I/Os")


def test_a_rate_that_perf_rounded_away_is_not_zero():
    assert_refused(sample("current").replace("78.12", " 0.00"), "rounded the rate")
