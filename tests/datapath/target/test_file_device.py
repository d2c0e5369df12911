"""Files and block devices beneath volumes, with io_uring and without it."""

import errno
import os
import random
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from nvmeopf.spdk.config import TargetConfig
from nvmeopf.units import KIB, MIB
from tests.support.bench import Bench, eventually, running_target
from tests.support.disks import loop_device, small_filesystem
from tests.support.forbid import without_call
from tests.support.hosts.libopf import FUA
from tests.support.hosts.rawhost import BLOCK
from tests.support.spdk import two_cores

pytestmark = [pytest.mark.slow, pytest.mark.guard]

WRITE_FAULT = 0x280
ENGINES = {"io_uring": (), "threads": without_call("io_uring_setup", "EPERM")}


@pytest.fixture
def start(cleanup):
    def start(enter=()):
        config = TargetConfig(core=two_cores()[0])
        return Bench(cleanup.enter_context(running_target(config, enter)), cleanup)

    return start


def add(bench, name, path, size=None):
    """Format `path`, which is first made if it has a size."""
    if size:
        with path.open("xb") as file:
            file.truncate(size)
    bench.call("opf_file_open", name=name, path=str(path))
    bench.call("opf_device_format", bdev=name)
    return name


def described(bench, name):
    return bench.call("bdev_get_bdevs", name=name)[0]["driver_specific"]


@contextmanager
def frozen(folder):
    """Every call that would change the filesystem waits."""
    subprocess.run(["fsfreeze", "--freeze", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["fsfreeze", "--unfreeze", folder], check=True)


def cores_of_kernel_workers(bench):
    cores = set()
    for thread in Path(f"/proc/{bench.target.process.pid}/task").iterdir():
        # An idle one may end.
        with suppress(OSError):
            if (thread / "comm").read_text().startswith("iou-wrk"):
                cores |= os.sched_getaffinity(int(thread.name))
    return cores


def send(host, requests):
    host.call("poll")
    return [(host, request) for request in requests]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_core_serves_on_while_calls_on_its_files_are_stuck(start, cleanup, tmp_path, engine):
    outer = cleanup.enter_context(small_filesystem(tmp_path / "outer", "ext4"))
    # The disks of these two stop when the outer filesystem does, and their queues fill.
    inner = cleanup.enter_context(small_filesystem(outer / "inner", "ext4", 64 * MIB))
    loop = cleanup.enter_context(loop_device(outer / "loop.img"))
    bench = start(ENGINES[engine])
    add(bench, "frozen", outer / "disk.img", 32 * MIB)
    add(bench, "inner", inner / "disk.img", 32 * MIB)
    add(bench, "loop", loop)
    add(bench, "sound", tmp_path / "disk.img", 32 * MIB)
    assert described(bench, "frozen")["engine"] == engine

    def host(name, device, tenant_class="throughput"):
        tenant = bench.tenant(name, tenant_class, device, 4 * MIB, block_size=512)
        return tenant, bench.host(tenant, queue_size=128)

    writers = [host(f"{on}{n}", on) for on in ("frozen", "inner", "loop") for n in range(2)]
    _, beside = host("beside", "frozen", "latency")
    _, clearer = host("clearer", "frozen", "latency")
    _, other = host("other", "sound")
    clearer.write(0, b"c" * MIB)
    with frozen(outer):
        stuck = send(clearer, [clearer.submit("write_zeroes", numbers=(0, MIB))])
        for _, writer in writers:
            # Whole blocks and parts of blocks, all unwritten so far.
            sizes = enumerate([BLOCK, 512] * 50)
            stuck += send(writer, [writer.start_write(n * 8 * KIB, b"w" * s) for n, s in sizes])
            stuck += send(writer, [writer.start_read(2 * MIB, BLOCK)])
        for _ in range(20):
            other.write(0, b"o" * BLOCK)
            other.flush()
            assert other.read(0, BLOCK) == b"o" * BLOCK
        # An LS read waits for no TC write, and a flush for no clearing.
        assert beside.read(0, BLOCK) == bytes(BLOCK)
        beside.flush()
        clearer.call("poll")
        assert stuck[0][1].status is None
        if engine == "io_uring" and len(os.sched_getaffinity(0)) > 2:
            cores = cores_of_kernel_workers(bench)
            assert cores
            assert two_cores()[0] not in cores
        add(bench, "new", tmp_path / "new.img", 16 * MIB)
        bench.call("opf_file_close", name="new")
    assert {host.wait(request)[0] for host, request in stuck} == {0}
    assert clearer.read(0, MIB) == bytes(MIB)
    for _, writer in writers:
        assert writer.read(0, 16 * KIB) == b"w" * BLOCK + bytes(BLOCK) + b"w" * 512 + bytes(7680)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("io_uring_setup", "ENOSYS"),
        ("io_uring_setup", "ENOMEM"),
        ("io_uring_register", "EINVAL"),
        ("io_uring_enter", "EPERM"),
    ],
)
def test_threads_stand_in_for_io_uring_and_the_target_says_so_once(start, tmp_path, call, error):
    bench = start(without_call(call, error))
    for name in "ab":
        add(bench, name, tmp_path / name, 16 * MIB)
        found = described(bench, name)
        assert (found["engine"], found["io_uring_error"]) == (
            "threads",
            os.strerror(getattr(errno, error)),
        )
    tenant = bench.tenant(device="a", size=2 * MIB)
    assert bench.load("--seconds=0.1 --verify", {tenant: "--pattern=randrw --depth=64"})
    assert bench.target.read_log().count("Cannot use io_uring") == 1


@pytest.mark.parametrize(
    ("kind", "engine"), [("file", "io_uring"), ("loop", "io_uring"), ("loop", "threads")]
)
def test_a_fua_write_survives_a_power_cut(drive, cleanup, start, kind, engine):
    path = cleanup.enter_context(loop_device(drive.path)) if kind == "loop" else drive.path
    bench = start(ENGINES[engine])
    tenant = bench.tenant(device=add(bench, "disk", path), size=2 * MIB)
    host, data = bench.host(tenant), os.urandom(2 * BLOCK)
    # Across the end of an extent, so that it has two parts.
    host.write(MIB - BLOCK, data, FUA)
    host.write(0, b"x" * BLOCK)
    drive.cut_power()
    bench.kill()
    drive.restore_power()
    host = start().file(drive.path).export(tenant).host(tenant)
    assert (host.read(MIB - BLOCK, 2 * BLOCK), host.read(0, BLOCK)) == (data, bytes(BLOCK))


def test_a_fua_write_that_fails_does_not_hide_the_loss_of_another_volume(drive, cleanup, start):
    bench = start()
    add(bench, "disk", cleanup.enter_context(loop_device(drive.path)))
    names = ("failing", "unsynced", "durable")
    failing, unsynced, durable = (
        bench.host(bench.tenant(n, device="disk", size=MIB)) for n in names
    )
    durable.write(0, b"d" * BLOCK, FUA)
    unsynced.write(0, b"u" * BLOCK)
    drive.fail_next_sync()
    assert failing.wait(failing.start_write(0, b"f" * BLOCK, FUA)) == [WRITE_FAULT]
    assert unsynced.wait(unsynced.submit("flush")) == [WRITE_FAULT]
    durable.flush()
    eventually(lambda: "a sync has failed" in bench.target.read_log())
    for host in (failing, unsynced):
        assert host.wait(host.start_write(0, b"x" * BLOCK, FUA)) == [WRITE_FAULT]
    durable.write(0, b"D" * BLOCK, FUA)


def test_a_fua_write_on_a_block_device_or_ext4_needs_no_sync_of_ours(cleanup, start, tmp_path):
    folder = cleanup.enter_context(small_filesystem(tmp_path / "small", "ext4"))
    loop = cleanup.enter_context(loop_device(tmp_path / "loop.img"))
    bench = start()
    for device in (add(bench, "file", folder / "disk.img", 16 * MIB), add(bench, "loop", loop)):
        host = bench.host(bench.tenant(device, device=device, size=2 * MIB))
        trace = tmp_path / "trace"
        tracer = ["strace", "-f", "-e", "trace=fdatasync", "-o", trace]
        tracer += ["-p", str(bench.target.process.pid)]
        with subprocess.Popen(tracer, stderr=subprocess.PIPE, text=True) as strace:
            try:
                assert "attached" in strace.stderr.readline()
                host.write(MIB - BLOCK, bytes(2 * BLOCK), FUA)
                host.flush()
            finally:
                strace.terminate()
        assert trace.read_text().count("fdatasync(") == 1


@pytest.mark.parametrize("kind", ["ext4", "loop"])
def test_clearing_scattered_data_leaves_zeros_there_and_only_there(cleanup, start, tmp_path, kind):
    if kind == "loop":
        path, size = cleanup.enter_context(loop_device(tmp_path / "loop.img")), None
    else:
        folder = cleanup.enter_context(small_filesystem(tmp_path / "small", kind))
        path, size = folder / "disk.img", 32 * MIB
    bench = start()
    add(bench, "disk", path, size)
    tenant = bench.tenant("a", device="disk", size=8 * MIB, block_size=512)
    host, expected, chance = bench.host(tenant), bytearray(8 * MIB), random.Random(1)
    neighbour = bench.host(bench.tenant("b", device="disk", size=MIB))
    neighbour.write(0, b"b" * MIB)

    def some_range(longest):
        length = 512 * chance.randint(1, longest // 512)
        return 512 * chance.randint(0, (len(expected) - length) // 512), length

    def content(host):
        return b"".join(host.read(at, MIB) for at in range(0, len(expected), MIB))

    for clear in ("deallocate", "write_zeroes") * 2:
        for at, length in [some_range(MIB), *(some_range(8 * KIB) for _ in range(60))]:
            expected[at : at + length] = b"a" * length
            host.write(at, b"a" * length)
        for at, length in (some_range(3 * MIB), some_range(8 * KIB)):
            expected[at : at + length] = bytes(length)
            assert host.wait(host.submit(clear, numbers=(at, length))) == [0]
        assert content(host) == expected
    host.close()
    bench.remove(tenant)
    assert b"a" * 512 not in path.read_bytes()
    assert neighbour.read(0, MIB) == b"b" * MIB
