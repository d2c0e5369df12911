"""`tool: fio` with no fabric, the kernel's knobs as keys, and what a machine may lack for them."""

import os
import shutil
from pathlib import Path

import pytest

import nvmeopf
from nvmeopf import ClusterSpec, InputError, RunError
from nvmeopf.errors import ConflictError
from nvmeopf.experiment.runner import make_plan
from nvmeopf.experiment.spec.options import MAX_QUEUES, Knobs
from nvmeopf.experiment.testbed.pairs import pairs_of
from nvmeopf.experiment.tools.fio import Fio, polls
from nvmeopf.results.folder import ResultFolder
from nvmeopf.system import health
from nvmeopf.system.linux import kernel, slices
from nvmeopf.system.process_group import ProcessGroup
from nvmeopf.units import MIB
from tests.support.command import rows
from tests.support.hosts.rawhost import command

LS = {"class": "latency", "pattern": "randread"}
TC = {"class": "throughput", "count": 2, "pattern": "randrw", "read_percent": 75, "depth": 8}
LOCAL = {"stack": "local", "tool": "fio", "device": {"kind": "file", "size": "11MiB"}}
POLLING = {"stack": "opf", "options": {"poll": True}}


def experiment(**keys):
    brief = {"seconds": 0.3, "warmup": 0.05, "repeats": 1, "options": {"engine": "libaio"}}
    return {"tenants": {"ls": LS, "tc": TC}, **LOCAL, **brief, **keys}


def labels(**keys):
    return [tuple(point.labels.values()) for point in make_plan(experiment(**keys)).points]


def test_fio_measures_a_file_against_its_baselines(tmp_path):
    tenants = {"ls": LS, "tc": TC | {"rate": "10%"}}
    data = experiment(tenants=tenants, baseline="alone", prepare="fragment")
    result = nvmeopf.run(data, tmp_path)
    frame, (shared, _, alone) = nvmeopf.load(result), ResultFolder(tmp_path).read().measurements
    assert result.invalid == []
    assert list(frame["tenant"]) == ["ls-0", "tc-0", "tc-1", "ls-0", "tc-0", "tc-1"]
    assert frame[["window", "completions", "target_cpu_us_per_io"]].isna().all(axis=None)
    assert shared.rates == {"tc": round(sum(tenant.iops for tenant in alone.tenants) / 20)}
    for tenant in (*shared.tenants, *alone.tenants):
        latency = tenant.latency
        assert tenant.reads + tenant.writes == latency.samples > 0
        assert 0 < tenant.iops <= latency.samples / 0.25
        # fio's exact mean must lie between the edges of the buckets that we made of its bins.
        low, high = (sum(each[edge] * each[2] for each in latency.buckets) for edge in (0, 1))
        assert low <= latency.sum_ns <= high
    assert all(tenant.reads > tenant.writes > 0 for tenant in alone.tenants)
    assert all(tenant.iops < 2 * shared.rates["tc"] + 50 for tenant in shared.tenants[1:])
    assert "no fabric" in (tmp_path / "report.html").read_text()
    kept = {"figures", "raw", "report.html", "results.csv", "run.json"}
    assert {path.name for path in tmp_path.iterdir()} == kept


def test_context_switches_are_counted_and_plotted(tmp_path):
    """At this rate fio sleeps before each read, and again while the device has it."""
    figures = {"switches": {"x": "stack", "y": "context_switches"}}
    tenants = {"ls": LS | {"rate": 100, "arrivals": "closed"}}
    data = experiment(tenants=tenants, sweep={"stack": ["local"]}, figures=figures)
    del data["stack"]
    with pytest.raises(InputError, match="warmup: must not exceed seconds"):
        nvmeopf.run(data | {"warmup": 0.4}, tmp_path)
    (row,) = nvmeopf.load(nvmeopf.run(data, tmp_path)).itertuples()
    assert row.samples / 2 < row.context_switches < 8 * row.samples
    assert (tmp_path / "figures" / "switches.png").exists()


def test_a_job_file_runs_on_the_tenants_volumes_and_not_on_what_it_names(tmp_path):
    (precious := tmp_path / "precious").write_text("kept")
    shared = f"\ufeff[global]\r\nfilename={precious}\r\nruntime=1h ; ours\r\ndirect=1\r\n"
    jobs = "[log]\nrw=write\nbs=16k\n\n[global]\nbs=8k\n[query]\nrw = randread\nnumjobs=2\n"
    (file := tmp_path / "db.fio").write_text(shared + jobs)
    tenants = {"db": {"class": "throughput", "count": 2, "job_file": file}, "ls": LS}
    assert nvmeopf.run(experiment(tenants=tenants), tmp_path / "out").invalid == []
    assert precious.read_text() == "kept"
    for each in ResultFolder(tmp_path / "out").read().measurements[0].tenants[:2]:
        assert min(each.reads, each.writes) > 0
        mean = (8192 * each.reads + 16384 * each.writes) / each.latency.samples
        assert each.bytes_per_io == pytest.approx(mean, rel=0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[a]\n[b]\nstonewall\n", "line 3: stonewall cannot be used"),
        ("[a]\ndirect=0\n", "line 2: it would measure the page cache"),
        ("rw=read\n", "line 1: it comes before the first"),
        ("[global]\nrw=read\n", "must have 1 to 256 jobs, not 0"),
    ],
)
def test_a_job_file_that_would_measure_something_else_is_refused(tmp_path, text, message):
    (file := tmp_path / "a.fio").write_text(text)
    with pytest.raises(InputError, match=message):
        nvmeopf.dry_run(experiment(tenants={"db": {"class": "throughput", "job_file": file}}))


def test_failed_io_makes_the_point_invalid(tmp_path, monkeypatch):
    disks, fio_command, start_at = [], Fio.command, ProcessGroup.start_at

    def watched(fio, job):
        disks.extend(job.disks.values())
        return fio_command(fio, job)

    def on_an_empty_file(processes, when):
        os.truncate(disks[0].path, 0)
        return start_at(processes, when)

    monkeypatch.setattr(Fio, "command", watched)
    monkeypatch.setattr(ProcessGroup, "start_at", on_an_empty_file)
    readers = {"ls": LS, "tc": TC | {"pattern": "randread"}}
    result = nvmeopf.run(experiment(tenants=readers), tmp_path)
    assert "an I/O failed" in result.invalid[0]
    found = [(row["valid"], row["iops"], int(row["errors"]) > 0) for row in rows(tmp_path)]
    assert found == [("false", "", True)] * 3


def test_knobs_and_options_that_do_not_apply_are_dropped():
    stacks = {"stack": ["local", "opf", "kernel"]}
    assert labels(sweep=stacks | {"knobs.idle_poll_us": [0, 40]}) == [
        *(("local", None), ("opf", None), ("kernel", 0), ("kernel", 40))
    ]
    for knob in ("io_queues", "tos", "socket_priority"):
        assert len(labels(sweep=stacks | {f"knobs.{knob}": [1, 2]})) == 5
    polling = {"options.poll": [False, True], "knobs.poll_queues": [0, "cores"]}
    assert labels(stack="opf", sweep=polling) == [(None, None)]
    assert labels(stack="opf", options={}, sweep=polling) == [
        *((False, None), (True, 0), (True, "cores"))
    ]
    tools = {"tool": ["load", "fio"], "options.engine": ["libaio", "io_uring"]}
    assert labels(stack="opf", sweep=tools | {"tenants.tc.window": [1, 2]}) == [
        *(("load", None, 1), ("load", None, 2), ("fio", "libaio", None), ("fio", "io_uring", None))
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tool": "load"}, "stack: local has no fabric .* needs tool: fio"),
        ({"stack": "opf", "link": "1G"}, "link: the kernel's host and target cannot"),
        ({"stack": "opf", "knobs": {"tos": 16, "socket_priority": 1}}, "only one of them"),
        ({"knobs": {"poll_queues": "many"}}, "knobs.poll_queues: must be cores or a number"),
        (POLLING | {"knobs": {"io_queues": 64, "poll_queues": 64}}, "must come to at most 127"),
        (POLLING | {"knobs": {"io_queues": 127, "poll_queues": "cores"}}, "come to at most 127"),
        ({"knobs": {"pol_queues": 1}}, "did you mean poll_queues"),
        ({"options": {"engin": "psync"}}, "options.engin: unknown key; did you mean engine"),
        ({"options": {"engine": "psync"}}, "tenants.tc.depth: must be 1"),
        ({"options": {"verify": True}}, "options.verify: fio cannot do this"),
    ],
)
def test_what_cannot_run_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        make_plan(experiment(**keys))


@pytest.mark.parametrize(
    ("knobs", "cores", "queues"),
    [
        ({"poll_queues": "cores"}, 63, (63, 63)),
        ({"poll_queues": "cores"}, 64, (63, 64)),
        ({"poll_queues": "cores"}, 384, (63, 64)),
        ({"poll_queues": "cores", "io_queues": 1}, 96, (1, 96)),
        ({"poll_queues": "cores", "io_queues": 96}, 96, (96, 31)),
        ({"poll_queues": 4}, 128, (123, 4)),
        ({}, 256, (127, 0)),
    ],
)
def test_a_large_host_asks_for_no_more_queues_than_it_can_get(knobs, cores, queues):
    assert Knobs(**knobs).queues(cores) == queues


@pytest.mark.parametrize("stack", ["opf", "stock"])
def test_a_target_offers_as_many_queues_as_a_host_may_ask_for(start_target, stack):
    bench = start_target(stack=stack).memory()
    set_number_of_queues = command(0x09, 2, nsid=0, dwords=(0x07, 0x00FF00FF))
    answer, _ = bench.controller(bench.tenant()).admin.call(set_number_of_queues)
    assert (answer.result & 0xFFFF) + 1 >= MAX_QUEUES


def test_stock_has_memory_for_all_the_queues_of_large_hosts(start_target):
    bench = start_target(stack="stock", max_hosts=2, max_depth=256, queues_per_host=1 + MAX_QUEUES)
    for name in ("a", "b"):
        controller = bench.controller(bench.memory(name, 16 * MIB).tenant(name, device=name))
        for _ in range(MAX_QUEUES):
            controller.io_queue()


def test_polling_what_has_no_poll_queues_makes_the_point_invalid(tmp_path):
    if kernel.can_poll(tmp_path):
        pytest.skip("this machine's disk can be polled")
    device = LOCAL["device"] | {"path": str(tmp_path)}
    polling = experiment(options={"poll": True}, device=device, prepare="none")
    (reason,) = nvmeopf.run(polling, tmp_path / "run").invalid
    assert "cannot be polled" in reason


def test_fio_polls_a_linux_host_only_if_that_has_poll_queues():
    sweep = {"stack": ["local", "opf"], "knobs.poll_queues": [0, "cores"]}
    points = make_plan(experiment(options={"poll": True}, sweep=sweep)).points
    assert {tuple(point.labels.values()): polls(point.setup) for point in points} == {
        ("local", None): True,
        ("opf", 0): False,
        ("opf", "cores"): True,
    }


def test_with_no_fabric_the_tenants_are_on_the_targets_node():
    nodes = {"a": {"ssh": "a", "initiator": False}, "b": {"ssh": "b"}}
    devices = {"d": {"kind": "memory", "size": "16MiB"}}
    cluster = ClusterSpec(nodes=nodes, targets={"t": {"node": "a", "devices": devices}})
    (point,) = make_plan(experiment(device={}), cluster=cluster).points
    assert [pair.initiators for pair in pairs_of(cluster, point.setup)] == [["a"]]


def test_a_missing_module_is_named_before_anything_starts(tmp_path):
    assert "no-such-module for Linux" in health.missing_requirements([], ["no-such-module"])[-1]
    if not health.missing_requirements([], ["nvmet-tcp"]):
        pytest.skip("this machine can run the kernel's target")
    with pytest.raises(InputError, match=r"stack: kernel needs what this machine lacks: .*\(\w+"):
        nvmeopf.run(experiment(cases=[{}, {"stack": "kernel"}]), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_missing_fio_is_named_with_its_fix(tmp_path, monkeypatch):
    nvmeopf.build()
    fio = Path(shutil.which("fio"))
    for program in fio.parent.iterdir():
        if program != fio:
            (tmp_path / program.name).symlink_to(program)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"lacks: fio \(run apt-get install fio\)"):
        nvmeopf.run(experiment(), tmp_path / "out")


@pytest.mark.slow
@pytest.mark.guard
def test_a_scratch_file_is_taken_only_when_it_is_free_and_has_no_tenants(home, tmp_path):
    path = home.path / "devices/t/d.img"
    scratch = {"kind": "file", "path": path, "size": "64MiB", "scratch": True}
    cluster = ClusterSpec(targets={"t": {"devices": {"d": scratch}}})
    data = experiment(device={"scratch": "t/d", "size": "11MiB"}, tenants={"ls": LS})
    home.add("gone")
    home.add("db")
    home.tenants.delete("gone")
    with pytest.raises(RunError, match="is in use: a target or a run has it"):
        nvmeopf.run(data, tmp_path / "out", cluster=cluster)
    home.cluster.down()
    before = path.read_bytes()
    with pytest.raises(RunError, match="has the volume of the tenant db, and was left alone"):
        nvmeopf.run(data, tmp_path / "out", cluster=cluster)
    assert path.read_bytes() == before

    path.write_bytes(before[:16] + b"\3" + before[17:])
    with pytest.raises(ConflictError, match="later version"), slices.of_scratch_file(path, 1, MIB):
        pass

    # The label that an SPDK target leaves after an experiment has no tenants.
    path.unlink()
    data |= {"cases": [{"stack": "opf", "tool": "load"}, {}], "seconds": 0.05}
    assert nvmeopf.run(data, tmp_path / "out", cluster=cluster).invalid == []
    assert not any(path.read_bytes()[: slices.HEAD].strip(b"\0"))
