"""The tutorials work as they are written.

A tutorial's `sh` blocks run in order as one script. Its other blocks are not run: `console` is for
commands that install or need root, and `text` is for output.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.bench import eventually
from tests.support.command import marked_processes
from tests.support.manual import DOCS, blocks

TUTORIALS = DOCS / "tutorials"
OPERATOR = TUTORIALS / "operator.md"


def lines(text):
    """Without blank lines, and without the padding of tables."""
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def kill_marked(marker):
    """Returns whether there was nothing left to kill."""
    left = marked_processes(marker)
    for pid in left:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return not left


@pytest.fixture
def follow(tmp_path, own_tmp):
    """Runs a tutorial in an empty folder, and returns all that it printed."""

    def follow(page):
        script, log, folder = tmp_path / "script.sh", tmp_path / "log", tmp_path / "work"
        script.write_text("".join(blocks(page, "sh")))
        assert script.read_text(), f"{page.name} has no commands"
        folder.mkdir()
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "NVMEOPF_HOME": str(tmp_path / "home"),
            "TMPDIR": str(own_tmp),
        }
        # The other tests keep their hosts on TCP. A reader has the default.
        del environment["OPF_CHANNEL"]
        # Not a pipe, which a server that is left running would hold open.
        with log.open("w") as output:
            done = subprocess.run(
                ["bash", "-euo", "pipefail", script],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        assert done.returncode == 0, log.read_text()
        return log.read_text()

    yield follow
    # Targets leave the script's process group, but keep its TMPDIR.
    eventually(lambda: kill_marked(own_tmp))


def test_the_operators_tutorial_prints_what_it_shows(follow, own_tmp):
    output = follow(OPERATOR)

    # Each line of the page's output comes in its order, with anything in place of an ellipsis.
    printed = iter(lines(output))
    for shown in lines("".join(blocks(OPERATOR, "text"))):
        pattern = ".+".join(map(re.escape, shown.split("…")))
        assert any(re.fullmatch(pattern, line) for line in printed), f"{shown!r} in:\n{output}"

    found = re.findall(r"^(\w+): (\d+) reads, (\d+) completions", output, re.MULTILINE)
    reads_per_completion = {name: int(reads) / int(answers) for name, reads, answers in found}
    assert reads_per_completion["db"] == pytest.approx(1, rel=0.01)
    assert reads_per_completion["backup"] > 2

    # The target has counted the file that was read back, and nothing from before its restart.
    assert int(re.search(r'"bytes_read":(\d+)', output)[1]) // 2**20 == 16
    eventually(lambda: not marked_processes(own_tmp))


@pytest.mark.parametrize(
    "page", sorted(set(TUTORIALS.glob("*.md")) - {OPERATOR}), ids=lambda page: page.stem
)
def test_each_other_tutorial_runs(follow, page):
    follow(page)
