#!/usr/bin/python
from ansible.module_utils.basic import AnsibleModule

from ansible.module_utils.nvmeopf_agent import AGENT_OPTION, agent

DOCUMENTATION = """
module: nvmeopf_facts
short_description: Gather what the roles need to know of a node
description: >-
  ansible_facts.nvmeopf gets the operating system, the CPU, the installed packages, and the names
  of the records that earlier runs left. Its builds and venvs each say which are present, which of
  those are whole, which is current and which previous, and which processes use them.
options:
  spdk_prefix: {type: str, description: Where the node has an SPDK of its own.}
  agent: {type: str, required: true, description: The agent's zip application in Base64.}
"""

if __name__ == "__main__":
    options = {"spdk_prefix": {"type": "str"}}
    module = AnsibleModule(argument_spec={**options, **AGENT_OPTION}, supports_check_mode=True)
    with agent(module) as report:
        from nvmeopf.system.setup.facts import gather

        report.results["ansible_facts"] = {"nvmeopf": gather(module.params["spdk_prefix"])}
