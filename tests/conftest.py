import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from nvmeopf import build
from nvmeopf.control.models import TargetSpec
from nvmeopf.control.target import running_target
from nvmeopf.node.machine import two_cores
from nvmeopf.units import MIB
from tests.support.bench import Bench


def _expect_clean_exit(target):
    """Whatever a test did to it, a target that it did not kill still stops when asked."""
    if target.process.returncode is None:
        target.process.terminate()
        assert target.process.wait(30) == 0, target.log.read_text()[-2000:]


@pytest.fixture
def start_target():
    with ExitStack() as cleanup:

        def start(**settings):
            spec = TargetSpec(core=two_cores()[0], device_memory=256 * MIB, **settings)
            target = cleanup.enter_context(running_target(build(), spec))
            cleanup.callback(_expect_clean_exit, target)
            return Bench(target, cleanup)

        yield start


@pytest.fixture
def bench(start_target):
    """An oPF target with the memory device "ram"."""
    return start_target().memory()


@pytest.fixture
def own_tmp():
    """A TMPDIR that is short enough to hold sockets, and marks a command's processes."""
    with tempfile.TemporaryDirectory(prefix="opf-test-") as folder:
        yield Path(folder)
