"""Unmodified MPI and HDF5 programs, with their files on a volume."""

import json
import os
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

from nvmeopf import Tuning, VolumeFiles, execute
from tests.support.mpi import PYTHON, mpirun, particles

pytestmark = pytest.mark.usefixtures("local_mpi")

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def tenant(home):
    return home.add("sim", size="48MiB")


def run(tenant, command, status=0, **options):
    result = execute(tenant, command, **options)
    assert result.status == status
    return result


def assert_same_files(tenant, folder):
    """The volume has what the folder has, by h5diff."""
    files, copy = VolumeFiles.of(tenant), folder.with_name("copy")
    listed, expected = files.list().files, sorted(file.name for file in folder.iterdir())
    assert [(each.name, each.state) for each in listed] == [(name, "closed") for name in expected]
    for name in expected:
        files.get(name, copy, replace=True)
        assert copy.stat().st_size == (folder / name).stat().st_size
        compared = subprocess.run(["h5diff", "-c", copy, folder / name], capture_output=True)
        assert (compared.returncode, compared.stdout) == (0, b"")


@pytest.mark.parametrize(
    "ranks", [pytest.param(1, marks=pytest.mark.slow), 2, pytest.param(4, marks=pytest.mark.slow)]
)
def test_files_equal_those_on_a_plain_filesystem(tenant, tmp_path, ranks):
    layouts = {
        "unaligned": ["--particles=30011", "--steps=2"],
        "small calls": ["--particles=5003", "--call=100"],
        "interleaved": ["--particles=3003", "--interleave=3"],
        "collective": ["--particles=9009", "--interleave=7", "--call=3003", "--collective"],
        "own": ["--particles=30011", "--file-per-rank"],
    }
    (plain := tmp_path / "plain").mkdir()
    for name, options in layouts.items():
        subprocess.run(mpirun(ranks, particles(), "write", plain / name, *options), check=True)
        for action in ("write", "read"):
            run(tenant, mpirun(ranks, particles(), action, f"/opf/{name}", *options))
    assert_same_files(tenant, plain)


def test_an_h5py_program_works_and_its_other_files_are_as_always(tenant, tmp_path):
    (plain := tmp_path / "plain").mkdir()
    outside = run(tenant, mpirun(3, PYTHON, PROGRAMS / "with_h5py.py", plain))
    assert (outside.processes, VolumeFiles.of(tenant).list().files) == ([], [])
    run(tenant, mpirun(3, PYTHON, PROGRAMS / "with_h5py.py", "/opf"))
    assert_same_files(tenant, plain)
    run(tenant, ["h5diff", "/opf/shared.h5", str(plain / "shared.h5")])
    run(tenant, ["h5diff", "-q", "/opf/rank0.h5", "/opf/rank1.h5"], status=1)


@pytest.mark.parametrize(
    ("tuning", "mount"),
    [(Tuning(), True), (Tuning(merge=False, io_size=4096, depth=3, plain=True), False)],
)
def test_views_and_datatypes_put_each_byte_where_mpi_says(tenant, tuning, mount):
    command = mpirun(3, PYTHON, "-m", "mpi4py", PROGRAMS / "with_mpi_io.py", "/opf/file")
    result = run(tenant, command, tuning=tuning, mount=mount)
    assert [each.errors for each in result.processes] == [0, 0, 0]


def test_metadata_is_latency_sensitive_and_small_accesses_are_merged(home, tenant):
    size = 8 * 4 * 65536
    command = mpirun(1, particles(), "write", "/opf/a", "--particles=65536", "--call=256")
    merged = run(tenant, command)
    assert 0.95 * size < merged.throughput.written_bytes < 1.05 * size
    assert merged.throughput.writes < merged.processes[0].calls / 20
    assert 0 < merged.latency.written_bytes < size / 10
    assert merged.throughput.latency.samples == merged.throughput.writes + merged.throughput.reads
    served = home.service.tenant_stats("sim")
    assert merged.latency.writes <= served.ls_ios + served.demoted < served.ios

    unmerged = run(tenant, command, tuning=Tuning(merge=False))
    assert unmerged.latency.writes + unmerged.throughput.writes >= size / 1024
    read = run(tenant, [word.replace("write", "read") for word in command])
    assert read.latency.reads + read.throughput.reads < read.processes[0].calls / 20


def test_a_rank_can_have_one_class_and_a_size_of_command(home, tenant, tmp_path):
    options = ["--latency-ranks=1", "--class=throughput", "--io-size=4k", "--stats"]
    command = mpirun(3, particles(), "write", "/opf/a", "--particles=32768")
    _, errors = home.command("exec", "--tenant=sim", f"--report={tmp_path}/r", *options, *command)
    ranks = json.loads((tmp_path / "r").read_text())["processes"]
    assert [each["class"] for each in ranks] == ["latency", "throughput", "throughput"]
    for each, other in zip(ranks, ["throughput", "latency", "latency"], strict=True):
        own = each[each["class"]]
        assert own["written_bytes"] == 4096 * own["writes"] >= 1 << 20
        assert each[other]["writes"] == 0
    assert "p99" in errors


def test_what_was_flushed_survives_killed_ranks_and_a_killed_target(home, tenant, tmp_path):
    run(tenant, mpirun(2, particles(), "write", "/opf/closed", "--particles=9999"))
    assert execute(tenant, mpirun(2, PYTHON, PROGRAMS / "flush_and_die.py", "/opf")).status
    home.kill_target()
    home.up()
    run(tenant, mpirun(2, particles(), "read", "/opf/closed", "--particles=9999"))
    check = (
        "import h5py, numpy\n"
        "for name in 'shared', 'rank0', 'rank1':\n"
        "    assert (h5py.File(f'/opf/{name}.h5')['kept'][:] == numpy.arange(30001)).all()"
    )
    run(tenant, [PYTHON, "-c", check])
    assert "died so" in home.command("files", "get", "sim", "shared.h5", tmp_path)[1]


@pytest.mark.parametrize("layout", ["--steps=1", "--collective", "--file-per-rank"])
def test_a_full_volume_is_an_error(home, capfd, layout):
    small = home.add(size="8MiB")
    command = mpirun(2, particles(), "write", "/opf/a", "--particles=200000", layout)
    result = execute(small, command)
    assert result.status
    assert "the volume is full" in result.problem
    assert "nvmeopf: the volume is full" in capfd.readouterr().err


def test_ranks_that_interleave_finely_write_whole_blocks_and_copy_none(tenant, tmp_path):
    """It takes two rounds. With no exchange, each rank would read and write each block."""
    turn, turns = 28, 100_000
    size, blocks = 3 * turn * turns, 2051
    command = mpirun(3, PYTHON, PROGRAMS / "interleaved.py", "/opf/a", turn, turns)
    result = run(tenant, command, tuning=Tuning(channel="shm", io_size=4096))
    assert (result.throughput.reads, result.throughput.writes) == (0, blocks)
    assert result.latency.reads + result.latency.writes < blocks / 4
    assert sum(each.copies for each in result.processes) < blocks / 4
    VolumeFiles.of(tenant).get("a", tmp_path / "a")
    expected = np.random.default_rng(1).integers(1, 256, size, "u1")
    assert (tmp_path / "a").read_bytes() == expected.tobytes()


def test_an_exchange_keeps_the_bytes_between_and_skips_a_long_gap(tenant):
    run(
        tenant,
        mpirun(3, PYTHON, "-m", "mpi4py", PROGRAMS / "interleaved.py", "/opf/a", 28, 999, "uneven"),
    )


ALLOCATING = """
from mpi4py import MPI
import sys
world, size = MPI.COMM_WORLD, 8 << 20
buffer = MPI.Alloc_mem(size) if sys.argv[1] == "mpi" else memoryview(bytearray(size))
buffer[:] = bytes([world.rank + 1]) * size
file = MPI.File.Open(world, "/opf/a", MPI.MODE_CREATE | MPI.MODE_RDWR)
file.Write_at_all(world.rank * size + 2048, buffer)
file.Read_at((1 - world.rank) * size + 2048, buffer)
file.Close()
assert bytes(buffer) == bytes([2 - world.rank]) * size
window, found = MPI.Win.Create(buffer, comm=world), bytearray(size)
window.Fence(), window.Get(found, 1 - world.rank), window.Fence(), window.Free()
world.Sendrecv_replace(buffer, 1 - world.rank)
assert found == bytes(buffer) == bytes([world.rank + 1]) * size
sys.argv[1] == "mpi" and MPI.Free_mem(buffer)
"""


def test_buffers_from_mpi_are_not_copied_and_also_serve_windows_and_messages(tenant):
    def copies(allocator):
        command = mpirun(2, PYTHON, "-m", "mpi4py", "-c", ALLOCATING, allocator)
        result = run(tenant, command, tuning=Tuning(channel="shm", io_size=4096))
        return sum(each.copies for each in result.processes)

    assert copies("mpi") < 819 < 8192 <= copies("python")


def test_a_program_gets_its_buffers_even_if_the_volume_is_away(tenant):
    program = "from mpi4py import MPI; [MPI.Free_mem(MPI.Alloc_mem(1 << 20)) for _ in 'ab']"
    with socket.socket() as closed:
        closed.bind((tenant.connect.address, 0))
        away = ["env", "OPF_FILES_RECONNECT=1", f"OPF_FILES_PORT={closed.getsockname()[1]}"]
        run(tenant, mpirun(1, *away, PYTHON, "-c", program), mount=False)


MPIS = ["openmpi", pytest.param("mpich", marks=pytest.mark.slow)]


def compiled(compiler, source, folder):
    subprocess.run([compiler, PROGRAMS / source, "-o", folder / "program"], check=True)
    return str(folder / "program")


@pytest.mark.parametrize("mpi", MPIS)
def test_fortran_ranks_read_fresh_data_after_a_barrier(tenant, tmp_path, monkeypatch, mpi):
    """Also if one rank has no mount, or neither has."""
    monkeypatch.setenv("UCX_TLS", "self,sm")
    program = compiled(f"mpifort.{mpi}", "after_barrier.f90", tmp_path)
    mounted = ["-n", "1", program, "ufs:/opf/a"]
    unmounted = ["-n", "1", "env", "OPF_FILES_AT=/absent", program, "ufs:/absent/a"]
    for first, second in (mounted, mounted), (mounted, unmounted), (unmounted, unmounted):
        result = run(tenant, [f"mpirun.{mpi}", *first, ":", *second])
        assert [each.calls for each in result.processes if each.rank >= 0] == [40, 40]


@pytest.mark.parametrize("mpi", MPIS)
def test_all_of_mpi_io_works_beside_the_mount(tenant, tmp_path, monkeypatch, mpi):
    monkeypatch.setenv("UCX_TLS", "self,sm")
    program = compiled(f"mpicc.{mpi}", "all_of_mpi_io.c", tmp_path)
    (tmp_path / "link").symlink_to("/opf/linked")
    bound_by_permissions = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override"]
    arguments = [*bound_by_permissions, program, "/opf", str(tmp_path / "link")]
    result = run(tenant, [f"mpirun.{mpi}", "-n", "2", *arguments])
    # The blocking calls have bypassed the mount, also on the file that was opened by the link.
    assert [each.calls for each in result.processes if each.rank >= 0] == [43, 42]
