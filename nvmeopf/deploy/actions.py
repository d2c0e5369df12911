"""What the action plugins share."""

import base64
import json
from typing import Any

from nvmeopf.deploy import parcels
from nvmeopf.errors import NodeError

# It leaves no file on the node, so check mode works on a bare one.
_PROGRAM = """
import base64, os, sys
if sys.version_info < (3, 10):
    sys.exit("its Python is older than 3.10: use Debian 12, Ubuntu 22.04 or later")
os.umask(0o022)
steps = os.fdopen(os.memfd_create("steps"), "wb")
steps.write(base64.b64decode({steps!a}))
steps.flush()
sys.path.insert(0, "/proc/self/fd/%d" % steps.fileno())
from nvmeopf.deploy.steps.main import answer
answer({request!a})
"""


def plain(value: Any) -> Any:
    """Without Ansible's own kinds of text, list and mapping."""
    return json.loads(json.dumps(value))


def run_step(action: Any, step: str, arguments: dict[str, Any], *, is_check: bool) -> Any:
    """Run one of `nvmeopf.deploy.steps` on the host of an action plugin."""
    request = json.dumps({"step": step, "arguments": arguments, "is_check": is_check})
    program = _PROGRAM.format(steps=base64.b64encode(parcels.steps()).decode(), request=request)
    done = action._low_level_execute_command("/usr/bin/python3 -I -", in_data=program.encode())
    if done["rc"]:
        said = (done["stderr"].strip() or done["stdout"].strip()).splitlines()
        raise NodeError(said[-1] if said else f"Python ended with status {done['rc']}")
    return json.loads(done["stdout"].splitlines()[-1])
