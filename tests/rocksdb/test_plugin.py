"""RocksDB's own programs, and one's own, on a pool."""

import json
import re

import pytest

from nvmeopf import rocksdb_plugin
from nvmeopf.histogram import Histogram
from nvmeopf.spdk.live import counts
from tests.rocksdb.support import Site, compiled, run
from tests.support.home import file_device, model_device, target_spec
from tests.support.manual import DOCS, blocks, guide, run_in

SMALL = ["--num=3000", "--value_size=1000", "--write_buffer_size=300000", "--compression_type=none"]


def totals(site, name):
    (own,) = counts(site.home.daemon(name).endpoint, site.home.tenants.get(name).connect.subnqn, 0)
    ls, tc = (Histogram.model_validate(own[key]).samples for key in ("ls_latency", "tc_latency"))
    return {"ls": ls, "tc": tc, "reads": own["reads"]}


def during(site, name, action):
    before = totals(site, name)
    action()
    return {key: value - before[key] for key, value in totals(site, name).items()}


@pytest.mark.parametrize("channel", ["tcp", "shm"])
def test_db_bench_and_ldb_run_unmodified(site, channel, monkeypatch):
    monkeypatch.setenv("OPF_CHANNEL", channel)
    said = site.db_bench("--benchmarks=fillseq,overwrite,compact,readrandom", *SMALL)
    assert "(3000 of 3000 found)" in said
    assert site.ldb("put", "mine", "too").strip() == "OK"
    assert site.ldb("get", "mine").strip() == "too"
    assert "Keys in range: 3001" in site.ldb("dump", "--count_only")
    assert site.ldb("checkconsistency").strip() == "OK"
    assert site.pool.check().problems == []


def test_checkpoints_ingestion_live_logs_and_opening_the_pool_again(site):
    assert run(compiled("features"), site.pool.uri) == ""
    assert site.pool.check().problems == []


def test_the_log_and_reads_are_latency_sensitive_and_compactions_are_not(new_home):
    site = Site(new_home(), latency_budget=128)
    site.db_bench("--benchmarks=fillseq", "--num=1")

    def classes(*options):
        done = during(site, "a", lambda: site.db_bench(*options))
        return done["ls"], done["tc"]

    logged, bulk = classes("--benchmarks=fillseq", "--num=2000")
    assert logged > 2000 > 20 * bulk
    unlogged = ["--disable_wal", "--write_buffer_size=64000000", "--compression_type=none"]
    _, flushed = classes("--benchmarks=fillseq,flush", "--num=4000", "--value_size=1000", *unlogged)
    assert flushed >= 4e6 / 2**17
    # Without read-ahead, a compaction reads each of the 1,000 blocks by itself.
    again = ["--use_existing_db", "--num=4000", "--cache_size=1", "--max_auto_readahead_size=0"]
    site.home.kill_target("b")
    urgent, bulk = classes("--benchmarks=readrandom", *again)
    assert urgent > 4000 > 20 * bulk
    urgent, bulk = classes(
        "--benchmarks=overwrite,flush,compact", *again, "--compaction_readahead_size=0", *unlogged
    )
    assert bulk > 800 > urgent


def test_reads_go_to_the_copy_with_more_credit_unless_the_balancer_is_off(new_home):
    """A pool of one segment has a's copy first. A credit includes the tenant's window."""
    site = Site(new_home(), size="9MiB", devices=dict.fromkeys("ab", model_device(slowdown=2)))
    site.home.set("a", window=1)
    site.home.set("b", window=512)
    site.db_bench("--benchmarks=fillseq,flush", "--num=1000", "--disable_wal")
    reading = ["--benchmarks=readrandom", "--use_existing_db", "--num=1000", "--cache_size=1"]

    def reads_of_b(switch):
        env = {"OPF_POOL_BALANCER": switch}
        return during(site, "b", lambda: site.db_bench(*reading, env=env))["reads"]

    assert reads_of_b("1") > 900
    assert reads_of_b("0") < 100


@pytest.mark.slow
@pytest.mark.guard
def test_a_full_pool_says_so_and_keeps_what_it_has(new_home):
    site = Site(new_home(), size="9MiB")
    site.ldb("--create_if_missing", "put", "early", "bird", db="/other")
    filling = ["--benchmarks=fillseq", *SMALL, "--num=20000"]
    assert "the pool is full" in site.db_bench(*filling, succeeds=False)
    site.pool.remove("db", recursive=True)
    assert site.ldb("get", "early", db="/other").strip() == "bird"
    assert site.pool.check().problems == []


@pytest.mark.parametrize("workload", "adf")
def test_ycsb_has_each_workloads_mix_and_leaves_no_files(site, workload):
    program = rocksdb_plugin().parents[1] / "bin/opf-ycsb"
    options = [f"--workload={workload}", "--records=2000", "--seconds=0.5", "--warmup=0"]
    (result,) = json.loads(run(program, f"--pool={site.file}", *options))["tenants"]
    operations = result["iops"] * 0.5
    shares = result["reads"] / operations, result["writes"] / operations
    expected = {"a": (0.5, 0.5), "d": (0.95, 0.05), "f": (1, 0.5)}[workload]
    assert shares == pytest.approx(expected, abs=3 / operations**0.5)
    assert (result["errors"], Histogram(**result["latency"]).samples) == (0, result["reads"])
    assert site.pool.list().files == []


@pytest.mark.slow
@pytest.mark.guard
def test_the_guide_works_as_it_is_written(new_home, tmp_path):
    targets = {name: target_spec(ssd0=file_device("1600MiB")) for name in ("flash1", "flash2")}
    home = new_home().up(**targets)
    (tmp_path / "example.cc").write_text(blocks(DOCS / "guides/rocksdb.md", "cpp")[0])
    said = run_in(home, tmp_path, *guide("rocksdb"))
    assert re.search(r"readrandom .* found", said)
    assert said.count("hello, pool") == 3
    assert "RocksDB version" in (tmp_path / "LOG").read_text()
    assert "db-c" in (tmp_path / "db.pool").read_text()
