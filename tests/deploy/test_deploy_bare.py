"""From an nvmeopf that pip installed, to nodes of another release that have not even Python."""

import json
import platform
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from nvmeopf.paths import shipped
from nvmeopf.spdk.build import listed_packages, spdk_archive
from nvmeopf.units import MIB
from tests.support.bench import eventually
from tests.support.deploying import Site, built_wheel, dependency_wheels, host_of, pip_install
from tests.support.hosts.verifier import store
from tests.support.network import needs_root

pytestmark = [needs_root, pytest.mark.slow, pytest.mark.timeout(1800)]

IS_TRIXIE = platform.freedesktop_os_release().get("VERSION_CODENAME") == "trixie"
RELEASE, NUMBER, PYTHON = ("bookworm", "12", "3.11") if IS_TRIXIE else ("trixie", "13", "3.13")


def bare_root(folder):
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    own = f"Release: {platform.freedesktop_os_release()['VERSION_CODENAME']}"
    mirror = subprocess.check_output([*listing, own], text=True).split()[0]
    packages = ["python3-apt", "python3-venv", "fio", "kmod", "nvme-cli"]
    packages += listed_packages(shipped("datapath") / "packages.txt")
    apart = ["unshare", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
    recipe = Path(__file__).with_name("bare_root.sh")
    subprocess.run([*apart, "sh", recipe, folder, RELEASE, mirror, *packages], check=True)
    return folder


def test_one_node_of_a_kind_compiles_for_all(network, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    root = bare_root(tmp_path / "root")
    command = pip_install(sys.executable, tmp_path / "venv", "--no-compile", built_wheel(tmp_path))
    first = network.add("first", deployed=False, root=root)
    second = network.add("second", user="ops", deployed=False, root=root)
    targets = {"t": {"node": "second", "devices": {"d": {"kind": "file", "size": "64MiB"}}}}
    cache = {"XDG_CACHE_HOME": tmp_path / "a {{ cache }}", "NVMEOPF_SPDK_ARCHIVE": spdk_archive()}
    site = Site(network, tmp_path, targets, command=command, **cache)
    site.nodes["second"]["api"] = True
    site.save()
    site.keep(march="native", api_wheels=str(dependency_wheels(tmp_path / "wheels", PYTHON)))

    for node in site.deploy("--check").values():
        assert node["changes"] == ["Install Python, and then all the rest"]
    second.sh("test ! -e /usr/bin/python3")

    outcome = site.deploy()
    assert "Build SPDK" in outcome["first"]["changes"]
    assert "the API is installed but not started" in outcome["second"]["notes"][1]
    first.sh("fio --version; nvme version; test ! -e /opt/nvmeopf/work")
    # fio's package has a server, which takes jobs from anybody.
    assert "fio" not in first.sh("find /etc/systemd /etc/rc?.d -name '*.service' -o -name 'S*'")
    second.sh("test ! -e /usr/bin/gcc")
    facts = json.loads(second.sh("cat /opt/nvmeopf/current/build.json"))
    assert (facts["release"], facts["march"]) == (NUMBER, "native")
    assert facts["compiler"] == first.sh("cc --version").splitlines()[0]
    assert site.changes() == []

    site.run("up", site.file)
    with host_of(site.add_tenant("db")) as host:
        data = store(host, MIB)
        assert host.read(MIB, len(data)) == data
    site.run("down")

    second.sh(f"nvmeopf serve --host {second.address} >/tmp/serve.log 2>&1 &")
    eventually(lambda: "Serving on" in second.path("/tmp/serve.log").read_text())
    assert httpx.get(f"http://{second.address}:8420/healthz", trust_env=False).status_code == 200
