"""Runs the `step` of nvmeopf/deploy/steps/ on the node, with the task's other arguments."""

from typing import Any

from ansible.plugins.action import ActionBase

from nvmeopf.deploy.actions import plain, run_step
from nvmeopf.errors import NvmeopfError


class ActionModule(ActionBase):
    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        arguments = plain(self._task.args)
        step = arguments.pop("step")
        try:
            result = run_step(self, step, arguments, is_check=bool(self._task.check_mode))
        except NvmeopfError as error:
            return {"failed": True, "msg": str(error)}
        changes = result["changes"]
        diff = {"diff": {"prepared": "\n".join(changes)}} if changes else {}
        return {**result, **diff, "changed": bool(changes)}
