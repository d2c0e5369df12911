"""Removes the builds of other sources and compilers from the cache."""

import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from nvmeopf.paths import cache_dir
from nvmeopf.spdk.build import current_builds, locked_cache
from nvmeopf.system.commands import text_if_any

_BUILD = re.compile(r"(spdk|datapath|files|mount|pool|rocksdb|mpi|hdf5)-[0-9a-f]{16}")


def _in_use(builds: Iterable[Path]) -> set[Path]:
    """Those of which a process runs a program, or has loaded a library."""
    mapped = "".join(map(text_if_any, Path("/proc").glob("[0-9]*/maps")))
    return {build for build in builds if f"{build.resolve()}/" in mapped}


def prune_builds(notify: Callable[[str], None] = lambda _: None) -> dict[Path, int]:
    """Returns the bytes of each build that it has removed. One that is needed is built again."""
    removed = {}
    with locked_cache(cache := cache_dir(), notify):
        builds = {each for each in cache.iterdir() if _BUILD.fullmatch(each.name)}
        for build in sorted(builds - current_builds() - _in_use(builds)):
            removed[build] = sum(each.lstat().st_blocks * 512 for each in build.rglob("*"))
            # What has a build's name must be whole.
            shutil.rmtree(cache / "incoming", ignore_errors=True)
            shutil.rmtree(build.rename(cache / "incoming"))
    return removed
