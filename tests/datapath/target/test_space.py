"""A volume on a file has its blocks, whatever else becomes of the filesystem."""

import os
import re
import subprocess

import pytest

from nvmeopf import RpcError
from nvmeopf.units import GIB, MIB
from tests.support.bench import eventually
from tests.support.disks import fill, room, small_filesystem


@pytest.fixture(params=["ext4", "tmpfs"])
def folder(request, tmp_path):
    with small_filesystem(tmp_path / "small", request.param) as mounted:
        yield mounted


@pytest.fixture
def bench(folder, start_target):
    return start_target().file(folder / "disk.img", 10 * GIB)


def write_all(host, size):
    data = os.urandom(MIB)
    for offset in range(0, size, MIB):
        host.write(offset, data)
    host.flush()
    assert host.read(size - MIB, MIB) == data


def test_a_size_that_the_filesystem_cannot_hold_is_refused_with_the_room_left(bench, folder):
    first = bench.tenant("first", device="disk", size=32 * MIB)
    before = room(folder), bench.device()
    with pytest.raises(RpcError, match="room for only") as refusal:
        bench.tenant("large", device="disk", size=GIB)
    with pytest.raises(RpcError, match=re.escape(str(refusal.value).partition(": ")[2])):
        bench.call("opf_volume_update", bdev="disk", name=first.volume, size=GIB)
    assert (room(folder), bench.device()) == before
    left = int(re.search(r"(\d+) MiB", str(refusal.value))[1]) * MIB
    assert room(folder) - 18 * MIB < left < room(folder)
    bench.tenant("fits", device="disk", size=left)


def test_accepted_volumes_work_on_a_full_filesystem_also_after_a_trim(bench, folder, start_target):
    tenant, other = (bench.tenant(name, device="disk", size=8 * MIB) for name in "ab")
    bench.call("opf_volume_update", bdev="disk", name=tenant.volume, size=24 * MIB)
    host = bench.host(tenant)
    fill(folder)
    for clear in ("deallocate", "write_zeroes"):
        write_all(host, 24 * MIB)
        assert host.wait(host.submit(clear, numbers=(0, 24 * MIB))) == [0]
        assert host.read(MIB, MIB) == bytes(MIB)
        fill(folder)
    write_all(host, 24 * MIB)
    bench.call("opf_volume_update", bdev="disk", name=other.volume, note="n" * 16000)
    bench.kill()

    bench = start_target().file(folder / "disk.img").export(other)
    write_all(bench.host(other), 8 * MIB)
    assert "problem" not in bench.device()
    bench.call("opf_volume_delete", bdev="disk", name=tenant.volume)
    assert room(folder) >= 23 * MIB


def test_sparse_volumes_get_their_blocks_when_opened_or_as_soon_as_there_is_room(
    bench, folder, start_target
):
    path = folder / "disk.img"
    large = bench.tenant("large", device="disk", size=100 * MIB)
    small = bench.tenant("small", device="disk", size=8 * MIB)
    bench.host(large).write(0, b"x" * MIB)
    bench.kill()
    holes = ["--offset", str(9 * MIB), "--length", str(GIB)]
    subprocess.run(["fallocate", "--punch-hole", *holes, path], check=True)
    with (folder / "other").open("xb") as other:
        os.posix_fallocate(other.fileno(), 0, room(folder) - 40 * MIB)

    bench = start_target().file(path)
    assert "no room" in bench.device()["problem"]
    with pytest.raises(RpcError, match="lacks room even for"):
        bench.tenant("new", device="disk", size=MIB)
    for tenant in (large, small):
        bench.export(tenant)
    filler = fill(folder)
    write_all(bench.host(small), 8 * MIB)
    host = bench.host(large)
    assert host.read(0, MIB) == b"x" * MIB
    assert host.wait(host.start_write(50 * MIB, bytes(MIB))) == [0x081]

    filler.unlink()
    (folder / "other").unlink()
    eventually(lambda: "problem" not in bench.device())
    fill(folder)
    write_all(host, 100 * MIB)
