"""Verified data between each kind of host and each kind of target."""

import os
import re
import subprocess

import pytest

from nvmeopf.spdk.build import pinned_build
from nvmeopf.units import MIB
from tests.support.hosts.rawhost import WRITE, io
from tests.support.spdk import assert_written_by_perf, both_stacks, two_cores


def mixed_workloads(bench, device="ram"):
    small = "--pattern=randrw --depth=64 --class=throughput"
    # Past the capsule, and no divisor of an extent.
    large = "--pattern=rw --depth=16 --io-size=98304 --class=throughput"
    return {
        bench.tenant("ls", "latency", device): "--pattern=randrw --depth=2 --class=latency",
        bench.tenant("small", device=device): small,
        bench.tenant("large", device=device): large,
    }


def assert_verified(results):
    for result in results.values():
        assert result["errors"] == 0
        assert result["reads"] > 0
        assert result["writes"] > 0
        assert result["verified"] > result["reads"]


@both_stacks
@pytest.mark.parametrize("host", ["", "--plain"])
@pytest.mark.parametrize("digests", ["", "--header-digest --data-digest"])
def test_libopf_verifies_its_data(start_target, stack, host, digests):
    bench = start_target(stack=stack).memory()
    results = bench.load(f"--seconds=0.5 --verify {host} {digests}", mixed_workloads(bench))
    assert_verified(results)
    small, negotiated = results["small"], stack == "opf" and not host
    assert small["opf"] == negotiated
    assert (small["completions"] < (small["reads"] + small["writes"]) / 16) == negotiated


@both_stacks
def test_a_file_device_verifies_too(start_target, stack, tmp_path):
    bench = start_target(stack=stack).file(tmp_path / "disk", 40 * MIB)
    assert_verified(bench.load("--seconds=0.5 --verify", mixed_workloads(bench, "disk")))


@both_stacks
def test_ipv6(start_target, stack):
    bench = start_target(stack=stack, address="::1").memory()
    assert_verified(bench.load("--seconds=0.3 --verify", mixed_workloads(bench)))


def test_the_papers_execute_on_drain_verifies(start_target):
    bench = start_target(execute="on_drain").memory()
    assert bench.call("opf_get_options")["execute"] == "on_drain"
    assert_verified(bench.load("--seconds=0.5 --verify", mixed_workloads(bench)))


def spdk_perf(bench, where, *options):
    address = f"trtype:TCP adrfam:IPv4 traddr:127.0.0.1 trsvcid:{bench.target.port} {where}".strip()
    core_mask = hex(1 << two_cores()[1])
    command = [pinned_build().perf, "-r", address, "-t1", "-s512", "-c", core_mask, *options]
    environment = {**os.environ, "SPDK_NO_HUGE": "1"}
    output = subprocess.check_output(command, env=environment, text=True, stderr=subprocess.STDOUT)
    assert "completed with error" not in output
    return float(re.search(r"^Total\s*:\s*([\d.]+)", output, re.MULTILINE)[1])


@both_stacks
@pytest.mark.parametrize("options", [["-o4096"], ["-o131072", "-H", "-I"]])
def test_spdks_own_host_reads_and_writes(start_target, stack, options):
    bench = start_target(stack=stack).memory()
    tenant = bench.tenant(size=MIB)
    bench.call("nvmf_subsystem_allow_any_host", nqn=tenant.subnqn, allow_any_host=True)
    where = f"subnqn:{tenant.subnqn}"
    assert spdk_perf(bench, where, "-q32", "-wwrite", *options) > 0
    assert_written_by_perf(bench.host(tenant))
    # With data digests on, perf checks each read.
    assert spdk_perf(bench, where, "-q128", "-wrandrw", "-M50", *options) > 0
    if stack == "opf":
        counts = bench.counts(tenant)
        assert counts["errors"] == 0
        assert counts["completions"] == counts["ios"]


def test_spdks_own_host_finds_a_subsystem_by_discovery(bench):
    tenant = bench.tenant()
    bench.call("nvmf_subsystem_allow_any_host", nqn=tenant.subnqn, allow_any_host=True)
    assert spdk_perf(bench, "", "-q8", "-wread", "-o4096") > 0
    assert bench.counts(tenant)["bytes_read"] > 0


@both_stacks
def test_what_an_independent_host_writes_libopf_reads(start_target, stack):
    bench = start_target(stack=stack).memory()
    tenant, data = bench.tenant(), os.urandom(8192)
    queue, host = bench.queue(tenant, digests=3), bench.host(tenant)
    assert queue.call(io(WRITE, 1, block=3, blocks=2, in_capsule=True), data)[0].status == 0
    assert host.read(3 * 4096, 8192) == data
