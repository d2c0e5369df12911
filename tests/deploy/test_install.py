"""Installed by pip, away from the checkout, and run by an ordinary user."""

import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.command import rows
from tests.support.deploying import ROOT, built_wheel, pip_install

# The interpreter that runs the tests may live where an ordinary user cannot read it.
PYTHON = "/usr/bin/python3"

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def home():
    """Shared by the tests, so that only the first fetches and builds SPDK."""
    with tempfile.TemporaryDirectory(prefix="opf-home-") as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        yield Path(folder)


def as_ordinary_user(home, *command):
    identity = {}
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    passed = {key: value for key, value in os.environ.items() if key.lower().endswith("_proxy")}
    env = {**passed, "HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
    env["NVMEOPF_MAX_CPU_LOSS"] = os.environ["NVMEOPF_MAX_CPU_LOSS"]
    done = subprocess.run(command, cwd=home, env=env, text=True, capture_output=True, **identity)
    assert done.returncode == 0, done.stderr
    return done.stdout


def git_url(tmp_path):
    """A repository of the working tree, so that uncommitted changes are what is tested."""
    git = ["git", f"--git-dir={tmp_path}/repo.git", "-c", "user.name=t", "-c", "user.email=t@t"]
    subprocess.run([*git, "init", "--quiet", "--bare"], check=True)
    for step in (["add", "--all"], ["commit", "--quiet", "--message=all"]):
        subprocess.run([*git, f"--work-tree={ROOT}", *step], cwd=ROOT, check=True)
    return f"git+file://{tmp_path}/repo.git"


@pytest.mark.parametrize("source", [pytest.param(built_wheel, marks=pytest.mark.guard), git_url])
def test_quickstart_and_the_service_run(source, home, tmp_path, cleanup):
    venv, out = home / f"venv-{source.__name__}", home / f"out-{source.__name__}"
    command = pip_install(PYTHON, venv, source(tmp_path))

    quickstart = ["run", "quickstart", "--scale", "full" if source is built_wheel else "smoke"]
    table = as_ordinary_user(home, command, *quickstart, "--out", out)
    assert "oPF, window 32" in table
    found = rows(out)
    assert {(row["stack"], row["valid"]) for row in found} == {("stock", "true"), ("opf", "true")}
    assert all(float(row["iops"]) > 0 for row in found)
    assert "data:image/png" in (out / "report.html").read_text()

    if source is built_wheel:
        linked = ["run", "figure6-completions", "--scale=smoke", "--out", home / "linked"]
        assert "shaped link of 100Gbps" in as_ordinary_user(home, command, *linked)

    cleanup.callback(as_ordinary_user, home, command, "down")
    as_ordinary_user(home, command, "up")
    new = ["tenant", "add", source.__name__, "--class=latency", "--size=1GiB"]
    assert "nvme connect" in as_ordinary_user(home, command, *new)
