#!/usr/bin/python
from ansible.module_utils.basic import AnsibleModule

from ansible.module_utils.nvmeopf_agent import AGENT_OPTION, agent

DOCUMENTATION = """
module: nvmeopf_stop_targets
short_description: Stop and disable every target, with or without systemd
description: It fails if some other process runs from an installed build.
options:
  force: {type: bool, default: false, description: Stop a running target instead of failing.}
  agent: {type: str, required: true, description: The agent's zip application in Base64.}
"""

if __name__ == "__main__":
    options = {"force": {"type": "bool", "default": False}}
    module = AnsibleModule(argument_spec={**options, **AGENT_OPTION}, supports_check_mode=True)
    with agent(module) as report:
        from nvmeopf.system.setup.processes import stop_targets

        stop_targets(report, force=module.params["force"])
