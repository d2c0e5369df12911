"""Experiments with `options.tls`."""

import pytest

import nvmeopf
from nvmeopf import InputError
from nvmeopf.spdk.build import build
from tests.support.spdk import PREFIX, needs_installed

BRIEF = {"seconds": 0.2, "warmup": 0.05, "repeats": 1, "device": {"size": "40MiB"}}
TENANTS = {"ls": {"class": "latency"}, "tc": {"class": "throughput", "window": 16}}


def test_the_generator_verifies_its_data_and_keeps_its_windows(tmp_path):
    options = {"tls": True, "verify": True}
    frame = nvmeopf.load(nvmeopf.run(BRIEF | {"tenants": TENANTS, "options": options}, tmp_path))
    assert (frame["valid"] & (frame["iops"] > 0)).all()
    (bulk,) = frame.query("group == 'tc'").itertuples()
    assert bulk.completions < bulk.samples / 8
    stored = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(b"NVMeTLSkey-1" in each for each in stored)


def test_a_program_gets_the_key_and_is_refused_without_it(tmp_path):
    names = ("address", "port", "subnqn", "hostnqn", "hostid")
    where = " ".join(f"--{name}=$OPF_{name.upper()}" for name in names)
    load = f"{build().load} --tenant=a {where} --seconds=0.1"
    script = f'echo x >"$OPF_FOLDER/a" && {load} && ! env -u OPF_TLS_KEY_FILE {load}'
    tenants = {"own": {"class": "throughput", "command": script}}
    keys = {"tool": "command", "seconds": 60, "prepare": "none", "options": {"tls": True}}
    assert nvmeopf.run(BRIEF | keys | {"tenants": tenants}, tmp_path).invalid == []


@needs_installed
def test_the_stock_transport_of_an_installed_spdk_is_measured_with_tls(tmp_path):
    keys = {"tenants": TENANTS, "stack": "stock", "options": {"tls": True, "verify": True}}
    frame = nvmeopf.load(nvmeopf.run(BRIEF | keys, tmp_path))
    assert (frame["valid"] & (frame["iops"] > 0)).all()


REFUSALS = [
    ({"tool": "perf"}, "options.tls: perf cannot do this"),
    ({"stack": "kernel"}, "options.tls: needs the stack opf or stock"),
    *[({"stack": "stock"}, "stock SPDK 20.07 has no TLS")] * (not PREFIX),
]


@pytest.mark.parametrize(("keys", "message"), REFUSALS)
def test_what_has_no_tls_is_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        nvmeopf.run(BRIEF | keys | {"tenants": TENANTS, "options": {"tls": True}}, tmp_path)
