"""The service's commands, with and without a server, and the plugin for spdk-rpc."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from nvmeopf import InputError
from nvmeopf.rpc_plugin import _METHODS
from nvmeopf.system.machine import free_port
from nvmeopf.units import MIB
from tests.support.bench import eventually
from tests.support.spdk import PREFIX

FIXED_KEYS = {"name", "class", "state", "size_bytes", "block_size", "weight", "max_iops", "window"}
NQN = "nqn.2026-01.org.example:h"
HOSTID = "6f1c7a52-0b7e-4d0c-9a55-3f5f1f0c2d11"


@pytest.mark.parametrize("remote", [False, True])
def test_an_operators_day(new_home, tmp_path, remote):
    home, file = new_home(), tmp_path / "cluster.yaml"
    devices = "{d: {kind: File, path: d.img, size: 64m}}"
    text = f"\ufefftargets:\r\n  t:\r\n    port: {free_port('127.0.0.1')}\r\n    devices: {devices}"
    file.write_text(text, encoding="utf-8")
    before, env = [], {}
    if remote:
        server = home.serve()
        before = ["--server", server.url]
        env = {"NVMEOPF_TOKEN": server.token, "NVMEOPF_HOME": str(tmp_path / "unused")}

    def run(line, *more):
        result = home.invoke(*before, *line.split(), *more, env=env)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in line else result.stdout

    (target,) = run("up --json", file)["targets"]
    assert (target["state"], target["pid"]) == ("running", home.daemon().pid)
    folder = home.path / "devices" if remote else tmp_path
    assert target["devices"][0]["path"] == str(folder / "d.img")
    added = run(
        f"tenant add db --class latency --size 8MiB --host {NQN},{HOSTID} --max-iops 7 --json"
    )
    assert set(added) > FIXED_KEYS
    assert added["hosts"] == [{"hostnqn": NQN, "hostid": HOSTID}]
    assert run("tenant list --json") == [added]
    assert run("tenant show db --json") == added | {"connections": []}
    assert run("tenant show db").splitlines()[-1] == added["connect"]["command"]
    run("tenant set db --max-iops none --max-bytes-per-s 1m --add-host new --allow ::1 --window 2")
    changed = run(f"tenant set db --remove-host {NQN} --allow any --window auto --json")
    assert (changed["max_iops"], changed["max_bytes_per_s"], changed["allow"]) == (None, MIB, [])
    assert (len(changed["hosts"]), changed["window_is_auto"]) == (1, True)
    assert "1MiB/s" in run("tenant list")
    if remote:
        assert "Worst write cost" in run("device calibrate t/d --seconds 1")
        assert "fair (calibrated)" in run("status")
    assert run("token create db --role tenant --json")["token"].startswith("opf_")
    assert "tenant" in run("token list")
    run("token revoke db")
    assert "token.revoke" in run("audit")
    with pytest.raises(InputError, match="--yes"):
        run("tenant rm db")
    assert "Nothing would be" in run("up --check")
    assert run("target stop t --json")["stopped_by_name"]
    assert run("target start t") == run("target restart t") == "The target t is running.\n"
    assert "stopped" in run("down")
    assert "running" in run("up")
    run("tenant rm db --yes")
    assert run("status --json")["targets"][0]["tenants"] == {"latency": 0, "throughput": 0}
    assert not (tmp_path / "unused").exists()


def test_a_bad_cluster_file_names_its_line_and_key_and_changes_nothing(home, tmp_path):
    home.add()
    before, file = home.snapshot(), tmp_path / "cluster.yaml"
    kept = json.dumps(home.cluster.spec().model_dump()["targets"]["t"])
    port, device = f"port: {free_port('127.0.0.1')}", "devices: {e: {kind: file, size: 16MiB}}"
    with socket.create_server(("127.0.0.1", 0)) as busy:
        targets = {
            f"port: {busy.getsockname()[1]}, {device}": r"port: .* already in use",
            f"port: {before[0].targets[0].port}": "port: the target t has port",
            "port: 70000": "port: must be less",
            "prot: 1": "prot: unknown key; did you mean port",
            f"{port}, node: far": "node: must name one of the nodes",
            f"{port}, cores: [999]": "cores: there is no core 999",
            f"{port}, cores: [-1]": "cores.0: must be greater",
            f"{port}, cores: [0, 0]": "cores: lists core 0 twice",
            f"{port}, devices: {{a b: {{kind: file}}}}": "devices.a b: must be 1 to 63",
        }
        devices = {
            "kind: tape": "kind: must be",
            "kind: file": "size: this key is required",
            "kind: memory, size: 99TiB": "size: .*free memory",
            "kind: model, size: 99TiB": "size: .*free memory",
            "kind: model, profile: worn": "profile: must be",
            "kind: model, slowdown: 0": "slowdown: must be greater",
            "kind: memory, profile: clean": "profile: only a model",
            "kind: model, scheduler: best": "scheduler: must be",
            "kind: model, calibration: {min_latency_us: 9}": "calibration: needs both",
            "kind: file, path: no/e": "path: there is no folder",
            "kind: file, path: .": "path: .*not a regular file",
            "kind: file, path: home/devices/t/d.img": "path: .*same file",
        }
        for text, message in devices.items():
            targets[f"{port}, devices: {{e: {{{text}}}}}"] = f"devices.e.{message}"
        cases = {
            f"targets:\n  t: {kept}\n  u: {{{text}}}": f"line 3: targets.u.{message}"
            for text, message in targets.items()
        }
        cases |= {
            "targets: {}": "targets.t.devices.d: t/d holds 1 tenant, and cannot be removed",
            "nodes: {n: {address: 0.0.0.0}}\ntargets: {}": "line 1: nodes.n.address: hosts cannot",
            "nodes: {n: {address: store1}}\ntargets: {}": "nodes.n.address: 'store1' is not an IP",
            "nodes: {n: {ssh: -oProxyCommand=x}}\ntargets: {}": "nodes.n.ssh: ",
            "targets: {}\ntargets: {}": "line 2: .*duplicate key",
            "": "a mapping with at least the key targets",
        }
        for text, message in cases.items():
            file.write_text(text)
            with pytest.raises(InputError, match=message):
                home.invoke("up", file)
    assert home.snapshot() == before


def test_failures_exit_non_zero_with_one_clear_message(home):
    _, errors = home.command("tenant", "add", "a", "--class=latency", "--size=9GB", status=2)
    assert "size: " in errors
    with socket.create_server(("127.0.0.1", 0)) as busy:
        _, errors = home.command("serve", "--port", busy.getsockname()[1], status=2)
    assert "already in use" in errors
    nobody = f"http://127.0.0.1:{free_port('127.0.0.1')}"
    assert "no answer" in home.command("status", "--server", nobody, "--token", "x", status=1)[1]
    home.cluster.down()
    (home.path / "devices/t/d.img").unlink()
    output, errors = home.command("up", "--json", status=1)
    assert "No such file" in errors
    assert json.loads(output)["problems"]


def test_top_shows_the_busiest_first_as_json_and_on_a_terminal(home):
    home.add("asleep")
    home.start_load("--seconds=600", home.add("busy", "latency"), "--pattern=read --rate=4000")

    # On a loaded machine, the load generator may get no turn between two samples.
    def with_io():
        tenants = home.json("top")["tenants"]
        return any(each["iops"] for each in tenants) and tenants

    def screen_with_io():
        arguments, env = ("top", "--count=2", "--interval=0.1"), {"TERM": "xterm", "COLUMNS": "100"}
        status, screen = home.at_terminal(*arguments, answer="", env=env)
        assert status == 0
        return re.search(r"busy +latency +t +\d+ +([\d,]+)", screen)[1] != "0" and screen

    busy, asleep = eventually(with_io, 120)
    assert (busy["name"], busy["connections"], busy["write_bytes_per_s"]) == ("busy", 1, 0)
    assert busy["read_bytes_per_s"] == pytest.approx(busy["iops"] * 4096)
    assert busy["mean_us"] > 0
    assert (asleep["iops"], asleep["p99_us"]) == (0, None)
    screen = eventually(screen_with_io, 120)
    assert screen.index("busy") < screen.index("asleep")


def test_tenant_list_says_so_if_the_store_was_lost(home):
    assert home.invoke("tenant", "list").stderr == ""
    home.add()
    home.lose_store()
    result = home.invoke("tenant", "list", "--json")
    assert (result.stdout, "store is new or was lost" in result.stderr) == ("[]\n", True)


def test_the_plugin_has_every_rpc_of_ours(home):
    nqn = home.add().connect.subnqn
    socket_path = home.cluster.target("t").rpc_socket
    spdk_rpc = [Path(sys.executable).with_name("spdk-rpc"), "-s", socket_path]

    def run(*arguments):
        return subprocess.check_output([*spdk_rpc, "--plugin", "nvmeopf.rpc_plugin", *arguments])

    run("opf_tenant_set", nqn, "--class", "latency", "--max-bytes-per-s", "2MiB", "--allow", "::1")
    (found,) = json.loads(run("opf_tenant_list", "--subnqn", nqn, "--no-histograms"))
    assert (found["class"], found["allow"]) == ("latency", ["::1"])
    assert found["max_bytes_per_s"] == 2 * MIB
    ours = {name for name in home.call("rpc_get_methods") if name.startswith("opf_")}
    assert ours == set(_METHODS) - (set() if PREFIX else {"opf_key_add", "opf_key_delete"})


@pytest.mark.parametrize("line", ["tenant list", "status", "tenant list --json", "status --json"])
def test_everyday_commands_import_nothing_slow_that_they_do_not_need(home, line):
    home.add()
    _, log = home.command(*line.split(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {each.rpartition("|")[2].strip() for each in log.splitlines()}
    assert {"sqlalchemy.orm", "nvmeopf.store.tables"} <= loaded
    slow = {"alembic", "ansible", "fastapi", "httpx", "matplotlib", "pandas", "paramiko", "spdk"}
    slow |= {"nvmeopf.experiment", "nvmeopf.runs", "sqlalchemy.dialects.postgresql"}
    assert loaded & (slow | {"rich"} if "--json" in line else slow) == set()
