"""`baseline: alone`, rates that are shares of it, and the two metrics of interference."""

import json

import pytest

import nvmeopf
from nvmeopf import InputError
from nvmeopf.analysis import findings
from nvmeopf.analysis.summary import summarise
from nvmeopf.experiment.runner import make_plan, remaining
from nvmeopf.experiment.spec.setup import volume_size
from nvmeopf.results.folder import ResultFolder
from nvmeopf.results.records import Measurement
from tests.support.command import rows
from tests.support.made_up import result, store_run

GROUPS = {
    "ls": {"class": "latency"},
    "tc": {"class": "throughput", "depth": 8},
    "bg": {"class": "throughput", "count": 2, "depth": 8, "rate": "40%"},
}


def experiment(**keys):
    brief = {"seconds": 0.2, "warmup": 0.02, "repeats": 1, "device": {"size": "16MiB"}}
    return {"tenants": GROUPS, "baseline": "alone", **brief, **keys}


def test_points_share_their_baselines_which_come_first_in_every_repeat():
    sweep = {"tenants.bg.rate": ["10%", "50 %"], "stack": ["stock", "opf"]}
    plan = make_plan(experiment(sweep=sweep, repeats=2))
    assert [point.alone for point in plan.points[:4]] == [None] * 4
    assert len(plan.points) == 4 + 2 * 3
    order = remaining(plan, [])
    assert sorted(order) == [(point, repeat) for point in range(10) for repeat in (0, 1)]
    assert [point for point, repeat in order if repeat and point < 4] == [3, 2, 1, 0]
    for index, point in enumerate(plan.points[:4]):
        for name, at in point.baselines.items():
            alone = plan.points[at]
            assert (alone.alone, list(alone.setup.tenants)) == (name, [name])
            assert alone.labels == {"tenants.bg.rate": None, "stack": point.setup.stack}
            assert alone.setup.tenants[name].rate is None
            assert volume_size(alone.setup) == volume_size(point.setup)
            assert all(order.index((at, each)) < order.index((index, each)) for each in (0, 1))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"baseline": "none"}, "tenants.bg.rate: a percentage needs `baseline: alone`"),
        ({"baseline": "first"}, "baseline: must be alone, peak or none"),
        ({"sweep": {"tenants.bg.rate": ["0%"]}}, "above 0 and at most 100"),
        ({"sweep": {"tenants.bg.rate": ["140%"]}}, "above 0 and at most 100"),
        ({"sweep": {"tenants.bg.rate": ["nan%"]}}, "above 0 and at most 100"),
        ({"tool": "perf"}, "tenants.bg.rate: perf cannot do this"),
        (
            {"sweep": {"stack": ["opf"]}, "figures": {"a": {"x": "stack", "only": {"tool": 1}}}},
            "figures.a.only: must be a swept key",
        ),
    ],
)
def test_bad_input_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        make_plan(experiment(**keys))


def test_the_metrics_are_ratios_to_each_groups_own_baseline(tmp_path):
    # The IOPS and latency of each tenant, by point and repeat.
    shared = [[(1, 300), (50, 9), (20, 9), (20, 9)], [(1, 300), (140, 9), (30, 9), (30, 9)]]
    alone = [[[(2, 100)]] * 2, [[(100, 9)], [(200, 9)]], [[(50, 9), (50, 9)]] * 2]

    def results_of(index, _, repeat):
        return [result("a", iops, {us: 2000}) for iops, us in [shared, *alone][index][repeat]]

    data = experiment(repeats=2, sweep={"tenants.bg.rate": ["40%"]})
    folder = store_run(tmp_path, data, results_of)
    metrics = nvmeopf.summary(tmp_path)[["ls_interference", "tc_sustained", "background_load"]]
    assert list(metrics.iloc[0]) == pytest.approx([3, 0.6, 0.5])
    assert metrics[1:].isna().all(axis=None)
    groups = nvmeopf.interference(tmp_path)
    assert list(groups["group"]) == ["ls", "tc", "bg"]
    assert list(groups["latency_interference"]) == [3, 1, 1]
    assert list(groups["throughput_sustained"]) == pytest.approx([0.5, 0.6, 0.5])
    (sentence,) = findings.lead(summarise(folder.read()))
    assert "LS p99 is 3.00 times" in sentence
    assert "TC throughput is 0.60 of" in sentence
    line = nvmeopf.plot(tmp_path, x="tenants.bg.rate", y="ls_interference").axes[0]
    assert [bar.get_height() for bar in line.patches] == [3]

    failed = [result("ls-0", 2, {100: 2000}, "it broke")]
    folder.add(Measurement(point=1, repeat=1, tenants=failed))
    assert nvmeopf.summary(tmp_path)["ls_interference"].isna().all()


@pytest.mark.slow
def test_a_rate_follows_its_baseline_through_a_resume(tmp_path):
    data = experiment(tenants={name: GROUPS[name] for name in ("tc", "bg")})
    folder, raw = ResultFolder(tmp_path), tmp_path / "raw"
    assert nvmeopf.run(data, tmp_path).invalid == []
    shared, _, alone = folder.read().measurements
    rate = round(0.4 * sum(tenant.iops for tenant in alone.tenants) / 2)
    assert shared.rates == {"bg": rate}
    assert f"--rate={rate}" in (raw / "point0-repeat0.log").read_text()
    assert [(row["alone"], row["rate"]) for row in rows(tmp_path)] == [
        *(("", ""), ("", str(rate)), ("", str(rate)), ("tc", ""), ("bg", ""), ("bg", ""))
    ]
    assert (tmp_path / "figures" / "throughput-sustained.png").exists()
    assert "throughput sustained" in (tmp_path / "report.html").read_text()

    (raw / "point0-repeat0.json").unlink()
    stored = json.loads((raw / "point2-repeat0.json").read_text())
    stored["tenants"][0] |= {"errors": 1, "first_error": "it broke"}
    (raw / "point2-repeat0.json").write_text(json.dumps(stored))
    reason = nvmeopf.run(data, tmp_path).invalid[0]
    assert "the rate of bg has no baseline: bg-0: it broke" in reason

    folder.add(alone)
    assert nvmeopf.run(data, tmp_path).invalid == []
    again, _, kept = folder.read().measurements
    assert (again.rates, kept) == ({"bg": rate}, alone)
