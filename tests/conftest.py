import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from nvmeopf.spdk.config import TargetConfig
from nvmeopf.units import MIB
from tests.support.bench import Bench, running_target
from tests.support.home import Home, file_device, target_spec
from tests.support.mpi import LOCAL_MPI
from tests.support.network import network_in_environment
from tests.support.spdk import two_cores


def _expect_clean_exit(bench):
    """Whatever a test did to it, a target that it did not kill still stops when asked."""
    if bench.target.process.returncode is None:
        bench.stop()


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_target():
    with ExitStack() as cleanup:

        def start(**settings):
            spec = TargetConfig(core=two_cores()[0], device_memory=256 * MIB, **settings)
            bench = Bench(cleanup.enter_context(running_target(spec)), cleanup)
            cleanup.callback(_expect_clean_exit, bench)
            return bench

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


@pytest.fixture(scope="session", autouse=True)
def _no_ssh_to_the_outside(tmp_path_factory):
    """Generated requests name all kinds of hosts. A test's own network replaces this."""
    config = tmp_path_factory.mktemp("ssh") / "config"
    config.write_text("ProxyCommand false\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NVMEOPF_SSH_CONFIG", str(config))
        yield


@pytest.fixture(scope="session", autouse=True)
def _tcp_unless_asked():
    """Or nothing on one machine would test it. With OPF_CHANNEL=auto all tests use the other."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPF_CHANNEL", os.environ.get("OPF_CHANNEL", "tcp"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _measure_on_a_busy_machine():
    """Tests run side by side, and none of them judges speed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NVMEOPF_MAX_CPU_LOSS", "100")
        yield


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch, tmp_path_factory):
    """A developer's own home, store or server must never meet a test."""
    for name in ("HOME", "DATABASE_URL", "SERVER", "TOKEN", "CA_FILE", "CLIENT_CERT"):
        monkeypatch.delenv(f"NVMEOPF_{name}", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def new_home(tmp_path):
    """Makes homes with nothing in them."""
    with ExitStack() as cleanup:
        yield lambda name="home", **options: Home(tmp_path / name, cleanup, **options)


@pytest.fixture
def home(new_home):
    """A home whose target "t" is up, with the file device "d"."""
    return new_home().up()


@pytest.fixture(scope="module")
def network():
    """One for a file's tests, with its SSH settings in the environment."""
    with network_in_environment() as made:
        yield made


@pytest.fixture
def own_network():
    """The same, for one test."""
    with network_in_environment() as made:
        yield made


@pytest.fixture
def drive(tmp_path):
    """One whose write cache a power cut empties."""
    # Here, so that other tests run without libfuse.
    from tests.support.volatile import volatile_drive

    with volatile_drive(tmp_path / "drive") as mounted:
        yield mounted


@pytest.fixture
def home_on_drive(drive, new_home):
    return new_home().up(erase=["t/d"], t=target_spec(d=file_device(size=None, path=drive.path)))


@pytest.fixture
def local_mpi(monkeypatch):
    """An mpirun that ends removes its user's session folder, even as another starts in it."""
    with tempfile.TemporaryDirectory(prefix="opf-mpi-", ignore_cleanup_errors=True) as folder:
        Path(folder).chmod(0o1777)
        for name, value in (LOCAL_MPI | {"OMPI_MCA_orte_tmpdir_base": folder}).items():
            monkeypatch.setenv(name, value)
        yield
