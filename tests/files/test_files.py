"""The commands for a volume's files, and the file table: its formats, its damage and its size."""

import fcntl
import os
import random
import struct
import subprocess
import sys
from contextlib import ExitStack, suppress
from itertools import count

import pytest

from nvmeopf import ConflictError, NoSpaceError, TargetError, VolumeFiles, execute, mount
from nvmeopf.spdk.build import build_part
from nvmeopf.units import KIB, MIB
from tests.files.mounts import variables
from tests.support.command import start
from tests.support.hosts.rawhost import BLOCK, crc32c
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


@pytest.mark.slow
@pytest.mark.guard
def test_the_commands_copy_list_and_remove(home, tenant, tmp_path):
    data, name = os.urandom(9 * MIB + 1), 'run 1/-$(x) "é".h5'
    (tmp_path / "a").write_bytes(data)
    (tmp_path / "empty").touch()
    assert "sim has no files yet" in home.command("files", "list", "sim", status=2)[1]
    home.command("files", "put", "sim", tmp_path / "a", name)
    home.command("files", "put", "sim", tmp_path / "empty")
    home.command("files", "put", "sim", tmp_path / "empty", "run 1/")
    home.command("files", "get", "sim", "run 1/empty", f"{tmp_path}/new/folder/")
    assert (tmp_path / "new/folder/empty").is_file()
    home.command("files", "rm", "sim", "run 1/empty")
    listed = home.json("files", "list", "sim")
    sizes = [(each["name"], each["size_bytes"]) for each in listed["files"]]
    assert sizes == [("empty", 0), (name, len(data))]
    assert 9 * MIB < listed["capacity_bytes"] - listed["free_bytes"] < 9 * MIB + 9 * CHUNK
    home.command("files", "get", "sim", name, tmp_path)
    assert (tmp_path / name.partition("/")[2]).read_bytes() == data

    refusals = {
        ("put", tmp_path / "empty", name): "File exists",
        ("put", tmp_path / "empty", "run 1", "--force"): "Is a directory",
        ("put", tmp_path / "empty", "empty/x"): "Not a directory",
        ("put", tmp_path / "empty", "../x"): "is not a name on a volume",
        ("put", tmp_path / "absent"): "cannot read",
        ("get", "empty", tmp_path / "a"): "exists",
        ("get", "absent", tmp_path / "a", "--force"): "absent: No such file",
        ("rm", "run 1"): "Directory not empty",
        ("check", "--repair"): "add --yes",
        ("format",): "add --yes",
    }
    for (command, *arguments), message in refusals.items():
        assert message in home.command("files", command, "sim", *arguments, status=2)[1]
    assert VolumeFiles.of(tenant).list().model_dump(mode="json") == listed
    assert (tmp_path / "a").read_bytes() == data
    home.command("files", "rm", "sim", name, "empty")
    assert VolumeFiles.of(tenant).list().free_bytes == listed["free_bytes"] + 9 * MIB + BLOCK
    assert "is sound" in home.command("files", "check", "sim")[0]


def contents(folder):
    return {
        path.relative_to(folder): path.readlink()
        if path.is_symlink()
        else (path.stat().st_mode, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


@pytest.mark.usefixtures("tenant")
def test_folders_and_names_that_are_not_utf_8_are_copied(home, tmp_path, monkeypatch):
    odd = os.fsdecode(b"caf\xe9's")
    (tmp_path / "run/empty/er").mkdir(parents=True)
    (tmp_path / "run/empty/link").symlink_to("../tool")
    (tmp_path / "run" / odd).write_text("odd")
    (tmp_path / "run/tool").write_text("#!/bin/sh")
    (tmp_path / "run/tool").chmod(0o755)
    (copies := tmp_path / "copies").mkdir()
    home.command("files", "put", "sim", f"{tmp_path}/run/")
    home.command("files", "get", "sim", "run/", copies)
    assert contents(copies / "run") == contents(tmp_path / "run")
    assert "File exists" in home.command("files", "put", "sim", tmp_path / "run", status=2)[1]
    home.command("files", "put", "sim", tmp_path / "run", "--force")

    assert home.json("files", "list", "sim")["files"][0]["name"] == f"run/{odd}"
    shown = home.command("files", "list", "sim")[0].splitlines()[2].split()[0]
    typed = subprocess.check_output(["bash", "-c", f"printf %s {shown}"])
    home.command("files", "get", "sim", os.fsdecode(typed), copies)
    assert (copies / odd).read_text() == "odd"

    home.command("files", "rm", "sim", "run", "--recursive")
    monkeypatch.setenv("NVMEOPF_HOME", str(home.path))
    assert VolumeFiles.of("sim").list().files == []


def test_a_volume_with_other_data_is_left_alone_until_it_is_formatted(
    home, tenant, files, tmp_path
):
    host = home.host(tenant)
    data = store(host, 31 * MIB)
    with pytest.raises(ConflictError, match=r"holds other data.* nvmeopf files format sim"):
        python(tenant, "pass")
    assert (host.read(0, 4096), host.read(31 * MIB, len(data))) == (bytes(4096), data)
    files.format()
    assert files.check().problems == []
    assert host.read(31 * MIB, len(data)) == bytes(len(data))


def test_a_lost_write_fails_the_command_even_if_the_program_ignores_it(tenant, files, tmp_path):
    put(files, tmp_path, "kept", b"k" * 20 * MIB)
    with pytest.raises(NoSpaceError, match="the volume is full: kept cannot grow"):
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
    assert states == [
        ("a", len(get(files, tmp_path, "a")), "incomplete"),
        ("kept", 20 * MIB, "closed"),
    ]
    assert 8 * MIB <= states[0][1] < 12 * MIB


def test_a_put_that_is_killed_gives_its_space_back(tenant, files):
    files.prepare()
    before, tool = files.list(), build_part("files") / "bin/opf-files"
    options = {"env": variables(tenant.connect), "stdin": subprocess.PIPE}
    with subprocess.Popen([tool, "put", "f"], **options) as killed:
        killed.stdin.write(bytes(17 * MIB))
        assert files.list().free_bytes <= before.free_bytes - 16 * MIB
        killed.kill()
    assert files.list() == before


def test_a_volume_in_use_is_neither_formatted_nor_repaired(home, tenant, files, tmp_path):
    put(files, tmp_path, "a", b"kept")
    program = "file = open('/opf/a'); print(flush=True); input(); print(file.read())"
    command = ["exec", "--tenant=sim", "--mpicc=none", sys.executable, "-c", program]
    reader = home.cleanup.enter_context(start(*command, env=home.env, stdin=subprocess.PIPE))
    assert reader.stdout.readline() == "\n"
    for change in files.format, lambda: files.check(repair=True):
        with pytest.raises(ConflictError, match="the volume is in use"):
            change()
    assert files.check().problems == []
    assert reader.communicate("\n")[0] == "kept\n"


# Damage. The places are those of docs/reference/file-table.md.


def checkpoints(host):
    """The position and the first block of each, the latest first."""
    root = host.read(0, BLOCK)
    return [struct.unpack_from("<QQ", root, at) for at in (32, 80)]


def spoil(host, block):
    data = bytearray(host.read(block * BLOCK, BLOCK))
    data[100] ^= 1
    host.write(block * BLOCK, bytes(data))


def problems(files, **options):
    return [(each.text, each.mended) for each in files.check(**options).problems]


def put_many(files, folder, name, many):
    """Long names fill the log quickly."""
    (folder / name).mkdir()
    for number in range(many):
        (folder / name / f"{number:0250}").write_text(str(number) * (number % 50 == 0))
    files.put(folder / name, name)


def test_a_damaged_checkpoint_falls_back_on_the_one_before(home, tenant, files, tmp_path):
    host = home.host(tenant)
    put_many(files, tmp_path, "many", 2000)
    latest, previous = checkpoints(host)
    assert latest[0] > previous[0] > BLOCK
    listed = files.list()
    spoil(host, latest[1])
    assert files.list() == listed
    assert get(files, tmp_path, f"many/{1950:0250}") == b"1950"
    damage = "the table's latest checkpoint is damaged, but nothing is lost"
    assert damage in home.command("files", "check", "sim", status=1)[0]
    assert problems(files, repair=True) == [(damage, True)]
    assert (problems(files), files.list().files) == ([], listed.files)

    for _, block in checkpoints(host):
        spoil(host, block)
    with pytest.raises(TargetError, match="file table is damaged"):
        files.list()
    assert [mended for _, mended in problems(files, repair=True)] == [False]


def test_a_damaged_log_is_refused_until_it_is_repaired(home, tenant, files, tmp_path):
    host = home.host(tenant)
    put(files, tmp_path, "first", b"1")
    put_many(files, tmp_path, "many", 40)
    put(files, tmp_path, "last", b"2")
    spoil(host, 16 + 3)
    host.close()
    with pytest.raises(TargetError, match="file table is damaged: run nvmeopf files check"):
        files.list()
    damage = "block 3 of the log is damaged, and its changes are lost"
    assert problems(files) == [(damage, False)]
    assert problems(files, repair=True)[0] == (damage, True)
    assert problems(files) == []
    assert [get(files, tmp_path, name) for name in ("first", "last")] == [b"1", b"2"]
    assert 30 < len(files.list().files) < 42


def test_free_space_that_is_not_zero_is_found_and_wiped(home, tenant, files, tmp_path):
    put(files, tmp_path, "a", b"kept")
    host = home.host(tenant)
    host.write(20 * MIB, b"x" * 2 * BLOCK)
    (found,) = problems(files)
    assert found[0].startswith("2 free blocks are not zero")
    assert problems(files, repair=True) == [(found[0], True)]
    assert (host.read(20 * MIB, BLOCK), get(files, tmp_path, "a")) == (bytes(BLOCK), b"kept")


@pytest.mark.slow
@pytest.mark.guard
def test_the_log_goes_round_on_a_full_volume_whose_table_still_grows(home, tmp_path):
    tenant, folder = home.add(size="3MiB"), tmp_path / "mount"
    folder.mkdir()
    small, big = [folder / str(number) for number in range(800)], folder / "big"
    with mount(tenant, folder), ExitStack() as held:
        for path in small:
            path.touch()
        with big.open("wb") as file, pytest.raises(OSError, match="No space"):  # noqa: PT012
            for end in count(step=BLOCK):
                os.posix_fallocate(file.fileno(), end, BLOCK)
        for path in small:
            fcntl.flock(held.enter_context(path.open()), fcntl.LOCK_SH)
        with pytest.raises(OSError, match="No space"):
            small[0].rename(folder / ("x" * 1000))
        for _ in range(3000):
            big.rename(folder / "bag").rename(big)
        big.unlink()
        small[0].rename(folder / ("x" * 1000))
    assert checkpoints(home.host(tenant))[0][0] > 256 * BLOCK
    assert problems(VolumeFiles.of(tenant)) == []


@pytest.mark.slow
@pytest.mark.guard
def test_a_volume_that_files_have_filled_can_be_emptied_and_filled_again(home, tmp_path):
    files, counts = VolumeFiles.of(home.add(size="3MiB")), []
    for name in "ab":
        with pytest.raises(NoSpaceError, match="the volume is full"):
            put_many(files, tmp_path, name, 2500)
        counts.append(len(files.list().files))
        files.remove(name, recursive=True)
    assert counts[0] > 1000
    assert counts[1] > 0.9 * counts[0]
    assert problems(files) == []


# Version 1


def write_header(host, rest):
    host.write(0, b"OPFFILES" + struct.pack("<I", crc32c(rest)) + rest)


def entry_1(name, size=0, runs=(), flags=0, writers=0, opens=0):
    fields = 77, size, 10**9, flags, writers, opens, len(name), len(runs)
    return struct.pack("<QQQHHIII", *fields) + name + b"".join(struct.pack("<II", *n) for n in runs)


def write_version_1(host, table, *, area=2, version=1, lock=0):
    fields = struct.pack("<IQQIIII", version, 5, lock, area, len(table), crc32c(table), 2)
    for at in range(0, 4 * 512 * KIB, CHUNK):
        host.write(CHUNK + at, random.randbytes(CHUNK))
    host.write(CHUNK + area * 512 * KIB, table.ljust(BLOCK, b"\0"))
    write_header(host, fields.ljust(4084, b"\0"))


@pytest.mark.parametrize("area", [1, 2])
def test_a_full_volume_of_version_1_opens_whole(home, tmp_path, area):
    tenant = home.add(size="3MiB")
    files, host, data = VolumeFiles.of(tenant), home.host(tenant), random.randbytes(CHUNK)
    for chunk in range(33, 48):
        host.write(chunk * CHUNK, data if chunk != 33 else data[:5].ljust(CHUNK, b"\0"))
    table = b"".join(
        [
            entry_1(b"d/e/f", CHUNK + 5, [(47, 1), (33, 1)]),
            entry_1(b"d", flags=1),
            entry_1(b"made", flags=1),
            entry_1(b"d/\xff", 9 * CHUNK, [(34, 9)]),
            entry_1(b"", runs=[(43, 1)], flags=2),
            entry_1(b"died", 7, [(44, 1)], writers=1, opens=1),
            entry_1(b"failed", 7, [(45, 1)], flags=4),
            entry_1(b"synced", 7, [(46, 1)], opens=1),
        ]
    )
    write_version_1(host, table, version=3)
    with pytest.raises(TargetError, match="stored by a later nvmeopf"):
        files.prepare()
    write_version_1(host, table[:-1])
    root = host.read(0, BLOCK)
    with pytest.raises(TargetError, match="file table is damaged"):
        files.prepare()
    assert host.read(0, BLOCK) == root

    write_version_1(host, table, area=area)
    odd = os.fsdecode(b"d/\xff")
    expected = {
        "d/e/f": (data + data[:5], "closed"),
        odd: (9 * data, "closed"),
        "died": (data, "open"),
        "failed": (data[:7], "incomplete"),
        "synced": (data[:7], "open"),
    }

    def found():
        listed = files.list().files
        assert {each.modified.timestamp() for each in listed} == {10**9}
        return {each.name: (get(files, tmp_path, each.name), each.state) for each in listed}

    assert found() == expected
    files.remove(odd)
    del expected[odd]
    # Until no checkpoint is the old table.
    for name in "abc":
        put_many(files, tmp_path, name, 400)
        files.remove(name, recursive=True)
    assert checkpoints(host)[1][0] > BLOCK
    assert (found(), problems(files)) == (expected, [])
    files.remove("made")
    assert python(tenant, "open('/opf/synced', 'r+').truncate(9000)").status == 0
    assert get(files, tmp_path, "synced") == data[:7].ljust(9000, b"\0")


@pytest.mark.slow
@pytest.mark.guard
def test_version_1_opens_even_if_its_last_user_died_with_the_lock(home, tenant, files, tmp_path):
    host = home.host(tenant)
    host.write(40 * CHUNK, b"kept".ljust(BLOCK, b"\0"))
    write_version_1(host, entry_1(b"f", 4, [(40, 1)]), lock=123)
    assert get(files, tmp_path, "f") == b"kept"


@pytest.mark.slow
@pytest.mark.guard
def test_a_power_cut_at_any_step_leaves_the_old_file_or_the_new_and_free_space_zero(
    drive, home_on_drive, tmp_path
):
    home = home_on_drive
    files, stored, outcomes = VolumeFiles.of(home.add(size="3MiB")), os.urandom(70_000), set()
    put(files, tmp_path, "f", stored)
    for steps in range(2, 24, 3):
        new = os.urandom(70_000)
        drive.cut_power(after=steps, seed=steps)
        with suppress(TargetError):
            put(files, tmp_path, "f", new, replace=True)
            stored = new
        drive.cut_power(seed=steps)
        home.kill_target()
        drive.restore_power()
        home.up()
        found = get(files, tmp_path, "f")
        assert found in (stored, new)
        outcomes.add(found == new)
        stored = found
        assert (problems(files), len(files.list().files)) == ([], 1)
    home.cluster.down()
    assert outcomes == {False, True}
