"""What a sweep adds to a measurement: planning, turns, deadlines, links, tools and preparation."""

import json
import os
import signal
import socket
import threading

import pytest

import nvmeopf
from nvmeopf import InputError
from nvmeopf.results.folder import ResultFolder
from nvmeopf.system.locks import named_lock
from tests.support.bench import eventually
from tests.support.command import marked_processes, rows, start
from tests.support.command import nvmeopf as command
from tests.support.home import file_device
from tests.support.hosts.verifier import store

BRIEF = {"seconds": 0.2, "warmup": 0.05, "repeats": 1, "device": {"size": "20MiB"}}


def experiment(tc=None, **more):
    groups = {"ls": {"class": "latency"}, "tc": {"class": "throughput", "count": 2, **(tc or {})}}
    return {"tenants": groups, **BRIEF, **more}


def file_of(tmp_path, data):
    path = tmp_path / "e.yaml"
    path.write_text(json.dumps(data))
    return path


def test_a_dry_run_counts_and_makes_nothing(tmp_path):
    sweep = {"stack": ["stock", "opf"], "tenants.tc.window": [1, 8]}
    path = file_of(tmp_path, experiment(sweep=sweep, seconds=100, repeats=4))
    env = {"XDG_CACHE_HOME": tmp_path / "cache", "NVMEOPF_HOME": tmp_path / "home"}
    found = json.loads(command("run", path, "--dry-run", "--json", env=env, cwd=tmp_path)[0])
    assert (found["points"], found["measurements"]) == (3, 12)
    assert 1200 < found["seconds"] < 1230
    assert "about 20 min" in command("run", path, "--dry-run", env=env, cwd=tmp_path)[0]
    assert list(tmp_path.iterdir()) == [path]


def test_after_a_kill_no_point_is_lost_or_repeated_and_another_build_is_refused(tmp_path):
    path = file_of(tmp_path, experiment(sweep={"ratio": ["1:1", "0:2"]}, repeats=3))
    out = tmp_path / "out"
    with start("run", path, "--out", out) as run:
        eventually(lambda: len(list(out.glob("raw/*.json"))) >= 2, 120)
        run.kill()
    kept = {file: file.read_bytes() for file in out.glob("raw/*.json")}
    assert nvmeopf.dry_run(path, out=out).measurements == 6 - len(kept)

    record = (out / "run.json").read_text()
    (out / "run.json").write_text(record.replace(nvmeopf.build().id, "datapath-other"))
    with pytest.raises(InputError, match="another build"):
        nvmeopf.run(path, out)
    (out / "run.json").write_text(record)

    places = []
    nvmeopf.run(path, out, progress=lambda now: places.append((now.point, now.repeat)))
    interleaved = [(0, 0), (1, 0), (1, 1), (0, 1), (0, 2), (1, 2)]
    assert list(dict.fromkeys(places)) == interleaved[len(kept) :]
    assert all(file.read_bytes() == contents for file, contents in kept.items())
    assert len(rows(out)) == 12


def test_a_result_carries_what_it_takes_to_trust_it(tmp_path):
    result = nvmeopf.run(experiment(samples=3000, seconds=0.25), tmp_path)
    run = ResultFolder(result.path).read()
    assert run.record.versions["SPDK"] == nvmeopf.build().spdk
    assert {"cpu", "kernel", "memory"} <= set(run.record.machine)
    transcript = (tmp_path / "raw" / "point0-repeat0.log").read_text()
    for text in ("opf-load --address", '"buckets"', "Reactor started"):
        assert text in transcript

    frame = nvmeopf.load(result).set_index("tenant")
    assert frame.loc["ls-0", "samples"] >= 3000
    # Every tenant was measured for the same longer time.
    seconds = frame["samples"] / frame["iops"]
    assert seconds.min() == pytest.approx(seconds.max(), rel=1e-4)
    assert 0 < frame.loc["tc-0", "completions"] < frame.loc["tc-0", "samples"] / 16
    assert (frame[["target_cpu_us_per_io", "host_cpu_us_per_io"]] > 0).all(axis=None)


@pytest.mark.slow
def test_a_point_past_its_deadline_is_invalid_the_sweep_goes_on_and_a_resume_retries(
    tmp_path, own_tmp
):
    cases = [{"seconds": 3, "deadline": 8}, {}]
    path, out = file_of(tmp_path, experiment(cases=cases, prepare="none")), tmp_path / "out"
    with start("run", path, "--out", out, env={"TMPDIR": own_tmp}) as run:
        eventually(lambda: list(own_tmp.glob("*/start")), 120)
        (target,) = (pid for pid, name in marked_processes(own_tmp).items() if "reactor" in name)
        os.kill(target, signal.SIGSTOP)
        _, errors = run.communicate(timeout=120)
    assert (run.returncode, marked_processes(own_tmp)) == (1, {})
    assert "no figures for 1 of 2 points" in errors
    late, _, _, timely, _, _ = rows(out)
    assert (late["valid"], late["iops"], late["errors"]) == ("false", "", "")
    assert timely["valid"] == "true"
    assert "deadline of 8 s" in late["invalid_reason"]
    assert nvmeopf.dry_run(path, out=out).measurements == 1


def test_runs_of_one_home_take_turns(tmp_path):
    notes, out = [], tmp_path / "out"
    options = {"home": tmp_path, "notify": notes.append}
    second = threading.Thread(target=nvmeopf.run, args=[experiment(), out], kwargs=options)
    with named_lock(tmp_path / "locks", "measuring"):
        second.start()
        eventually(lambda: "Waiting for another run on this node" in notes, 120)
        assert not (out / "raw").exists()
    second.join()
    assert len(rows(out)) == 3


def test_writes_never_reach_a_tenant_even_in_its_folder(home, tmp_path):
    tenant = home.add()
    data, before = store(home.host(tenant)), home.snapshot()
    (image,) = home.path.glob("devices/**/*.img")
    writes = experiment({"pattern": "write"}, device=file_device("16MiB", path=image))
    with pytest.raises(InputError, match="would be overwritten"):
        nvmeopf.run(writes, tmp_path / "out", home=home.path)
    writes["device"]["path"] = image.parent
    writes |= {"prepare": "fragment", "options": {"verify": True}}
    assert nvmeopf.run(writes, tmp_path / "out", home=home.path).invalid == []
    assert home.host(tenant).read(0, len(data)) == data
    assert home.snapshot()[1:] == before[1:]


def own_interfaces():
    """The links of test networks come and go with other tests."""
    return {name for _, name in socket.if_nameindex() if not name.startswith("opfnet")}


@pytest.mark.slow
def test_a_shaped_link_holds_both_directions_and_one_out_of_reach_is_flagged(tmp_path, own_tmp):
    sweep = {"link": ["200M", "10Tbps"], "tenants.tc.pattern": ["read", "write"]}
    data = experiment({"depth": 8}, sweep=sweep, seconds=0.5, prepare="none")
    interfaces, out = own_interfaces(), tmp_path / "out"
    output, _ = command("run", file_of(tmp_path, data), "--out", out, env={"TMPDIR": own_tmp})
    frame = nvmeopf.load(out).query("link == '200M' and group == 'tc'")
    bits = 8 * frame.groupby("pattern")["bytes_per_s"].sum()
    assert list(bits.between(1, 205e6)) == [True, True]
    assert "The shaped link of 10Tbps was not reached" in output
    assert "Link shaped on one machine" in (out / "figures/throughput.svg").read_text()
    assert (marked_processes(own_tmp), own_interfaces()) == ({}, interfaces)


def test_perf_runs_each_stack_with_its_own_driver(tmp_path):
    tc = {"pattern": "randrw", "read_percent": 70, "window": 16}
    sweep = {"stack": ["stock", "opf"]}
    data = experiment(tc, tool="perf", options={"data_digest": True}, sweep=sweep)
    frame = nvmeopf.load(nvmeopf.run(data, tmp_path))
    assert list(frame["tenant"]) == ["ls-0", "tc-0", "tc-1"] * 2
    assert (frame["valid"] & (frame["iops"] > 0) & (frame["p50_us"] > 0)).all()
    bulk = frame.query("stack == 'opf' and group == 'tc'")
    assert list(bulk["window"]) == [16, 16]
    assert (bulk["completions"] < bulk["samples"] / 8).all()
    stock, opf = ((tmp_path / f"raw/point{point}-repeat0.log").read_text() for point in (0, 1))
    assert (stock.count("/spdk-perf -LL -I"), opf.count("/opf-perf -LL -I")) == (2, 2)
    if len(os.sched_getaffinity(0)) == 2:
        assert "cores are oversubscribed" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_own_window_policies_run_and_compare(tmp_path):
    nvmeopf.add_window_policy("eighth", lambda workload: workload.depth // 8)
    data = experiment(sweep={"tenants.tc.window": ["auto", "Eighth"]}, repeats=2)
    data |= {"options": {"verify": True}, "seconds": 0.4}
    result = nvmeopf.run(data, tmp_path)
    frame = nvmeopf.load(result).query("group == 'tc'")
    assert frame["valid"].all()
    windows = frame.groupby("window_policy")["window"].unique()
    assert (list(windows["auto"]), list(windows["eighth"])) == ([32], [16])
    found = nvmeopf.compare(result, result, {"window": "auto"}, {"window": "eighth"})
    assert set(found["b"]) == {"oPF, window 16 (eighth)"}

    nvmeopf.add_window_policy("eighth", lambda _: 0.5)
    with pytest.raises(InputError, match=r"the policy eighth gave 0\.5"):
        nvmeopf.dry_run(data)
