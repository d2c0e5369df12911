"""Overload, a busy machine and the warm-up must not make a run's figures wrong."""

import subprocess

import pytest

import nvmeopf
from nvmeopf.experiment.measuring.disturbance import VARIABLE
from nvmeopf.experiment.runner import make_plan
from nvmeopf.results.folder import ResultFolder
from tests.support.spdk import two_cores

LS = {"class": "latency", "pattern": "randread"}
SLOW_DEVICE = {"kind": "model", "slowdown": 64, "size": "64MiB"}


def test_a_rate_past_what_the_device_carries_shows_in_the_latency_and_is_marked(tmp_path):
    experiment = {
        "device": SLOW_DEVICE,
        "scheduler": "none",
        "tenants": {"ls": LS | {"depth": 1}},
        "sweep": {"tenants.ls.rate": [20, 5000]},
        "seconds": 1,
        "warmup": 0,
        "repeats": 1,
    }
    nvmeopf.run(experiment, tmp_path)
    calm, overloaded = nvmeopf.load(tmp_path).itertuples()
    assert (calm.saturated, overloaded.saturated) == (False, True)
    assert (calm.offered_iops, overloaded.offered_iops) == pytest.approx((20, 5000), rel=0.1)
    assert overloaded.iops < 500
    # An I/O that completes half way through was due near the start.
    assert overloaded.p50_us > 300_000
    assert list(nvmeopf.summary(tmp_path)["saturated"]) == [False, True]
    assert "1 point is saturated" in (tmp_path / "report.html").read_text()
    figure = nvmeopf.figures(tmp_path)["load-sweep"]
    assert "saturated" in [text.get_text() for text in figure.legends[0].texts]


def test_only_a_latency_group_with_a_rate_is_an_open_loop_unasked():
    groups = {
        "open": LS | {"rate": 9},
        "closed": LS | {"rate": 9, "arrivals": "Closed"},
        "flat-out": LS | {"arrivals": "poisson"},
        "capped": {"class": "throughput", "rate": 9},
        "bursty": {"class": "throughput", "rate": 9, "arrivals": "bursts: 8"},
    }
    found = make_plan({"tenants": groups}).points[0].setup.tenants.values()
    assert [(each.arrivals, each.depth) for each in found] == [
        *(("uniform", 128), ("closed", 1), (None, 1), ("closed", 128), ("bursts:8", 128))
    ]


@pytest.mark.parametrize(
    ("tool", "keys", "message"),
    [
        ("fio", {"rate": 9}, "rate: .* `arrivals: closed`"),
        ("perf", {"addresses": "zipf:1.1"}, "addresses: perf cannot do this"),
        ("load", {"addresses": "zipf:1,1"}, "addresses: .* as in zipf:1.1"),
        ("load", {"arrivals": "bursts:0"}, "arrivals: must be closed, uniform"),
    ],
)
def test_a_load_that_cannot_be_made_is_refused(tool, keys, message):
    with pytest.raises(nvmeopf.InputError, match=message):
        make_plan({"tool": tool, "tenants": {"ls": LS | keys}})


@pytest.mark.parametrize("kind", ["memory", pytest.param("file", marks=pytest.mark.slow)])
def test_a_measurement_whose_core_another_program_took_is_invalid_until_resumed(
    tmp_path, monkeypatch, cleanup, kind
):
    experiment = {"tenants": {"ls": LS}, "stack": "stock", "seconds": 0.5, "repeats": 1}
    experiment |= {"warmup": 0.1, "prepare": "none", "device": {"kind": kind}}
    hogs = [
        cleanup.enter_context(
            subprocess.Popen(["taskset", "-c", str(core), "sh", "-c", "while :; do :; done"])
        )
        for core in two_cores()
    ]
    for hog in hogs:
        cleanup.callback(hog.kill)
    monkeypatch.delenv(VARIABLE)
    (invalid,) = nvmeopf.run(experiment, tmp_path).invalid
    assert "other work on the machine took" in invalid
    assert nvmeopf.load(tmp_path)[["valid", "iops"]].count().tolist() == [1, 0]
    assert (tmp_path / "raw/point0-repeat0.log").read_text().count("An earlier try") >= 2

    monkeypatch.setenv(VARIABLE, "a lot")
    with pytest.raises(nvmeopf.InputError, match="must be a percentage"):
        nvmeopf.run(experiment, tmp_path)
    monkeypatch.setenv(VARIABLE, "100%")
    assert nvmeopf.run(experiment, tmp_path).invalid == []
    assert ResultFolder(tmp_path).read().measurements[0].cpu.lost > 0.25


@pytest.mark.slow
def test_the_parts_of_the_latency_leave_out_the_warm_up(tmp_path):
    # The writer stops as the measured time begins. Until then, reads wait for it in the device.
    writer = {"class": "throughput", "pattern": "randwrite", "io_size": "128KiB", "stop": 0.01}
    experiment = {
        "device": {"kind": "model", "size": "64MiB"},
        "scheduler": "none",
        "tenants": {"ls": LS, "writer": writer | {"depth": 4}},
        "seconds": 0.5,
        "warmup": 2,
        "repeats": 1,
    }
    ls = nvmeopf.load(nvmeopf.run(experiment, tmp_path)).iloc[0]
    assert ls["device_us"] + ls["other_us"] < 1.1 * ls["mean_us"]
