"""Shared memory as applications and operators meet it."""

import errno
import json
import os
import random
import select
import shutil
import signal
import subprocess

import pytest

from nvmeopf import InputError, Tuning, build, execute, run
from nvmeopf.units import MIB
from tests.support.bench import eventually, finish_load
from tests.support.command import rows
from tests.support.home import address_of, target_spec
from tests.support.hosts import libopf
from tests.support.hosts.libopf import LS, PLAIN, SHM_ONLY, TCP_ONLY
from tests.support.hosts.rawhost import BLOCK, READ, io
from tests.support.hosts.rawshm import SHM, regions
from tests.support.mpi import mpirun, particles
from tests.support.network import Network, needs_root


@pytest.fixture(autouse=True)
def _auto(monkeypatch):
    monkeypatch.delenv("OPF_CHANNEL")


def channels(home):
    (target,) = home.cluster.status().targets
    return {name: (each.shm, each.tcp) for name, each in target.channels.items()}


def test_a_local_host_moves_by_itself_and_its_own_buffers_are_not_copied(bench):
    tenant = bench.tenant()
    host = bench.host(tenant, flags=libopf.HEADER_DIGEST | libopf.DATA_DIGEST)
    assert (host.info.has_shm, host.info.why_tcp) == (1, None)
    out, back = host.alloc(MIB), host.alloc(MIB)
    out.raw = random.randbytes(MIB)
    host.write(BLOCK, out)
    assert host.wait(host.submit("read", [back], (BLOCK, MIB))) == [0]
    assert (back.raw, host.info.copies) == (out.raw, 0)
    assert (host.read(BLOCK, MIB), host.info.copies) == (out.raw, 1)
    assert bench.host(tenant, flags=TCP_ONLY).read(BLOCK, MIB) == out.raw
    counts = bench.counts(tenant)
    assert (counts["connections"], counts["shm_connections"]) == (2, 1)


def test_buffers_work_past_the_regions_end_on_tcp_and_with_another_host(bench):
    tenant = bench.tenant()
    host, far = bench.host(tenant, buffer_size=2 * BLOCK), bench.host(tenant, flags=TCP_ONLY)
    first, _second, beyond = (host.alloc(BLOCK) for _ in range(3))
    for writer, buffer in ((host, beyond), (far, first), (host, far.alloc(BLOCK))):
        buffer.raw = random.randbytes(BLOCK)
        writer.write(0, buffer)
        assert far.read(0, BLOCK) == buffer.raw
    assert host.info.copies == 2
    host.call("free", first)
    host.write(0, host.alloc(BLOCK))
    assert host.info.copies == 2


def test_options_of_another_size_than_the_released_one_are_refused(bench):
    with pytest.raises(OSError, match=r"options\.size is wrong"):
        bench.host(bench.tenant(), size=libopf.Options.shm_folder.offset)


def test_classes_windows_and_the_other_commands_are_as_on_tcp(bench):
    tenant = bench.tenant(window=16)
    host = bench.host(tenant, flags=SHM_ONLY)
    host.write(0, b"a" * 2 * BLOCK, LS)
    before = host.info.completions
    assert host.wait(*[host.start_read(0, BLOCK) for _ in range(64)]) == [0] * 64
    assert (host.info.completions - before, bench.counts(tenant)["ls_ios"]) == (4, 1)
    for status in (0, 0x285):
        swap = host.submit("compare_and_write", [b"a" * BLOCK, b"b" * BLOCK], (0, BLOCK))
        assert host.wait(swap) == [status]
    assert host.wait(host.submit("deallocate", (), (BLOCK, BLOCK)), host.submit("flush")) == [0, 0]
    assert host.read(0, 2 * BLOCK) == b"b" * BLOCK + bytes(BLOCK)


def test_a_host_falls_back_to_tcp_and_can_say_why(bench, start_target, monkeypatch):
    bench.call("opf_set_options", shm_limit=64 * MIB)
    stock, tenant = start_target(stack="stock").memory(), bench.tenant()
    for where, who, options, why in [
        (stock, stock.tenant(), {}, "does not speak it"),
        (bench, bench.tenant("far", channel="tcp"), {}, "the tenant has channel tcp"),
        (bench, tenant, {"depth": 128}, "shm_limit"),
    ]:
        host = where.host(who, **options)
        assert why in host.info.why_tcp.decode()
        host.write(0, b"f" * 32 * BLOCK)
        assert host.read(0, 32 * BLOCK) == b"f" * 32 * BLOCK
        with pytest.raises(OSError, match=why) as caught:
            where.host(who, flags=SHM_ONLY, **options)
        assert caught.value.errno == errno.ENOTSUP
    assert bench.host(tenant, depth=8).info.has_shm
    assert not bench.host(tenant, depth=8, flags=PLAIN).info.has_shm
    monkeypatch.setenv("OPF_CHANNEL", "pigeon")
    with pytest.raises(OSError, match="OPF_CHANNEL"):
        bench.host(tenant)


def test_an_event_loop_is_woken(bench):
    host = bench.host(bench.tenant(), flags=SHM_ONLY)
    descriptor = host.call("fd")
    for _ in range(200):
        request = host.start_read(0, BLOCK)
        host.call("poll")
        while request.status is None:
            assert select.select([descriptor], [], [], 20)[0]
            host.call("poll")
        assert request.status == 0


def test_a_dead_target_fails_all_requests_and_leaves_the_application_its_buffers(bench):
    before, host = regions(os.getpid()), bench.host(bench.tenant())
    buffer = host.alloc(BLOCK)
    buffer.raw = b"k" * BLOCK
    bench.kill()
    requests = [host.start_write(0, buffer) for _ in range(20)]
    assert set(host.wait(*requests)) == {-errno.ECONNRESET}
    assert (buffer.raw, regions(os.getpid())) == (b"k" * BLOCK, before + 1)
    host.close()
    assert regions(os.getpid()) == before


def test_a_write_that_timed_out_does_not_carry_its_buffers_next_contents(bench):
    tenant = bench.tenant()
    host, witness = bench.host(tenant, timeout_ms=500), bench.host(tenant)
    buffer = host.alloc(BLOCK)
    buffer.raw = b"w" * BLOCK
    host.write(BLOCK, buffer)
    bench.target.process.send_signal(signal.SIGSTOP)
    try:
        assert host.wait(host.start_write(0, buffer)) == [-errno.ETIMEDOUT]
        buffer.raw = b"!" * BLOCK
    finally:
        bench.target.process.send_signal(signal.SIGCONT)
    host.close()
    eventually(lambda: bench.counts(tenant)["connections"] == 1)
    assert witness.read(0, BLOCK) in (b"w" * BLOCK, bytes(BLOCK))


@pytest.mark.parametrize("device", ["ram", "disk", "model", "slow"])
def test_the_generator_verifies_data_on_every_kind_of_device(bench, device, tmp_path):
    bench.file(tmp_path / "disk.img", 64 * MIB).slow_device()
    bench.add_device(kind="model", name="model", size=32 * MIB, slowdown=1)
    kinds = {"small": "--depth=64", "large": "--depth=8 --io-size=524288", "copy": "--copy"}
    workloads = {bench.tenant(name, device=device): each for name, each in kinds.items()}
    found = bench.load("--seconds=0.2 --verify --pattern=randrw", workloads).values()
    assert [(each["channel"], each["verified"] > 0) for each in found] == [("shm", True)] * 3


@pytest.mark.parametrize("channel", ["tcp", "shm"])
@pytest.mark.parametrize("poll", ["0", "50", "auto"])
def test_a_host_that_sleeps_misses_no_completion(bench, channel, poll):
    options = f"--channel={channel} --busy-poll={poll} --verify --pattern=randrw --depth=3"
    found = bench.load("--seconds=0.2 --timeout=20", {bench.tenant(): options})["t"]
    assert (found["channel"], found["errors"]) == (channel, 0)


# The control plane


def test_status_and_statistics_show_each_tenants_channel(home):
    near, mixed, _idle = (home.add(name) for name in ("near", "mixed", "idle"))
    for tenant, flags in ((near, 0), (mixed, 0), (mixed, TCP_ONLY), (mixed, PLAIN)):
        home.host(tenant, flags=flags)
    assert channels(home) == {"mixed": (1, 2), "near": (1, 0)}
    lines = [line.split() for line in home.invoke("status").output.splitlines()]
    assert ["mixed", "t", "1", "2"] in lines
    metrics = home.serve().http.get("/metrics").text.splitlines()
    shown = [line for line in metrics if line.startswith("nvmeopf_tenant_shm_connections{")]
    assert sorted(float(line.split()[-1]) for line in shown) == [0, 1, 1]


def test_a_tenants_channel_binds_new_connections_and_survives_the_stores_loss(home):
    tenant = home.add(channel="tcp")
    earlier = home.host(tenant)
    assert home.invoke("tenant", "set", "a", "--channel=SHM").exit_code == 0
    assert earlier.read(0, BLOCK) == home.host(tenant).read(0, BLOCK)
    assert channels(home) == {"a": (1, 1)}
    with pytest.raises(InputError, match="channel: must be 'auto', 'tcp' or 'shm'"):
        home.invoke("tenant", "set", "a", "--channel=rdma")

    spec = home.cluster.spec().targets["t"].model_dump(exclude_none=True)
    home.kill_target()
    home.lose_store()
    home.up(adopt=True, t=spec)
    assert home.tenants.get("a").channel == "shm"
    with pytest.raises(OSError, match="channel shm"):
        home.host(tenant, flags=TCP_ONLY)
    with pytest.raises(PermissionError):
        home.host(tenant, flags=PLAIN)
    assert "has channel shm, which its host" in home.daemon().log.read_text()
    staying = home.controller(tenant).io_queue(opf=True, features=SHM)
    staying.send(io(READ, 1))
    assert not any(pdu.data for pdu in staying.until_closed())


def test_deleting_a_tenant_cuts_off_its_region(home):
    tenant = home.add()
    load = home.start_load("--seconds=60", tenant, "--pattern=write --depth=32")
    eventually(lambda: channels(home) == {"a": (1, 0)})
    home.tenants.delete("a")
    assert finish_load(load, status=1)["a"]["errors"]
    eventually(lambda: regions(home.daemon().pid) == 0)
    assert home.host(home.add("b")).read(0, MIB) == bytes(MIB)


@needs_root
def test_a_container_needs_only_the_folder_and_any_user_will_do(new_home, own_tmp):
    own_tmp.chmod(0o755)
    program = shutil.copy(build().load, own_tmp)
    (mounted := own_tmp / "shm").mkdir()
    with Network() as network:
        container = network.add("c", deployed=False)
        home = new_home().up(nodes={"here": {"address": network.address}}, t=target_spec())
        where = [f"--{key}={value}" for key, value in address_of(home.add()).items()]
        inside = ["nsenter", f"--target={container.init}", "--net", "unshare", "--mount", "--ipc"]
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        load = [program, "--seconds=0.1", "--warmup=0", "--verify", "--tenant=a", *where]
        targets_folder = home.cluster.status().targets[0].shm_folder
        for folder, channel in ((mounted, "tcp"), (targets_folder, "shm")):
            mount = ["sh", "-ec", 'mount --bind -o ro "$0" "$OPF_SHM_FOLDER"; "$@"', folder]
            env = {**os.environ, "OPF_SHM_FOLDER": str(mounted)}
            output = subprocess.check_output([*inside, *mount, *nobody, *load], env=env)
            assert json.loads(output)["tenants"][0]["channel"] == channel


def test_an_hdf5_program_uses_it(home, local_mpi):
    tenant = home.add(size="48MiB")
    for action, channel, used in (("write", None, "shm"), ("read", "tcp", "tcp")):
        command = mpirun(2, particles(), action, "/opf/p.h5", "--particles=100003")
        result = execute(tenant, command, tuning=Tuning(channel=channel))
        assert (result.status, [each.channel for each in result.processes]) == (0, [used] * 2)


@pytest.mark.parametrize("tool", ["load", "perf"])
def test_an_experiment_records_the_channel_and_splits_the_latency(tool, tmp_path):
    experiment = {"tenants": {"tc": {"class": "throughput", "depth": 4}}, "tool": tool}
    experiment |= {"device": {"kind": "model", "slowdown": 8}}
    experiment |= {"sweep": {"stack": ["stock", "opf"], "channel": ["tcp", "auto"]}}
    assert run(experiment | {"seconds": 0.2, "warmup": 0, "repeats": 1}, tmp_path).invalid == []
    stock, *ours = rows(tmp_path)
    assert (stock["channel_used"], stock["device_us"]) == ("tcp", "")
    assert [row["channel_used"] for row in ours] == ["tcp", "shm"]
    for row in ours:
        device, other, mean = (float(row[f"{part}_us"]) for part in ("device", "other", "mean"))
        # The model takes at least this long for a read, and the host waits for all of it.
        assert 8 * 80 <= device <= device + other < 1.2 * mean
