"""From stored measurements to the table, the CSV and the report. The figures here are made up."""

import html
import json

import pytest

from nvmeopf import InputError
from nvmeopf.analysis import comparison
from nvmeopf.analysis.report import write_report
from nvmeopf.histogram import Histogram
from nvmeopf.results.records import VERSION
from tests.support.command import rows
from tests.support.made_up import histogram, result, store_run

EXPERIMENT = """\
tenants: {ls: {class: latency}, tc: {class: throughput}}
sweep: {stack: [stock, opf]}
repeats: 2
"""


@pytest.fixture
def store(tmp_path):
    """Stores and reports a run in which each (point, repeat) has TC IOPS, LS latencies and perhaps
    an error. Returns its folder and its summaries.
    """

    def write(measured, text=EXPERIMENT, name="e", **changes):
        def results_of(index, _, repeat):
            if (index, repeat) not in measured:
                return None
            iops, counts, *error = measured[index, repeat]
            return [result("ls-0", 1, counts), result("tc-0", iops, {9: 5}, *error)]

        (file := tmp_path / f"{name}.yaml").write_text(text)
        folder = store_run(tmp_path / "out", file, results_of, **changes)
        return folder, write_report(folder)[1]

    return write


def test_percentiles_come_from_merged_histograms_and_not_from_averages(store):
    calm, rough = {10: 9000}, {10: 950, 1000: 50}
    _, summaries = store({(1, 0): (1, calm), (1, 1): (1, rough)})
    assert summaries[1].ls.percentile(99) == 10
    assert summaries[1].ls.percentile(99.9) == 1000
    assert summaries[1].ls.percentile(99.99) is None


def test_a_percentile_needs_its_samples_beyond_it():
    assert histogram({10: 999}).percentile_us(99, beyond=10) is None
    assert histogram({10: 1000}).percentile_us(99, beyond=10) == 10
    assert Histogram().mean_us is None


def test_ratios_pair_each_repeat_and_a_loss_is_shown(store):
    slow, quick = {400: 2000}, {100: 2000}
    measured = {(0, 0): (100, slow), (0, 1): (400, slow), (1, 0): (90, quick), (1, 1): (280, quick)}
    folder, summaries = store(measured)
    report = html.unescape(folder.report.read_text())
    assert "speed is within the noise (0.74 times stock's)" in report
    assert "99th percentile latency is lower (0.25 times stock's)" in report
    assert comparison.as_json(summaries[1])["baseline"] == 0


def test_the_baseline_is_the_fastest_stock_point(store):
    text = EXPERIMENT.replace("]}", "], transport.recv_pipe: [true, false]}")
    _, summaries = store({(0, 0): (9, {}), (1, 0): (5, {}), (2, 0): (18, {})}, text)
    assert summaries[2].throughput_ratio.median == 2


def test_a_failed_io_makes_the_point_invalid_and_never_throughput(store):
    good = (100, {10: 2000})
    bad = (*good, '<b>"bad", disk')
    folder, summaries = store({(0, 0): good, (0, 1): good, (1, 0): good, (1, 1): bad})
    assert (summaries[1].tc, summaries[1].throughput_ratio) == (None, None)
    failed = [row for row in rows(folder.path) if row["valid"] == "false"]
    cells = [(row["iops"], row["p50_us"], row["errors"]) for row in failed]
    assert cells == [("", "", "0"), ("", "", "1")]
    assert failed[0]["invalid_reason"] == 'tc-0: <b>"bad", disk'
    assert "is invalid: tc-0: &lt;b&gt;" in folder.report.read_text()


def test_what_is_unknown_is_empty_and_not_zero(store):
    folder, _ = store({(0, 0): (100, {})})
    ls, tc = rows(folder.path)
    assert (ls["samples"], ls["mean_us"], ls["p50_us"], ls["window"]) == ("0", "", "", "")
    assert (tc["p50_us"], tc["p99_us"], tc["window"]) == ("9.0", "", "")
    assert "3 measurements are missing" in folder.report.read_text()


def test_users_text_stays_text(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = r"=1+1<script>$\frac$"
    (tmp_path / name).mkdir()
    text = EXPERIMENT.replace("stack: [stock, opf]", f"device.path: ['{name}']")
    folder, _ = store({(0, 0): (1, {10: 2000})}, text + "device: {kind: file}", name="<i>x")
    assert rows(folder.path)[0]["device.path"] == f"'{name}"
    assert "<script>" not in folder.report.read_text()
    assert "<i>" not in folder.report.read_text()


def test_a_shared_core_is_flagged(store):
    folder, _ = store({(0, 0): (1, {})}, target_core=99)
    assert "cores are oversubscribed" in folder.report.read_text()


def test_results_of_a_later_version_or_damaged_ones_are_refused(store):
    folder, _ = store({(0, 0): (1, {})})
    (folder.path / "raw" / "point0-repeat0.json").write_text("{")
    with pytest.raises(InputError, match=r"point0-repeat0\.json is damaged"):
        folder.read()
    (folder.path / "run.json").write_text(json.dumps({"version": VERSION + 1}))
    with pytest.raises(InputError, match="later version"):
        folder.read()
