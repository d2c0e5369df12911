"""Reading YAML as people type and paste it. Cluster files and experiments share that reader."""

import pytest

from nvmeopf import InputError
from nvmeopf.cluster.file import read_cluster

CLUSTER = """\
version: 1
nodes:
  store1:
    address: 192.0.2.10
    api: true
targets:
  flash:
    port: 4421
    cores: [2, 3]
    devices:
      ssd: {kind: model, size: 1GiB, core: 3, slowdown: 4, scratch: true}
"""
# It stands for a thousand million values.
ALIASES = "[&a0 [x], " + "".join(f"&a{n + 1} [{f'*a{n}, ' * 10}], " for n in range(9)) + "]"


@pytest.fixture
def read(tmp_path):
    def read(text):
        file = tmp_path / "c.yaml"
        file.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_cluster(file).spec

    return read


@pytest.mark.parametrize(
    "changes",
    [
        {"4421": '"4421"', "[2, 3]": "['2', '3']", "core: 3": 'core: "3"', ": 1\n": ': "1"\n'},
        {"true": '"true"', "slowdown: 4": 'slowdown: "4"'},
        {"true": "yes"},
        {": ": ":\u00a0"},
        {":\n": ":\u00a0\n", "  ": "\u00a0\u00a0"},
        {"1GiB": "1\u202fGi"},
        {"version: 1": "\ufeffversion: !!int 1", "\n": "\r\n"},
    ],
    ids=str,
)
def test_other_spellings_mean_the_same(read, changes):
    text = CLUSTER
    for old, new in changes.items():
        text = text.replace(old, new)
    assert read(text) == read(CLUSTER)
    assert read(text).targets["flash"].port == 4421


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"targets: !!pairs [a: {ALIASES}]", "line 1: .*the tag !!pairs is not supported"),
        (f"targets: !!omap [a: {ALIASES}]", "line 1: .*the tag !!omap is not supported"),
        (f"a: {ALIASES}\na: *a9", "line 1: .*too large"),
        ("targets: &a [*a]", "line 1: .*too deeply nested"),
        ("targets: " + "[" * 5000, "too deeply nested"),
        ("targets: {}\n? [[a]]\n: 1", "line 2: .*a key must be a name"),
        ("targets: {t: {port: {{ port }}}}", "line 1: .*a key must be a name"),
        ("targets:\n  1: {}\n  '1': {port: 1}", 'line 3: .*duplicate key "1"'),
        ("targets: {t: {node: !env NODE}}", "line 1: .*the tag !env is not supported"),
        ("targets: {t: {port: !!bool maybe}}", "not valid YAML"),
        ("%YAML 1.7\n---\ntargets: {}", "not valid YAML"),
        ("targets:\n\tt: {}", "line 2: .*use spaces, not tabs"),
        ("```yaml\ntargets: {}\n```", "line 1: .*Markdown"),
        ("targets:\n  t:\n    port:1\n    node: a", "line 4: .*a colon and a space after it"),
        ("targets: {t: {port:1}}", "targets.t.port:1: unknown key; put a space after the colon"),
        ("targets\u200b: {}", r"line 1: targets\\u200b: unknown key; did you mean targets"),
        ("targets: {}\n# café".encode("cp1252"), "line 2: .*save it as UTF-8"),
        ("targets: {}\n\x1b[0m", r"line 2: .*control character U\+001B"),
        ("targets: {t: {port: true}}", "targets.t.port: must be a valid integer, not True"),
        ("targets: {t: {port: 'x'}}", "targets.t.port: must be a valid integer, not 'x'"),
        ("targets: {t: {port: '0'}}", "targets.t.port: must be greater than or equal to 1"),
        ("targets:\n  t:\n    port:", "line 3: targets.t.port: must be a valid integer, not empty"),
        ("nodes: {1: {}}\ntargets: {t: {node: 1}}", "node: must be text, not 1; put it in quotes"),
    ],
    ids=lambda value: repr(value)[:40],
)
@pytest.mark.timeout(30)
def test_a_refusal_names_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
