#!/usr/bin/python
from ansible.module_utils.basic import AnsibleModule

from ansible.module_utils.nvmeopf_agent import AGENT_OPTION, agent

DOCUMENTATION = """
module: nvmeopf_sysctls
short_description: Set sysctls, and restore those that are no longer listed
description: It returns the values that it has put in force as in_force.
options:
  exactly: {type: dict, required: true, description: Values to set.}
  at_least: {type: dict, required: true, description: Values to raise smaller ones to.}
  agent: {type: str, required: true, description: The agent's zip application in Base64.}
"""

if __name__ == "__main__":
    options = {name: {"type": "dict", "required": True} for name in ("exactly", "at_least")}
    module = AnsibleModule(argument_spec={**options, **AGENT_OPTION}, supports_check_mode=True)
    with agent(module) as report:
        from nvmeopf.system.setup.network import set_sysctls

        given = module.params
        report.results["in_force"] = set_sysctls(report, given["exactly"], given["at_least"])
