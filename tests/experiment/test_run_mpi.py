"""Experiments whose tenants are the ranks of an MPI job."""

import pytest

import nvmeopf
from nvmeopf import ClusterSpec, InputError
from nvmeopf.experiment.tools.particles import H5bench
from tests.support.network import needs_root


def experiment(tool="hdf5", pattern="write", **more):
    groups = {
        "ls": {"class": "latency", "depth": 4, "pattern": pattern},
        "tc": {"class": "throughput", "count": 2, "io_size": "16KiB", "pattern": pattern},
    }
    return {"tool": tool, "options": {"particles": "64k"}, "tenants": groups, "repeats": 1, **more}


@pytest.mark.slow
@needs_root
def test_ranks_are_spread_over_nodes_with_a_latency_rank_on_each(
    own_network, tmp_path, monkeypatch
):
    for kind in ("oob", "btl"):
        monkeypatch.setenv(f"OMPI_MCA_{kind}_tcp_if_include", f"{own_network.subnet}.0/24")
    nodes = [own_network.add(name) for name in ("a", "b", "store")]
    cluster = ClusterSpec(nodes=own_network.cluster_nodes(), targets={"t": {"node": "store"}})
    run = nvmeopf.run(experiment(pattern="read", ratio="2:2"), tmp_path / "out", cluster=cluster)
    assert [node.sh("ls -d /tmp/nvmeopf-* || true") for node in nodes] == [""] * 3
    rows = nvmeopf.load(run)
    assert list(rows["tenant"]) == ["ls-0", "ls-1", "tc-0", "tc-1"]
    assert list(rows["node"]) == ["a", "b", "a", "b"]
    assert rows["valid"].all()
    # Each reads 2 MiB in commands of its own size, and a little more for edges and metadata.
    for samples, least in zip(rows["samples"], [512, 512, 128, 128], strict=True):
        assert least <= samples < least + 100


def test_what_a_job_cannot_do_is_refused_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("NVMEOPF_H5BENCH", str(tmp_path))
    per_rank = {"file_per_rank": True}
    refusals = {
        "no h5bench_write in .* Build h5bench .* NVMEOPF_H5BENCH": experiment("h5bench"),
        "h5bench reads only a shared file": experiment("h5bench", "read", options=per_rank),
        "pattern: must be read or write": experiment(pattern="randrw"),
        "same for all ranks": experiment(sweep={"tenants.tc.pattern": ["read"]}),
        "interleave: must divide": experiment(options={"interleave": 7}),
        "size: must be at least": experiment(device={"size": "12MiB"}),
    }
    for message, given in refusals.items():
        with pytest.raises(InputError, match=message):
            nvmeopf.run(given, tmp_path / "out")
    monkeypatch.setenv("NVMEOPF_MPIRUN", "absent")
    with pytest.raises(InputError, match=r"there is no absent.* apt-get install"):
        nvmeopf.run(experiment(), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_h5benchs_observed_rate_is_read_in_any_unit_and_silence_is_a_failure():
    printed = "=== Performance Results ==="
    rows = "metric, value, unit\nranks, 4, \nraw rate, 9.000, GB/s\nobserved rate, 1.500, {}B/s\n"
    rates = [H5bench().bytes_per_s(printed, rows.format(unit)) for unit in " KMG"]
    assert rates == [1.5, 1.5 * 2**10, 1.5 * 2**20, 1.5 * 2**30]
    for stdout, results in ((printed, ""), ("Configuration file read failed", rows.format("M"))):
        with pytest.raises(ValueError, match="no results"):
            H5bench().bytes_per_s(stdout, results)
