"""The window picker, each way to it, and its calibration."""

import itertools
import json

import pytest

import nvmeopf
from nvmeopf import InputError, StoreError, Workload, choose_window
from nvmeopf.analysis.tuning import Curve, curves, fit
from nvmeopf.experiment.runner import make_plan
from nvmeopf.results.folder import ResultFolder
from nvmeopf.window import WindowCalibration, choose, write_calibration
from tests.support.bench import eventually
from tests.support.command import nvmeopf as command


@pytest.mark.parametrize(
    ("workload", "window", "cause"),
    [
        ({}, 32, "Set by the depth"),
        ({"depth": 16}, 4, "Set by the depth"),
        ({"depth": 1}, 1, "Set by the depth"),
        ({"depth": 32, "ratio": "1:1"}, 8, "no other throughput tenant"),
        ({"depth": 32, "ratio": "1:4"}, 16, "fill each other's gaps"),
        ({"depth": 32, "ratio": "1:1", "initiators": 10}, 16, "the 5 throughput tenants"),
        ({"depth": 1024, "ratio": "1:4"}, 32, "Set by the ratio 1:4"),
        ({"depth": 1024, "ratio": "0:4"}, 32, "no latency tenant"),
        ({"depth": 256, "ratio": "0:4", "pattern": "write"}, 16, "4MiB of writes in flight"),
        ({"io_size": "64k"}, 8, "at 64KiB each"),
        ({"io_size": "64k", "pattern": "write"}, 8, "of writes, at 64KiB each"),
        ({"link": "1G"}, 4, "32.8 µs on a link of 1Gbps"),
        ({"link": "1G", "pattern": "rw"}, 8, "Set by the link"),
    ],
)
def test_each_input_counts_and_the_reason_names_it(workload, window, cause):
    choice = choose(Workload(**workload))
    assert (choice.window, choice.calibrated) == (window, False)
    assert cause in choice.reason


def test_a_window_is_never_past_the_depth_and_never_falls_as_the_depth_grows():
    for size, ratio, link in itertools.product(("4k", "1M"), ("0:1", "9:9"), (None, "10M")):
        given = {"io_size": size, "ratio": ratio, "link": link}
        windows = [choose(Workload(depth=depth, **given)).window for depth in range(1, 1025, 7)]
        assert windows == sorted(windows)
        assert all(1 <= window <= 1 + 7 * index for index, window in enumerate(windows))


def test_the_command_rest_python_and_experiments_give_one_calibrated_answer(home):
    write_calibration(home.path, WindowCalibration(read_bytes=32768), {})
    asked = {"pattern": "read", "io_size": "8KiB", "depth": 64, "ratio": "1:4", "link": "25G"}
    expected = choose_window(Workload(**asked), home.path)
    assert (expected.window, expected.calibrated) == (4, True)

    server, flags = home.serve(), [f"--{k.replace('_', '-')}={v}" for k, v in asked.items()]
    remote = {"NVMEOPF_SERVER": server.url, "NVMEOPF_TOKEN": server.token, "NVMEOPF_HOME": "/none"}
    home.add("db")
    as_tenant = server.http_as(home.token("db", "tenant"))
    for answer in (
        home.json("window", *flags),
        home.json("window", *flags, env=remote),
        as_tenant.get("/v1/window", params=asked).json(),
        server.http.post("/v1/window", json=asked).json(),
    ):
        assert answer == expected.model_dump()
    tc = {"class": "throughput", "io_size": "8k", "depth": 64}
    groups = {"ls": {"class": "latency"}, "tc": tc}
    (point,) = make_plan({"tenants": groups, "ratio": "1:4", "link": "25G"}, home=home.path).points
    assert point.setup.tenants["tc"].window == 4

    refused = server.http.get("/v1/window", params={"ratio": "3:0"})
    assert (refused.status_code, refused.json()["error"]["field"]) == (422, "ratio")
    assert "link: '10' is not a link speed" in home.command("window", "--link=10", status=2)[1]


def test_tenants_windows_follow_their_targets_ratio_down_to_connected_hosts(home):
    host = home.host(home.add("a", depth=32))

    def assert_window(ratio, window):
        assert choose(Workload(depth=32, ratio=ratio)).window == window
        assert home.tenants.get("a").window == window
        host.read(0, 4096)
        assert host.info.window == window

    assert_window("0:1", 8)
    assert home.add("b", window=3).window == 3
    assert_window("0:2", 16)
    assert home.set("b", tenant_class="latency").window == 3
    assert_window("1:1", 8)
    assert home.add("c", depth=32).window == 16
    assert_window("1:2", 16)
    home.tenants.delete("c")
    assert_window("1:1", 8)
    home.cluster.down()
    home.set("b", tenant_class="throughput")
    host = home.host(home.up().tenants.get("a"))
    assert_window("0:2", 16)

    changed = home.json(
        "tenant", "set", "a", "--io-size=128k", "--pattern=randread", "--depth=auto"
    )
    assert (changed["window"], changed["io_size"], changed["depth"]) == (4, 131072, None)
    home.lose_store()
    home.command("up", "--adopt")
    assert home.tenants.get("a").window == 4


def test_a_server_applies_a_new_calibration_and_a_damaged_one_stops_no_tenant(home):
    tenant = home.add()
    write_calibration(home.path, WindowCalibration(requests=8), {})
    home.serve()
    eventually(lambda: home.live().policies[tenant.connect.subnqn]["window"] == 8)

    for text, message in (("{", "tune --reset"), ('{"version": 2}', "later version")):
        (home.path / "window.json").write_text(text)
        with pytest.raises(StoreError, match=message):
            choose_window(Workload(), home.path)
    assert home.add("b").state == "active"
    assert "uncalibrated windows" in home.cluster.status().warnings[-1]
    home.command("tune", "--reset")
    assert home.json("window")["calibrated"] is False


def made_up_curves(hardware):
    """Each doubling away from what `hardware` would pick costs a tenth."""
    sizes, depths, ratios = ("4k", "32k", "128k"), (16, 64, 512), ("0:1", "0:4", "1:1", "1:4")
    for pattern, size, depth, ratio in itertools.product(("read", "write"), sizes, depths, ratios):
        workload = Workload(pattern=pattern, io_size=size, depth=depth, ratio=ratio)
        peak = choose(workload, hardware).window.bit_length() - 1
        shares = {2**power: 0.9 ** abs(power - peak) for power in range(depth.bit_length())}
        yield Curve("", workload, shares)


def test_fitting_finds_other_hardware_and_leaves_what_it_has_no_evidence_on():
    hardware = WindowCalibration(windows_alone=2, requests_beside_latency=128, write_bytes=131072)
    assert fit(list(made_up_curves(hardware))) == hardware
    assert fit(list(made_up_curves(WindowCalibration()))) == WindowCalibration()


def test_fitting_does_not_follow_noise():
    workloads = [Workload(depth=512, ratio=f"0:{tenants}") for tenants in range(1, 7)]
    at_16 = (1, 0.8, 1, 0.85, 1, 0.9)
    noisy = [Curve("", w, {16: share, 32: 0.9}) for w, share in zip(workloads, at_16, strict=True)]
    assert fit(noisy) == WindowCalibration()
    assert choose(workloads[0], fit(noisy[:1])).window == 16


def test_tune_measures_stores_and_checks(tmp_path):
    env, out, file = {"NVMEOPF_HOME": tmp_path / "home"}, tmp_path / "out", tmp_path / "e.yaml"
    file.write_text(
        "tenants: {tc: {class: throughput, window: scan}}\n"
        "sweep: {tenants.tc.depth: [4, 12]}\nseconds: 0.05\nwarmup: 0\nrepeats: 2"
    )
    tuned = json.loads(command("tune", file, "--out", out, "--json", env=env)[0])
    scanned = [list(curve.shares) for curve in curves(ResultFolder(out).read())]
    assert scanned == [[1, 2, 4], [1, 2, 4, 8, 12]]
    assert all(0 <= each["loss"] < 1 for each in tuned["workloads"])
    stored = json.loads((tmp_path / "home" / "window.json").read_text())
    assert (stored["version"], stored["calibration"]) == (1, tuned["calibration"])
    assert json.loads(command("tune", out, "--check", "--json", env=env)[0]) == tuned
    assert (out / "figures" / "window-scan.pdf").exists()


@pytest.mark.slow
def test_a_sweep_of_fixed_windows_calibrates_too_and_any_other_run_is_refused(tmp_path):
    experiment = {"tenants": {"tc": {"class": "throughput"}}, "seconds": 0.05, "warmup": 0}
    experiment |= {"repeats": 1, "sweep": {"tenants.tc.window": [1, 8, 32]}}
    (score,) = nvmeopf.tune(nvmeopf.run(experiment, tmp_path / "out"), tmp_path).workloads
    assert score.best in (1, 8, 32)
    experiment["sweep"]["tenants.tc.window"].append(64)
    nvmeopf.run(experiment, tmp_path / "part")
    (tmp_path / "part" / "raw" / "point3-repeat0.json").unlink()
    with pytest.raises(InputError, match="unfinished"):
        nvmeopf.tune(tmp_path / "part", tmp_path)
    with pytest.raises(InputError, match="no curve of throughput by window"):
        nvmeopf.tune(nvmeopf.paths.shipped("tests") / "data" / "results-v1", tmp_path)


def test_the_check_shares_no_workload_with_the_calibration():
    def workloads(name):
        setups = [point.setup for point in make_plan(name).points]
        return {(s.link, *(g.model_dump_json() for g in s.tenants.values())) for s in setups}

    assert len(workloads("window-check")) >= 12
    assert not workloads("window-check") & workloads("tune")
