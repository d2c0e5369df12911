"""nvmeopf top at a keyboard. test_commands.py has what it shows."""

import os
import pty
import signal
import subprocess
import termios

import pytest

from tests.support.bench import eventually
from tests.support.command import NVMEOPF


@pytest.mark.parametrize("way", ["q", "SIGTERM"])
def test_top_ends_between_samples_and_leaves_the_terminal_as_it_was(home, way):
    ours, theirs = pty.openpty()
    for end in (ours, theirs):
        home.cleanup.callback(os.close, end)
    before = termios.tcgetattr(theirs)
    command = ["setsid", "--ctty", *NVMEOPF, "top", "--interval=3600"]
    env = {**os.environ, **home.env, "TERM": "xterm"}
    top = subprocess.Popen(command, env=env, stdin=theirs, stdout=theirs)
    home.cleanup.callback(top.kill)
    eventually(lambda: termios.tcgetattr(theirs) != before)
    if way == "q":
        os.write(ours, b"xq")
    else:
        top.send_signal(signal.SIGTERM)
    assert (top.wait(60) == 0) == (way == "q")
    assert termios.tcgetattr(theirs) == before
