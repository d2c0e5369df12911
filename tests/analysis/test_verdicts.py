"""What a run is said to have found. The measurements here are made up."""

import json

import pytest

import nvmeopf
from tests.support.command import nvmeopf as command
from tests.support.made_up import result, store_run

LS, TC = {"class": "latency"}, {"class": "throughput"}
STACKS = {"stack": ["stock", "opf"]}


def reported(folder):
    return json.loads(command("report", folder, "--json")[0])


def test_a_mix_of_sizes_is_compared_by_bandwidth_and_each_group_is_named(tmp_path):
    def results_of(_, point, repeat):
        small, large = (10_000, 1000) if point.stack == "stock" else (12_200, 750)
        wide = result("large-0", large, {9: 5}).model_copy(update={"bytes_per_s": large * 131072})
        return [result("small-0", small, {9: 5}), wide]

    groups = {"small": TC, "large": TC | {"io_size": "128KiB"}}
    store_run(tmp_path, {"tenants": groups, "sweep": STACKS}, results_of)
    (finding,) = reported(tmp_path)["findings"]
    assert "bandwidth is lower (0.86 times stock's)" in finding
    assert "small has 1.22 times" in finding
    assert "large has 0.75 times" in finding
    assert nvmeopf.summary(tmp_path)["tc_speedup"][1] == pytest.approx(0.862, abs=0.001)
    (row,) = nvmeopf.compare(tmp_path, tmp_path, {"stack": "stock"}, {}).itertuples()
    assert (row.metric, row.verdict) == ("tc_bytes_per_s", "lower")
    assert nvmeopf.figures(tmp_path)["throughput"].axes[0].get_xlabel() == "TC bandwidth (MiB/s)"


@pytest.mark.parametrize(
    ("p99s", "verdict"),
    [((90, 110, 150), "within the noise"), ((200, 201, 202), "higher"), ((50, 51, 52), "lower")],
)
def test_the_report_and_compare_give_one_verdict_and_one_ratio(tmp_path, p99s, verdict):
    def results_of(_, point, repeat):
        return [result("ls-0", 1, {100 if point.stack == "stock" else p99s[repeat]: 2000})]

    store_run(tmp_path, {"tenants": {"ls": LS}, "sweep": STACKS}, results_of)
    row = nvmeopf.compare(tmp_path, tmp_path, {"stack": "stock"}, {}).iloc[-1]
    assert (row["metric"], row["verdict"]) == ("ls_p99_us", verdict)
    said = f"latency is {verdict} ({row['ratio']:.2f} times stock's)."
    assert reported(tmp_path)["findings"][0].endswith(said)
    assert " ".join(command("report", tmp_path)[0].split()).endswith(said)


def test_one_repeat_claims_no_difference(tmp_path):
    experiment = {"tenants": {"tc": TC}, "sweep": STACKS, "repeats": 1}
    store_run(tmp_path, experiment, lambda index, *_: [result("tc-0", 10 - index, {9: 5})])
    assert "0.90 times stock's, with too little data" in reported(tmp_path)["findings"][0]


@pytest.mark.parametrize("schedulers", [["fair"], ["none", "fair"]])
def test_compare_leaves_out_the_points_that_a_chosen_key_does_not_apply_to(tmp_path, schedulers):
    sweep = {**STACKS, "scheduler": schedulers, "limits": ["none", "fair"]}
    experiment = {"tenants": {"tc": TC}, "sweep": sweep}
    store_run(tmp_path, experiment, lambda *_: [result("tc-0", 5, {9: 5})])
    plain = {"stack": "stock", "limits": "none", "scheduler": "fair"}
    found = nvmeopf.compare(tmp_path, tmp_path, plain, {"scheduler": "fair"})
    assert list(zip(found["a"], found["b"], strict=True)) == [
        ("stock", "oPF, window 32 (auto), scheduler fair")
    ]


def test_iops_are_iops_in_every_frame(tmp_path):
    def results_of(*_):
        return [result("ls-0", 700, {9: 5}), result("tc-0", 5000, {9: 5})]

    store_run(tmp_path, {"tenants": {"ls": LS, "tc": TC}, "sweep": STACKS}, results_of)
    assert list(nvmeopf.load(tmp_path)["iops"][:2]) == [700, 5000]
    assert list(nvmeopf.summary(tmp_path).loc[0, ["ls_iops", "tc_iops"]]) == pytest.approx(
        [700, 5000]
    )
    assert nvmeopf.compare(tmp_path, tmp_path, {"stack": "stock"}, {})["value_a"][0] == 5000
