"""Building against an installed SPDK, and meeting that release's own programs.

With NVMEOPF_SPDK_PREFIX, the targets of all other tests are built against it too.
"""

import json
import os
import re
import subprocess
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest

from nvmeopf import ConflictError, InputError, Up, build
from nvmeopf.nodes.base import LOCAL
from nvmeopf.schema.hosts import Host as Identity
from nvmeopf.schema.keys import DHCHAP, KEY_KINDS, TLS
from nvmeopf.spdk import rpc
from nvmeopf.system.machine import free_port
from nvmeopf.units import MIB
from tests.support.bench import eventually, finish_load, start_load
from tests.support.command import nvmeopf, rows
from tests.support.deploying import Site, host_of
from tests.support.home import target_spec
from tests.support.hosts.libopf import Host
from tests.support.hosts.rawhost import io
from tests.support.hosts.verifier import store
from tests.support.network import Network, needs_root
from tests.support.spdk import PREFIX, assert_written_by_perf, needs_installed, program, two_cores

COPY, INVALID_OPCODE = 0x19, 0x01
HOST_OPTIONS = ["--no-huge", "-s256", "-c", hex(1 << two_cores()[1])]


def made_up_spdk(folder, major=26, minor=5, suffix="", home=None):
    """Only what is looked at before anything is compiled."""
    (folder / "include" / "spdk").mkdir(parents=True)
    numbers = {"MAJOR": major, "MINOR": minor, "SUFFIX": f'"{suffix}"'}
    lines = [f"#define SPDK_VERSION_{name}\t{value}\n" for name, value in numbers.items()]
    (folder / "include" / "spdk" / "version.h").write_text("".join(lines))
    if home:
        (folder / "lib" / "pkgconfig").mkdir(parents=True)
        (folder / "lib" / "pkgconfig" / "spdk_nvmf.pc").write_text(f"Cflags: -I{home}/include\n")
    return folder


def up_on(home, prefix, target):
    cluster = {"nodes": {"local": {"spdk_prefix": prefix}}, "targets": {"t": target}}
    return home.cluster.up(Up(cluster=cluster))


# What cannot be built against


@pytest.mark.parametrize(
    ("made", "said"),
    [
        ({"major": 25, "minor": 9}, "SPDK 25.09, and nvmeopf supports an installed 26.01 or 26.05"),
        ({"major": 20, "minor": 7}, "Without a prefix it builds 20.07 itself"),
        ({"suffix": "-pre"}, "has SPDK 26.05-pre, and"),
        ({}, "has no lib/pkgconfig/spdk_nvmf.pc"),
        ({"home": "/usr/elsewhere"}, "was made for /usr/elsewhere"),
    ],
)
def test_another_spdk_is_refused_with_the_reason(tmp_path, made, said):
    prefix = made_up_spdk(tmp_path / "spdk", **made)
    env = {"XDG_CACHE_HOME": tmp_path / "cache"}
    assert said in nvmeopf("build", "--spdk-prefix", prefix, status=1, env=env)[1]
    assert list(tmp_path.glob("cache/*/datapath-*")) == []


def test_a_prefix_that_is_no_spdk_never_falls_back_to_our_own(tmp_path):
    said = nvmeopf("build", status=1, env={"NVMEOPF_SPDK_PREFIX": tmp_path})[1]
    assert f"there is no SPDK in {tmp_path}" in said
    assert "only letters, digits" in nvmeopf("build", "--spdk-prefix=/a b;c", status=1)[1]
    assert "--spdk-prefix: is empty" in nvmeopf("build", "--spdk-prefix=", status=2)[1]


def test_a_nodes_bad_prefix_is_refused_and_nothing_is_stored(new_home, tmp_path):
    home, old = new_home(), made_up_spdk(tmp_path / "old", 24, 1)
    with pytest.raises(InputError, match=r"nodes\.local\.spdk_prefix: .* has SPDK 24\.01"):
        up_on(home, str(old), target_spec())
    assert home.cluster.spec().targets == {}


def test_a_token_cannot_choose_code_for_the_server_to_run(home, tmp_path):
    prefix = made_up_spdk(tmp_path / "spdk", home=tmp_path / "spdk")
    cluster = home.cluster.spec().model_dump(mode="json", exclude_none=True)
    cluster["nodes"]["local"]["spdk_prefix"] = str(prefix)
    answer = home.serve().http.post("/v1/cluster/up", json={"cluster": cluster})
    assert (answer.status_code, "spdk_prefix" in answer.text) == (403, True)


def test_the_status_says_what_a_target_runs_on(home):
    assert [target.spdk for target in home.cluster.status().targets] == [build().spdk]
    abilities = {"dhchap": True, "tls": True, "restoring": False}
    assert home.call("opf_get_info") == {"spdk": build().spdk, **abilities}


# Moving between releases


@needs_installed
def test_the_flag_builds_against_the_prefix_and_changes_nothing_in_it(monkeypatch):
    monkeypatch.delenv("NVMEOPF_SPDK_PREFIX")
    built = json.loads(nvmeopf("build", "--spdk-prefix", PREFIX, "--json")[0])
    assert (built["spdk"], built["perf"]) in (("26.01", None), ("26.05", None))
    assert built["target"] != str(build().target)
    made = Path(built["target"]).stat().st_mtime
    assert all(path.lstat().st_mtime < made for path in Path(PREFIX).rglob("*"))


@needs_installed
def test_a_device_written_under_one_release_opens_whole_under_the_other(new_home, monkeypatch):
    monkeypatch.delenv("NVMEOPF_SPDK_PREFIX")
    home, target = new_home(), target_spec()
    home.up(t=target)
    home.add("grown", window=8, max_iops=50000)
    home.add("db", "latency")
    home.set("grown", size="12MiB")
    data = {}

    def rewrite_and_check(release):
        assert home.cluster.status().targets[0].spdk == release
        assert home.all() == tenants
        for tenant in tenants:
            with closing(home.host(tenant)) as host:
                for at in range(0, tenant.size_bytes, MIB):
                    assert host.read(at, MIB) == data.get((tenant.name, at), bytes(MIB))
                    data[tenant.name, at] = store(host, at, MIB)
        home.assert_consistent()

    tenants = home.all()
    rewrite_and_check("20.07")
    with pytest.raises(ConflictError, match=r"spdk_prefix: .*nvmeopf down"):
        up_on(home, PREFIX, target)
    for prefix in (PREFIX, None):
        home.cluster.down()
        assert up_on(home, prefix, target).problems == []
        rewrite_and_check(build(spdk_prefix=prefix).spdk)

    # With nothing to go by but the device.
    home.cluster.down()
    home.lose_store()
    monkeypatch.setenv("NVMEOPF_SPDK_PREFIX", PREFIX)
    home.up(adopt=True, t=target)
    tenants = [
        old.model_copy(update={"created": new.created})
        for old, new in zip(tenants, home.all(), strict=True)
    ]
    rewrite_and_check(build().spdk)


@needs_installed
@needs_root
def test_a_node_is_deployed_on_its_own_spdk_beside_one_that_has_ours(tmp_path, monkeypatch):
    monkeypatch.delenv("NVMEOPF_SPDK_PREFIX")
    release = build(spdk_prefix=PREFIX).spdk
    with Network() as network:
        network.add("store", deployed=False)
        network.add("host", deployed=False)
        devices = {
            "disk": {"kind": "file", "size": "64MiB"},
            "spare": {"kind": "memory", "size": "64MiB", "scratch": True},
        }
        site = Site(network, tmp_path, {"t": {"node": "store", "devices": devices}})
        site.keep(install_tools=False)
        refused = site.deploy("--limit=store", status=1, spdk_prefix="/usr/share")
        assert "there is no SPDK in /usr/share" in refused["store"]["problem"]

        site.nodes["store"]["spdk_prefix"] = PREFIX
        site.save()
        site.deploy()
        assert site.changes("--limit=store") == []
        site.run("up", site.file)
        assert [target["spdk"] for target in site.json("status")["targets"]] == [release]
        with host_of(site.add_tenant("db")) as host:
            data = store(host)
            assert host.read(0, len(data)) == data

        experiment = {
            "device": "t/spare",
            "tenants": {"tc": {"class": "throughput"}},
            "sweep": {"stack": ["stock", "opf"], "tool": ["load", "perf"]},
            "seconds": 0.2,
            "warmup": 0,
            "repeats": 1,
        }
        file, out = tmp_path / "sweep.yaml", tmp_path / "out"
        file.write_text(json.dumps(experiment))
        site.run("run", file, "--cluster", site.file, "--out", out)
        assert [(row["valid"], row["errors"]) for row in rows(out)] == [("true", "0")] * 4
        assert json.loads((out / "run.json").read_text())["versions"]["SPDK"] == release


@needs_installed
def test_what_would_get_round_the_policy_or_pass_for_tls_is_refused(bench):
    tenant = bench.tenant()
    copy = io(COPY, 1, length=32, in_capsule=True)
    assert bench.queue(tenant).call(copy, bytes(32))[0].status == INVALID_OPCODE
    port = str(free_port("127.0.0.1"))
    address = {"trtype": "OPF", "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": port}
    listener = {"nqn": tenant.subnqn, "listen_address": address}
    with pytest.raises(rpc.RpcError):
        bench.call("nvmf_subsystem_add_listener", **listener, secure_channel=True)
    assert bench.call("nvmf_subsystem_add_listener", **listener)


# That release's hosts against our target


def run_at(name, port, subnqn, hostnqn, *options, succeeds=True):
    where = f"trtype:TCP adrfam:IPv4 traddr:127.0.0.1 trsvcid:{port}"
    where += f" subnqn:{subnqn}" * ("--discover" not in options)
    words = [word for word in options if word != "--discover"]
    words += ["-r", f"{where} hostnqn:{hostnqn}"]
    done = subprocess.run([*program(name), *words], capture_output=True, text=True, timeout=60)
    # It ends so on its own release's target too.
    errors = re.sub(r".*CQ transport error -6.*", "", done.stderr)
    assert (done.returncode == 0 and "*ERROR*" not in errors) == succeeds, done.stdout + errors
    return done.stdout


def run_host(name, bench, tenant, *options):
    return run_at(name, bench.target.port, tenant.subnqn, tenant.hosts[0].hostnqn, *options)


def perf(bench, tenant, *options):
    return run_host("spdk_nvme_perf", bench, tenant, *HOST_OPTIONS, "-t1", *options)


@needs_installed
@pytest.mark.parametrize("options", [["-o4096"], ["-o131072", "-H", "-I"]])
def test_its_perf_reads_and_writes(bench, options):
    tenant = bench.tenant(size=MIB)
    perf(bench, tenant, "-q32", "-wwrite", *options)
    assert_written_by_perf(bench.host(tenant))
    perf(bench, tenant, "-q128", "-wrandrw", "-M50", *options)
    counts = bench.counts(tenant)
    assert (counts["errors"], counts["completions"]) == (0, counts["ios"])
    assert counts["bytes_read"] > 128 * 1024


@needs_installed
def test_its_identify_finds_and_describes_a_volume(bench):
    tenant, other = bench.tenant(size=8 * MIB), bench.tenant("other")
    options = ["--no-huge", "-d256"]
    # It ignores the host NQN that it is given, and makes one up.
    bench.call("nvmf_subsystem_allow_any_host", nqn=tenant.subnqn, allow_any_host=True)
    told = run_host("spdk_nvme_identify", bench, tenant, *options)
    assert re.search(r"Size \(in LBAs\): +2048 ", told)
    assert re.search(rf"UUID: +{tenant.uuid}", told)
    listed = run_host("spdk_nvme_identify", bench, tenant, *options, "--discover")
    assert (tenant.subnqn in listed, other.subnqn in listed) == (True, False)


def key_file(folder, key, name="key"):
    (file := folder / name).touch(0o600)
    file.write_text(key)
    return file


@needs_installed
@pytest.mark.parametrize(
    ("setting", "kind", "option"),
    [({"auth": "dhchap"}, "key", "--dhchap-key"), ({"tls": True}, "tls_key", "--psk-path")],
)
def test_its_perf_gets_in_only_with_its_own_key(home, tmp_path, setting, kind, option):
    tenant = home.add("a", **setting)
    other = home.add("b", hosts=[tenant.hosts[0].model_dump()], **setting)
    own, others = (getattr(each.new_keys[0], kind) for each in (tenant, other))
    made_up = KEY_KINDS[kind][0].new_key()
    load = [*HOST_OPTIONS, "-t1", "-q32", "-o4096", "-wwrite"]

    def perf_with(key, *more, **expected):
        keys = [f"{option}={key_file(tmp_path, key)}", *["-Sssl"] * tenant.tls] if key else []
        at = tenant.connect
        run_at("spdk_nvme_perf", at.port, at.subnqn, at.hostnqn, *load, *keys, *more, **expected)

    for key in (None, made_up, others):
        perf_with(key, succeeds=False)
    if not tenant.tls:
        ctrl_key = f"--dhchap-ctrlr-key={key_file(tmp_path, made_up, 'ctrl')}"
        perf_with(own, ctrl_key, succeeds=False)
        key_file(tmp_path, tenant.new_keys[0].ctrl_key, "ctrl")
    assert home.service.tenant_stats("a").ios == 0
    perf_with(own)
    perf_with(own, "-o131072", "-wread", *[] if tenant.tls else [ctrl_key])
    assert_written_by_perf(home.host(tenant, **{f"{kind}_file": tmp_path / "key"}))


# libopf against that release's own target


@pytest.fixture
def nvmf_tgt(own_tmp, cleanup):
    """Starts it with a volume, and returns what a host needs to connect."""
    socket, identity = own_tmp / "rpc", Identity.generate()
    where = {
        "address": "127.0.0.1",
        "port": free_port("127.0.0.1"),
        "subnqn": f"nqn.2026-01.org.example:{uuid4()}",
    }

    def call(method, **params):
        rpc.call(rpc.Endpoint(LOCAL, socket), method, params)

    def start(keys=(), **config):
        """`keys` has files, by the names that nvmf_subsystem_add_host has for them."""
        options = ["--no-huge", "-s512", "--no-pci", "--disable-cpumask-locks", "--wait-for-rpc"]
        command = [*program("nvmf_tgt"), *options, f"-m[{two_cores()[0]}]", f"-r{socket}"]
        process = cleanup.enter_context(subprocess.Popen(command))
        cleanup.callback(process.terminate)
        eventually(socket.exists)
        nqn, at = where["subnqn"], {"traddr": "127.0.0.1", "trsvcid": str(where["port"])}
        call("nvmf_set_config", **config)
        call("framework_start_init")
        for name in keys:
            call("keyring_file_add_key", name=name, path=str(keys[name]))
        call("nvmf_create_transport", trtype="TCP")
        call("bdev_malloc_create", name="m", num_blocks=4096, block_size=4096)
        call("nvmf_create_subsystem", nqn=nqn)
        call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": "m"})
        call("nvmf_subsystem_add_host", nqn=nqn, host=identity.hostnqn, **{k: k for k in keys})
        call(
            "nvmf_subsystem_add_listener",
            nqn=nqn,
            listen_address={"trtype": "TCP", **at},
            secure_channel="psk" in keys,
        )
        return {**where, **identity.model_dump()}

    return start


@needs_installed
def test_libopf_verifies_its_data_on_its_unmodified_target(nvmf_tgt, cleanup):
    where = nvmf_tgt()
    for options in ("--depth=64", "--io-size=98304 --header-digest --data-digest"):
        tenant = ("t", where, f"--pattern=randrw --class=throughput {options}")
        result = finish_load(start_load(cleanup, "--seconds=0.5 --verify", [tenant]))["t"]
        assert (result["errors"], result["opf"]) == (0, False)
        assert result["verified"] > result["reads"] > 0


@needs_installed
@pytest.mark.parametrize(
    ("transform", "digest", "group"),
    [("00", "sha256", "null"), ("01", "sha384", "ffdhe3072"), ("03", "sha512", "ffdhe8192")],
)
def test_libopf_proves_each_kind_of_key_to_it(nvmf_tgt, tmp_path, transform, digest, group):
    key, ctrl_key, other = (
        key_file(tmp_path, DHCHAP.new_key().replace(":00:", f":{transform}:", 1), name)
        for name in ("key", "ctrl", "other")
    )
    keys = {"dhchap_key": key, "dhchap_ctrlr_key": ctrl_key}
    where = nvmf_tgt(keys, dhchap_digests=[digest], dhchap_dhgroups=[group])
    for wrong, said in (
        ({}, "wants the DH-HMAC-CHAP key"),
        ({"key_file": other}, "refuses this DH-HMAC-CHAP key"),
        ({"key_file": key, "ctrl_key_file": other}, "has not proved the controller key"),
    ):
        with pytest.raises(PermissionError, match=said):
            Host(**where, **wrong)
    for more in ({}, {"ctrl_key_file": ctrl_key}):
        with closing(Host(**where, key_file=key, **more)) as host:
            data = store(host)
            assert host.read(0, len(data)) == data


@needs_installed
@pytest.mark.parametrize(("hash_number", "size"), [("01", 32), ("00", 32), ("02", 48)])
def test_libopf_uses_each_kind_of_tls_key_with_it(nvmf_tgt, tmp_path, hash_number, size):
    key, other = (
        key_file(tmp_path, TLS.text_of(hash_number, os.urandom(size)), name) for name in "ab"
    )
    where = nvmf_tgt({"psk": key})
    with pytest.raises(PermissionError, match="refuses this TLS key"):
        Host(**where, tls_key_file=other)
    with pytest.raises(PermissionError, match="refuses this TLS key"):
        Host(**where | Identity.generate().model_dump(), tls_key_file=key)
    with pytest.raises(OSError, match="Connect"):
        Host(**where)
    with closing(Host(**where, tls_key_file=key)) as host:
        data = store(host, size=128 * 1024)
        assert host.read(0, len(data)) == data
