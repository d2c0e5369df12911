"""What an operator sees of full filesystems, failed syncs, formats and hosts at their limit."""

import os
import re
import resource
import subprocess
from contextlib import closing

import pytest

from nvmeopf import ConflictError, InputError, NoSpaceError, Service, TargetError, Up
from nvmeopf.units import MIB
from tests.support.bench import eventually
from tests.support.disks import fill, room, small_filesystem
from tests.support.home import file_device, run_sql, target_spec
from tests.support.hosts.rawhost import BLOCK
from tests.support.spdk import PREFIX


@pytest.fixture
def small(tmp_path):
    with small_filesystem(tmp_path / "small") as mounted:
        yield mounted


def problems(home):
    return home.cluster.status().problems


def test_a_tenant_that_the_filesystem_cannot_hold_is_refused_or_goes_elsewhere(small, new_home):
    home = new_home().up(t=target_spec(d=file_device("100GiB", path=str(small / "d.img"))))
    home.add("first", size="16MiB")
    before = home.snapshot()
    too_large = "t/d: the device's filesystem has room for only 160 MiB"
    with pytest.raises(NoSpaceError, match=too_large):
        home.add("large", size="1GiB")
    with pytest.raises(NoSpaceError, match="room for only 160 MiB more"):
        home.set("first", size="1GiB")
    assert home.snapshot() == before
    _, errors = home.command("tenant", "add", "b", "--class=latency", "--size=1Gi", status=2)
    assert "160 MiB" in errors

    spec = home.cluster.spec().model_dump(exclude_none=True)["targets"]["t"]
    home.up(t=spec | {"devices": spec["devices"] | {"e": file_device("256MiB")}})
    assert home.add("y").device == home.add("x", size="200MiB").device == "e"


def test_growth_is_promised_only_by_a_running_target_and_can_be_taken_back(small, new_home):
    home = new_home().up(t=target_spec(d=file_device("100GiB", path=str(small / "d.img"))))
    home.add(size="16MiB")
    home.cluster.down()
    with pytest.raises(TargetError, match="cannot be allocated now"):
        home.set("a", size="1GiB")
    # As a command leaves it that is killed between the store and the target.
    run_sql(home.path / "state.db", "UPDATE tenants SET size = 1 << 30")
    assert "room for only" in home.cluster.up().problems[0]
    with pytest.raises(InputError, match="cannot shrink from 16MiB"):
        home.set("a", size="8MiB")
    assert home.set("a", size="32MiB").state == "active"


def test_on_a_full_filesystem_a_removed_tenants_space_returns(small, new_home):
    home = new_home().up(t=target_spec(d=file_device("100GiB", path=str(small / "d.img"))))
    home.add("large", size="100MiB")
    for number in range(12):
        home.add(f"small{number}", size="4KiB")
    fill(small)
    home.set("small0", add_hosts=["new"] * 31)
    home.tenants.delete("large")
    assert room(small) >= 100 * MIB
    assert problems(home) == []
    home.add("next", size="64MiB")


def test_volumes_without_their_blocks_are_a_problem_until_there_is_room(small, new_home):
    path = small / "d.img"
    home = new_home().up(t=target_spec(d=file_device("1GiB", path=str(path))))
    tenant = home.add(size="100MiB")
    home.host(tenant).write(0, b"x" * BLOCK)
    home.cluster.down()
    subprocess.run(["fallocate", "--punch-hole", "-o9M", "-l900M", path], check=True)
    filler = fill(small)
    (problem,) = home.cluster.up(Up()).problems
    assert problem.startswith("device t/d: its filesystem has no room for the blocks")
    assert "no room for the blocks" in home.command("doctor", status=1)[0]
    assert home.host(tenant).read(0, BLOCK) == b"x" * BLOCK
    filler.unlink()
    eventually(lambda: not problems(home))
    assert path.stat().st_blocks * 512 >= 108 * MIB


def test_a_failed_sync_and_a_failed_wipe_last_as_long_as_their_causes(drive, home_on_drive):
    home = home_on_drive
    host = home.host(home.add("db", size="4MiB"))
    home.add("old", size="12MiB")
    host.write(0, b"x" * BLOCK)
    drive.fail_next_sync()
    assert host.wait(host.submit("flush")) == [0x280]
    assert "writes of db may be lost" in eventually(lambda: problems(home))[0]
    host.close()
    eventually(lambda: not problems(home))

    drive.cut_power()
    home.tenants.delete("old")
    assert "label cannot be written" in problems(home)[0]
    drive.restore_power()
    eventually(lambda: not problems(home) and len(home.live().volumes) == 1)
    eventually(lambda: home.live().devices["d"]["free"] == 12 * MIB)
    home.add("new", size="12MiB")
    home.cluster.down()


def test_a_tenant_at_its_limit_of_queues_is_named(home):
    resource.prlimit(home.daemon().pid, resource.RLIMIT_NOFILE, (200, 200))
    controller = home.controller(home.add("greedy"))
    for _ in range(3):
        controller.io_queue()
    (problem,) = problems(home)
    assert "to greedy (4 queues)" in problem
    assert "200 file descriptors" in problem
    controller.close()
    eventually(lambda: not problems(home))


def test_a_slow_format_shows_its_progress(tmp_path, new_home, monkeypatch):
    """Ramfs can neither punch holes nor allocate, so it gets every zero written."""
    monkeypatch.setattr("nvmeopf.spdk.devices._PROGRESS_SECONDS", 0)
    with small_filesystem(tmp_path / "ram", "ramfs") as folder:
        (path := folder / "d.img").write_bytes(b"x" * 520 * MIB)
        home, said = new_home(), []
        cluster = {"targets": {"t": target_spec(d=file_device(None, path=str(path)))}}
        with closing(Service(home.path, notify=said.append)) as service:
            service.cluster.up(Up(cluster=cluster, erase=["t/d"]))
        assert re.search(r"Formatting t/d: \d+% of 512", "".join(said))
        assert home.host(home.add(size="500MiB")).read(499 * MIB, MIB) == bytes(MIB)
        home.cluster.down()


def test_a_block_size_is_kept_in_the_label(home):
    shown = home.json("tenant", "add", "a", "--class=latency", "--size=4Mi", "--block-size=512")
    assert (shown["block_size"], home.add("b").block_size) == (512, 4096)
    home.host(home.tenants.get("a")).write(512, data := os.urandom(512))
    with pytest.raises(ValueError, match="512 or 4096"):
        home.add("c", block_size=1024)
    home.cluster.down()
    home.lose_store()
    home.up(adopt=True)
    tenant = home.tenants.get("a")
    assert (tenant.block_size, home.host(tenant).read(512, 512)) == (512, data)


def test_a_disk_with_large_sectors_refuses_small_blocks(tmp_path, new_home):
    with small_filesystem(tmp_path / "disk", "ext4", sector=4096) as folder:
        home = new_home().up(t=target_spec(d=file_device(path=str(folder / "d.img"))))
        with pytest.raises(ConflictError, match="sectors of 4096 bytes"):
            home.add(block_size=512)
        home.host(home.add()).write(0, bytes(BLOCK))
        home.cluster.down()


@pytest.mark.parametrize(
    "hostnqn",
    [
        "nqn.2014-08.org.nvmexpress:uuid:0123456789abcdef0123456789abcdef",
        "nqn.2014.08.org.nvmexpress:node_1",
        "nqn.2020-07.3par.example:hôte",
    ],
)
def test_a_host_nqn_that_breaks_the_rules_is_let_in_or_the_spdk_is_named(home, hostnqn):
    if PREFIX:
        with pytest.raises(ConflictError, match=r"SPDK 26\.0. does not take the host NQN"):
            home.add(hosts=[hostnqn])
        return
    assert home.host(home.add(hosts=[hostnqn])).read(0, BLOCK) == bytes(BLOCK)
    assert home.cluster.up(Up()).problems == []


def test_the_printed_line_waits_for_a_target_as_tenant_connect_does(home):
    printed = home.add().connect.command.split()
    script = home.command("tenant", "connect", "a", "--script")[0].split()
    assert {"--reconnect-delay=1", "--ctrl-loss-tmo=-1"} <= set(printed) & set(script)


@pytest.mark.parametrize("address", ["fe80::10", "fe80::10%eth0"])
def test_a_link_local_address_is_refused_as_such(new_home, tmp_path, address):
    (file := tmp_path / "c.yaml").write_text(
        f"nodes: {{n: {{address: '{address}'}}}}\ntargets: {{t: {{}}}}"
    )
    assert "is link-local" in new_home().command("up", str(file), status=2)[1]


def test_only_a_drive_has_a_drives_settings(new_home):
    with pytest.raises(InputError, match="only an nvme device"):
        new_home().up(t=target_spec(d=file_device(write_zeroes=False)))
