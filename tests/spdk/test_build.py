"""`nvmeopf build` with real sources and a real compiler, into caches of its own."""

import gzip
import json
import lzma
import os
import platform
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from nvmeopf import build
from nvmeopf.paths import cache_dir, shipped
from nvmeopf.spdk import build as builder
from nvmeopf.spdk.pruning import prune_builds
from tests.support.bench import eventually
from tests.support.command import marked_processes, nvmeopf, start


@pytest.fixture(autouse=True)
def _our_own_spdk(monkeypatch):
    monkeypatch.delenv("NVMEOPF_SPDK_PREFIX", raising=False)


@pytest.fixture
def archive():
    """SPDK's source as the user's own cache has it."""
    build()
    return max(cache_dir().glob("spdk-source-*.tar.gz"), key=lambda path: path.stat().st_mtime)


def builds_in(cache):
    return [path for path in (cache / "nvmeopf").glob("*-*") if path.is_dir()]


@pytest.mark.timeout(900)
@pytest.mark.slow
@pytest.mark.guard
def test_interrupted_and_concurrent_builds_leave_a_good_cache(archive, tmp_path, own_tmp):
    cache = tmp_path / "a cache with spaces"
    env = {"XDG_CACHE_HOME": cache, "NVMEOPF_SPDK_ARCHIVE": archive, "TMPDIR": own_tmp}
    for harm in (signal.SIGINT, signal.SIGKILL):
        with start("build", env=env) as process:
            eventually(lambda: "cc1" in marked_processes(own_tmp).values(), 120)
            process.send_signal(harm)
        eventually(lambda: not marked_processes(own_tmp), 120)
        assert builds_in(cache) == []
        assert list(own_tmp.glob("nvmeopf-*")) == []

    with start("build", "--json", env=env) as first, start("build", "--json", env=env) as second:
        (one, said_one), (two, said_two) = first.communicate(), second.communicate()
    assert (first.returncode, second.returncode, one) == (0, 0, two), said_one + said_two
    assert (said_one + said_two).count("Building SPDK") == 1
    assert len(builds_in(cache)) == 2
    assert "Usage" in subprocess.check_output([json.loads(one)["load"], "--help"], text=True)
    assert nvmeopf("build", "--json", env=env) == (one, "")


def test_a_source_with_another_digest_is_refused(archive, tmp_path):
    changed = tmp_path / "changed.tar"
    with tarfile.open(archive) as original, tarfile.open(changed, "w") as copy:
        for member in original:
            member.size -= member.name.endswith("lib/nvmf/tcp.c")
            copy.addfile(member, original.extractfile(member) if member.isfile() else None)
    env = {"XDG_CACHE_HOME": tmp_path, "NVMEOPF_SPDK_ARCHIVE": changed}
    assert "not the pinned" in nvmeopf("build", status=1, env=env)[1]
    assert list((tmp_path / "nvmeopf").glob("spdk-*")) == []


def test_a_mirror_without_our_spdk_gives_a_way_that_works(archive, tmp_path):
    """As Ubuntu's may be: it lacks Debian 13, and its own release has no ceph that will do."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    (tmp_path / "mirror").mkdir()
    (tmp_path / "sources.list").write_text(f"deb file:{tmp_path}/mirror {release} main\n")
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::sourcelist "{tmp_path}/sources.list"; Dir::Etc::sourceparts "/dev/null";\n'
    )
    env = {"XDG_CACHE_HOME": tmp_path, "APT_CONFIG": tmp_path / "apt.conf"}
    errors = nvmeopf("build", status=1, env=env | {"NVMEOPF_SPDK_ARCHIVE": ""})[1]
    assert f"file:{tmp_path}/mirror" in errors
    assert "ceph_18.2.*+ds.orig.tar.xz from the folder pool/main/c/ceph" in errors

    given = tmp_path / "ceph_18.2.7+ds.orig.tar.xz"
    env["NVMEOPF_SPDK_ARCHIVE"] = given
    assert f"names {given}, which is not a file" in nvmeopf("build", status=1, env=env)[1]
    given.write_bytes(lzma.compress(gzip.decompress(archive.read_bytes()), preset=0))
    fetch = ["sh", shipped("datapath") / "spdk" / "fetch.sh", tmp_path / "fetched.tar.gz"]
    subprocess.run(fetch, check=True, env=os.environ | {"NVMEOPF_SPDK_ARCHIVE": str(given)})


def test_a_fortified_preloaded_library_stands_in_for_both_names_of_a_call(tmp_path):
    """`make hardened` compiles the rest."""
    make = ["make", "-s", "-C", shipped("datapath"), f"BUILD={tmp_path}"]
    objects = [tmp_path / "obj/host/preload" / name for name in ("names.o", "descriptors.o")]
    flags = "CFLAGS=-O2 -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2"
    subprocess.run([*make, flags, *objects], check=True)
    listed = subprocess.check_output(["nm", "-AP", "--defined-only", *objects], text=True)
    symbols = {words[1]: words[2:] for words in map(str.split, listed.splitlines())}
    for name in ("open", "openat", "pread"):
        assert symbols[f"{name}64"] == symbols[name]
        assert symbols[name][0] == "T"


def test_missing_packages_are_named_with_their_command(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name not in ("meson", "patch"):
            (programs / program.name).symlink_to(program)
    _, errors = nvmeopf("build", status=1, env={"XDG_CACHE_HOME": tmp_path, "PATH": programs})
    assert "sudo apt-get install patch meson\n" in errors


@pytest.mark.slow
@pytest.mark.guard
def test_the_cache_goes_by_content(tmp_path, monkeypatch):
    original = build()
    for built in cache_dir().glob("*-*"):
        (tmp_path / "cache" / "nvmeopf").mkdir(parents=True, exist_ok=True)
        (tmp_path / "cache" / "nvmeopf" / built.name).symlink_to(built)
    ignored = shutil.ignore_patterns("build")
    sources = shutil.copytree(shipped("datapath"), tmp_path / "datapath", ignore=ignored)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(builder, "shipped", lambda _: sources)
    steps = []

    os.utime(sources / "core" / "target" / "window.c")
    assert (build(steps.append).id, steps) == (original.id, [])
    with (sources / "core" / "target" / "window.c").open("a") as file:
        file.write("/* changed */\n")
    assert build(steps.append).id != original.id
    assert steps == ["Building the data path"]


def test_pruning_removes_only_old_builds_that_nothing_uses(tmp_path, monkeypatch, cleanup):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    old, running = (cache_dir() / f"datapath-{digit * 16}" for digit in "01")
    kept = {*builder.current_builds(), running, cache_dir() / "deploy"}
    for folder in (old, *kept):
        folder.mkdir(parents=True)
    program = shutil.copy(shutil.which("sleep"), running)
    cleanup.callback(cleanup.enter_context(subprocess.Popen([program, "600"])).kill)
    assert list(prune_builds()) == [old]
    assert {each for each in cache_dir().iterdir() if each.is_dir()} == kept
