"""Sizes as people type them, in Python and in the C programs."""

import subprocess

import pytest

from nvmeopf import build
from nvmeopf.units import GIB, parse_duration, parse_size, parse_speed


@pytest.mark.parametrize(
    ("size", "texts"),
    [
        (4096, [4096, "4096", "4k", "4K", "4KiB", "4 kib", "4096B", "0.00390625M"]),
        (4096, ["4Ki", "4_096", "4096 bytes"]),
        (10 * GIB, ["10Gi", "10gi", "10 Gi", "10\u00a0GiB", "10240Mi"]),
        (GIB // 2, [".5G", "0.5Gi"]),
        (2**50, ["1Pi", "1PiB", "1024Ti"]),
    ],
)
def test_sizes(size, texts):
    assert [parse_size(text) for text in texts] == [size] * len(texts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("10GB", "is ambiguous; write 10GiB"),
        ("1,5GiB", "without commas"),
        ("1,024", "without commas"),
        ("100MiB/s", "leave out the /s"),
        ("10i", "is not a size"),
        ("10 000", "is not a size"),
        ("-1Gi", "is not a size"),
    ],
)
def test_what_is_not_clearly_a_size_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        parse_size(text)


def test_any_space_may_come_before_a_unit():
    assert (parse_duration("2\u00a0ms"), parse_speed("10\u202fGbit/s")) == (2000, 10**10)


def test_the_command_and_the_load_generator_take_the_same_sizes(home):
    home.invoke("tenant", "add", "a", "--class=latency", "--size=8Mi", "--max-bytes-per-s=1Gi")
    (tenant,) = home.all()
    assert (tenant.size_bytes, tenant.max_bytes_per_s) == (8 << 20, GIB)
    load = home.start_load("--seconds=0.05 --warmup=0", tenant, "--pattern=read --io-size=16Ki")
    output = load.communicate()[0]
    assert load.returncode == 0, output
    stats = home.service.tenant_stats("a")
    assert stats.bytes_read == stats.ios * 16384 > 0
    for wrong in ("4KB", "4i", "64Mi", "-4k", "18014398509481988k", ""):
        done = subprocess.run([build().load, f"--io-size={wrong}"], capture_output=True, text=True)
        assert "--io-size takes a size from 512 to 32MiB" in done.stderr
