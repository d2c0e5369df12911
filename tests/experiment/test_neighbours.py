"""Neighbours of every kind, named values in a sweep, and the choice of a part of an experiment."""

import json

import pytest

import nvmeopf
from nvmeopf import InputError
from nvmeopf.analysis import comparison, findings
from nvmeopf.analysis.report import write_report
from nvmeopf.experiment.runner import make_plan
from nvmeopf.results.folder import ResultFolder
from nvmeopf.units import MIB
from tests.support.made_up import result, store_run

TC, LS = {"class": "throughput", "depth": 4}, {"class": "latency"}
WRITER = TC | {"pattern": "randwrite"}


@pytest.mark.parametrize(
    ("group", "keys", "message"),
    [
        ({"fua": True}, {}, "a.fua: needs a pattern that writes"),
        ({"trim_percent": 60, "zeroes_percent": 60}, {}, "a.zeroes_percent: .* at most 100"),
        ({"zeroes_percent": 1, "clear_size": "257MiB"}, {}, "a.clear_size: .* at most 256MiB"),
        ({"trim_percent": 1}, {"options": {"verify": True}}, "cannot go with `verify`"),
        ({"operation": "admin", "depth": 31}, {}, "a.depth: must be at most 30"),
        ({"operation": "connect", "pattern": "write"}, {}, "a.pattern: .* beside `operation`"),
        ({"delete": 10}, {}, "a.delete: must be within the 10 s"),
        ({"delete": 1, "start": 2}, {}, "a.start: needs a fixed length"),
        ({"delete": 1}, {"baseline": "alone"}, "a.delete: cannot go with `baseline`"),
        ({"delete": 1}, {"stack": "kernel"}, "a.delete: needs the stack opf or stock"),
        ({"delete": 1}, {"sweep": {"stack": ["stock", "opf"]}, "turns": "stack"}, "only once"),
        ({"second_device": True, "count": 200}, {}, "a.second_device: has room for at most"),
        (WRITER | {"flush_every": 1}, {"tool": "fio"}, "a.flush_every: fio cannot do this"),
        ({"trim_percent": 1}, {"tool": "perf"}, "a.trim_percent: perf cannot do this"),
        ({"delete": 0}, {"tool": "perf"}, "a.delete: perf cannot do this"),
        ({}, {"tool": "perf", "seed": 0}, "seed: perf cannot do this"),
        ({}, {"sweep": {"stack": {"x": {}}}}, "sweep.stack: .* needs a plain name"),
        ({}, {"sweep": {"kind": {"x": {"tenants.a.depth": 0}}}}, "tenants.a.depth"),
    ],
)
def test_bad_input_is_refused(group, keys, message):
    with pytest.raises(InputError, match=message):
        make_plan({"tenants": {"ls": LS, "a": TC | group}, **keys})


def test_only_keeps_the_points_with_those_values():
    assert len(make_plan("neighbours").points) == 12 * 4 * 3
    only = {"device": "Clean", "neighbour": ["fua", "admin"], "stack": "opf"}
    points = make_plan("neighbours", only=only).points
    assert [(one.labels["neighbour"], one.p99_targets.keys()) for one in points] == [
        (name, targets) for name in ("fua", "admin") for targets in (set(), {"ls"})
    ]
    assert {(one.setup.device.profile, one.setup.stack) for one in points} == {("clean", "opf")}
    for only, message in [
        ({"device": "tape"}, "device is never 'tape', only memory, disk, clean, fragmented"),
        ({"depth": 1}, r"must be a swept key \(device, neighbour, "),
        ({"stack": "stock", "tenants.ls.p99_target": "none"}, "no point has all of those values"),
    ]:
        with pytest.raises(InputError, match=message):
            make_plan("neighbours", only=only)


@pytest.mark.slow
def test_every_kind_of_neighbour_does_its_work_on_both_stacks(tmp_path):
    groups = {
        "flush": WRITER | {"flush_every": 4},
        "fua": WRITER | {"fua": True},
        "trim": WRITER | {"trim_percent": 10, "zeroes_percent": 15, "clear_size": "64KiB"},
        "admin": TC | {"operation": "admin"},
        "storm": TC | {"operation": "connect"},
        "gone": TC | {"delete": 0.4, "prepare": "scatter", "count": 2},
    }
    groups = {name: group | {"neighbour": True} for name, group in groups.items()}
    groups |= {"ls": LS | {"p99_target": "5s"}, "other": LS | {"second_device": True, "rate": 500}}
    experiment = {"tenants": groups, "sweep": {"stack": ["stock", "opf"]}, "interval": 0.1}
    experiment |= {"device": {"size": "40MiB"}, "seconds": 0.401, "warmup": 0.05, "repeats": 1}
    assert nvmeopf.run(experiment, tmp_path).invalid == []
    for measurement in ResultFolder(tmp_path).read().measurements:
        flush, fua, trim, admin, storm, *gone, ls, other = measurement.tenants
        assert flush.flushes == pytest.approx(flush.writes / 4, abs=5)
        assert trim.bytes_per_io / 4096 == pytest.approx(0.75, abs=8 / trim.latency.samples)
        assert trim.cleared_bytes_per_s == pytest.approx(
            trim.iops * (1 - trim.bytes_per_io / 4096) * 65536, rel=0.001
        )
        assert all(each.latency.samples for each in (fua, admin, storm, ls, other))
        assert admin.bytes_per_s == storm.bytes_per_s == 0
        assert [round(each.cleared_bytes_per_s * each.delete_seconds) for each in gone] == [
            4 * MIB
        ] * 2
        # The measured time went on until both were wiped.
        assert sum(each.seconds for each in ls.timeline) > 0.401
        assert list(measurement.p99_seconds) == ["ls-0"] * ls.opf
        assert other.longest_us * 1000 >= other.latency.buckets[-1][0]
    frame, summary = nvmeopf.load(tmp_path), nvmeopf.summary(tmp_path)
    assert list(summary["ls_iops"]) == pytest.approx(list(frame.query("group == 'ls'")["iops"]))
    assert list(summary["second_device_longest"]) == list(
        frame.query("second_device")["longest_us"]
    )
    assert not nvmeopf.timeline(tmp_path).query("group == 'admin'")["bytes_per_s"].any()


def test_a_p99_with_too_few_samples_is_a_bound_and_a_starved_neighbour_shows(tmp_path):
    named = {"mild": {"tenants.n.depth": 1}, "harsh": {"tenants.n.depth": 64}}
    experiment = {"tenants": {"ls": LS, "n": TC | {"neighbour": True}}, "repeats": 1}
    experiment["sweep"] = {"kind": named, "stack": ["stock", "opf"]}
    latencies = [{100: 2000}, {150: 2000}, {5000: 40, 90_000: 10}, {500: 2000}]
    rates = [1000, 1000, 8000, 80]

    def results_of(index, *_):
        return [result("ls-0", 1, latencies[index]), result("n-0", rates[index], {9: 5})]

    _, summaries = write_report(store_run(tmp_path, experiment, results_of))
    headings, rows = comparison.table(summaries)
    columns = dict(zip(headings, zip(*rows, strict=True), strict=True))
    assert columns["LS p99 µs"] == ("100", "150", "≥5,000", "500")
    assert columns["p99 vs stock"] == ("-", "1.50x", "-", "≤0.10x")
    assert columns["Rate vs stock"] == ("-", "1.00x", "-", "0.01x")
    lead = findings.lead(summaries)[0]
    assert "of 2 workloads, the LS p99 is lower than stock's in 1" in lead
    assert "worst at 1.50 times stock's (kind mild)" in lead
    assert "at least 0.01 times its rate on stock (kind harsh)" in lead
    found = json.loads(json.dumps(comparison.as_json(summaries[3])))
    assert found["neighbour"]["p99_ratio"]["sign"] == "≤"
    assert (tmp_path / "figures" / "neighbours.png").exists()
