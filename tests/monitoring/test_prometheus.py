"""The shipped alert rules and dashboard, with a real Prometheus."""

import json
import re
import shutil
import subprocess

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from nvmeopf.api.metrics import exposition
from nvmeopf.paths import shipped
from nvmeopf.system.machine import free_port
from tests.support.bench import eventually
from tests.support.home import file_device, model_device, target_spec

ALERTS = shipped("monitoring") / "nvmeopf-alerts.yml"
RULES = YAML().load(ALERTS)["groups"][0]["rules"]
DASHBOARD = json.loads((shipped("monitoring") / "nvmeopf-dashboard.json").read_text())
# Only a drive has these. tests/vm/test_up_drives.py reads them from one.
OF_DRIVES = re.compile(r"nvmeopf_drive_\w+")

# For each alert, its series: with values for which it stays quiet, and some for which it fires.
CASES = [
    ("ScrapeFailing", {'up{job="nvmeopf"}': ("1", "0")}),
    ("TargetDown", {"target_up": ("1", "0"), "target_should_run": ("1", "1")}),
    ("TargetDown", {"target_up": ("0", "0"), "target_should_run": ("0", "1")}),
    ("TargetProblem", {"target_problem": ("0", "1"), "target_up": ("1", "1")}),
    ("DeviceProblem", {'device_problem{device="d"}': ("0", "1"), "target_should_run": ("1", "1")}),
    ("DeviceProblem", {'device_problem{device="d"}': ("1", "1"), "target_should_run": ("0", "1")}),
    ("TenantFailed", {'tenant_state{state="failed"}': ("_", "1")}),
    ("TenantErrors", {"tenant_errors_total": ("7", "0+1")}),
    (
        "P99TargetMissed",
        {
            "tenant_p99_met_seconds_total": ("0+57", "0+50"),
            "tenant_p99_judged_seconds_total": ("0+60", "0+60"),
        },
    ),
    (
        "DeviceNearlyReserved",
        {"device_free_bytes": ("6", "4"), "device_capacity_bytes": ("100",) * 2},
    ),
    (
        "DeviceFilesystemNearlyFull",
        {"device_filesystem_free_bytes": ("6", "4"), "device_filesystem_size_bytes": ("100",) * 2},
    ),
    ("HomeFilesystemNearlyFull", {"home_filesystem_free_bytes": ("300000000", "200000000")}),
    ("DriveWorn", {"drive_wear_ratio": ("0.89", "0.9")}),
    ("DriveWarning", {"drive_critical_warning": ("0", "4")}),
    (
        "DriveWarning",
        {"drive_spare_ratio": ("0.1", "0.09"), "drive_spare_threshold_ratio": ("0.1",) * 2},
    ),
    ("CoreStalls", {"core_longest_stall_seconds": ("0.02", "0.2")}),
]


def rule_test(alert, series, fires):
    """Forty minutes of those values, for promtool."""
    inputs = [
        {
            "series": name if name.startswith("up") else f"nvmeopf_{name}",
            "values": f"{values[fires]}x40",
        }
        for name, values in series.items()
    ]
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    samples = [{"labels": f'{{alertname="Nvmeopf{alert}"}}', "value": 1}] * fires
    checks = [{"expr": firing, "eval_time": "35m", "exp_samples": samples}]
    return {"name": alert, "interval": "1m", "input_series": inputs, "promql_expr_test": checks}


def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    assert {f"Nvmeopf{alert}" for alert, _ in CASES} == {rule["alert"] for rule in RULES}
    tests = [rule_test(*case, fires) for case in CASES for fires in (False, True)]
    (file := tmp_path / "tests.yml").write_text(
        json.dumps({"rule_files": [str(ALERTS)], "tests": tests})
    )
    done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def home(new_home):
    """With a tenant that has a p99 target, on a device with the fair scheduler."""
    made = new_home().up(t=target_spec(d=file_device(), m=model_device()))
    made.add("db", "latency", device="m", p99_target="50ms")
    return made


@pytest.fixture
def ask(home, tmp_path, cleanup):
    """Calls the API of a Prometheus that is set up as the manual says."""
    server, folder = home.serve(), tmp_path / "prometheus"
    home.command("monitoring", folder)
    (folder / "nvmeopf-token").write_text(home.command("token", "create", "p", "--role=viewer")[0])
    config = folder / "prometheus.yml"
    text = config.read_text().replace("127.0.0.1:8420", server.url.removeprefix("http://"))
    config.write_text(text.replace("15s", "1s"))
    address = f"127.0.0.1:{free_port('127.0.0.1')}"
    command = ["prometheus", f"--config.file={config}", f"--web.listen-address={address}"]
    process = cleanup.enter_context(
        subprocess.Popen([*command, f"--storage.tsdb.path={folder}/data"])
    )
    cleanup.callback(process.terminate)
    http = cleanup.enter_context(httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False))

    def ask(path, **params):
        try:
            answer = http.get(path, params=params)
        except httpx.ConnectError:
            return None
        assert answer.status_code in (200, 503), answer.text
        return answer.json()["data"] if answer.is_success else None

    return ask


def filled_in(query):
    return re.sub(r"\$(target|tenant)", ".*", query).replace("$__rate_interval", "1m")


def test_every_query_of_the_dashboard_finds_data_and_a_stopped_target_is_no_alert(home, ask):
    def result(query):
        return (ask("query", query=filled_in(query)) or {}).get("result")

    load = home.start_load("--seconds=120", home.tenants.get("db"), "--depth=1 --rate=200")
    eventually(lambda: result("increase(nvmeopf_tenant_p99_judged_seconds_total[1m]) > 0"), 60)
    queries = [each["expr"] for panel in DASHBOARD["panels"] for each in panel.get("targets", ())]
    assert [query for query in queries if not result(query)] == list(
        filter(OF_DRIVES.search, queries)
    )
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert ask(f"label/{label}/values", **{"match[]": filled_in(series)})
    used = set(re.findall(r"nvmeopf_\w+_\w+", str([*queries, *(rule["expr"] for rule in RULES)])))
    known = {*ask("metadata"), *ask("label/__name__/values")}
    assert used <= known
    assert {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"}

    load.kill()
    home.cluster.stop_target("t")
    eventually(lambda: result('nvmeopf_tenant_state{state="offline"}'))
    assert not result('ALERTS{alertname="NvmeopfTargetDown"}')


def test_the_metrics_pass_promtool_and_give_states_sizes_and_space(home):
    text = exposition(*home.service.scrape(10))
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert checked.returncode == 0, checked.stderr
    samples = {
        (
            sample.name.removeprefix("nvmeopf_"),
            sample.labels.get("device") or sample.labels.get("state"),
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert (samples["tenant_state", "active"], samples["tenant_size_bytes", None]) == (1, 4 << 20)
    assert (samples["target_problem", None], samples["device_problem", "d"]) == (0, 0)
    assert samples["device_filesystem_size_bytes", "d"] == shutil.disk_usage(home.path).total
    assert ("device_filesystem_size_bytes", "m") not in samples

    home.cluster.down()
    (home.path / "devices/t/d.img").unlink()
    home.cluster.up()
    assert 'nvmeopf_device_problem{device="d",target="t"} 1.0' in exposition(
        *home.service.scrape(10)
    )


def test_the_command_keeps_a_file_that_was_edited(home, tmp_path):
    home.command("monitoring", tmp_path)
    (config := tmp_path / "prometheus.yml").write_text("mine")
    assert "Kept your" in home.command("monitoring", tmp_path)[1]
    assert config.read_text() == "mine"
    home.command("monitoring", tmp_path, "--force")
    assert "scrape_configs" in config.read_text()
