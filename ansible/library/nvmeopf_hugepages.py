#!/usr/bin/python
from ansible.module_utils.basic import AnsibleModule

from ansible.module_utils.nvmeopf_agent import AGENT_OPTION, agent

DOCUMENTATION = """
module: nvmeopf_hugepages
short_description: Reserve 2 MiB hugepages on the NUMA nodes of drives
description: They are on top of those that the node has. With no needs, ours are given back.
options:
  needs: {type: dict, required: true, description: The MiB for each drive by its PCI address.}
  agent: {type: str, required: true, description: The agent's zip application in Base64.}
"""

if __name__ == "__main__":
    options = {"needs": {"type": "dict", "required": True}}
    module = AnsibleModule(argument_spec={**options, **AGENT_OPTION}, supports_check_mode=True)
    with agent(module) as report:
        from nvmeopf.system.setup.hugepages import reserve

        reserve(report, module.params["needs"])
