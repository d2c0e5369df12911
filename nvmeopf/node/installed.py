"""What the playbooks put on a node, and where."""

import json
from dataclasses import dataclass
from pathlib import Path

from nvmeopf.node.spdk import PINNED

# A link to the build in use. Beside bin/, lib/ and include/, that has a build.json.
CURRENT_BUILD = Path("/opt/nvmeopf/current")
# Has targets/ and devices/, as a home does.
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
        """For a node with that setting. One without it has what it was deployed with."""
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
