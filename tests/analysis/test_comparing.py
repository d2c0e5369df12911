"""Frames, figures and confidence intervals. The measurements here are made up."""

import csv
import html
import json
import math
import random
import shutil
import statistics
from functools import partial

import pytest
from scipy import stats

import nvmeopf
from nvmeopf import InputError
from nvmeopf.analysis.report import write_report
from nvmeopf.analysis.summary import merged_percentile, ratio_interval
from nvmeopf.histogram import Histogram
from nvmeopf.paths import shipped
from nvmeopf.results.folder import ResultFolder
from tests.support.command import nvmeopf as command
from tests.support.command import rows
from tests.support.made_up import result, store_run

GROUPS = {"ls": {"class": "latency"}, "tc": {"class": "throughput"}}
STACKS = {"stack": ["stock", "opf"]}


def store(path, speed, samples=2000, **experiment):
    """A run whose TC IOPS are `speed(point's labels, repeat)`."""

    def results_of(_, point, repeat):
        ls = result("ls-0", 1, {100 + repeat: samples})
        return [ls, result("tc-0", speed(point.labels, repeat), {9: 5})]

    return store_run(path, {"tenants": GROUPS, "repeats": 3, **experiment}, results_of).path


def test_a_run_of_format_1_opens_whole(tmp_path):
    old = shutil.copytree(shipped("tests") / "data" / "results-v1", tmp_path / "old")
    written_then = rows(old)
    command("report", old)
    assert [{key: row[key] for key in written_then[0]} for row in rows(old)] == written_then
    assert {row["target_cpu_us_per_io"] for row in rows(old)} == {""}
    assert "times stock" in (old / "report.html").read_text()
    assert nvmeopf.plot(old, "stack").axes[0].get_ylabel() == "TC throughput (KIOPS)"


def test_the_frame_has_the_csvs_rows_with_types(tmp_path):
    store(tmp_path, lambda *_: 5, sweep={**STACKS, "ratio": ["1:1"]})
    write_report(ResultFolder(tmp_path))
    frame = nvmeopf.load(tmp_path)
    with (tmp_path / "results.csv").open() as file:
        assert next(csv.reader(file)) == list(frame.columns)
    kinds = frame.dtypes.astype(str)[["valid", "depth", "window", "p9999_us"]]
    assert list(kinds) == ["bool", "int64", "Int64", "float64"]
    assert (len(frame), frame["window"].count(), set(frame["ratio"])) == (12, 3, {"1:1"})
    assert list(nvmeopf.summary(tmp_path)["ls_p99"]) == [102, 102]
    with pytest.raises(InputError, match="holds no run"):
        nvmeopf.load(tmp_path / "raw")


def test_a_chart_has_stock_at_every_window_and_the_tail_that_its_samples_bear(tmp_path):
    sweep = {**STACKS, "tenants.tc.window": [1, 4, 16, 64]}
    figures = {"tail": {"x": "tenants.tc.window", "y": "ls_tail", "title": "<b>$x$"}}
    given = {"samples": 4000, "sweep": sweep, "figures": figures}
    store(tmp_path, lambda at, _: 1000 * (at["tenants.tc.window"] or 7), **given)
    (axes,) = nvmeopf.plot(tmp_path, "tenants.tc.window").axes
    drawn = [list(line.get_ydata()) for line in axes.lines]
    assert [7, 7, 7, 7] in drawn
    assert [1, 4, 16, 64] in drawn
    assert nvmeopf.figures(tmp_path)["tail"].axes[0].get_ylabel() == "LS p99.9 (µs)"
    unfounded = nvmeopf.plot(tmp_path, "stack", "ls_p9999").axes[0]
    assert (list(unfounded.patches), {text.get_text() for text in unfounded.texts}) == ([], {"n/a"})
    write_report(ResultFolder(tmp_path))
    assert "<b>" not in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="x: must be a swept key"):
        nvmeopf.plot(tmp_path, "link")


def test_the_report_leads_with_the_default_series_and_owns_up_to_losses(tmp_path):
    def speed(at, repeat):
        factor = {4: 0.5, 8: 1 + (repeat - 1) / 10, 16: 3}[at["tenants.tc.depth"]]
        return 1000 * (factor if at["stack"] == "opf" else 1)

    sweep = {**STACKS, "tenants.tc.window": [1, "auto"], "tenants.tc.depth": [4, 8, 16]}
    write_report(ResultFolder(store(tmp_path, speed, sweep=sweep)))
    lead = (tmp_path / "report.html").read_text().partition('<p class="lead">')[2].partition("<")[0]
    assert html.unescape(lead).startswith(
        "oPF, window auto, against stock SPDK: the throughput tenants' speed is "
        "higher in 1 of 3 workloads (3.00 times stock's), "
        "lower in 1 of 3 workloads (0.50 times stock's), and "
        "within the noise in 1 of 3 workloads (1.00 times stock's)."
    )


@pytest.mark.parametrize("paired", [False, True])
def test_an_interval_is_students_and_holds_the_truth_95_times_in_100(paired):
    draw, hits = random.Random(1), 0
    for _ in range(1000):
        a, b = ({i: mean * draw.lognormvariate(0, 0.1) for i in range(5)} for mean in (10, 12))
        found = ratio_interval(a, b, statistics.fmean, paired=paired)
        hits += found.low < 1.2 < found.high
    assert 930 <= hits <= 975
    test = stats.ttest_rel if paired else lambda *sides: stats.ttest_ind(*sides, equal_var=False)
    logs = [[math.log(value) for value in side.values()] for side in (b, a)]
    found = ratio_interval(a, b, statistics.geometric_mean, paired=paired)
    expected = test(*logs).confidence_interval()
    assert (math.log(found.low), math.log(found.high)) == pytest.approx(tuple(expected))
    assert ratio_interval({0: 1}, {0: 2}, statistics.fmean, paired=paired).verdict == "unknown"


def test_compare_matches_like_points_however_they_were_written(tmp_path):
    size = "tenants.tc.io_size"

    def speeds(gain):
        return lambda at, repeat: (1000 + 10 * repeat) * gain.get(at[size], 1)

    a = store(tmp_path / "a", speeds({}), sweep={size: ["4k", "8k", "16k"], **STACKS})
    b = store(tmp_path / "b", speeds({8192: 2}), sweep={size: [8192, "4KiB"]}, seconds=3)
    found = json.loads(command("compare", a, b, "--json")[0])
    rates = [row for row in found["differences"] if row["metric"] == "tc_iops"]
    verdicts = [(row["ratio"], row["verdict"]) for row in rates]
    assert verdicts == [(1, "within the noise"), (2, "higher")]
    assert all(row["a"] == row["b"] and row["low"] < row["ratio"] < row["high"] for row in rates)
    assert "A has 4 points with no counterpart." in found["warnings"]
    assert "2.00x" in command("compare", a, b, "-a", "stack=stock")[0]
    assert "does not sweep 'depth'" in command("compare", a, b, "-a", "depth=1", status=2)[1]
    assert "no point with" in command("compare", a, b, "-b", "io_size=1M", status=2)[1]


def test_series_of_one_run_pair_with_each_other_and_never_with_themselves(tmp_path):
    cases = [{"stack": "stock"}, {}, {"execute": "on_drain"}, {"tenants.tc.window": 1}]
    store(tmp_path, lambda _, repeat: 9 + repeat, cases=cases)

    def pairs(a, b):
        found = nvmeopf.compare(tmp_path, tmp_path, a, b)
        return list(dict.fromkeys(zip(found["a"], found["b"], strict=True)))

    auto, one = "oPF, window 32 (auto)", "oPF, window 1"
    drain = f"{auto}, on_drain"
    assert pairs({"stack": "stock"}, {}) == [("stock", auto), ("stock", drain), ("stock", one)]
    with pytest.warns(UserWarning, match="A has 1 point with no counterpart"):
        assert pairs({"execute": "on_arrival"}, {"execute": "on_drain"}) == [(auto, drain)]


def test_percentiles_a_bucket_apart_are_not_called_different():
    def latencies(past):
        buckets = ([(100_000, 101_000, 10_000 - n), (101_000, 102_000, n)] for n in past)
        return {repeat: Histogram(buckets=each) for repeat, each in enumerate(buckets)}

    a, b = latencies([2000, 7000] * 6), latencies([3000, 8000] * 6)
    found = ratio_interval(a, b, partial(merged_percentile, 50), paired=False)
    assert found.verdict == "within the noise"


def test_a_line_shows_neither_an_unmeasured_point_nor_a_window_that_never_ran(tmp_path):
    sweep = {"tenants.tc.depth": [16], "tenants.tc.window": [1, 4, 16, 32, 64]}
    store(tmp_path, lambda *_: 1000, sweep=sweep, repeats=1)
    (tmp_path / "raw" / "point1-repeat0.json").unlink()
    (axes,) = nvmeopf.plot(tmp_path, "tenants.tc.window").axes
    assert list(axes.lines[0].get_xdata()) == [1, 4, 16]
    assert math.isnan(axes.lines[0].get_ydata()[1])
    assert [text.get_text() for text in axes.texts] == ["n/a"]


def test_a_run_of_format_4_opens_whole_and_matches_a_new_one(tmp_path):
    old, new = (store(tmp_path / name, lambda *_: 5, repeats=1) for name in ("old", "new"))
    record, raw = json.loads((old / "run.json").read_text()), old / "raw/point0-repeat0.json"
    setup = record["points"][0]["setup"]
    del setup["scheduler"], setup["options"]["busy_poll"], setup["tenants"]["tc"]["weight"]
    (old / "run.json").write_text(json.dumps(record | {"version": 4}))
    stored = json.loads(raw.read_text())
    counts, cores = {"ls-0": {"seconds": 3, "met": 2}}, {"local": [1]}
    del stored["p99_seconds"], stored["shared_cores"], stored["target_memory"]
    raw.write_text(json.dumps(stored | {"kept_targets": counts, "standing_cores": cores}))
    (found,) = ResultFolder(old).read().measurements
    assert (found.p99_seconds["ls-0"].met, found.shared_cores) == (2, cores)
    assert "differ in" not in command("compare", old, new)[0]
