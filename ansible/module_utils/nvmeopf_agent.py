"""Lets a module import `nvmeopf.system` on a node, from the zip in its option `agent`."""

from __future__ import annotations

import base64
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# It is no secret, but too long for the node's log.
AGENT_OPTION = {"agent": {"type": "str", "required": True, "no_log": True}}


@contextmanager
def agent(module: Any) -> Iterator[Any]:
    """Yield a TaskReport. When the block ends, the module exits with it, or with the error."""
    if sys.version_info < (3, 10):  # noqa: UP036
        module.fail_json(msg="its Python is older than 3.10: use Debian 12, Ubuntu 22.04 or later")
    os.umask(0o022)
    with os.fdopen(os.memfd_create("nvmeopf-agent"), "wb") as zipapp:
        zipapp.write(base64.b64decode(module.params["agent"]))
        zipapp.flush()
        sys.path.insert(0, f"/proc/self/fd/{zipapp.fileno()}")
        from nvmeopf.errors import NvmeopfError
        from nvmeopf.system.setup.records import TaskReport

        report = TaskReport(module.check_mode)
        try:
            yield report
        except (NvmeopfError, OSError) as error:
            module.fail_json(msg=str(error), changed=bool(report.changes))
    diff = {"prepared": "\n".join(report.changes)}
    module.exit_json(changed=bool(report.changes), diff=diff, notes=report.notes, **report.results)
