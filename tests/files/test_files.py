"""Files on a volume: the commands, the C library's calls, and what happens when things fail."""

import os
import random
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from nvmeopf import ConflictError, NoSpaceError, TargetError, VolumeFiles, execute
from nvmeopf.units import KIB, MIB
from tests.support.command import start
from tests.support.hosts.rawhost import crc32c
from tests.support.hosts.verifier import store

CHUNK = 64 * KIB


@pytest.fixture
def tenant(home):
    return home.add("sim", size="32MiB")


@pytest.fixture
def files(tenant):
    return VolumeFiles.of(tenant)


def python(tenant, program, *arguments):
    return execute(tenant, [sys.executable, "-c", program, *map(str, arguments)], mpicc="none")


def put(files, folder, name, data, **options):
    (folder / "in").write_bytes(data)
    files.put(folder / "in", name, **options)


def get(files, folder, name):
    files.get(name, folder / "out", replace=True)
    return (folder / "out").read_bytes()


def test_the_commands_copy_list_and_remove(home, tenant, tmp_path):
    data, name = os.urandom(9 * MIB + 1), 'run 1/-$(x) "é".h5'
    (tmp_path / "a").write_bytes(data)
    (tmp_path / "empty").touch()
    assert "sim has no files yet" in home.command("files", "list", "sim", status=2)[1]
    home.command("files", "put", "sim", tmp_path / "a", name)
    home.command("files", "put", "sim", tmp_path / "empty")
    listed = home.json("files", "list", "sim")
    sizes = [(each["name"], each["size_bytes"]) for each in listed["files"]]
    assert sizes == [("empty", 0), (name, len(data))]
    assert listed["capacity_bytes"] - listed["free_bytes"] == 9 * MIB + CHUNK
    home.command("files", "get", "sim", name, tmp_path)
    assert (tmp_path / Path(name).name).read_bytes() == data

    refusals = {
        ("put", tmp_path / "empty", name): "File exists",
        ("put", tmp_path / "empty", "run 1", "--force"): "Is a directory",
        ("put", tmp_path / "empty", "empty/x"): "Not a directory",
        ("put", tmp_path / "empty", "../x"): "is not a name on a volume",
        ("put", tmp_path / "absent"): "cannot read",
        ("get", "empty", tmp_path / "a"): "exists",
        ("get", "absent", tmp_path / "a", "--force"): "absent: No such file",
        ("format",): "add --yes",
    }
    for (command, *arguments), message in refusals.items():
        assert message in home.command("files", command, "sim", *arguments, status=2)[1]
    assert VolumeFiles.of(tenant).list().model_dump(mode="json") == listed
    assert (tmp_path / "a").read_bytes() == data
    home.command("files", "rm", "sim", name, "empty")
    assert VolumeFiles.of(tenant).list().free_bytes == listed["capacity_bytes"]


def test_a_volume_with_other_data_is_left_alone_until_it_is_formatted(
    home, tenant, files, tmp_path
):
    host = home.host(tenant)
    data = store(host, 31 * MIB)
    with pytest.raises(ConflictError, match=r"holds other data.* nvmeopf files format sim"):
        python(tenant, "pass")
    assert (host.read(0, 4096), host.read(31 * MIB, len(data))) == (bytes(4096), data)
    files.format()
    assert python(tenant, "open('/opf/a', 'w').truncate(29 << 20)").status == 0
    assert get(files, tmp_path, "a") == bytes(29 * MIB)


@pytest.mark.slow
@pytest.mark.guard
def test_processes_at_once_see_what_a_filesystem_would_show_them(tenant, tmp_path):
    program = Path(__file__).with_name("programs") / "with_posix.py"

    def compare(seed):
        command = [sys.executable, str(program), "/opf", str(tmp_path), seed]
        return execute(tenant, command, mpicc="none").status

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(compare, "123")) == [0, 0, 0]


def test_ordinary_programs_work_at_any_folder(home, tenant, files, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "text").write_text("b\na\n")
    script = "cp text out/x/../t; tee -a link/out/t <text; mv out/t out/u; sed -n 4p out/u; exit 7"
    arguments = ["exec", "--tenant=sim", "--mpicc=none", "--at=out", "--", "sh", "-ec", script]
    assert home.command(*arguments, cwd=tmp_path, status=7)[0] == "b\na\na\n"
    assert get(files, tmp_path, "u") == b"b\na\n" * 2
    assert not (tmp_path / "out").is_dir()
    for message, words in {
        "exists. Name a folder that does not": ["--at", tmp_path, "true"],
        "there is no program absent": ["absent"],
        "io_size: ": ["--io-size=5000", "true"],
    }.items():
        assert message in home.command("exec", "--tenant=sim", *words, status=2)[1]


def test_a_lost_write_fails_the_command_even_if_the_program_ignores_it(tenant, files, tmp_path):
    put(files, tmp_path, "kept", b"k" * 20 * MIB)
    with pytest.raises(NoSpaceError, match="the volume is full"):
        put(files, tmp_path, "kept", bytes(20 * MIB), replace=True)
    assert get(files, tmp_path, "kept") == b"k" * 20 * MIB
    program = (
        "import contextlib, os\n"
        "fd = os.open('/opf/a', os.O_WRONLY | os.O_CREAT)\n"
        "for call in [lambda: os.write(fd, bytes(4 << 20))] * 3 + [lambda: os.write(fd, b'x')]:\n"
        "    with contextlib.suppress(OSError): call()"
    )
    result = python(tenant, program)
    assert (result.status, result.problem.split(":")[1]) == (1, " the volume is full")
    states = [(each.name, each.size_bytes, each.state) for each in files.list().files]
    assert states == [("a", 8 * MIB, "incomplete"), ("kept", 20 * MIB, "closed")]


def test_writers_of_one_file_never_hide_or_overwrite_each_other(tenant, files, tmp_path):
    program = (
        "import os\n"
        "first, second, last = (os.open('/opf/a', os.O_WRONLY | os.O_CREAT | more)\n"
        "                       for more in (0, 0, os.O_APPEND))\n"
        "os.write(first, b'1'), os.pwrite(second, b'2', 5000), os.close(first)\n"
        "try: os.write(last, b'3')\n"
        "except OSError: os.kill(os.getpid(), 9)"
    )
    assert python(tenant, program).status == 137
    assert get(files, tmp_path, "a").rstrip(b"\0") == b"1" + bytes(4999) + b"2"


def test_a_descriptor_that_is_closed_unseen_captures_no_other_file(tenant, files, tmp_path):
    program = (
        "import os, sys\n"
        "fd = os.open('/opf/a', os.O_WRONLY | os.O_CREAT)\n"
        "os.write(fd, b'ours'), os.closerange(fd, fd + 1)\n"
        "assert os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT) == fd\n"
        "os.write(fd, b'theirs')"
    )
    assert python(tenant, program, tmp_path / "b").status == 0
    assert (get(files, tmp_path, "a"), (tmp_path / "b").read_bytes()) == (b"ours", b"theirs")


WRITER = """
import os, sys
fd = os.open('/opf/a', os.O_WRONLY | os.O_CREAT)
os.write(fd, b'a' * (20 << 20))
print(flush=True)
input()
os.pwrite(fd, b'a' * (20 << 20), 0)
os.fsync(fd)
"""


def paused_writer(home):
    command = ["exec", "--tenant=sim", "--mpicc=none", sys.executable, "-c", WRITER]
    writer = home.cleanup.enter_context(start(*command, env=home.env, stdin=subprocess.PIPE))
    assert writer.stdout.readline() == "\n"
    return writer


def test_a_file_that_is_deleted_under_its_writer_harms_no_other(home, tenant, files, tmp_path):
    writer = paused_writer(home)
    files.remove("a")
    assert python(tenant, "open('/opf/b', 'w').truncate(29 << 20)").status == 0
    assert "a was deleted while it was open" in writer.communicate("\n")[1]
    assert writer.returncode == 1
    assert get(files, tmp_path, "b") == bytes(29 * MIB)


@pytest.mark.usefixtures("tenant")
def test_writes_that_a_restarted_target_may_have_lost_are_an_error(home):
    writer = paused_writer(home)
    home.kill_target()
    home.up()
    assert "Input/output error" in writer.communicate("\n")[1]
    assert writer.returncode == 1


def write_header(host, rest):
    host.write(0, b"OPFFILES" + struct.pack("<I", crc32c(rest)) + rest)


def write_format_1(host, table, *, version=1, lock=0):
    """By docs/guides/files.md alone."""
    fields = struct.pack("<IQQIIII", version, 5, lock, 2, len(table), crc32c(table), 2)
    host.write(CHUNK + 2 * 512 * KIB, table.ljust(4096, b"\0"))
    write_header(host, fields.ljust(4084, b"\0"))


def unlock(host):
    rest = bytearray(host.read(0, 4096)[12:])
    rest[12:20] = bytes(8)
    write_header(host, rest)


def chunks_in_use(host):
    area, length = struct.unpack_from("<II", host.read(0, 4096), 32)
    table, found = host.read(CHUNK + area * 512 * KIB, 4096)[:length], set()
    while table:
        name, count = struct.unpack_from("<II", table, 32)
        runs, table = table[40 + name :][: 8 * count], table[40 + name + 8 * count :]
        found |= {at + n for at, size in struct.iter_unpack("<II", runs) for n in range(size)}
    return found


def test_format_1_opens_whole_even_if_its_last_user_died_with_the_lock(
    home, tenant, files, tmp_path
):
    host, data = home.host(tenant), random.randbytes(CHUNK + 4096)
    table = struct.pack("<QQQIIII", 77, CHUNK + 5, 10**9, 0, 0, 3, 2) + b"d/f"
    table += struct.pack("<IIII", 50, 1, 40, 1)
    host.write(50 * CHUNK, data[:CHUNK])
    host.write(40 * CHUNK, data[CHUNK:])
    write_format_1(host, table, version=2)
    with pytest.raises(TargetError, match="stored by a later nvmeopf"):
        files.prepare()
    write_format_1(host, table[:-1])
    with pytest.raises(TargetError, match="file table is damaged"):
        files.prepare()
    write_format_1(host, table, lock=123)
    assert get(files, tmp_path, "d/f") == data[: CHUNK + 5]


@pytest.mark.slow
@pytest.mark.guard
def test_a_power_cut_at_any_step_leaves_the_old_file_or_the_new_and_free_space_zero(
    drive, home_on_drive, tmp_path
):
    home = home_on_drive
    tenant = home.add(size="3MiB")
    files, stored, outcomes = VolumeFiles.of(tenant), os.urandom(70_000), set()
    put(files, tmp_path, "f", stored)
    for steps in range(3, 28, 6):
        new = os.urandom(70_000)
        drive.cut_power(after=steps, seed=steps)
        with suppress(TargetError):
            put(files, tmp_path, "f", new, replace=True)
            stored = new
        drive.cut_power(seed=steps)
        home.kill_target()
        drive.restore_power()
        host = home.up().host(tenant)
        # Or each round would wait for the dead holder's lock.
        unlock(host)
        found = get(files, tmp_path, "f")
        assert found in (stored, new)
        outcomes.add(found == new)
        stored = found
        for chunk in set(range(33, 48)) - chunks_in_use(host):
            assert host.read(chunk * CHUNK, CHUNK) == bytes(CHUNK)
        files.format()
        put(files, tmp_path, "f", stored)
    home.cluster.down()
    assert outcomes == {False, True}
