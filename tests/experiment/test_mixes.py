"""Mixes that are drawn from a seed, and f-Util against a device's peak."""

import pytest

import nvmeopf
from nvmeopf import InputError
from nvmeopf.analysis import cautions, comparison, findings
from nvmeopf.analysis.report import write_report
from nvmeopf.experiment.catalog import document_of
from nvmeopf.experiment.runner import make_plan
from tests.support.made_up import result, store_run

TC = {"class": "throughput", "pattern": "randread", "window": 1}


def mixes_of(experiment):
    points = make_plan(experiment, only={"device.profile": "clean"}).points
    return [list(point.setup.tenants.values()) for point in points if not point.alone]


def test_the_shipped_mixes_differ_in_everything_at_once_and_follow_the_seed():
    experiment = document_of("fair-mixes").data
    mixes = mixes_of(experiment)
    assert len(mixes) == 20
    for groups in mixes:
        assert len(groups) >= 3
        assert (
            len({one.io_size for one in groups})
            == len({one.depth for one in groups})
            == len(groups)
        )
        assert {one.pattern for one in groups} == {"randread", "randwrite"}
    assert mixes == mixes_of(experiment) != mixes_of(experiment | {"seed": 2})
    # A saturating baseline and a ramp for each size, direction and profile.
    assert sum(bool(point.alone) for point in make_plan(experiment).points) == 2 * 4 * 2 * 2
    assert nvmeopf.dry_run(experiment).seconds < 300


@pytest.mark.parametrize(
    ("mixes", "keys", "message"),
    [
        ({"group": "b"}, {}, "mixes.group: there is no group 'b'"),
        ({"draw": {"depth": []}}, {}, "mixes.draw.depth"),
        ({"draw": {"dept": [1]}}, {}, "dept"),
        ({}, {"seed": -1}, "seed: must be a whole number"),
        ({}, {"sweep": {"mix": [1]}}, "sweep.mix: is the name"),
        ({}, {"baseline": "peak", "tool": "perf"}, "baseline: perf cannot do this"),
    ],
)
def test_bad_input_is_refused(mixes, keys, message):
    mixes = {"count": 2, "group": "a", "draw": {"depth": [1, 2]}} | mixes
    with pytest.raises(InputError, match=message):
        make_plan({"tenants": {"a": TC}, "mixes": mixes, **keys})


def test_a_chart_of_mixes_has_a_dot_for_each_tenant(tmp_path):
    mixes = {"count": 1, "group": "a", "groups": [2, 2], "draw": {"depth": [4, 64]}}
    experiment = {"tenants": {"a": TC}, "mixes": mixes, "baseline": "peak", "repeats": 1}

    def results_of(_, point, __):
        depths = [tenant.depth for tenant in point.tenants]
        if not point.alone:
            return [result("a", {4: 2000, 64: 28000}[at], {9: 5}) for at in depths]
        return [result("a", min(at, 32) * 1000, {max(at, 32) * 1000 // 32: 5}) for at in depths]

    store_run(tmp_path, experiment, results_of)
    *dots, _ = nvmeopf.plot(tmp_path, x="mix", y="f_util_max_min").axes[0].lines
    hollow = {round(dot.get_ydata()[0], 2): dot.get_markerfacecolor() == "white" for dot in dots}
    assert hollow == {0.5: True, 1: False}


def test_only_its_depth_excuses_a_tenant_and_the_others_are_due_what_it_leaves(tmp_path):
    """The device answers in 1 ms, until it reaches its peak of 32,000 IOPS at a depth of 32."""
    groups = {"shallow": TC | {"depth": 4}, "deep": TC | {"depth": 64}, "heavy": TC | {"weight": 2}}
    experiment = {"tenants": groups, "baseline": "peak", "repeats": 1, "device": {"kind": "model"}}
    experiment["sweep"] = {"scheduler": ["fair", "none"]}
    speeds = {"fair": [4000, 28000 / 3, 56000 / 3], "none": [1000, 15500, 15500]}

    def results_of(_, point, __):
        if not point.alone:
            return [result("a", iops, {9: 5}) for iops in speeds[point.scheduler]]
        depths = [tenant.depth for tenant in point.tenants]
        return [result("a", min(at, 32) * 1000, {max(at, 32) * 1000 // 32: 5}) for at in depths]

    folder = store_run(tmp_path, experiment, results_of)
    _, summaries = write_report(folder)
    frame = nvmeopf.load(tmp_path)[:6]
    assert set(frame["knee_us"]) == {1000}
    assert list(frame["depth_limited"]) == [True, False, False] * 2
    assert list(frame["f_util"][:3]) == [0.5, 1.167, 1.167]
    assert list(frame["f_util_max_min"]) == [1, 1, 1, 0.25, 1.661, 0.83]
    headings, rows = comparison.table(summaries)
    assert rows[0][headings.index("Depth-limited tenants")] == "shallow"
    assert [row[0] for row in rows[2:]] == ["randread-4KiB saturating"]
    assert summaries[-1].workload == "randread-4KiB ramp"
    lead = findings.lead(summaries)[1]
    assert (
        "enough depth, f-Util against the max-min share is 0.83 to 1.66. The worst is 1.66" in lead
    )
    assert (
        "by depth, f-Util against the max-min share is 0.25. The worst is 0.25, of shallow" in lead
    )
    assert "plain" not in lead
    assert comparison.as_json(summaries[0])["shares"]["shallow-0"]["depth_limited"]
    assert "Each tenant's share" in folder.report.read_text()

    def with_slow_ramp(index, point, repeat):
        found = results_of(index, point, repeat)
        return [result("a", 1, {100_000: 5})] * len(found) if point.is_ramp else found

    run, summaries = write_report(store_run(tmp_path / "busy", experiment, with_slow_ramp))
    assert not any(share.depth_limited for share in summaries[0].shares.values())
    assert any("ramps did not come near" in each for each in cautions.warnings(run, summaries))
