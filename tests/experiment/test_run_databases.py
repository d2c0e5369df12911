"""`tool: ycsb` and `tool: db_bench`."""

import pytest

import nvmeopf
from nvmeopf import ClusterSpec, InputError
from nvmeopf.experiment.runner import make_plan

SMALL = {"records": 1000, "write_buffer": "1MiB", "cache": "64KiB"}
BRIEF = {"options": SMALL, "seconds": 0.3, "warmup": 0.1, "repeats": 1}
BULK = {"class": "throughput", "pattern": "write", "io_size": "128KiB", "depth": 2}


def database(workload, **more):
    return {"class": "latency", "workload": workload, **more}


def test_ycsb_runs_beside_the_generator_on_both_stacks(tmp_path):
    tenants = {"db": database("B", count=2), "bulk": BULK}
    experiment = BRIEF | {"tool": "ycsb", "tenants": tenants, "sweep": {"stack": ["stock", "opf"]}}
    result = nvmeopf.run(experiment, tmp_path)
    frame = nvmeopf.load(result)
    assert result.invalid == []
    assert list(frame["pattern"]) == ["b", "b", "write"] * 2
    assert (frame["iops"] > 0).all()
    own = frame[frame["group"] == "db"]
    assert (own["samples"] <= own["iops"] * 0.3 + 1).all()
    assert own["samples"].sum() > 0.8 * own["iops"].sum() * 0.3
    assert "devices of one target process" in (tmp_path / "report.html").read_text()


def test_db_bench_has_its_copies_on_two_targets(tmp_path):
    tenants = {"db": database("readwhilewriting", depth=1)}
    experiment = BRIEF | {"tool": "db_bench", "tenants": tenants, "pairs": 2, "seconds": 1}
    frame = nvmeopf.load(nvmeopf.run(experiment, tmp_path))
    assert list(frame["tenant"]) == ["db-0", "db-1"]
    assert frame["valid"].all()
    assert ((frame["samples"] > 0) & (frame["p50_us"] <= frame["p99_us"])).all()
    assert "one target process" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tenants": {"bulk": BULK}}, "needs a group with a `workload`"),
        ({"tenants": {"db": database("e")}}, "must be one of a, b, c, d, f"),
        ({"tenants": {"db": database("a", rate=5)}}, "rate: has no place beside `workload`"),
        ({"tenants": {"db": database("a", io_size="4k")}}, "see options.value_size"),
        ({"tool": "load"}, "needs tool: ycsb or db_bench"),
        ({"device": {"count": 1}}, "a pool has 2 to 16 devices"),
        ({"baseline": "alone"}, "baseline: cannot go with tool: ycsb"),
        ({"tool": "load", "tenants": {"bulk": BULK}, "device": {"count": 2}}, "needs a group"),
    ],
)
def test_what_a_database_cannot_do_is_refused(changes, words):
    with pytest.raises(InputError, match=words):
        nvmeopf.dry_run({"tool": "ycsb", "tenants": {"db": database("a")}} | changes)


def test_the_papers_scale_has_its_databases_on_a_cluster_of_drives():
    drive = {"kind": "nvme", "pci": "0000:01:00.0", "scratch": True}
    nodes = {f"n{at}": {"ssh": f"n{at}", "address": f"192.0.2.{at + 1}"} for at in range(6)}
    targets = {f"t{at}": {"node": f"n{at}", "devices": {"d": drive}} for at in range(3)}
    cluster = ClusterSpec.model_validate({"nodes": nodes, "targets": targets})
    setup = make_plan("gimbal-ycsb", "paper", cluster=cluster).points[0].setup
    assert (setup.pairs * setup.database_count, setup.options.records) == (24, 10_000_000)
