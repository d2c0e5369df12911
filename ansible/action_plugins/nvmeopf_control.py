"""Returns a node's checked variables, and what the roles need to know of the control machine."""

import json
from typing import Any

from ansible.plugins.action import ActionBase

from nvmeopf.deploy import archives
from nvmeopf.deploy.settings import PREFIX, read_settings
from nvmeopf.errors import NvmeopfError
from nvmeopf.paths import shipped
from nvmeopf.spdk.build import can_build, listed_packages, source_digest
from nvmeopf.system.setup.facts import operating_system


class ActionModule(ActionBase):
    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        ours = {name: value for name, value in task_vars.items() if name.startswith(PREFIX)}
        # JSON turns Ansible's own kinds of text, list and mapping into Python's.
        ours = json.loads(json.dumps(self._templar.template(ours)))
        lists = shipped("datapath").glob("packages*.txt")
        try:
            return {
                "settings": read_settings(ours).model_dump(),
                "system": operating_system(),
                "can_build": can_build(),
                "source_digest": source_digest(),
                "build_packages": {each.name: list(listed_packages(each)) for each in lists},
                "cache": str(archives.cache_folder()),
                "agent": str(archives.agent()),
            }
        except (NvmeopfError, OSError) as error:
            return {"failed": True, "msg": str(error)}
