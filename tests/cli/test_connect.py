"""`tenant connect` and `disconnect`, as far as they go without the kernel's NVMe driver."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from nvmeopf.errors import InputError, NodeError
from nvmeopf.system.linux import connect_unit
from nvmeopf.system.linux.fabrics import Login
from tests.support.home import Home
from tests.support.network import needs_root

PLAIN = "nqn.2026-01.org.example:plain"
AWKWARD = r"""nqn.2026-01.org.example:'"$(id)`id`${HOME}%H\n;{seconds}\\"""[:-1]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """In a home where "one" has a host, "two" has two and "none" has none."""
    with ExitStack() as cleanup:
        home = Home(tmp_path_factory.mktemp("home"), cleanup).up()
        home.add("one")
        home.add("two", hosts=[{"hostnqn": PLAIN}, {"hostnqn": AWKWARD}])
        home.add("none", hosts=[])
        home.cluster.down()

        def run(line, *more):
            result = home.invoke("tenant", *line.split(), *more)
            assert result.exit_code == 0, result.output
            return result

        yield run


def test_the_script_is_sound_and_keeps_a_hosts_name_as_text(run):
    options = "--persist --data-digest --give-up-after 90 --script --host"
    made = run(f"connect two {options}", AWKWARD)
    assert "works only on its own machine" in made.stderr
    shellcheck = [Path(sys.executable).with_name("shellcheck"), "--severity=warning", "-"]
    subprocess.run(shellcheck, input=made.stdout, text=True, check=True)

    command = made.stdout.partition("timeout 70 ")[2].partition(" >&2")[0]
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True).split()
    assert {f"--hostnqn={AWKWARD}", "--data-digest", "--ctrl-loss-tmo=90"} <= set(words)
    assert "--hdr-digest" not in words
    start = next(line for line in made.stdout.splitlines() if line.startswith("ExecStart="))
    assert shlex.split(start.replace("%%", "%").replace("$$", "$"))[4:] == words
    assert "$$(id)`id`$${HOME}%%H" in start


def test_the_script_names_the_stable_path_and_waits_for_ever(run):
    tenant = json.loads(run("show one --json").stdout)
    made = json.loads(run("connect one --script --json").stdout)
    assert made["path"] == f"/dev/disk/by-id/nvme-uuid.{tenant['uuid']}"
    assert made["script"] == run("connect one --script").stdout
    assert f"device={made['path']}\n" in made["script"]
    assert "--ctrl-loss-tmo=-1" in made["script"]
    assert "systemctl" not in made["script"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("connect two --script", f"several hosts; choose with --host: {PLAIN}, nqn"),
        ("connect two", "several hosts"),
        ("connect none", "run nvmeopf tenant set none --add-host new"),
        (f"connect one --host {PLAIN}", f"not '{PLAIN}'"),
        ("connect absent", "there is no tenant"),
        ("disconnect absent", "there is no tenant"),
        ("connect one --node absent", "there is no node"),
        ("connect one --node local --ssh box", "not both"),
        ("connect one --script --ssh box", "runs nothing"),
        ("disconnect one --ssh=", "is not [USER@]HOST[:PORT]"),
        ("disconnect one --ssh a;b", "is not [USER@]HOST[:PORT]"),
    ],
)
def test_refusals(run, line, said):
    with pytest.raises(InputError) as caught:
        run(line)
    assert said in str(caught.value)


@pytest.mark.parametrize("subnqn", ["nqn.a:b,tos=1", "nqn.a:b\nEND", ""])
def test_what_a_server_says_cannot_add_an_option_or_a_line(subnqn):
    with pytest.raises(InputError, match="cannot connect with"):
        Login("127.0.0.1", 4420, subnqn, PLAIN, "0")


def test_a_unit_stays_in_its_folder():
    assert connect_unit.path("nqn.a:../$b:c").name == "nvmeopf-connect-..--b-c.service"


def test_without_root_the_fix_keeps_to_the_users_home(run, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(NodeError, match=r"connect one --script \| sudo sh"):
        run("connect one")
    with pytest.raises(NodeError, match=r"sudo nvmeopf tenant disconnect nqn\S+:one:\w{12}$"):
        run("disconnect one")


@needs_root
def test_a_machine_says_what_it_lacks(run, own_network):
    box = own_network.add("box", deployed=False)
    box.sh(f"rm -f {shutil.which('nvme') or '/usr/sbin/nvme'}")
    for line, said in {
        "connect one --ssh guest@box": "needs root; use sudo",
        "connect one --ssh ops@box": "apt-get install nvme-cli",
        "connect one --ssh box --persist": "needs systemd",
    }.items():
        with pytest.raises(NodeError, match=said):
            run(line)
    script = run("connect one --script").stdout
    assert "apt-get install nvme-cli" in box.sh(f"sh -c {shlex.quote(script)} 2>&1", status=1)
    assert run("disconnect one --ssh box").stdout == "one was not connected.\n"
