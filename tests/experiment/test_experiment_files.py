"""Reading an experiment: which points it makes, and how it is refused."""

import json

import pytest

from nvmeopf import InputError
from nvmeopf.experiment.catalog import shipped_experiments
from nvmeopf.experiment.runner import make_plan

GROUPS = """\
tenants:
  ls: {class: latency, pattern: randread}
  tc: {class: throughput, count: 4}
"""


@pytest.fixture
def plan(tmp_path):
    def read(text, scale=None):
        path = tmp_path / "e.yaml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return make_plan(path, scale, tmp_path)

    return read


def test_only_tenants_are_required(plan):
    (point,) = plan(GROUPS).points
    ls, tc = point.setup.tenants.values()
    assert (point.setup.stack, point.setup.device.kind) == ("opf", "memory")
    assert (ls.depth, ls.window, tc.depth, tc.window, tc.io_size) == (1, None, 128, 32, 4096)


@pytest.mark.parametrize("name", shipped_experiments())
def test_shipped_experiments_are_valid(name):
    assert len(make_plan(name).points) > 1


def test_points_that_differ_to_no_effect_run_once_and_comparable_ones_are_adjacent(plan):
    sweep = "{stack: [stock, opf], tenants.tc.pattern: [read, write], tenants.tc.window: [1, 8]}"
    labels = [tuple(point.labels.values()) for point in plan(f"{GROUPS}sweep: {sweep}").points]
    assert labels == [
        *(("stock", "read", None), ("opf", "read", 1), ("opf", "read", 8)),
        *(("stock", "write", None), ("opf", "write", 1), ("opf", "write", 8)),
    ]


def test_an_unquoted_ratio_is_literal_counts(plan):
    points = plan(f"{GROUPS}sweep:\n  ratio: [1:4, 2:2, 0:4]").points
    counts = [{name: group.count for name, group in p.setup.tenants.items()} for p in points]
    assert counts == [{"ls": 1, "tc": 4}, {"ls": 2, "tc": 2}, {"tc": 4}]


def test_a_star_sets_every_group_and_cases_cross_the_sweep(plan):
    text = GROUPS + "sweep: {tenants.*.io_size: [8k, 16KiB]}\ncases: [{}, {host: plain}]"
    found = [
        (point.setup.host, [group.io_size for group in point.setup.tenants.values()])
        for point in plan(text).points
    ]
    assert found == [(host, [size] * 2) for size in (8192, 16384) for host in ("opf", "plain")]


@pytest.mark.parametrize("text", ["10G", "10g", "10Gbps", "10 Gbit/s", "10GbE", "10000M", 10**10])
def test_link_speeds(plan, text):
    assert plan(f"{GROUPS}link: {text}").points[0].setup.link == 10**10


def test_a_scale_is_laid_over_the_file_and_smoke_takes_the_ends_of_each_sweep(plan):
    text = GROUPS + (
        "sweep: {ratio: [1:1, 1:2, 1:3], link: [10G, 25G]}\nsamples: 99\nscales:\n"
        "  quick: {sweep: {link: [none]}, seconds: 2}\n"
        "  broken:\n    seconds: -1"
    )
    quick, smoke = plan(text, "quick"), plan(text, "smoke")
    assert [(p.setup.link, p.setup.seconds) for p in quick.points] == [(None, 2)] * 3
    assert [point.labels["ratio"] for point in smoke.points] == ["1:1", "1:1", "1:3", "1:3"]
    setup = smoke.points[0].setup
    assert (smoke.repeats, setup.seconds, setup.samples) == (1, 0.1, 0)
    with pytest.raises(InputError, match="line 9: seconds: must be greater"):
        plan(text, "broken")
    with pytest.raises(InputError, match="no scale 'tiny', only full, quick, broken, smoke"):
        plan(text, "tiny")


def test_labels_say_what_ran_where_keys_overlap_or_are_left_to_their_default(plan):
    text = GROUPS + (
        "sweep: {tenants.*.io_size: [64k], transport.batch_size: [64k, 128k]}\n"
        "cases: [{transport: {tc_limit: 8}}, {tenants.tc.io_size: 8k, execute: on_drain}]"
    )
    points, keys = plan(text).points, ("tenants.tc.io_size", "execute")
    assert [point.setup.transport.batch_size for point in points] == [65536, 131072] * 2
    labels = [[point.labels[key] for key in keys] for point in points]
    assert labels == [["64k", "on_arrival"]] * 2 + [["8k", "on_drain"]] * 2


def test_a_file_saved_on_windows_with_anchors_and_capitals_reads_the_same(plan):
    text = """\
tenants:
  ls: &base {class: Latency, pattern: RandRead, io_size: 4K}
  tc: {<<: *base, class: THROUGHPUT, pattern: read, count: 4, window: Auto}
"""
    expected = plan(GROUPS).points
    assert plan("\ufeff" + text.replace("\n", "\r\n")).points == expected
    assert plan(text.encode("utf-16")).points == expected


def test_numbers_and_flags_may_be_in_quotes(plan):
    text = """\
tenants:
  ls: {class: latency, weight: "2", cores: ["0"], depth: "4"}
device: {kind: model, slowdown: "4"}
options: {verify: "true"}
sweep: {warmup: ["0.5", "2"], tenants.ls.rate: ["100"]}
"""
    assert plan(text).points == plan(text.replace('"', "")).points
    assert [point.labels["warmup"] for point in plan(text).points] == [0.5, 2]


@pytest.mark.parametrize("name", ["👩\u200d🔬 lab", "Auf\u200clage", "🫩", "8"])
def test_a_case_may_have_any_name_on_one_line(plan, name):
    for as_ascii in (False, True):
        text = f"{GROUPS}cases: [{{case: {json.dumps(name, ensure_ascii=as_ascii)}}}]"
        assert plan(text).points[0].labels == {"case": name}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a mapping with at least the key tenants"),
        ("seconds: 1", "tenants: this key is required"),
        ("tenants: {}", "line 1: tenants: must not be empty"),
        ("tenants: [a]", "line 1: tenants: must be a mapping"),
        (
            "tenants:\n  a: {clas: latency}",
            "line 2: tenants.a.clas: unknown key; did you mean class",
        ),
        ("tenants:\n  a: {class: fast}", "tenants.a.class: must be 'latency' or 'throughput'"),
        ("tenants:\n  a: {class: latency, depth: 0}", "tenants.a.depth: must be greater than"),
        ("tenants:\n  a: {class: latency, depth: true}", "tenants.a.depth: must be a number"),
        ("tenants:\n  a: {class: latency, io_size: 5000}", "io_size: must be a multiple of 4KiB"),
        ("tenants:\n  a: {class: latency, io_size: 4KB}", "io_size: '4KB' is ambiguous"),
        ("tenants:\n  a: {class: latency, window: big}", "window: must be auto or a number"),
        ("tenants:\n  a: {class: latency, count: 0}", "tenants: must count 1 to 1,000 tenants"),
        ("tenants:\n  =cmd(): {class: latency}", "the group name '=cmd()'"),
        (GROUPS + "secnds: 1", "line 4: secnds: unknown key; did you mean seconds?"),
        (GROUPS + "seconds: .nan", "line 4: seconds: must be a finite number"),
        (GROUPS + "repeats: 0", "line 4: repeats: must be greater than"),
        (
            GROUPS + "seconds: 1\nseconds: 2",
            'line 5: not valid YAML: found duplicate key "seconds"',
        ),
        (GROUPS + "stack: [a", "not valid YAML"),
        (
            GROUPS + "stack: rdma",
            "line 4: stack: must be 'opf', 'stock', 'kernel', 'local' or 'mounted'",
        ),
        (GROUPS + "ratio: 4", "ratio: must be two counts"),
        (GROUPS + "  more: {class: latency}\nratio: 1:4", "ratio: needs one latency group"),
        (GROUPS + "device: {size: 1MiB}", "device.size: must be at least 13MiB"),
        (GROUPS + "device: {size: 900TiB}", "device.size: 900TiB is more than"),
        (GROUPS + "device: {path: /tmp}", "device.path: only a file device has a path"),
        (GROUPS + "device: {kind: file, path: /no/such/x}", "device.path: there is no folder"),
        (GROUPS + "sweep: {stack: opf}", "sweep.stack: must be a list"),
        (GROUPS + "sweep: {stack: []}", "sweep.stack: must not be empty"),
        (GROUPS + "sweep: {repeats: [1]}", "repeats: cannot be swept"),
        (GROUPS + "sweep: {stak: [opf]}", "line 4: stak: unknown key; did you mean stack?"),
        (GROUPS + "sweep: {tenants.xx.depth: [1]}", "tenants.xx.depth: there is no group 'xx'"),
        (
            GROUPS + "sweep:\n  tenants.tc.depth:\n  - 1\n  - -1",
            "line 7: tenants.tc.depth: must be",
        ),
        (GROUPS + f"sweep: {{seconds: {[1] * 101}, warmup: {[1] * 101}}}", "has 10,201 points"),
        (GROUPS + "link: 10", "line 4: link: '10' is not a link speed"),
        (GROUPS + "link: 10GB/s", "link: '10GB/s' reads as bytes"),
        (GROUPS + "link: 1M", "link: must be from 10Mbps"),
        (GROUPS + "device: {pci: 0000:01:00.0}", "line 4: device.pci: unknown key"),
        ("%YAML 1.1\n---\n" + GROUPS + "ratio: 1:4", "line 6: ratio: must be two counts"),
        (GROUPS + "Seconds: 1", "line 4: Seconds: unknown key; did you mean seconds?"),
        (GROUPS + "deadline: 5", "line 4: deadline: must be more than the 11 s"),
        (GROUPS + "tool: perf\nsamples: 5", "line 5: samples: perf cannot do this"),
        (GROUPS + "figures: {a: {x: link}}", "line 4: figures.a.x: must be a swept key"),
        (GROUPS + "figures: {../a: {x: link}}", "figures.../a: must be 1 to 63 letters"),
        (GROUPS + "scales: {quick: {secs: 1}}", "line 4: scales.quick.secs: unknown key"),
        ("tenants:\n  a:\n    class:", "class: must be 'latency' or 'throughput', not empty"),
        (GROUPS + "cases: [{case: 8}]", "cases.0.case: must be a name, not 8; put it in quotes"),
        (GROUPS + "cases: [{case: a}, {}]", "cases.1.case: must be a name, in every case or none"),
        (GROUPS + 'cases: [{case: "a\\tb"}]', "without the control character '\\t'"),
        (b"tenants: \xff\xfe\xfa", "not valid YAML"),
    ],
)
def test_a_bad_file_is_refused_with_its_key_and_line(plan, text, message):
    with pytest.raises(InputError) as caught:
        plan(text)
    assert message in str(caught.value)


def test_a_file_of_nested_aliases_is_refused_before_it_fills_memory(plan):
    levels = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 10)}]" for i in range(1, 12)]
    with pytest.raises(InputError, match="too large"):
        plan("\n".join(["a0: &a0 [x]", *levels]))
