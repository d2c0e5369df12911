"""The user's own h5bench, another MPI, and `exec` across nodes."""

import os
import shutil

import pytest

import nvmeopf
from nvmeopf import VolumeFiles, execute
from tests.support.home import file_device
from tests.support.mpi import mpirun, particles

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

needs_h5bench = pytest.mark.skipif(
    not shutil.which("h5bench_write", path=os.environ.get("NVMEOPF_H5BENCH")),
    reason="h5bench is in no registry: build it, and name its folder in NVMEOPF_H5BENCH",
)


@needs_h5bench
@pytest.mark.parametrize("name", ["figure9-nodes", "figure9-ranks"])
def test_figure_9_runs_and_is_drawn(name, tmp_path):
    run = nvmeopf.run(name, tmp_path / "out", scale="smoke")
    assert run.invalid == []
    assert (nvmeopf.load(run)["bytes_per_s"] > 0).all()
    assert sum(figure.startswith("9") for figure in nvmeopf.figures(run)) == 2


@needs_h5bench
def test_h5bench_moves_every_particle_in_each_layout(tmp_path):
    experiment = {
        "tool": "h5bench",
        "options": {"particles": "32k", "steps": 2},
        "tenants": {"tc": {"class": "throughput", "count": 2, "pattern": "write"}},
        "cases": [
            {"options.file_per_rank": True},
            {"options.collective": True},
            {"options.collective": True, "tenants.tc.pattern": "read"},
        ],
        "repeats": 1,
    }
    rows = nvmeopf.load(nvmeopf.run(experiment, tmp_path / "out"))
    assert rows["valid"].all()
    assert (rows["samples"] >= 512).all()


def test_mpich_works_and_a_library_for_another_mpi_says_so(home, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("UCX_TLS", "self,sm")
    tenant, program = home.add(size="48MiB"), particles("h5pcc.mpich")
    options = ["/opf/a", "--particles=9009", "--interleave=7", "--collective"]
    for action in ("write", "read"):
        command = ["mpirun.mpich", "-n", "2", program, action, *options]
        result = execute(tenant, command, tuning=nvmeopf.Tuning(latency_ranks=1))
        assert (result.status, [p.rank_class for p in result.processes]) == (0, ["latency", "auto"])
    assert execute(tenant, command, mpicc="mpicc.openmpi").status
    assert "the program uses another MPI" in capfd.readouterr().err

    monkeypatch.setenv("NVMEOPF_MPIRUN", "mpirun.mpich")
    group = {"class": "throughput", "count": 2}
    given = {
        "tool": "hdf5",
        "options": {"particles": "16k"},
        "tenants": {"tc": group},
        "repeats": 1,
    }
    assert nvmeopf.run(given, tmp_path / "out").invalid == []


@pytest.mark.usefixtures("local_mpi")
def test_ranks_on_other_nodes_get_the_library_and_are_reported(network, new_home, monkeypatch):
    nodes, here = [network.add(name) for name in "ab"], {"here": {"address": network.address}}
    home = new_home().up(nodes=here, t={"devices": {"d": file_device()}})
    tenant, subnet = home.add(size="32MiB"), f"{network.subnet}.0/24"
    across = {"oob_tcp_if_include": subnet, "btl_tcp_if_include": subnet, "btl": "self,tcp"}
    across["plm_rsh_agent"] = f"ssh -F {network.config}"
    for name, value in across.items():
        monkeypatch.setenv(f"OMPI_MCA_{name}", value)
    for node in nodes:
        shutil.copy(particles(), node.path("/opt/particles"))
    hosts = ",".join(f"{node.address}:2" for node in nodes)
    for action in ("write", "read"):
        program = ["/opt/particles", action, "/opf/a", "--particles=9009", "--interleave=7"]
        command = mpirun(4, "--host", hosts, "-wdir", "/", *program)
        result = execute(tenant, command, hosts=["a", "b"], tuning=nvmeopf.Tuning(latency_ranks=1))
        ranks = [(each.host, each.rank_class) for each in result.processes]
        assert (result.status, ranks) == (0, [(n, c) for n in "ab" for c in ("latency", "auto")])
    assert [each.state for each in VolumeFiles.of(tenant).list().files] == ["closed"]
