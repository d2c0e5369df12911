"""Import and export of raw images."""

import gzip
import os
import subprocess
import tarfile

import pytest

from nvmeopf import InputError, TargetError
from nvmeopf.units import MIB
from tests.copies.support import Journal, contents, exported, fill, snap
from tests.support.command import NVMEOPF

pytestmark = [pytest.mark.slow, pytest.mark.guard]


@pytest.fixture(params=["local", "server"])
def env(request, home):
    if request.param == "local":
        return {}
    server = home.serve()
    return {"NVMEOPF_SERVER": server.url, "NVMEOPF_TOKEN": server.token}


def test_an_image_goes_in_and_comes_out_sparse(home, env, tmp_path):
    tenant, image, copy = home.add(size="16MiB"), tmp_path / "in put.img", tmp_path / "out.img"
    fill(tenant)
    data = os.urandom(MIB) + bytes(8 * MIB) + b"an odd end"
    image.write_bytes(data)
    home.command("tenant", "import", "a", image, "--yes", env=env)
    assert contents(tenant) == (whole := data.ljust(16 * MIB, b"\0"))
    snap(home)
    fill(tenant)
    home.command("tenant", "export", "a@s", copy, env=env)
    assert copy.read_bytes() == whole
    assert copy.stat().st_blocks * 512 < 2 * MIB
    assert copy.stat().st_mode & 0o077 == 0


def test_an_image_goes_through_a_pipe(home, env):
    data, other = fill(home.add()), home.add("b")
    script = 'set -o pipefail; "$@" tenant export a - | "$@" tenant import b - --yes'
    subprocess.run(
        ["bash", "-c", script, "-", *NVMEOPF], env=os.environ | home.env | env, check=True
    )
    assert contents(other) == data


def test_an_export_under_writes_is_the_volume_at_one_instant(home):
    journal = Journal(home.host(home.add(size="32MiB")))
    with journal.running():
        before = journal.count
        assert before <= journal.instant_of(exported(home.service, "a")) <= journal.count + 1


def test_what_is_no_raw_image_of_the_right_size_is_refused_and_the_data_stays(home, env, tmp_path):
    data, image = fill(tenant := home.add()), tmp_path / "image"
    bad = {
        "qemu-img convert": b"QFI\xfb" + bytes(4096),
        "gzip -d": gzip.compress(data),
        "tar -xO": tarfile.TarInfo("disk.img").tobuf(),
        "is empty": b"",
        "larger than a's 4": bytes(4 * MIB + 1),
    }
    for problem, content in bad.items():
        image.write_bytes(content)
        with pytest.raises(InputError, match=problem):
            home.invoke("tenant", "import", "a", image, "--yes", env=env)
    assert contents(tenant) == data


def test_an_import_that_breaks_off_is_not_served_until_another_has_ended(home):
    tenant = home.add()
    with pytest.raises(TargetError, match="partly overwritten, but the image is larger"):
        home.service.images.write("a", [os.urandom(5 * MIB)])
    assert "cut short" in home.tenants.get("a").problem
    with pytest.raises(OSError, match="no such subsystem"):
        home.host(tenant)
    assert contents(home.service.images.write("a", [b"x" * MIB])) == b"x" * MIB + bytes(3 * MIB)
    home.assert_consistent()


def test_a_failed_export_leaves_the_file_that_was_there(home, env, tmp_path):
    home.add()
    (file := tmp_path / "backup.img").write_text("yesterday")
    with pytest.raises(InputError, match="no snapshot"):
        home.invoke("tenant", "export", "a@none", file, env=env)
    assert file.read_text() == "yesterday"
