"""Makes an archive in the control machine's cache, and returns its `path`.

The option `of` names a function of nvmeopf/deploy/archives.py, and the others are its arguments.
"""

from typing import Any

from ansible.plugins.action import ActionBase

from nvmeopf.deploy import archives
from nvmeopf.errors import NvmeopfError


class ActionModule(ActionBase):
    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        arguments = dict(self._task.args)
        try:
            return {"path": str(getattr(archives, arguments.pop("of"))(**arguments))}
        except (NvmeopfError, OSError) as error:
            return {"failed": True, "msg": str(error)}
