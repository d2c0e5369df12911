"""What the playbooks put on a node, and where."""

import json
from dataclasses import dataclass
from pathlib import Path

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


def installed_build() -> Installed | None:
    try:
        facts = json.loads((CURRENT_BUILD / "build.json").read_text())
    except FileNotFoundError:
        return None
    return Installed(CURRENT_BUILD.resolve(), facts["sources"], facts["compiler"])
