"""The server against its own OpenAPI document, and the page that shows it."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

# Hosts that share an NQN, sizes that are no whole blocks and devices that are not there are
# wrong in ways that a schema cannot say.
_NOT_CHECKED = "positive_data_acceptance"
# Made-up nodes and targets would listen on made-up addresses and ports, and a made-up
# experiment or calibration could run for hours.
_STARTS_PROCESSES = "^(add_target|bring_up|calibrate_device|update_device|submit_run)$"
# It takes no input, and would dial every made-up node.
_DIALS = "^get_diagnosis$"
_STOPS_THE_REST = "^(bring_down|stop_target|drain_device|remove_target|remove_device|revoke_token)$"


def run_schemathesis(server, folder, *options):
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {server.token}", "--seed", "1", "--no-color"),
        *("--checks", "all", "--exclude-checks", _NOT_CHECKED),
        *("--suppress-health-check", "all", "--request-timeout", "60", *options),
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("examples", [5, pytest.param(15, marks=pytest.mark.slow)])
def test_answers_match_the_schema_and_nothing_is_a_server_error(home, tmp_path, examples):
    home.add("db")
    server = home.serve("--max-failed-logins=100000")
    schemathesis = partial(run_schemathesis, server, tmp_path, f"--max-examples={examples}")
    skipped = f"{_STARTS_PROCESSES}|{_STOPS_THE_REST}|{_DIALS}"
    schemathesis("--exclude-operation-id-regex", skipped)
    home.up().assert_consistent()
    # Only with input that breaks the schema, which must start nothing.
    schemathesis("--include-operation-id-regex", _STARTS_PROCESSES, "--mode", "negative")
    assert [folder.name for folder in home.path.glob("targets/*")] == ["t"]
    assert list(home.path.glob("runs/*")) == []
    schemathesis("--include-operation-id-regex", _STOPS_THE_REST)


def test_every_route_refuses_a_query_key_that_it_does_not_have(home):
    home.add("x")
    http, before = home.serve().http, home.snapshot()
    for path, methods in http.get("/openapi.json").json()["paths"].items():
        for method in methods:
            answer = http.request(method, re.sub("{.*?}", "x", path), params={"dry_run": "true"})
            assert answer.status_code == 422, (method, path)
            assert answer.json()["error"]["field"] == "dry_run", (method, path)
    assert home.snapshot() == before

    def problem(url):
        return http.get(url).json()["error"]["message"]

    assert "unknown key; did you mean limit?" in problem("/v1/tenants?limt=1")
    assert "may be given only once" in problem("/v1/tenants?limit=1&limit=2")
    assert "this route takes no query" in problem("/v1/tenants/x?limit=1")
    assert http.get("/v1/tenants?limit=1&after=").json()["items"][0]["name"] == "x"
    assert http.get("/v1/window?io_size=64Ki&depth=128").json()["window"] == 8


def test_the_docs_page_needs_nothing_but_the_server(new_home):
    http = new_home().up().serve().http_as(None)
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", http.get("/docs").text)
    assert [link for link in links if not re.match(r"/\w", link)] == []
    sizes = {
        link.rpartition(".")[2]: len(http.get(link).raise_for_status().content) for link in links
    }
    assert min(sizes["js"], sizes["css"], sizes["json"]) > 10_000
