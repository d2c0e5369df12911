"""`turns`: which points are compared, how they share the machine, and what is reported."""

import json
import os
import signal
import statistics
from pathlib import Path

import pytest

import nvmeopf
from nvmeopf import InputError
from nvmeopf.experiment.runner import make_plan, remaining
from nvmeopf.results.folder import ResultFolder
from tests.support.bench import eventually
from tests.support.command import marked_processes, rows, start
from tests.support.command import nvmeopf as command

EXPERIMENT = {
    "tenants": {"ls": {"class": "latency"}, "tc": {"class": "throughput", "depth": 8}},
    "device": {"size": "20MiB"},
    "sweep": {"stack": ["stock", "opf"]},
    "turns": "stack",
    "seconds": 0.1,
    "warmup": 0.02,
    "repeats": 3,
}


def references(**changes):
    return [point.reference for point in make_plan(EXPERIMENT | changes).points]


def targets(own_tmp):
    return [pid for pid, name in marked_processes(own_tmp).items() if "reactor" in name]


def is_paused(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("T")


def test_points_that_differ_only_in_the_key_are_compared_with_its_first_value():
    sweep = {"stack": ["stock", "opf"], "tenants.tc.count": [1, 2]}
    assert references(sweep=sweep) == [0, 0, 2, 2]
    assert references(sweep=sweep, turns="tenants.tc.count") == [0, 1, 0, 1]
    assert references(sweep={"stack": ["stock", "opf"], "tenants.tc.window": [1, 4]}) == [0, 0, 0]
    sweep, cases = {"tenants.tc.count": [1, 2]}, [{}, {"execute": "on_drain"}]
    assert references(sweep=sweep, cases=cases, turns="cases") == [0, 0, 2, 2]


def test_each_round_starts_one_point_on():
    plan = make_plan(EXPERIMENT | {"sweep": {"stack": ["stock", "opf"], "channel": ["tcp", "shm"]}})
    assert [point for point, _ in remaining(plan, [])] == [0, 1, 2, 1, 2, 0, 2, 0, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"turns": "stak"}, r"must be cases or a key of sweep \(stack\), not 'stak'"),
        ({"turns": "cases"}, "has nothing to compare"),
        ({"baseline": "alone"}, "cannot be used with baseline: alone"),
        ({"limits": "fair"}, "cannot be used with limits: fair"),
        ({"tool": "hdf5", "device": {}}, "cannot be used with tool: hdf5"),
        ({"tool": "fio", "sweep": {"stack": ["opf", "kernel"]}}, "cannot be used with stack: k"),
    ],
)
def test_what_cannot_take_turns_is_refused(changes, message):
    with pytest.raises(InputError, match=f"turns: {message}"):
        make_plan(EXPERIMENT | changes)


@pytest.mark.slow
def test_targets_stay_up_paused_and_a_stopped_run_takes_its_last_round_again(tmp_path, own_tmp):
    path, out, env = tmp_path / "e.yaml", tmp_path / "out", {"TMPDIR": own_tmp}
    path.write_text(json.dumps(EXPERIMENT | {"repeats": 12}))
    with start("run", path, "--out", out, env=env) as run:
        seen = set()
        for count in (1, 4):
            eventually(lambda n=count: len(list(out.glob("raw/*.json"))) >= n, 120)
            os.kill(run.pid, signal.SIGSTOP)
            seen |= set(both := targets(own_tmp))
            eventually(lambda pids=both: any(map(is_paused, pids)))
            os.kill(run.pid, signal.SIGCONT)
        run.kill()
    assert len(seen) == 2
    eventually(lambda: not marked_processes(own_tmp))
    (out / "raw/point0-repeat1.json").unlink()
    before = [(out / f"raw/point1-repeat{repeat}.json").read_bytes() for repeat in (0, 1)]

    found = json.loads(command("run", path, "--out", out, "--json", env=env)[0])
    after = [(out / f"raw/point1-repeat{repeat}.json").read_bytes() for repeat in (0, 1)]
    assert (after[0] == before[0], after[1] == before[1]) == (True, False)
    assert [row["valid"] for row in rows(out)] == ["true"] * 48
    stock, opf = (
        statistics.fmean(each.tenants[1].iops for each in measurements)
        for measurements in ResultFolder(out).read().by_point()
    )
    assert found["points"][0]["reference"] is None
    ratio = found["points"][1]["reference"]["throughput"]
    assert ratio["low"] < ratio["ratio"] == pytest.approx(opf / stock)
    assert f"{ratio['ratio']:.2f}x ({ratio['low']:.2f} to " in command("report", out)[0]
    assert "took 12 turns each" in (out / "report.html").read_text()


@pytest.mark.slow
def test_a_point_that_hangs_drops_out_and_the_other_goes_on(tmp_path):
    # It can never have its samples.
    cases = [{}, {"samples": 1000, "tenants.ls.rate": 1, "deadline": 1}]
    result = nvmeopf.run(EXPERIMENT | {"sweep": {}, "cases": cases, "turns": "cases"}, tmp_path)
    assert len(result.invalid) == 1
    assert [len(each) for each in ResultFolder(tmp_path).read().by_point()] == [3, 1]
