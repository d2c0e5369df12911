"""Packs the agent: the one zip application that holds all of our code that runs on a node.

An SSH session and our Ansible modules import it from memory, so it leaves no file on the node. The
playbooks also install it as /opt/nvmeopf/boot.pyz, which nvmeopf-node.service runs at boot.
"""

import io
import zipfile
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]
_SOURCES = ("system/**/*.py", "nodes/agent/*.py", "errors.py", "units.py")
_MAIN = b"from nvmeopf.system.setup.boot import main\n\nmain()\n"


def zipped(files: dict[str, bytes]) -> bytes:
    """A zip archive without dates, so that the same files give the same bytes."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in sorted(files):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, files[name], zipfile.ZIP_DEFLATED)
    return content.getvalue()


@cache
def agent_zipapp() -> bytes:
    found = (path for pattern in _SOURCES for path in _PACKAGE.glob(pattern))
    files = {f"nvmeopf/{path.relative_to(_PACKAGE)}": path.read_bytes() for path in found}
    packages = dict.fromkeys(("nvmeopf/__init__.py", "nvmeopf/nodes/__init__.py"), b"")
    return zipped({**files, **packages, "__main__.py": _MAIN})
