"""What a deployed node does to a target: starting it again, and giving it a newer build."""

import json
from contextlib import suppress
from pathlib import Path

from nvmeopf import TargetError
from nvmeopf.system.detached import Detached
from tests.support.bench import eventually


def outdate(home, *names):
    """As if another release had started them. Returns every target's process."""
    for name in names:
        file = home.daemon(name).folder / "spec.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"sources": "older"}))
    return {each.name: each.pid for each in home.cluster.status().targets}


class Relauncher:
    """Starts a target as its unit would: with the same command, and no control plane."""

    def __init__(self, daemon):
        """The target must be running."""
        self._daemon = daemon
        self._command, variables = (
            Path(f"/proc/{daemon.pid}/{name}").read_text().split("\0")[:-1]
            for name in ("cmdline", "environ")
        )
        self._env = dict(each.split("=", 1) for each in variables)

    def _has_restored(self):
        with suppress(TargetError):
            return not self._daemon.call("opf_get_info")["restoring"]

    def start(self):
        (self._daemon.folder / "rpc.sock").unlink(missing_ok=True)
        Detached(self._daemon.folder).launch(self._command, self._env, self._daemon.log)
        eventually(self._has_restored)
