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
