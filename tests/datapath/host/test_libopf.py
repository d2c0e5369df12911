"""libopf's promises to an application, and opf-load's to its user."""

import errno
import re
import select
import signal
import socket
import subprocess

import pytest

from nvmeopf import build
from nvmeopf.histogram import Histogram
from nvmeopf.paths import shipped
from nvmeopf.system.machine import free_port
from nvmeopf.units import MIB
from tests.support.bench import eventually, finish_load
from tests.support.hosts.libopf import LS, TC, Host
from tests.support.hosts.rawhost import BLOCK


def test_the_manuals_example_builds_and_runs(bench, tmp_path):
    manual = (shipped("docs") / "reference/libopf.md").read_text()
    (source,) = re.findall(r"```c\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "example.c").write_text(source)
    prefix, tenant = build().path, bench.tenant()
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{prefix}/include", f"-L{prefix}/lib", "-lopf"]
    subprocess.run(
        ["cc", "example.c", *flags, f"-Wl,-rpath,{prefix}/lib"], cwd=tmp_path, check=True
    )
    where = ["127.0.0.1", str(bench.target.port), tenant.subnqn, tenant.hosts[0].hostnqn]
    subprocess.run([tmp_path / "a.out", *where], check=True)
    assert bench.host(tenant).read(0, BLOCK).startswith(b"hello")


def test_the_library_exports_its_header_and_nothing_else():
    header = (build().path / "include" / "opf.h").read_text()
    declared = set(re.findall(r"^(?!typedef)\w[\w ]* \*?(opf_\w+)\(", header, re.MULTILINE))
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", build().libopf], text=True)
    assert set(re.findall(r" T (\w+)", symbols)) == declared


def test_connecting_says_what_is_wrong(bench):
    tenant = bench.tenant()
    for options, number, message in [
        ({"port": free_port("127.0.0.1")}, errno.ECONNREFUSED, "cannot connect to 127.0.0.1 port"),
        ({"subnqn": "nqn.2026-01.org.example:none"}, errno.ENOENT, "no such subsystem"),
        ({"hostid": "not-a-uuid"}, errno.EINVAL, "hostid is not a UUID"),
        ({"depth": 5000}, errno.EINVAL, "at most 1024"),
        ({"nsid": 2}, errno.EIO, "no such namespace"),
    ]:
        with pytest.raises(OSError, match=message) as caught:
            bench.host(tenant, **options)
        assert caught.value.errno == number


def test_connecting_to_a_silent_port_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(TimeoutError):
        Host(address="127.0.0.1", port=silent.getsockname()[1], subnqn="nqn.x", timeout_ms=200)


def test_bad_requests_are_refused_at_once(bench):
    host = bench.host(bench.tenant(), depth=2)
    for arguments, number in [
        ((1, BLOCK), errno.EINVAL),
        ((0, 100), errno.EINVAL),
        ((0, 0), errno.EINVAL),
        ((0, BLOCK, LS | TC), errno.EINVAL),
        ((0, 2 * MIB), errno.E2BIG),
    ]:
        with pytest.raises(OSError, match=f"Errno {number}]"):
            host.start_read(*arguments)
    requests = [host.start_read(0, BLOCK) for _ in range(2)]
    with pytest.raises(BlockingIOError):
        host.start_read(0, BLOCK)
    assert host.wait(*requests) == [0, 0]


def test_the_application_changes_its_window_and_gives_it_back(bench):
    host = bench.host(bench.tenant(window=16))
    for window, completions in ((4, 8), (32, 1), (0, 2)):
        assert host.call("set_window", window) == 0
        before = host.info.completions
        assert host.wait(*[host.start_read(0, BLOCK) for _ in range(32)]) == [0] * 32
        assert host.info.completions - before == completions


def test_an_event_loop_needs_only_the_descriptor(bench):
    host = bench.host(bench.tenant(size=64 * MIB))
    descriptor = host.call("fd")
    # More than the socket takes at once.
    requests = [host.start_write(at * MIB, bytes([at]) * MIB) for at in range(32)]
    host.call("poll")
    while any(request.status is None for request in requests):
        assert select.select([descriptor], [], [], 20)[0]
        assert host.call("poll") >= 0
    assert [request.status for request in requests] == [0] * 32
    eventually(lambda: host.call("poll") == 0 and not select.select([descriptor], [], [], 0)[0])


@pytest.mark.parametrize(
    ("harm", "statuses"),
    [(signal.SIGSTOP, {-errno.ETIMEDOUT}), (signal.SIGKILL, {-errno.ECONNRESET, -errno.EPIPE})],
)
def test_a_silent_or_dead_target_completes_every_request_once(bench, harm, statuses):
    host = bench.host(bench.tenant(), timeout_ms=1000, window=8)
    bench.target.process.send_signal(harm)
    if harm == signal.SIGKILL:
        bench.target.process.wait()
    requests = [host.start_write(0, bytes(BLOCK), flags) for flags in (TC, LS, TC) * 7]
    assert set(host.wait(*requests)) <= statuses
    assert len(host.completed) == 21
    assert host.call("poll") in statuses
    assert b"target" in host.call("error")
    bench.target.process.send_signal(signal.SIGCONT)


def test_disconnecting_cancels_what_is_outstanding(bench):
    host = bench.host(bench.tenant())
    requests = [host.start_read(0, BLOCK) for _ in range(5)]
    host.close()
    assert [request.status for request in requests] == [-errno.ECANCELED] * 5


# opf-load


def test_a_rate_is_a_ceiling_and_warm_up_is_not_counted(bench):
    tenant = bench.tenant()
    result = bench.load("--seconds=1 --warmup=1", {tenant: "--rate=200 --depth=4"})["t"]
    assert 0 < result["reads"] <= 210
    assert result["iops"] == result["reads"] == Histogram(**result["latency"]).samples
    assert bench.counts(tenant)["ios"] > result["reads"] + 4


def test_the_read_share_is_as_asked(bench):
    workload = "--pattern=randrw --read-percent=80 --depth=32"
    result = bench.load("--seconds=0.5", {bench.tenant(): workload})["t"]
    assert result["reads"] / (result["reads"] + result["writes"]) == pytest.approx(0.8, abs=0.05)


def test_verify_notices_one_wrong_block(bench):
    tenant = bench.tenant()
    process = bench.start_load("--seconds=2 --verify", {tenant: "--rate=10"})
    eventually(lambda: bench.counts(tenant)["bytes_read"])
    bench.host(tenant).write(5 * MIB, bytes(BLOCK))
    result = finish_load(process, status=1)["t"]
    assert (result["errors"], result["first_error"]) == (1, f"read at byte {5 * MIB}: wrong data")


def test_a_connection_lost_between_two_ios_is_an_error(bench):
    tenant = bench.tenant()
    process = bench.start_load("--seconds=2.99", {tenant: "--rate=1"})
    eventually(lambda: bench.counts(tenant)["ios"] >= 3)
    bench.kill()
    assert "lost" in finish_load(process, status=1)["t"]["first_error"]


def test_failed_ios_are_not_throughput(bench):
    tenant = bench.tenant(device=bench.faulty_device())
    bench.inject("read", 2**31)
    result = finish_load(bench.start_load("--seconds=0.3", {tenant: "--depth=8"}), status=1)["t"]
    assert result["errors"] > 0
    assert (result["iops"], result["latency"]["buckets"]) == (0, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--depth=0", "--depth takes a whole number from 1 to 1024, not '0'"),
        ("--seconds=nan", "--seconds takes seconds"),
        ("--pattern=zigzag", "--pattern takes"),
        ("--io-size=5000", "not a multiple of the block size"),
        ("--io-size=2097152", "past the target's limit"),
    ],
)
def test_bad_options_are_named(bench, options, message):
    process = bench.start_load("", {bench.tenant(): options})
    output, errors = process.communicate()
    assert (process.returncode, output) == (2, "")
    assert message in errors
