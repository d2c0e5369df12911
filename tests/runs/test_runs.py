"""Submitted runs, with real servers, workers and targets."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nvmeopf import ConflictError, ForbiddenError, InputError, NewRun, NotFoundError, every
from nvmeopf.runs.queue import MAX_RESTARTS
from tests.support.bench import eventually
from tests.support.command import marked_processes, rows

SHORT = """\
tenants:
  ls: {class: latency}
  tc: {class: throughput, depth: 8}
device: {size: 16MiB}
prepare: none
warmup: 0
repeats: 1
"""
# Its second measurement lasts until something ends it.
ENDLESS = SHORT + "sweep: {seconds: [0.05, 3600]}\n"
ONE_GROUP = {"tenants": {"ls": {"class": "latency"}}, "prepare": "none"}


@pytest.fixture
def home(new_home, own_tmp):
    """With no cluster. Its server, workers and their children are marked by `own_tmp`."""
    made = new_home()
    made.env["TMPDIR"] = str(own_tmp)
    return made


def reaches(runs, run_id, state, done=None):
    def look():
        time.sleep(0.1)
        run = runs.get(run_id)
        assert run.state == state or not run.has_ended, run
        return run.state == state and done in (None, run.progress.done) and run

    return eventually(look, 60)


def reaches_the_endless_point(home, run_id):
    reaches(home.service.runs, run_id, "running", done=1)
    eventually(lambda: "opf-load" in marked_processes(home.env["TMPDIR"]).values())


def kill_worker(home, run_id):
    process = home.worker(run_id)
    pid = eventually(lambda: process.pid)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: process.pid != pid)


def parsed(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.slow
@pytest.mark.guard
def test_runs_outlive_the_server_and_go_in_order_without_one(home, own_tmp):
    server = home.serve("--workers", 2, start_new_session=True)
    runs, local = server.client().runs, home.service.runs
    text = SHORT + "sweep: {seconds: [0.05, 0.5]}\n"
    answer = server.http.post("/v1/runs", json={"experiment": text, "name": "first"})
    first = answer.json()["id"]
    assert (answer.status_code, answer.headers["Location"]) == (202, f"/v1/runs/{first}")
    reaches(runs, first, "running")
    pid = home.worker(first).pid
    # Held still, so that it is in mid-run however slow the test is.
    with home.lock_queue():
        os.kill(pid, signal.SIGSTOP)
    second = runs.submit(NewRun(experiment=ONE_GROUP, scale="smoke")).id
    third = runs.submit(NewRun(experiment={**ONE_GROUP, "seconds": 3600})).id
    assert [run.state for run in every(runs.page)] == ["running", "queued", "queued"]
    os.killpg(server.process.pid, signal.SIGKILL)
    server.process.wait()
    assert home.worker(first).pid == pid
    os.kill(pid, signal.SIGCONT)
    reaches(local, third, "running")
    pid = home.worker(third).pid

    server = home.serve()
    runs = server.client().runs
    assert (runs.get(third).state, home.worker(third).pid) == ("running", pid)
    runs.cancel(third)
    ended = list(every(runs.page))
    states = [(run.id, run.state) for run in ended]
    assert states == [(first, "done"), (second, "done"), (third, "cancelled")]
    times = [each for run in ended for each in (run.started, run.ended)]
    assert times == sorted(times)
    assert runs.page(runs.page(limit=1).next, 1).items == ended[1:2]
    eventually(lambda: list(marked_processes(own_tmp)) == [server.process.pid])

    results = server.http.get(f"/v1/runs/{first}/results")
    assert results.headers["Content-Type"].startswith("text/csv")
    assert parsed(results.text) == rows(home.path / "runs" / first / "results")
    assert [float(row["iops"]) > 0 for row in parsed(results.text)] == [True] * 4
    report = server.http.get(f"/v1/runs/{first}/report")
    assert "<h1>first</h1>" in report.text
    assert report.headers["Content-Security-Policy"].startswith("default-src 'none';")
    assert "script" not in report.headers["Content-Security-Policy"]
    figures = runs.figures(first).items
    assert [figure.name for figure in figures] == ended[0].figures != []
    for suffix, start in (("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")):
        figure = server.http.get(f"/v1/runs/{first}/figures/{figures[0].name}.{suffix}")
        assert figure.content.startswith(start)
        assert suffix in figure.headers["Content-Type"]
    for file in ("none.png", "..%2Freport.html", "%2E%2E", "..%2F..%2Ffirst.yaml", "*.png"):
        assert server.http.get(f"/v1/runs/{first}/figures/{file}").status_code == 404
    for change in (runs.cancel, runs.resume):
        with pytest.raises(ConflictError, match="done"):
            change(first)

    runs.delete(first)
    assert not (home.path / "runs" / first).exists()
    with pytest.raises(NotFoundError):
        runs.results(first)


@pytest.mark.slow
def test_cancelling_keeps_measurements_and_leaves_no_process(home, own_tmp):
    server = home.serve()
    runs = server.client().runs
    run_id = runs.submit(NewRun(experiment=ENDLESS)).id
    reaches_the_endless_point(home, run_id)
    so_far = runs.results(run_id)
    assert [row["point"] for row in parsed(so_far)] == ["0", "0"]
    for too_early in (runs.report, runs.figures, runs.delete, runs.resume):
        with pytest.raises(ConflictError):
            too_early(run_id)

    forms = [
        {"json": {"experiment": "quickstart", "scale": "smoke"}},
        {"json": {"experiment": ONE_GROUP, "name": "object"}},
        {"json": {**ONE_GROUP, "name": "bare"}},
        {"content": json.dumps({"experiment": SHORT, "name": "untyped"})},
        {
            "content": SHORT,
            "headers": {"Content-Type": "application/yaml"},
            "params": {"name": "y"},
        },
    ]
    waiting = [server.http.post("/v1/runs", **form).json() for form in forms]
    assert [run["name"] for run in waiting] == ["quickstart", "object", "bare", "untyped", "y"]

    def retry(text):
        headers = {"Idempotency-Key": "same"}
        return server.http.post("/v1/runs", json={"experiment": text}, headers=headers)

    with ThreadPoolExecutor(4) as pool:
        (once,) = {answer.json()["id"] for answer in pool.map(retry, [SHORT] * 4)}
    assert retry(ENDLESS).status_code == 409
    for each in (*(run["id"] for run in waiting), once):
        assert runs.get(each).state == "queued"
        assert server.http.get(f"/v1/runs/{each}/results").status_code == 409
        assert (runs.cancel(each).state, runs.get(each).started) == ("cancelled", None)

    cancelled = runs.cancel(run_id)
    assert (cancelled.state, cancelled.progress.done, cancelled.error) == ("cancelled", 1, None)
    assert list(marked_processes(own_tmp)) == [server.process.pid]
    assert runs.cancel(run_id) == cancelled
    assert cancelled.figures
    assert not runs.resume(run_id).has_ended
    reaches_the_endless_point(home, run_id)
    assert runs.results(run_id) == so_far
    (load,) = [pid for pid, name in marked_processes(own_tmp).items() if name == "opf-load"]
    os.kill(load, signal.SIGKILL)
    failed = reaches(runs, run_id, "failed", done=1)
    assert "killed by signal 9" in failed.error
    entries = [each for each in every(home.service.audit.page) if each.subject == run_id]
    assert [(each.action, each.actor) for each in entries if each.outcome == "ok"] == [
        (f"run.{action}", "token:admin0") for action in ("resume", "cancel", "cancel", "submit")
    ]


@pytest.mark.slow
def test_a_dead_worker_shows_and_a_server_restarts_it_a_few_times(home, own_tmp, tmp_path):
    runs, file = home.service.runs, tmp_path / "my sweep.yaml"
    file.write_text(ENDLESS)
    run_id = home.json("runs", "submit", file)["id"]
    behind = runs.submit(NewRun(experiment=ONE_GROUP, scale="smoke")).id
    reaches_the_endless_point(home, run_id)
    kill_worker(home, run_id)
    eventually(lambda: not marked_processes(own_tmp))
    assert (runs.get(run_id).state, runs.get(run_id).error[:11]) == ("failed", "interrupted")
    assert "stopped" in runs.get(behind).note
    assert "<h1>my-sweep</h1>" in runs.report(run_id)

    # The ID in the pid file is now a stranger's, as it may be after a restart of the machine.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        (home.path / "runs" / run_id / "pid").write_text(f"{stranger.pid}\n")
        assert runs.cancel(run_id).state == "cancelled"
        assert stranger.poll() is None
    assert runs.cancel(behind).state == "cancelled"

    runs.resume(run_id)
    runs.resume(behind)
    kill_worker(home, run_id)
    server = home.serve()
    eventually(lambda: home.worker(run_id).pid)
    reaches_the_endless_point(home, run_id)
    for _ in range(MAX_RESTARTS):
        assert not runs.get(run_id).has_ended
        kill_worker(home, run_id)
    assert "interrupted 4 times" in runs.get(run_id).error
    remote = ("--server", server.url, "--token", server.token)
    assert home.json("runs", "show", behind, "--wait", *remote)["state"] == "done"

    out = tmp_path / "out"
    files = home.json("runs", "fetch", behind, "--out", out, *remote)["files"]
    assert sorted(files) == sorted(str(path) for path in out.glob("**/*.*"))
    assert {file.rpartition(".")[2] for file in files} == {"csv", "html", "png", "pdf", "svg"}
    assert rows(out) == parsed(runs.results(behind))
    (out / "report.html").write_text("mine")
    assert "--force" in home.command("runs", "fetch", behind, "--out", out, *remote, status=2)[1]
    assert (out / "report.html").read_text() == "mine"
    assert home.json("runs", "rm", run_id, "--yes", *remote) == {"removed": run_id}
    assert [run["id"] for run in home.json("runs", "list", *remote)] == [behind]


def test_bad_experiments_are_refused_whole_with_key_and_line(home, own_tmp, tmp_path):
    allowed, outside = tmp_path / "allowed", tmp_path / "outside"
    for folder in (allowed, outside):
        folder.mkdir()
    (allowed / "link").symlink_to(outside)
    (allowed / "data.img").write_text("a tenant's data")
    (outside / "mine.yaml").write_text(SHORT)
    server = home.serve("--device-folder", allowed)
    on_file = "tenants: {a: {class: latency, pattern: write}}\ndevice: {kind: file}\n"
    huge = {key: list(range(1, 102)) for key in ("seconds", "warmup", "tenants.ls.depth")}
    refused = [
        (SHORT.replace("depth", "depht"), 422, "line 3: tenants.tc.depht: unknown key"),
        (SHORT + "sweep:\n  seconds: [1, -1]\n", 422, "line 9: seconds: must be"),
        (SHORT + '"\\ud800\\0": 1\n', 422, "line 8: \\ud800\\x00: unknown key"),
        ("tenants: [\n", 422, "line 2: not valid YAML"),
        ({"tenants": {"a": {"class": "fast"}}}, 422, "experiment: tenants.a.class: must be"),
        ({**ONE_GROUP, "sweep": huge}, 422, "1,030,301 points"),
        (str(outside / "mine.yaml"), 422, "experiment"),
        ("../experiments/quickstart", 422, "nor a shipped experiment"),
        (7, 422, "must be YAML text"),
        (f"{on_file}sweep: {{device.path: [{allowed}/data.img]}}", 422, "overwritten"),
        (f"{on_file}sweep: {{device.path: [here]}}", 422, "line 3: device.path: must be an abs"),
        (f"{on_file}sweep: {{device.path: [{allowed}/{'x' * 300}]}}", 422, "too long"),
        (f"{on_file}sweep: {{device.path: [{allowed}, {outside}]}}", 403, "line 3: device.path"),
        (f"{on_file}cases: [{{device: {{kind: file, path: {allowed}/link}}}}]", 403, "line 3"),
        ({**ONE_GROUP, "device": {"kind": "file", "path": f"{allowed}/.."}}, 403, "outside"),
        ({**ONE_GROUP, "device": {"kind": "file", "size": "900TiB"}}, 422, "device.size"),
    ]
    for experiment, status, words in refused:
        answer = server.http.post("/v1/runs", json={"experiment": experiment})
        error = answer.json()["error"]
        assert (answer.status_code, error["field"]) == (status, "experiment"), error
        assert words in error["message"]
        assert not any(str(ours) in error["message"] for ours in (own_tmp, home.path))
    for key, value in (("name", "<b>x</b>"), ("name", "../x"), ("scale", "vast")):
        answer = server.http.post("/v1/runs", json={"experiment": SHORT, key: value})
        assert (answer.status_code, key in answer.text) == (422, True)
    deep = '{"tenants": ' + "[" * 500 + "]" * 500 + "}"
    for body in (deep, '{"tenants": NaN}', '{"experiment": "\\ud800"}', b"\xff\xfe\xfd"):
        for kind in ("application/json", "application/yaml"):
            answer = server.http.post("/v1/runs", content=body, headers={"Content-Type": kind})
            assert answer.status_code in (400, 422), answer.text
    assert list(home.path.glob("runs/*")) == []
    assert (allowed / "data.img").read_text() == "a tenant's data"

    # What the home's owner may do, a token may not have done again.
    anywhere = f"{on_file}sweep: {{device.path: [{outside}]}}"
    run_id = home.service.runs.cancel(home.service.runs.submit(NewRun(experiment=anywhere)).id).id
    assert server.http.post(f"/v1/runs/{run_id}/resume").status_code == 403
    inside = server.client().runs.submit(NewRun(experiment=anywhere.replace("outside", "allowed")))
    assert not inside.has_ended


@pytest.mark.slow
@pytest.mark.guard
def test_a_run_goes_on_measuring_when_the_store_is_lost(home):
    run_id = home.service.runs.submit(NewRun(experiment=SHORT + "sweep: {seconds: [1, 2]}\n")).id
    reaches(home.service.runs, run_id, "running")
    with home.lock_queue():
        home.back_up_store()
        home.lose_store()
    eventually(lambda: not home.worker(run_id).pid, 60)
    assert home.service.runs.page().items == []
    assert "Traceback" not in (home.path / "runs" / run_id / "worker.log").read_text()
    results = home.path / "runs" / run_id / "results"
    assert home.invoke("report", results).exit_code == 0
    assert [row["point"] for row in rows(results)] == ["0", "0", "1", "1"]
    home.restore_store()
    run = home.service.runs.get(run_id)
    assert (run.state, run.progress.done, run.started < run.ended) == ("done", 2, True)


def test_the_api_and_the_command_start_without_pandas_or_matplotlib():
    modules = "nvmeopf.api.server, nvmeopf.runs.service, nvmeopf.cli.main"
    every_command = "nvmeopf.cli.main.cli(['--help'], standalone_mode=False)"
    code = f"import sys, {modules}; {every_command}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "nvmeopf.cli.runs" in loaded
    assert not {"pandas", "matplotlib"} & set(loaded)


def test_programs_and_files_need_a_server_that_allows_them(home, tmp_path):
    mark, group = tmp_path / "mark", {"class": "latency"}
    command = {"tool": "command", "tenants": {"a": group | {"command": ["touch", str(mark)]}}}
    strict = home.serve().client()
    for experiment in (
        command,
        ONE_GROUP | {"sweep": {"scheduler": ["fair", "/a.c"]}},
        ONE_GROUP | {"cases": [{"tenants.*.trace": "/etc/passwd"}]},
        {"tool": "fio", "tenants": {"a": group | {"job_file": "/etc/passwd"}}},
    ):
        with pytest.raises(ForbiddenError, match="--allow-programs"):
            strict.runs.submit(NewRun(experiment=experiment))
    runs = home.serve("--allow-programs").client().runs
    with pytest.raises(InputError, match="trace: must be an absolute path"):
        runs.submit(NewRun(experiment={"tenants": {"a": group | {"trace": "mine"}}}))
    reaches(runs, runs.submit(NewRun(experiment=command | {"repeats": 1})).id, "done")
    assert mark.exists()
