"""What release 0.1.0 stored still opens, with all that it held. Its folder's README has more."""

import csv
import io
import itertools
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sqlalchemy import Engine, event

import nvmeopf
from nvmeopf import NewRun, Service, Up, VolumeFiles, every
from nvmeopf.analysis.tuning import curves
from nvmeopf.results.folder import ResultFolder
from nvmeopf.runs.queue import RunQueue
from nvmeopf.store.tables import text_digest
from nvmeopf.system.machine import free_port
from nvmeopf.units import MIB

pytestmark = [pytest.mark.slow, pytest.mark.guard]

ARCHIVE = Path(__file__).parents[1] / "data" / "release-0.1.0" / "home.tar.xz"
ADAPTIVE = ARCHIVE.with_name("adaptive.tar.xz")
CHUNK = 65536
# Of a tenant, what its volume's label has too.
LABELLED = (
    *("name", "class", "uuid", "serial", "target", "device", "size_bytes", "block_size"),
    *("weight", "window", "window_is_auto", "latency_budget", "max_iops", "max_bytes_per_s"),
    *("hosts", "allow", "pattern", "io_size", "depth", "channel", "auth", "p99_target_us"),
)
MEASURED = (
    *("point", "repeat", "stack", "tenant", "class", "io_size", "depth", "window", "iops"),
    *("bytes_per_s", "mean_us", "p50_us", "p99_us", "samples", "completions", "errors"),
)


@pytest.fixture
def said(tmp_path):
    """Unpacks the home, and gives what the release said of it."""
    subprocess.run(["tar", "-xf", ARCHIVE, "--no-same-owner", "-C", tmp_path], check=True)
    return json.loads((tmp_path / "said.json").read_text())


@pytest.fixture
def old_home(said, new_home):
    return new_home()


def numbered(name, size):
    blocks = (f"{name} {block};".encode() * 4096 for block in range(-(-size // 4096)))
    return b"".join(block[:4096] for block in blocks)[:size]


def as_far_as(old, new):
    """`new` without the keys that have been added since `old`."""
    new = new.model_dump(mode="json") if hasattr(new, "model_dump") else new
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old}
    if isinstance(old, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def only(keys, items):
    return [{key: item[key] for key in keys} for item in items]


def start(home, cluster, **options):
    """On a port that is free here."""
    target = cluster["targets"]["t"] | {"port": free_port("127.0.0.1")}
    up = Up(cluster=cluster | {"targets": {"t": target}}, **options)
    assert home.cluster.up(up).problems == []


def assert_data(home):
    for tenant in map(home.tenants.get, ("logs", "db")):
        host = home.host(tenant, len(tenant.hosts) - 1)
        found = b"".join(host.read(at, CHUNK) for at in range(0, tenant.size_bytes, CHUNK))
        assert found == numbered(tenant.name, tenant.size_bytes - MIB) + bytes(MIB)
        host.close()


def test_the_store_has_its_cluster_tenants_tokens_and_audit_log(old_home, said):
    service, disk = old_home.service, said["cluster"]["targets"]["t"]["devices"]["disk"]
    disk["path"] = str(old_home.path / "devices" / disk["path"])
    assert as_far_as(said["cluster"], old_home.cluster.spec()) == said["cluster"]
    tenants = only((*LABELLED, "created"), said["tenants"])
    assert [tenant["name"] for tenant in tenants] == ["cache", "db", "logs", "sim"]
    assert as_far_as(tenants, old_home.all()) == tenants
    subnqns = [tenant["connect"]["subnqn"] for tenant in said["tenants"]]
    assert [tenant.connect.subnqn for tenant in old_home.all()] == subnqns
    assert as_far_as(said["tokens"], list(every(service.tokens.page))) == said["tokens"]
    assert as_far_as(said["audit"], list(every(service.audit.page))) == said["audit"]

    admin, own = (service.with_token(said["secrets"][name]) for name in ("ops", "own"))
    assert len(admin.tenants.page().items) == 4
    assert [tenant.name for tenant in own.tenants.page().items] == ["db"]
    with pytest.raises(nvmeopf.ForbiddenError):
        own.tokens.page()
    with pytest.raises(nvmeopf.AuthenticationError):
        service.with_token(said["secrets"]["left"])


def test_volumes_have_their_data_also_after_the_label_is_written_anew(old_home, said):
    start(old_home, said["cluster"])
    assert {tenant.state for tenant in old_home.all()} == {"active"}
    devices = only(("name", "kind", "capacity_bytes", "free_bytes"), said["devices"])
    assert as_far_as(devices, old_home.cluster.target("t").devices) == devices
    assert_data(old_home)

    # It gets the rest of the device, with the place of a tenant that the release deleted.
    new = old_home.add("new", size=devices[0]["free_bytes"], device="disk")
    host = old_home.host(new)
    for offset in range(0, new.size_bytes, CHUNK):
        assert host.read(offset, CHUNK) == bytes(CHUNK)
        host.write(offset, b"n" * CHUNK)
    host.close()
    old_home.cluster.down()
    old_home.up()
    assert_data(old_home)


def test_without_the_store_the_label_and_the_clusters_copy_give_the_tenants_back(
    said, new_home, tmp_path
):
    (tmp_path / "home" / "state.db").unlink()
    copy = tmp_path / "home" / "cluster.json"
    copy.write_text(copy.read_text().replace("24420", str(free_port("127.0.0.1"))))
    home = new_home()
    assert home.cluster.up(Up(adopt=True)).problems == []
    assert sorted(home.cluster.spec().targets["t"].devices) == ["disk", "ram", "spare"]
    tenants = only(LABELLED, (each for each in said["tenants"] if each["device"] == "disk"))
    assert as_far_as(tenants, home.all()) == tenants
    assert_data(home)


def test_the_file_table_has_its_files_and_takes_another(old_home, said, tmp_path):
    start(old_home, said["cluster"])
    files, copy = VolumeFiles.of(old_home.tenants.get("sim")), tmp_path / "copy"
    listed = as_far_as(said["files"], files.list())
    assert listed["files"] == said["files"]["files"]
    assert listed["free_bytes"] >= said["files"]["free_bytes"]
    copy.write_bytes(numbered("new", 200_000))
    files.put(copy, "new")
    for name, size in {"run1/out.h5": 300_001, "empty": 0, "größe.txt": 5, "new": 200_000}.items():
        files.get(name, copy, replace=True)
        assert copy.read_bytes() == numbered(name, size)


def test_a_submitted_run_has_its_record_and_results_and_gets_a_new_report(old_home, said):
    runs, (run,) = old_home.service.runs, said["runs"]
    # Only those with a PNG are listed, and the archive has none.
    figures = run.pop("figures")
    assert as_far_as([run], runs.page().items) == [run]
    served = list(csv.DictReader(io.StringIO(runs.results(run["id"]))))
    assert [float(row["iops"]) for row in served] == [row["iops"] for row in said["rows"]]
    assert b"<svg" in runs.figure(run["id"], "throughput.svg")

    folder = old_home.path / "runs" / run["id"] / "results"
    (folder / "results.csv").unlink()
    old_home.invoke("report", folder)
    rows = json.loads(nvmeopf.load(folder).to_json(orient="records"))
    assert len(rows) == 12
    assert only(MEASURED, rows) == only(MEASURED, said["rows"])
    assert set(figures) <= set(runs.get(run["id"]).figures)
    assert "two-stacks" in runs.report(run["id"])


def test_results_of_an_adaptive_window_open_and_are_not_taken_for_a_fixed_one(new_home, tmp_path):
    subprocess.run(["tar", "-xf", ADAPTIVE, "--no-same-owner", "-C", tmp_path], check=True)
    folder = tmp_path / "results"
    keys = [*MEASURED, "window_policy"]
    stored = pd.read_csv(folder / "results.csv")[keys]
    (folder / "results.csv").unlink()
    assert new_home().invoke("report", folder).exit_code == 0
    pd.testing.assert_frame_equal(pd.read_csv(folder / "results.csv")[keys], stored)
    assert list(nvmeopf.load(folder)["window_policy"]).count("adaptive") == 4

    found = nvmeopf.compare(folder, folder, {"window": "auto"}, {"window": "adaptive"})
    assert (set(found["a"]), set(found["b"])) == (
        {"oPF, window 32 (auto)"},
        {"oPF, window adaptive"},
    )
    # Both are recorded with a window of 32, and only `auto` kept it.
    speeds = stored.fillna({"window_policy": "none"}).query("window_policy != 'adaptive'")
    speeds = speeds.groupby("window")["iops"].sum()
    (curve,) = curves(ResultFolder(folder).read())
    assert curve.shares == pytest.approx((speeds / speeds.max()).to_dict(), rel=1e-3)


def add_runs(home, said):
    """Copies of the release's run. Returns the state that each should have, by ID."""
    runs, finished = home / "runs", said["runs"][0]["id"]
    job = json.loads((runs / finished / "job.json").read_text())
    copies = {
        "a-second": (job | {"state": "queued", "ended": None}, "queued"),
        "b-first": (job | {"state": "queued", "request_key": text_digest("key")}, "queued"),
        "cancelled": (job | {"state": "cancelled", "error": "\0"}, "cancelled"),
        "damaged": ("{", "failed"),
        "huge": (job | {"done": 2**64}, "failed"),
        "later": (job | {"version": 2}, "failed"),
    }
    for run_id, (record, _) in copies.items():
        (runs / run_id).mkdir()
        shutil.copy(runs / finished / "two-stacks.yaml", runs / run_id)
        text = record if isinstance(record, str) else json.dumps(record)
        (runs / run_id / "job.json").write_text(text)
    ids = [finished, "b-first", "deleted", "a-second"]
    (runs / "queue.json").write_text(json.dumps({"version": 1, "ids": ids}))
    return {finished: "done"} | {run_id: state for run_id, (_, state) in copies.items()}


def states_of(service):
    return {run.id: run.state for run in every(service.runs.page)}


def test_runs_keep_their_states_order_and_keys_and_a_damaged_one_fails(said, new_home, tmp_path):
    states = add_runs(tmp_path / "home", said)
    home = new_home()
    runs = home.service.runs
    assert states_of(home.service) == states
    assert all("damaged" in runs.get(each).error for each in ("damaged", "huge", "later"))
    with pytest.raises(nvmeopf.ConflictError, match="cannot resume"):
        runs.resume("later")
    runs.delete("damaged")
    del states["damaged"]
    assert runs.submit(NewRun(experiment="quickstart"), "key").id == "b-first"
    assert home.worker("b-first").pid
    assert not home.worker("a-second").pid
    for run_id in ("a-second", "b-first"):
        assert runs.cancel(run_id).state == "cancelled"

    # A new store imports the files again, and must not start what was cancelled since.
    home.lose_store()
    assert states_of(home.service) == states | {"a-second": "failed", "b-first": "failed"}


def test_a_damaged_queue_leaves_its_runs_in_the_order_of_their_ids(said, new_home, tmp_path):
    states = add_runs(tmp_path / "home", said)
    (tmp_path / "home/runs/queue.json").write_text('{"ids": 7')
    service = new_home().service
    assert states_of(service) == states
    assert RunQueue(service._context).stalled().id == "a-second"


def migrate_and_crash(home, at):
    """Before a statement, a commit, or the renaming or removal of a file."""
    steps = itertools.count()

    def step(*_):
        if next(steps) == at:
            os._exit(9)

    event.listen(Engine, "before_cursor_execute", step)
    event.listen(Engine, "commit", step)
    sys.addaudithook(lambda name, _: name in ("os.rename", "os.remove") and step())
    Service(home)


def test_a_crash_at_any_step_of_the_migration_loses_no_run(said, tmp_path):
    states = add_runs(tmp_path / "home", said)
    fork = multiprocessing.get_context("fork")
    for at in itertools.count():
        home = tmp_path / str(at)
        shutil.copytree(tmp_path / "home", home, ignore=shutil.ignore_patterns("devices"))
        child = fork.Process(target=migrate_and_crash, args=[home, at])
        child.start()
        child.join()
        with Service(home) as service:
            assert states_of(service) == states
            assert RunQueue(service._context).stalled().id == "b-first"
        if child.exitcode != 9:
            break
    assert (child.exitcode, at > 10) == (0, True)
