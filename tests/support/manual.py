"""The commands in the manual's pages."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    found = re.findall(
        rf"^( *)```{language}\n(.*?)^\1```$", page.read_text(), re.MULTILINE | re.DOTALL
    )
    return [text for _, text in found]


def guide(name):
    return blocks(DOCS / "guides" / f"{name}.md", "sh")


def run_in(home, folder, *commands):
    """As one script, whose `ssh` knows the test's nodes. Returns what it printed."""
    ssh = 'ssh() { command ssh -F "$NVMEOPF_SSH_CONFIG" "$@"; }\n'
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", ssh + "".join(commands)],
        cwd=folder,
        env=os.environ | home.env | path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
