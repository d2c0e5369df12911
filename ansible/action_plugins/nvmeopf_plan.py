"""Surveys the node, and returns its `plan`: see nvmeopf/deploy/plan.py."""

from typing import Any

from ansible.plugins.action import ActionBase

from nvmeopf.deploy.actions import plain, run_step
from nvmeopf.deploy.plan import deploy_plan, undo_plan
from nvmeopf.deploy.settings import PREFIX, read_settings
from nvmeopf.errors import NodeError, NvmeopfError


class ActionModule(ActionBase):
    def _plan(self, variables: Any) -> dict[str, Any]:
        ours = {name: value for name, value in variables.items() if name.startswith(PREFIX)}
        settings = read_settings(plain(self._templar.template(ours)))
        node, is_undo = plain(variables["cluster_node"]), self._task.args["undo"]
        prefix = None if is_undo else node.get("spdk_prefix") or settings.spdk_prefix
        found = run_step(self, "survey", {"spdk_prefix": prefix}, is_check=True)
        if found.get("failed"):
            raise NodeError(found["msg"])
        if is_undo:
            return undo_plan(node, found, settings)
        return deploy_plan(node, found, settings, is_check=bool(self._task.check_mode))

    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        try:
            plan = self._plan(task_vars)
        except (NvmeopfError, OSError) as error:
            return {"failed": True, "msg": str(error)}
        return {"changed": False, "notes": plan.pop("notes"), "plan": plan}
