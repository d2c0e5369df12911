"""`nvmeopf evaluate`, on nodes that are namespaces."""

import json
from types import SimpleNamespace

import pytest

import nvmeopf
from nvmeopf import ClusterSpec, InputError
from nvmeopf.experiment.evaluation import checks, run
from nvmeopf.experiment.measuring import disturbance
from tests.support.command import nvmeopf as command
from tests.support.home import file_device
from tests.support.network import needs_root

HERE = {"targets": {"t": {"devices": {"d": file_device("24MiB", scratch=True)}}}}


@needs_root
@pytest.mark.slow
@pytest.mark.guard
@pytest.mark.timeout(900)
def test_a_cluster_is_checked_and_measured_into_one_report(own_network, tmp_path):
    for name in ("host", "store"):
        own_network.add(name)
    nodes = own_network.cluster_nodes()
    nodes["store"]["initiator"] = False
    devices = {"spare": file_device("40MiB", scratch=True), "data": file_device("24MiB")}
    cluster = tmp_path / "cluster.yaml"
    targets = {"t": {"node": "store", "devices": devices}}
    cluster.write_text(json.dumps({"nodes": nodes, "targets": targets}))
    out = tmp_path / "out"
    found = json.loads(command("evaluate", cluster, "--budget=3m", "--out", out, "--json")[0])
    assert [(each["device"], each["state"]) for each in found["checks"]] == [
        ("t/spare", "passed")
    ] * 3
    first, *others = found["papers"]
    assert all(claim["ratio"] > 0 for claim in first["claims"])
    assert any("are one machine" in each for each in first["warnings"])
    for paper in others:
        assert paper["problem"] or all(claim["ratio"] > 0 for claim in paper["claims"])
    page = (out / "report.html").read_text()
    assert all(paper["title"].replace("'", "&#39;") in page for paper in found["papers"])
    assert page.count("data:image/png") == sum(bool(each["folder"]) for each in found["papers"])
    own_network.nodes["store"].sh("test ! -e /var/lib/nvmeopf/devices/t/data.img")


def test_a_budget_that_the_checks_use_up_measures_nothing_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(disturbance, "reason", lambda *_: "a busy machine fails no check")
    found = nvmeopf.evaluate(ClusterSpec.model_validate(HERE), "1s", tmp_path / "out")
    assert [each.state for each in found.checks] == ["passed"] * 3
    assert found.has_passed
    assert "the budget has no more" in found.papers[0].problem
    assert not any(each.folder for each in found.papers)


@pytest.mark.slow
def test_a_figure_that_is_slower_than_planned_stops_at_its_share(tmp_path, monkeypatch):
    """The plan is for three short repeats, and the clock jumps past its share in the first."""
    late = []
    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=lambda: sum(late[:1])))
    monkeypatch.setattr(disturbance, "reason", lambda *_: None)
    monkeypatch.setattr(run, "_MOST_SECONDS", 0.2)
    monkeypatch.setattr(run, "PAPERS", [run.PAPERS[-1], run.PAPERS[1]])

    def notify(said):
        late.extend([2000] * said.startswith("Measuring"))

    here = ClusterSpec.model_validate(HERE)
    slow, later = nvmeopf.evaluate(here, "1h", tmp_path / "out", notify=notify).papers
    assert (slow.problem, later.problem) == ("its share of the budget ran out", None)
    assert all(claim.ratio for claim in (*slow.claims, *later.claims))


@pytest.mark.slow
@pytest.mark.guard
def test_data_that_does_not_survive_fails_the_evaluation(tmp_path, monkeypatch):
    start = checks.spdk_target

    def after_damage(spec):
        with (spec.node_info.state / "devices/t/d.img").open("r+b") as device:
            device.seek(11 * 2**20)
            device.write(b"lost")
        return start(spec)

    monkeypatch.setattr(checks, "spdk_target", after_damage)
    found = nvmeopf.evaluate(ClusterSpec.model_validate(HERE), "1h", tmp_path / "out")
    assert [each.state for each in found.checks] == ["passed", "passed", "failed"]
    assert (found.has_passed, found.papers) == (False, [])
    assert "has changed since its target was killed" in (found.path / "report.html").read_text()


def test_it_needs_a_scratch_device_a_budget_and_a_new_folder(tmp_path):
    (tmp_path / "mine").touch()
    plain = ClusterSpec.model_validate({"targets": {"t": {"devices": {"d": file_device()}}}})
    here = ClusterSpec.model_validate(HERE)
    cases = [(plain, "1h", "scratch: true"), (here, "soon", "not a period"), (here, "1h", "exists")]
    for cluster, budget, words in cases:
        with pytest.raises(InputError, match=words):
            nvmeopf.evaluate(cluster, budget, tmp_path)
