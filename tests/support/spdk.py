"""The SPDK that the tests' targets are built on: the one in NVMEOPF_SPDK_PREFIX, or our own."""

import json
import os
import shutil
from pathlib import Path

import pytest

from nvmeopf import build
from nvmeopf.spdk.build import pinned_build, source_digest
from nvmeopf.system.machine import split_cores

PREFIX = os.environ.get("NVMEOPF_SPDK_PREFIX") or None

needs_installed = pytest.mark.skipif(
    not PREFIX, reason="needs an installed SPDK 26.01 or 26.05: name it in NVMEOPF_SPDK_PREFIX"
)
both_stacks = pytest.mark.parametrize("stack", ["opf", "stock"])


def two_cores():
    """One for a target, and one for its hosts."""
    target, others = split_cores()
    return target, others[0]


def program(name):
    """The start of a command line for one of the installed SPDK's own programs."""
    return ["env", f"LD_LIBRARY_PATH={PREFIX}/lib", str(Path(PREFIX, "bin", name))]


def copy_as_deployed(folder):
    """Today's build, as the playbooks would leave it on an initiator."""
    shutil.copytree(build().path, folder, symlinks=True)
    facts = {"version": 1, "sources": source_digest(), "compiler": "cc"}
    if PREFIX:
        facts |= {"spdk": build().spdk, "spdk_prefix": PREFIX}
        for perf in (pinned_build().perf, pinned_build().opf_perf):
            shutil.copy(perf, folder / "bin")
    (folder / "build.json").write_text(json.dumps(facts))


def assert_written_by_perf(host):
    """SPDK's perf fills each of its 32 buffers with one value from 1 to 8."""
    written = host.read(0, 32 * 4096)
    blocks = [set(written[at : at + 4096]) for at in range(0, len(written), 4096)]
    assert all(len(values) == 1 and values <= set(range(1, 9)) for values in blocks)


def sleeps_of(thread):
    """By its folder in /proc. A thread that polls is only preempted, which this does not count."""
    return int((thread / "status").read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0])
