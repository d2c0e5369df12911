"""Experiments on sharing a device: their keys, f-Util, timelines and stock's rate limits."""

import csv

import pytest

import nvmeopf
from nvmeopf import InputError
from nvmeopf.analysis import comparison, findings
from nvmeopf.analysis.report import write_report
from nvmeopf.analysis.summary import summarise
from nvmeopf.experiment.runner import make_plan
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.records import IntervalResult
from nvmeopf.units import MIB
from tests.support.command import rows
from tests.support.made_up import histogram, result, store_run

TC, LS = {"class": "throughput", "depth": 8}, {"class": "latency"}
BRIEF = {"seconds": 0.4, "warmup": 0.05, "repeats": 1}


@pytest.mark.parametrize(
    ("group", "keys", "message"),
    [
        ({"weight": 0}, {}, "tenants.a.weight"),
        ({"connections": 129}, {}, "tenants.a.connections"),
        ({"start": 3, "stop": 2}, {}, "a.stop: must be after its start"),
        ({"start": 10}, {}, "a.start: a tenant would start at 10 s"),
        ({"count": 3, "stagger": 5}, {}, "a.stagger: a tenant would start at 10 s"),
        ({**LS, "stop": 2}, {"samples": 5}, "a.stop: needs a fixed length"),
        ({"p99_target": "2ms"}, {}, "a.p99_target: is only for the class latency"),
        ({**LS, "p99_target": 500}, {}, "a.p99_target: .* like 500us"),
        ({"connections": 2}, {"tool": "perf"}, "a.connections: perf cannot do this"),
        ({}, {"tool": "fio", "interval": 1}, "interval: fio cannot do this"),
        ({"count": 500}, {"interval": 0.01}, "interval: must be at least 0.05"),
        ({}, {"scheduler": "wfq"}, "scheduler"),
        ({}, {"device": {"profile": "clean"}}, "only a model device has a profile"),
        ({}, {"device": {"kind": "model"}, "stack": "kernel"}, "must be opf or stock"),
        ({}, {"cases": [{"case": "x"}, {}]}, "in every case or none"),
        ({}, {"cases": [{"case": "x"}, {"case": "x"}]}, "two cases are named 'x'"),
    ],
)
def test_bad_input_is_refused(group, keys, message):
    with pytest.raises(InputError, match=message):
        make_plan({"tenants": {"a": TC | group}, **keys})


def test_the_scheduler_follows_the_device_and_settings_without_effect_run_once():
    sweep = {"device.kind": ["memory", "file", "model"], "stack": ["stock", "opf"]}
    sweep |= {"tenants.ls.p99_target": ["1ms", "2ms"], "limits": ["none", "fair"]}
    plan = make_plan({"tenants": {"ls": LS, "tc": TC}, "calibrate": True, "sweep": sweep})
    setups = [point.setup for point in plan.points if not point.alone]
    assert [(s.device.kind, s.scheduler, s.calibrate) for s in setups if s.stack == "opf"] == [
        *[("memory", "none", False)] * 2,
        *[("file", "fair", True)] * 2,
        *[("model", "fair", True)] * 2,
    ]
    assert [s.limits for s in setups if s.stack == "stock"] == ["none", "fair"] * 3


def test_f_util_has_one_denominator_for_all_stacks_and_depths_and_follows_weights(tmp_path):
    groups = {"deep": TC | {"depth": 64, "weight": 3}, "shallow": TC}
    groups["writer"] = TC | {"pattern": "write", "count": 2, "weight": 2}
    experiment = {"tenants": groups, "baseline": "alone", "repeats": 1}
    experiment |= {"device": {"kind": "model"}, "sweep": {"stack": ["stock", "opf"]}}
    experiment["figures"] = {"groups": {"x": "group", "y": "tc_sustained"}}
    speeds = {
        "stock": {None: [600, 50, 10, 10], "deep": [800], "shallow": [300], "writer": [30, 30]},
        "opf": {None: [300, 100, 20, 22], "deep": [700], "shallow": [400], "writer": [40, 40]},
    }

    def results_of(_, point, __):
        return [result("a", iops, {9: 5}) for iops in speeds[point.stack][point.alone]]

    folder = store_run(tmp_path, experiment, results_of)
    _, summaries = write_report(folder)
    frame = nvmeopf.load(tmp_path)
    assert list(frame["f_util"][:8]) == [2, 0.5, 0.5, 0.5, 1, 1, 1, 1.1]
    assert frame["f_util"][8:].isna().all()
    assert "f-Util is 1.00 to 1.10" in findings.lead(summaries)[0]
    figures = nvmeopf.figures(tmp_path)
    widths = [bar.get_width() for bar in figures["f-util"].axes[0].patches]
    assert widths == [2, 1, 0.5, 1, 0.5, 1.05]
    heights = [bar.get_height() for bar in figures["groups"].axes[0].patches]
    assert heights == pytest.approx([6 / 8, 5 / 30, 2 / 6, 3 / 7, 1 / 4, 42 / 80])

    assert all("Modelled SSD (clean)" in each.get_supxlabel() for each in figures.values())
    assert set(frame["modelled_ssd"]) == set(nvmeopf.summary(tmp_path)["modelled_ssd"]) == {"clean"}
    assert "Modelled SSD" in comparison.table(summaries)[0]
    assert "from the modelled SSD (clean)" in folder.report.read_text()


def test_a_target_is_missed_in_an_interval_that_is_slow_or_empty(tmp_path):
    counts = [{100: 99, 9000: 1}, {100: 98, 1500: 2}, {}, {900: 3}]
    timeline = [
        IntervalResult(index=index, seconds=1, latency=histogram(each))
        for index, each in enumerate(counts)
    ]
    ls = result("ls-0", 1, {100: 2000}).model_copy(update={"timeline": timeline})
    experiment = {"tenants": {"ls": LS}, "scheduler": "fair", "repeats": 1, "seconds": 4}
    experiment["sweep"] = {"stack": ["stock", "opf"], "tenants.ls.p99_target": ["1ms", "2ms"]}
    folder = store_run(tmp_path, experiment, lambda *_: [ls])
    headings, cells = comparison.table(summarise(folder.read()))
    assert [row[headings.index("Target met")] for row in cells] == ["50.0%-75.0%", "50.0%", "75.0%"]
    assert list(nvmeopf.load(tmp_path)["target_met"][1:]) == [0.5, 0.75]
    curve = nvmeopf.plot(tmp_path, "tenants.ls.p99_target", "ls_p99", against="ls_iops").axes[0]
    assert [text.get_text() for text in curve.texts] == ["1ms", "2ms"]


def test_tenants_come_and_go_in_the_timeline(tmp_path):
    groups = {
        "stay": TC | {"connections": 3},
        "come": TC | {"count": 2, "start": 0.1, "stagger": 0.15},
        "go": LS | {"stop": 0.2},
    }
    experiment = {"tenants": groups, "interval": 0.1, "options": {"verify": True}, **BRIEF}
    assert nvmeopf.run(experiment | {"device": {"size": "16MiB"}}, tmp_path).invalid == []
    timeline, whole = nvmeopf.timeline(tmp_path), nvmeopf.load(tmp_path).set_index("tenant")
    by_tenant = timeline.groupby("tenant", sort=False)
    assert by_tenant["interval"].agg(list).to_dict() == {
        "stay-0": [0, 1, 2, 3],
        "come-0": [1, 2, 3],
        "come-1": [2, 3],
        "go-0": [0, 1],
    }
    samples = list(whole["samples"])
    assert list(by_tenant["samples"].sum()) == samples
    assert list(by_tenant["seconds"].sum()) == pytest.approx([0.4, 0.3, 0.15, 0.2])
    assert list(whole["iops"] * whole["active_share"] * 0.4) == pytest.approx(samples)
    assert nvmeopf.summary(tmp_path)["tc_iops"][0] * 0.4 == pytest.approx(sum(samples[:3]))
    with (tmp_path / "timeline.csv").open() as file:
        assert [int(row["samples"]) for row in csv.DictReader(file)] == list(timeline["samples"])
    assert (tmp_path / "figures" / "timeline.png").exists()


def test_stocks_limits_hold_each_tenant_to_its_share_of_what_it_reached_alone(tmp_path):
    groups = {"tc": TC, "idle": LS | {"weight": 19, "rate": 10}}
    experiment = {"tenants": groups, "stack": "stock", "limits": "fair", **BRIEF}
    assert nvmeopf.run(experiment | {"device": {"size": "16MiB"}}, tmp_path).invalid == []
    limited, idle, alone = rows(tmp_path)
    limit = int(limited["limit_bytes_per_s"])
    assert limit == pytest.approx(int(alone["bytes_per_s"]) / 20, abs=MIB)
    assert 0 < int(limited["bytes_per_s"]) < 1.5 * limit
    assert idle["limit_bytes_per_s"] == ""
    assert nvmeopf.summary(tmp_path)["series"][0] == "stock, rate limits"


@pytest.mark.slow
def test_a_device_is_calibrated_once_even_if_the_run_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("nvmeopf.experiment.measuring.calibrations.DEFAULT_SECONDS", 1)
    experiment = {"tenants": {"ls": LS | {"p99_target": "5s"}}, "calibrate": True, **BRIEF}
    experiment |= {"device": {"kind": "model", "slowdown": 2}, "seconds": 0.1, "repeats": 2}
    uncalibrated = experiment | {"calibrate": False}
    assert nvmeopf.dry_run(experiment).seconds > nvmeopf.dry_run(uncalibrated).seconds
    folder = ResultFolder(nvmeopf.run(experiment, tmp_path).path)
    (tmp_path / "raw" / "point0-repeat1.json").unlink()
    assert nvmeopf.run(experiment, tmp_path).invalid == []
    first, second = folder.read().measurements
    assert first.calibrations == second.calibrations
    assert str(first.calibrations[0].capacity_bytes_per_s) in folder.report.read_text()
    assert list(first.p99_seconds) == ["ls-0"]
