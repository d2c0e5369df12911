"""`nvmeopf run` from the outside, to its end and to every other kind of end."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from nvmeopf.system.workspace import workspace
from tests.support.bench import eventually
from tests.support.command import marked_processes, nvmeopf, rows, start

COLUMNS = (
    "point repeat stack node group tenant class pattern io_size depth window iops bytes_per_s "
    "mean_us p50_us p99_us p999_us p9999_us samples errors valid invalid_reason"
)
GROUPS = """\
tenants:
  ls: {class: latency, count: 1, pattern: randread, io_size: 4KiB, depth: 1}
  tc: {class: throughput, count: 2, pattern: rw, io_size: 4KiB, depth: 128, window: auto}
warmup: 0.05
"""


@pytest.fixture
def experiment(tmp_path):
    def write(text):
        path = tmp_path / "my experiment.yaml"
        path.write_text(GROUPS + text)
        return path

    return write


@pytest.mark.parametrize("kind", [pytest.param("memory", marks=pytest.mark.slow), "file"])
def test_a_run_gives_a_table_a_csv_and_a_report(experiment, tmp_path, own_tmp, kind):
    path = experiment(
        f"device: {{kind: {kind}, size: 32MiB}}\noptions: {{verify: true}}\nseconds: 0.3\n"
        "repeats: 2\nsweep: {stack: [stock, opf], tenants.tc.window: [1, 16]}"
    )
    out = tmp_path / "out dir"
    table, progress = nvmeopf("run", path, "--out", out, env={"TMPDIR": own_tmp})
    assert "6/6" in progress
    assert all(name in table for name in ("stock", "oPF, window 1 ", "oPF, window 16"))

    found = rows(out)
    assert set(found[0]) >= {*COLUMNS.split(), "tenants.tc.window"}
    assert len(found) == 3 * 2 * 3
    for row in found:
        assert (row["valid"], row["errors"], row["invalid_reason"]) == ("true", "0", "")
        assert float(row["iops"]) == pytest.approx(int(row["samples"]) / 0.3, abs=0.01)
        assert float(row["bytes_per_s"]) == pytest.approx(float(row["iops"]) * 4096, abs=4)
    windows = {(row["stack"], row["window"]) for row in found if row["class"] == "throughput"}
    assert windows == {("stock", ""), ("opf", "1"), ("opf", "16")}
    assert (out / "report.html").read_text().count("data:image/png") >= 2
    kept = {"figures", "raw", "report.html", "results.csv", "run.json"}
    assert {item.name for item in out.iterdir()} == kept
    assert (list(own_tmp.iterdir()), marked_processes(own_tmp)) == ([], {})

    csv_before = (out / "results.csv").read_bytes()
    (out / "results.csv").unlink()
    points = json.loads(nvmeopf("report", out, "--json")[0])["points"]
    assert (out / "results.csv").read_bytes() == csv_before
    assert points[2]["throughput"]["completions_per_io"] == pytest.approx(1 / 16, rel=0.1)


@pytest.mark.slow
def test_large_io_plain_hosts_digests_and_rates_run_on_both_stacks(experiment, tmp_path):
    path = experiment(
        "seconds: 0.2\nrepeats: 1\nhost: plain\noptions: {verify: true, data_digest: true}\n"
        "sweep: {stack: [stock, opf]}\n"
        "cases: [{tenants.tc.io_size: 1MiB, tenants.tc.depth: 4, tenants.ls.rate: 100},"
        " {tenants.tc.depth: 1024, tenants.ls.rate: 100}]"
    )
    nvmeopf("run", path, "--out", tmp_path / "out")
    found = rows(tmp_path / "out")
    assert [(row["valid"], row["window"]) for row in found] == [("true", "")] * 12
    assert all(float(row["iops"]) <= 120 for row in found if row["group"] == "ls")


def test_a_bad_file_is_refused_before_anything_starts(experiment, tmp_path):
    cache, out = tmp_path / "cache", tmp_path / "out"
    path = experiment("sweep: {tenants.tc.depth: [1, deep]}")
    _, errors = nvmeopf("run", path, "--out", out, status=2, env={"XDG_CACHE_HOME": cache})
    assert "line 5: tenants.tc.depth: must be a valid integer, not 'deep'" in errors
    assert not (cache / "nvmeopf").exists()
    assert not out.exists()
    assert "quickstart" in nvmeopf("run", "quikstart", status=2)[1]


def test_a_users_files_are_never_overwritten(experiment, tmp_path):
    precious = tmp_path / "results.csv"
    precious.write_text("mine")
    path = experiment(f"device: {{kind: file, path: '{precious}'}}")
    assert "device.path" in nvmeopf("run", path, "--out", tmp_path / "out", status=2)[1]
    assert "has a results.csv" in nvmeopf("run", experiment(""), "--out", tmp_path, status=2)[1]
    assert precious.read_text() == "mine"


def named(marker, name):
    return [pid for pid, found in marked_processes(marker).items() if found.startswith(name)]


ENDINGS = {
    "ctrl-c": (None, signal.SIGINT, 130, "interrupted by SIGINT"),
    "terminated": (None, signal.SIGTERM, 143, "interrupted by SIGTERM"),
    "crash": (None, signal.SIGKILL, -signal.SIGKILL, ""),
    "dead target": ("reactor", signal.SIGKILL, 1, "target was killed by signal 9"),
    "stopped target": ("reactor", signal.SIGTERM, 1, "target exited with status 0"),
    "dead generator": ("opf-load", signal.SIGKILL, 1, "load generator was killed by signal 9"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_any_end_leaves_nothing_behind_and_says_what_happened(
    experiment, tmp_path, own_tmp, ending
):
    victim, harm, status, message = ENDINGS[ending]
    path, out = experiment("device: {kind: file, size: 16MiB}\nseconds: 600"), tmp_path / "out"
    shared_memory = set(Path("/dev/shm").iterdir())
    with start("run", path, "--out", out, env={"TMPDIR": own_tmp}, start_new_session=True) as run:
        # Not just any opf-load: the one that fills the volumes is gone in a moment.
        eventually(lambda: list(own_tmp.glob("*/start")), 120)
        if victim:
            os.kill(named(own_tmp, victim)[0], harm)
        else:
            os.killpg(run.pid, harm)
        _, errors = run.communicate(timeout=60)
    assert run.returncode == status
    assert message in errors
    assert "Traceback" not in errors
    eventually(lambda: not marked_processes(own_tmp))
    assert list(own_tmp.iterdir()) == []
    assert [item.name for item in out.iterdir()] == ["run.json"]
    # Open MPI's segments are of other tests that run meanwhile.
    new = set(Path("/dev/shm").iterdir()) - shared_memory
    assert [path for path in new if not path.name.startswith("vader_")] == []


@pytest.mark.slow
@pytest.mark.guard
def test_an_interrupted_run_resumes_and_another_experiment_is_kept_out(experiment, tmp_path):
    path, out = experiment("device: {size: 16MiB}\nseconds: 1.5\nrepeats: 4"), tmp_path / "out"
    first = out / "raw" / "point0-repeat0.json"
    with start("run", path, "--out", out) as run:
        eventually(first.exists, 120)
        run.send_signal(signal.SIGSTOP)
        try:
            assert "another run is writing" in nvmeopf("run", path, "--out", out, status=2)[1]
        finally:
            run.send_signal(signal.SIGINT)
            run.send_signal(signal.SIGCONT)
        assert "To resume: nvmeopf run" in run.communicate()[1]
    assert "incomplete" in (out / "report.html").read_text()
    kept = first.read_bytes()
    nvmeopf("run", path, "--out", out)
    assert first.read_bytes() == kept
    assert sorted({row["repeat"] for row in rows(out)}) == ["0", "1", "2", "3"]
    other = experiment("seconds: 2")
    assert "a different experiment" in nvmeopf("run", other, "--out", out, status=2)[1]


def test_ctrl_c_just_as_a_child_starts_still_ends_it(monkeypatch):
    started, popen = [], subprocess.Popen

    def interrupted(*arguments, **options):
        started.append(popen(*arguments, **options))
        signal.raise_signal(signal.SIGINT)
        return started[0]

    def spawn():
        with workspace() as space:
            monkeypatch.setattr(subprocess, "Popen", interrupted)
            space.spawn(["sleep", "60"], stdout=space.path / "log")

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        spawn()
    signal.signal(signal.SIGINT, previous)
    assert started[0].returncode == -signal.SIGTERM
