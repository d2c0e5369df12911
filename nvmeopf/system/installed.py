"""What is installed on a node: a site's own SPDK, and what the playbooks put there."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.errors import BuildError

# The SPDK release that we build ourselves, and those that a site may have installed instead.
PINNED = "20.07"
SUPPORTED = ("26.01", "26.05")

_LIBRARY_FOLDERS = ("lib", "lib64", "lib/*")


@dataclass(frozen=True)
class InstalledSpdk:
    prefix: Path
    release: str
    # Changes when it is installed again.
    fingerprint: str


def is_plain_path(path: Path) -> bool:
    """Neither make nor pkg-config can work with spaces and the like."""
    return re.fullmatch(r"[\w/.+-]+", str(path), re.ASCII) is not None


def _release(header: str) -> str:
    """The version in SPDK's version.h. Only one that is not yet released has a suffix."""
    found = dict(re.findall(r'^#define SPDK_VERSION_(\w+)\s+"?([\w-]*)"?$', header, re.MULTILINE))
    return f"{found.get('MAJOR', '?')}.{found.get('MINOR', '?'):0>2}{found.get('SUFFIX', '')}"


def _package(prefix: Path) -> Path:
    for folder in _LIBRARY_FOLDERS:
        if found := sorted(prefix.glob(f"{folder}/pkgconfig/spdk_nvmf.pc")):
            return found[0]
    raise BuildError(f"the SPDK in {prefix} has no lib/pkgconfig/spdk_nvmf.pc")


def _check_not_moved(prefix: Path, package: Path) -> None:
    """A moved SPDK's pkg-config files would send the compiler to whatever is at the old place."""
    named = re.findall(r"^Cflags:.*?-I(\S+)", package.read_text(errors="replace"), re.MULTILINE)
    if named and Path(named[0]).resolve() != (prefix / "include").resolve():
        raise BuildError(
            f"the SPDK in {prefix} was made for {Path(named[0]).parent}, where its pkg-config "
            "files lead: put it there, or install it again with this prefix"
        )


def _examine(prefix: Path) -> InstalledSpdk:
    header = prefix / "include" / "spdk" / "version.h"
    if not header.is_file():
        raise BuildError(f"there is no SPDK in {prefix}: it has no include/spdk/version.h")
    if (release := _release(header.read_text(errors="replace"))) not in SUPPORTED:
        raise BuildError(
            f"{prefix} has SPDK {release}, and nvmeopf supports an installed "
            f"{' or '.join(SUPPORTED)}. Without a prefix it builds {PINNED} itself"
        )
    _check_not_moved(prefix, package := _package(prefix))
    digest = hashlib.sha256(f"{prefix} {release}".encode())
    for path in sorted(package.parents[1].glob("libspdk_*")):
        digest.update(f" {path.name} {path.stat().st_size} {int(path.stat().st_mtime)}".encode())
    return InstalledSpdk(prefix, release, digest.hexdigest()[:12])


def installed_spdk(prefix: Path) -> InstalledSpdk:
    """Raises BuildError unless the target can be built against it."""
    if not is_plain_path(prefix):
        raise BuildError(
            f"SPDK's prefix may have only letters, digits and /.+-_, not {str(prefix)!a}"
        )
    try:
        return _examine(prefix)
    except OSError as error:
        raise BuildError(f"cannot read the SPDK in {prefix}: {error}") from error


# A link to the build in use, which has bin/, lib/, include/ and build.json.
CURRENT_BUILD = Path("/opt/nvmeopf/current")
# A node's state. It has targets/ and devices/, as NVMEOPF_HOME does.
STATE = Path("/var/lib/nvmeopf")
# For the target NAME, it runs `start` in STATE/targets/NAME.
TARGET_UNIT = Path("/etc/systemd/system/nvmeopf-target@.service")


@dataclass(frozen=True)
class Installed:
    path: Path
    # The digest of the data path's sources, whatever compiled them.
    sources: str
    compiler: str
    spdk: str = PINNED
    spdk_prefix: str | None = None
    has_perf: bool = True

    def why_not_for(self, spdk_prefix: str | None) -> str | None:
        """Why it does not suit a node with that `spdk_prefix`. Any suits a node without one."""
        if spdk_prefix in (None, self.spdk_prefix):
            return None
        return f"a data path that is not built against the SPDK in {spdk_prefix}"


def installed_build() -> Installed | None:
    try:
        facts = json.loads((CURRENT_BUILD / "build.json").read_text())
    except FileNotFoundError:
        return None
    later = {key: facts[key] for key in ("spdk", "spdk_prefix", "has_perf") if key in facts}
    return Installed(CURRENT_BUILD.resolve(), facts["sources"], facts["compiler"], **later)
