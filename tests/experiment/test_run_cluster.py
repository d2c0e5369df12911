"""`nvmeopf run --cluster`, on nodes that are namespaces with an sshd each."""

import json
import os
import shutil
import signal

import pytest

import nvmeopf
from nvmeopf import ClusterSpec, InputError, NewRun, NewTenant, NodeError, RunError, Up
from nvmeopf.analysis.report import write_report
from nvmeopf.analysis.summary import summarise
from nvmeopf.experiment.runner import make_plan
from nvmeopf.experiment.testbed.pairs import pairs_of
from nvmeopf.histogram import Histogram
from nvmeopf.results.folder import ResultFolder
from nvmeopf.spdk.devices import LABEL_SIZE
from nvmeopf.system.machine import usable_cores
from tests.support import network as networks
from tests.support.bench import eventually
from tests.support.command import nvmeopf as command
from tests.support.command import rows, start
from tests.support.home import file_device
from tests.support.network import needs_root, network_in_environment

GROUPS = {"ls": {"class": "latency"}, "tc": {"class": "throughput", "count": 3, "depth": 16}}
# On a busy machine a node may be slow to start, and only one test is about that.
BRIEF = {"seconds": 0.2, "warmup": 0.05, "repeats": 1, "max_skew": 30, "prepare": "none"}
SCRATCH = file_device("24MiB", scratch=True)
SCRATCH_FILE = "/var/lib/nvmeopf/devices/t1/spare.img"


def experiment(**keys):
    return {"tenants": GROUPS, "device": {"size": "16MiB"}, **BRIEF, **keys}


def layout(nodes):
    t1 = {"node": "store1", "devices": {"spare": SCRATCH, "data": file_device("24MiB")}}
    t2 = {"node": "store2", "devices": {"spare": SCRATCH}}
    return {"nodes": nodes, "targets": {"t1": t1, "t2": t2}}


class FourNodes:
    def __init__(self, network, folder):
        self.nodes, self.folder, self.out = network.nodes, folder, folder / "out"
        self.data = layout(network.cluster_nodes())
        self.spec = ClusterSpec.model_validate(self.data)

    def write(self, name, data):
        (self.folder / name).write_text(json.dumps(data))
        return self.folder / name

    def arguments(self, **keys):
        file, cluster = self.write("e.yaml", experiment(**keys)), self.write("c.yaml", self.data)
        return "run", file, "--cluster", cluster, "--out", self.out

    def is_measuring(self, node):
        return list(self.nodes[node].path("/tmp").glob("nvmeopf-*/start"))

    def left(self):
        """The processes and temporary files of each node that has any."""
        found = {
            name: node.processes() + [path.name for path in node.path("/tmp").iterdir()]
            for name, node in self.nodes.items()
        }
        return {name: items for name, items in found.items() if items}


@pytest.fixture(scope="module")
def network():
    if os.geteuid() != 0:
        pytest.skip("namespaces with an sshd need root")
    with network_in_environment() as made, pytest.MonkeyPatch.context() as patch:
        for name in ("store1", "store2", "init1"):
            made.add(name)
        # It has no root, and a clock that is a day ahead.
        own_clock = [*networks._NEW_NAMESPACES, "--time", "--monotonic=86400"]
        patch.setattr(networks, "_NEW_NAMESPACES", own_clock)
        made.add("init2", user="guest")
        yield made


@pytest.fixture
def lab(network, tmp_path):
    """Whatever a test does, nothing is left on any node."""
    yield (made := FourNodes(network, tmp_path))
    eventually(lambda: not made.left())
    for node in network.nodes.values():
        shutil.rmtree(node.path("/var/lib/nvmeopf"), ignore_errors=True)


def test_tenants_are_spread_started_together_and_merged(lab):
    arguments = lab.arguments(cases=[{"stack": "stock", "tool": "perf"}, {"stack": "opf"}])
    found = json.loads(command(*arguments, "--json")[0])
    table = rows(lab.out)
    placed = [("ls-0", "init1"), ("tc-0", "init2"), ("tc-1", "init1"), ("tc-2", "init2")]
    assert [(row["tenant"], row["node"]) for row in table] == placed * 2
    assert {(row["valid"], row["target"]) for row in table} == {("true", "t1")}
    assert all(int(row["start_skew_us"]) > 0 for row in table)
    assert {row["node"] for row in table if int(row["samples"])} == {"init1", "init2"}

    run = ResultFolder(lab.out).read()
    merged = Histogram.merge(each.latency for each in run.measurements[1].tenants[1:])
    assert summarise(run)[1].tc.latency == merged
    assert "init2$ /opt/nvmeopf/builds/" in (lab.out / "raw/point1-repeat0.log").read_text()
    warnings = " ".join(found["warnings"])
    assert "The nodes init1, init2, store1 are one machine" in warnings
    assert "oversubscribed on init1, init2, store1" in warnings or len(usable_cores()) > 3
    report = (lab.out / "report.html").read_text()
    assert all(lab.nodes[name].address in report for name in ("store1", "init1", "init2"))
    assert "loopback" not in report


@pytest.mark.slow
def test_a_submitted_run_has_pairs_on_scratch_devices_beside_the_clusters_own_target(lab, tmp_path):
    cores = lab.data["targets"]["t1"]["cores"] = usable_cores()[:1]
    tc = {"class": "throughput", "pattern": "rw", "depth": 8, "cores": cores}
    mine = experiment(tenants={"tc": tc}, pairs=2, device="t2/spare", options={"verify": True})
    with nvmeopf.Service(tmp_path / "home") as opf:
        with pytest.raises(InputError, match=r"cluster: it has no target.*nvmeopf up"):
            opf.runs.submit(NewRun(experiment=mine, cluster=True))
        try:
            before = opf.cluster.up(Up(cluster=ClusterSpec.model_validate(lab.data)))
            opf.tenants.create(NewTenant(name="db", size="8MiB", tenant_class="latency"))
            run_id = opf.runs.submit(NewRun(experiment=mine, cluster=True)).id
            eventually(lambda: opf.runs.get(run_id).has_ended, 120)
            assert opf.runs.get(run_id).error is None
            after = opf.cluster.status()
            assert [each.pid for each in after.targets] == [each.pid for each in before.targets]
            assert after.problems == []
            stored = lab.write("e.yaml", mine), "--cluster", "--dry-run", "--json"
            estimate = command("run", *stored, env={"NVMEOPF_HOME": tmp_path / "home"})[0]
            assert json.loads(estimate)["measurements"] == 1
            report = opf.runs.report(run_id)
            assert "shared cores with one of the cluster&#39;s own targets" in report
        finally:
            opf.cluster.down()
    table = rows(tmp_path / "home" / "runs" / run_id / "results")
    placed = [(row["tenant"], row["pair"], row["target"], row["node"]) for row in table]
    assert placed == [("tc-0", "0", "t2", "init1"), ("tc-1", "1", "t1", "init2")]
    assert b"experiment" in lab.nodes["store1"].path(SCRATCH_FILE).read_bytes()

    # Another file that calls the tenant's device scratch, while its target is down.
    tenants_file = lab.nodes["store1"].path(SCRATCH_FILE).with_name("data.img")
    with tenants_file.open("r+b") as file:
        file.seek(LABEL_SIZE)
        file.write(b"the tenant's")
    lab.data["targets"]["t1"]["devices"]["data"]["scratch"] = True
    with pytest.raises(RunError, match="t1/data on store1 has the volume of the tenant db"):
        nvmeopf.run(experiment(device="t1/data"), lab.out, cluster=lab.write("c.yaml", lab.data))
    with tenants_file.open("r+b") as file:
        for copy in (0, LABEL_SIZE // 2):
            file.seek(copy + 30)
            file.write(b"damage")
    with pytest.raises(RunError, match="t1/data on store1 may hold tenants, and was left alone"):
        nvmeopf.run(experiment(device="t1/data"), lab.out, cluster=lab.write("c.yaml", lab.data))
    assert tenants_file.read_bytes()[LABEL_SIZE:].startswith(b"the tenant's")


@pytest.mark.slow
def test_points_take_turns_on_another_node_but_not_on_a_scratch_device(lab):
    turns = {"sweep": {"stack": ["stock", "opf"]}, "turns": "stack", "repeats": 2}
    with pytest.raises(InputError, match="turns: cannot be used with a scratch device"):
        nvmeopf.run(experiment(**turns, device="t1/spare"), lab.out, cluster=lab.spec)
    assert nvmeopf.run(experiment(**turns), lab.out, cluster=lab.spec).invalid == []
    second = summarise(ResultFolder(lab.out).read())[1]
    assert second.throughput_over(second.reference).low


def test_nodes_that_start_too_far_apart_make_the_point_invalid(lab):
    (reason,) = nvmeopf.run(experiment(max_skew=1e-9), lab.out, cluster=lab.spec).invalid
    assert "the nodes started up to" in reason
    assert {(row["valid"], row["iops"]) for row in rows(lab.out)} == {("false", "")}


def test_what_the_nodes_lack_is_refused_before_anything_starts(lab):
    lab.data["targets"]["t2"]["devices"] = {
        "drive": {"kind": "nvme", "pci": "0000:ff:1f.7", "scratch": True},
        "far": SCRATCH | {"path": "/no/such/file"},
    }
    cluster = lab.write("c.yaml", lab.data)
    for keys, message in (
        ({"device": "t2/drive"}, "t2/drive on store2: there is no NVMe drive at"),
        ({"device": "t2/far"}, "t2/far on store2: there is no folder /no/such"),
        ({"device": {"size": "900TiB"}}, "900TiB is more than the free memory of"),
        ({"tenants": {"a": {"class": "latency", "cores": [9999]}}}, "no core 9999 to use on init1"),
        ({"target_cores": 128}, r"has only \d+ physical cores"),
    ):
        with pytest.raises(InputError, match=message):
            nvmeopf.run(experiment(**keys), lab.out, cluster=cluster)

    facts = next(lab.nodes["init1"].path("/opt/nvmeopf/builds").glob("*/build.json"))
    deployed = facts.read_text()
    try:
        facts.write_text(json.dumps(json.loads(deployed) | {"sources": "older"}))
        with pytest.raises(NodeError, match=r"init1 has .* another version .* nvmeopf deploy"):
            nvmeopf.dry_run(experiment(), cluster=cluster)
        facts.unlink()
        with pytest.raises(NodeError, match="init1 has no data path yet: run nvmeopf deploy"):
            nvmeopf.run(experiment(), lab.out, cluster=cluster)
    finally:
        facts.write_text(deployed)
    assert not lab.out.exists()


@pytest.mark.slow
def test_a_second_run_waits_for_the_nodes_and_killed_runs_leave_nothing(lab, tmp_path):
    arguments = lab.arguments(seconds=600)
    with start(*arguments) as first:
        try:
            eventually(lambda: lab.is_measuring("init2"), 120)
            other_home = {"NVMEOPF_HOME": tmp_path / "other"}
            with start(*arguments[:-1], tmp_path / "second", env=other_home) as second:
                try:
                    assert "Waiting for another run on init1" in second.stderr.readline()
                    assert lab.nodes["init1"].processes().count("opf-load") == 1
                    first.kill()
                    assert any("1/1" in line for line in second.stderr)
                    eventually(lambda: lab.is_measuring("init2"), 120)
                finally:
                    second.send_signal(signal.SIGINT)
                assert "interrupted by SIGINT" in second.communicate()[1]
        finally:
            first.kill()
    assert not any({"opf-load", "reactor_0", "reactor_1"} & set(of) for of in lab.left().values())


@pytest.mark.slow
def test_a_tool_that_dies_on_one_node_ends_the_run_on_all(lab):
    with start(*lab.arguments(seconds=600)) as run:
        try:
            eventually(lambda: lab.is_measuring("init2"), 120)
            processes = lab.nodes["init2"].path("/proc").glob("[0-9]*/comm")
            (pid,) = [each.parent.name for each in processes if each.read_text() == "opf-load\n"]
            lab.nodes["init2"].sh(f"kill -KILL {pid}")
            errors = run.communicate(timeout=60)[1]
        finally:
            run.kill()
    assert run.returncode == 1
    assert "the load generator on init2 was killed by signal 9" in errors


@pytest.mark.slow
def test_a_node_that_is_cut_off_is_named_cleans_up_by_itself_and_the_run_resumes(lab):
    # At this rate nothing polls for long, and the wait is for the node's patience alone.
    arguments = lab.arguments(
        tenants={"ls": {"class": "latency", "rate": 50}}, cases=[{"seconds": 0.1}, {"seconds": 1.5}]
    )
    first = lab.out / "raw" / "point0-repeat0.json"
    with start(*arguments) as run:
        try:
            eventually(lambda: first.exists() and lab.is_measuring("init1"), 120)
            lab.nodes["store1"].cut_off()
            errors = run.communicate(timeout=60)[1]
            eventually(lambda: not lab.left(), 60)
        finally:
            run.kill()
            lab.nodes["store1"].reconnect()
    assert run.returncode == 1
    assert "the node store1 is out of reach" in errors
    assert f"To resume: nvmeopf run {arguments[1]} --cluster {arguments[3]}" in errors
    kept = first.read_bytes()
    command(*arguments)
    assert first.read_bytes() == kept
    assert [row["valid"] for row in rows(lab.out)] == ["true", "true"]


def on_paper(**changes):
    """A cluster that is never asked anything."""
    names = ("store1", "store2", "init1", "init2")
    nodes = {name: {"ssh": name, "address": f"192.0.2.{n}"} for n, name in enumerate(names, 1)}
    return ClusterSpec.model_validate(layout(nodes | changes))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"device": "t1/data"}, "device: t1/data is not marked `scratch: true`"),
        ({"sweep": {"device": ["t1/spare", "t9/x"]}}, "no scratch device t9/x. Its scratch dev"),
        ({"device": "t1/a/b"}, "must be TARGET/DEVICE or scratch"),
        ({"device": {"kind": "file"}}, "device.kind: on a cluster, use memory"),
        ({"device": {"kind": "nvme"}}, "a drive must be a cluster's scratch device"),
        ({"device": {"scratch": "t1/spare", "path": "/x"}}, "kind and path from the cluster"),
        ({"device": {"scratch": "t1/spare", "size": "1GiB"}}, "has 24MiB, and 1GiB is needed"),
        ({"pairs": 3}, r"pairs: needs 3 targets, and the cluster has 2 \(t1, t2\)"),
        ({"link": "10G"}, "link: a link is shaped on one machine"),
        ({"samples": 100}, "samples: needs all of a target's tenants in one process"),
        ({"tenants": {"a": {"class": "latency", "cores": 2}}}, "must list different cores"),
    ],
)
def test_an_experiment_that_does_not_fit_the_cluster_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        make_plan(experiment(**keys), cluster=on_paper())


def test_a_cluster_that_cannot_run_it_is_refused():
    with pytest.raises(InputError, match=r"cannot reach store1 at 127\.0\.0\.1"):
        make_plan(experiment(), cluster=on_paper(store1={"ssh": "store1"}))
    with pytest.raises(InputError, match="needs 2 initiator nodes"):
        make_plan(experiment(pairs=2), cluster=on_paper(init2={"initiator": False}))
    with pytest.raises(InputError, match="run it with --cluster"):
        make_plan(experiment(device="t1/spare"))


def test_where_all_nodes_have_targets_the_tenants_are_on_the_next():
    cluster = ClusterSpec(
        nodes={name: {"ssh": name, "address": f"192.0.2.{ord(name)}"} for name in "cab"},
        targets={name: {"node": name} for name in "bca"},
    )
    (point,) = make_plan(experiment(pairs=3), cluster=cluster).points
    pairs = [(pair.node, *pair.initiators) for pair in pairs_of(cluster, point.setup)]
    assert pairs == [("a", "b"), ("b", "c"), ("c", "a")]


@needs_root
def test_pairs_without_a_cluster_share_this_machine_and_each_has_a_link(tmp_path):
    cores = usable_cores()[:2]
    group = {"class": "throughput", "count": 2, "depth": 8, "cores": cores}
    nvmeopf.run(experiment(tenants={"tc": group}, pairs=2, link="100Mbps"), tmp_path)
    placed = [(row["tenant"], row["pair"], row["node"], row["valid"]) for row in rows(tmp_path)]
    assert placed == [(f"tc-{n}", str(n // 2), "local", "true") for n in range(4)]
    (point,) = ResultFolder(tmp_path).read().record.points
    assert [tool.cores for tool in point.tools] == [[core] for core in cores] * 2
    assert "All pairs ran on this one machine" in (tmp_path / "report.html").read_text()


def test_a_run_of_format_2_opens_whole_and_is_not_continued(tmp_path):
    mine = experiment(repeats=2, tenants={"tc": GROUPS["tc"]})
    del mine["max_skew"]
    nvmeopf.run(mine, tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    del record["nodes"]
    for point in record["points"]:
        del point["targets"], point["tools"]
        del point["setup"]["pairs"], point["setup"]["max_skew"], point["reference"]
        for tenant in point["tenants"]:
            del tenant["node"], tenant["pair"]
    (tmp_path / "run.json").write_text(json.dumps(record | {"version": 2}))
    with pytest.raises(InputError, match="another version of nvmeopf; use another folder"):
        nvmeopf.run(mine, tmp_path)
    write_report(ResultFolder(tmp_path))
    assert [(row["node"], row["valid"]) for row in rows(tmp_path)] == [("local", "true")] * 6
    assert "drove all tenants" in (tmp_path / "report.html").read_text()
